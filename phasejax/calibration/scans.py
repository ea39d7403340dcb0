"""What both kinds of ptychography do: try the axes, solve, and judge."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phasejax.calibration.lanes import deal, first_guess, in_order, pose
from phasejax.calibration.scan_checks import judge, redundancy
from phasejax.calibration.trials import AXES, choose
from phasejax.core.method import Run, as_stages, run_stages
from phasejax.detector.scans import Frames
from phasejax.inputs import require, require_numbers
from phasejax.methods.pie import PIE
from phasejax.models.scan import OWN

_HALF = PIE(6, probe=False, positions=False, exposure=False, background=False)


class Setting(NamedTuple):
    """What differs between the two kinds.

    Attributes:
        layouts: The positions (A, N, 2) in pixels, for each of the first A `AXES`.
        lay: Gives a first object that holds any of some layouts, and the probe's corners on it.
        few: The patterns to try them on.
        probes: The first probes to try, along the first axis.
        complete: Gives the modes to start from, for the probe that the trials left.
        optics: The model's fields that do not follow from the rest.
        exposure: Each pattern's first.
    """

    layouts: np.ndarray
    lay: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    few: np.ndarray
    probes: np.ndarray
    complete: Callable[[np.ndarray], np.ndarray]
    optics: Any
    exposure: np.ndarray


class Solved(NamedTuple):
    """`found` is a `Scanned` on the host, in the patterns' order. `result` lacks the object."""

    found: Any
    result: Any
    modes: np.ndarray
    halves: Callable[[np.ndarray], list[np.ndarray]]


def solve_scan(frames: Frames, setting: Setting, method: Any) -> Solved:
    require(jax.process_count() == 1, "ptychography uses the devices of one host; give each host scans of its own")
    obj, corners = setting.lay(setting.layouts[:, setting.few])
    trial = pose(frames, setting.few[None], corners[0][None], obj, setting.optics)
    kind = np.result_type(trial.data.amplitude.dtype, np.complex64)
    exposure = setting.exposure.astype(trial.data.amplitude.dtype)
    trial = trial.replace(model=trial.model.replace(part=obj.shape, origins=0 * trial.model.origins))
    stages = as_stages(PIE() if method is None else method, trial.model, "PIE(100)")
    axes, probe = choose(trial, obj.astype(kind), corners, setting.probes, exposure[setting.few[None]])

    obj, [corners] = setting.lay(setting.layouts[axes, None])
    dealt = deal(corners)
    problem = pose(frames, dealt, corners[np.where(dealt < 0, dealt[:, :1], dealt)], obj, setting.optics)
    start = first_guess(problem.model, obj.astype(kind), setting.complete(probe).astype(probe.dtype), exposure[dealt])
    run = run_stages(stages, problem, Run(start, problem.prior, jnp.zeros(0, exposure.dtype)), record=True)
    x, history = jax.device_get((run.object, run.history))
    found = x._replace(**{name: in_order(getattr(x, name), dealt) for name in OWN})

    def halves(obj: np.ndarray) -> list[np.ndarray]:
        """The objects from every other pattern, with the instrument held as it was found."""
        parts = (problem.data.replace(used=problem.data.used & (dealt % 2 == half)) for half in (0, 1))
        begin = x._replace(object=obj.astype(kind))
        return [np.asarray(_HALF.run(problem.replace(data=part), begin).object.object) for part in parts]

    modes = np.asarray(problem.model.modes(x.probe))
    result = judge(problem, x, redundancy(found.positions, modes))
    instrument: Any = {"axes": AXES[axes]} if axes else {}
    return Solved(found, result._replace(history=history[np.isfinite(history)], instrument=instrument), modes, halves)


def as_points(values: Any, name: str, count: int) -> np.ndarray:
    require_numbers(values)
    points = np.asarray(values)
    require(
        points.shape == (count, 2) and points.dtype.kind in "iuf",
        f"{name} must be a (row, column) for each of the {count} frames, found {points.dtype} of shape {points.shape}",
    )
    require(np.isfinite(points), f"{name} must be finite; leave out the frames that have none")
    return points.astype(float)

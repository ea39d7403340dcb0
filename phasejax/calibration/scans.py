"""What both kinds of ptychography do: try the axes, solve, and judge."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax

from phasejax.backend.batching import map_items
from phasejax.backend.cores import stored, totals
from phasejax.calibration.lanes import deal, first_guess, in_order, pose
from phasejax.calibration.trials import AXES, choose
from phasejax.core.method import Run, as_stages, run_stages
from phasejax.core.problem import Problem
from phasejax.core.result import Result, map_misfit
from phasejax.core.verdict import Checks, Fit
from phasejax.detector.amplitudes import MISFIT_FLOOR, NOISE_MARGIN, Amplitudes, white_share
from phasejax.detector.scans import Frames
from phasejax.inputs import require
from phasejax.methods.pie import PIE
from phasejax.metrics import fourier_ring_correlation
from phasejax.models.scan import Scan, Scanned
from phasejax.optics.grids import abs2, frequency_radius, safe_sqrt, taper

_HALF = PIE(9, probe=False, positions=False, exposure=False, background=False)
_UNEXPLAINED, _UNRELATED = 0.3, 0.6  # of what differs from pattern to pattern, noise aside
_REDUNDANCY = 2  # patterns that light each place


class Setting(NamedTuple):
    """What differs between the two kinds.

    Attributes:
        layouts: The positions (A, N, 2) in pixels, for each of the first A `AXES`.
        lay: Gives a first object that holds any of some layouts, and the probe's corners on it.
        few: The patterns to try them on.
        probes: The first probes (P, h, w) to try.
        complete: Gives the modes to start from, for the probe that the trials left.
        optics: The model's fields that do not follow from the rest.
    """

    layouts: np.ndarray
    lay: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    few: np.ndarray
    probes: np.ndarray
    complete: Callable[[np.ndarray], np.ndarray]
    optics: partial[Scan]
    exposure: np.ndarray


class Solved(NamedTuple):
    """`found` is on the host, with one position and exposure for each pattern. `result` lacks the object."""

    found: Scanned
    result: Result
    halves: Callable[[np.ndarray], list[np.ndarray]]


def solve_scan(frames: Frames, setting: Setting, method: Any) -> Solved:
    obj, corners = setting.lay(setting.layouts[:, setting.few])
    trial = pose(frames, setting.few[None], _scattered(corners[0], setting.few, len(frames)), obj, setting.optics)
    kind = np.result_type(trial.data.amplitude, np.complex64)
    exposure = setting.exposure.astype(trial.data.amplitude.dtype)
    trial = trial.replace(model=trial.model.replace(part=obj.shape, origins=0 * trial.model.origins))
    stages = as_stages(PIE() if method is None else method, trial.model, "PIE(100)")
    axes, probe = choose(trial, obj.astype(kind), corners, setting.probes, exposure[setting.few[None]])

    obj, [corners] = setting.lay(setting.layouts[axes, None])
    problem = pose(frames, dealt := deal(corners), corners, obj, setting.optics)
    start = first_guess(problem.model, obj.astype(kind), setting.complete(probe).astype(probe.dtype), exposure[dealt])
    run = run_stages(stages, problem, Run(start, problem.prior, np.zeros(0, obj.real.dtype)), record=True)
    x, history = jax.device_get((run.object, run.history))
    found = x._replace(**{name: in_order(getattr(x, name), dealt) for name in ("positions", "exposure", "glare")})

    def halves(obj: np.ndarray) -> list[np.ndarray]:
        """The objects from every other pattern, with the instrument held as it was found."""
        parts = (problem.data.replace(used=problem.data.used & (dealt % 2 == half)) for half in (0, 1))
        begin = x._replace(object=obj.astype(kind))
        return [np.asarray(_HALF.run(problem.replace(data=part), begin).object.object) for part in parts]

    result = _judge(problem, x, redundancy(found.positions, np.asarray(problem.model.modes(x.probe))))
    instrument = {"axes": AXES[axes]} if axes else {}
    return Solved(found, result._replace(history=history[np.isfinite(history)], instrument=instrument), halves)


def _scattered(values: np.ndarray, places: np.ndarray, count: int) -> np.ndarray:
    spread = np.zeros((count, *values.shape[1:]))
    spread[places] = values
    return spread


def as_points(values: Any, name: str, count: int) -> np.ndarray:
    points = np.asarray(values)
    require(
        points.shape == (count, 2) and points.dtype.kind in "iuf",
        f"{name} must be a (row, column) for each of the {count} frames, found {points.dtype} of shape {points.shape}",
    )
    require(np.isfinite(points), f"{name} must be finite; leave out the frames that have none")
    return points.astype(float)


def area_each(positions: np.ndarray) -> float:
    """The area that a scan has for each of its different positions, where it is typical."""
    apart = np.unique(positions, axis=0)
    count = min(max(12, len(apart) // 10), len(apart) - 1, 200)
    tree, some = scipy.spatial.KDTree(apart), apart[:: len(apart) // 500 + 1]
    return float(np.pi * np.quantile(tree.query(some, [count + 1])[0], 0.25) ** 2 / max(count, 1))


def redundancy(positions: np.ndarray, probe: np.ndarray) -> float:
    """How many patterns light each place."""
    light = np.sum(np.abs(probe / np.abs(probe).max()) ** 2, 0)
    return float(light.sum() ** 2 / np.sum(light**2) / max(area_each(positions), 1e-9))


def with_resolution(result: Result, first: np.ndarray, second: np.ndarray) -> Result:
    """The period at which two halves' ring correlation falls to van Heel and Schatz's half-bit threshold."""
    window = taper(first.shape, 0.1)
    frc = np.asarray(jax.jit(fourier_ring_correlation)(*((half - half.mean()) * window for half in (first, second))))
    noise = (2 * np.pi * np.maximum(np.arange(len(frc)), 1)) ** -0.5
    below = scipy.ndimage.median_filter(frc, 5) < (0.2071 + 1.9102 * noise) / (1.2071 + 0.9102 * noise)
    rings = np.argmax(np.r_[below[1:], True])
    return result._replace(frc=frc, resolution=np.float32(min(first.shape) / rings if rings else np.inf))


def _judge(problem: Problem, x: Scanned, overlap: float) -> Result:
    lanes = problem.data.amplitude, *x[2:5]
    squares, sums = map(np.asarray, map_items(_compare, (problem.model, x), lanes, x.background.size, 10**4))
    misfit, white, varied, power = sums.reshape(-1, 4).T
    trust = np.asarray(jax.jit(type(problem.model).trust)(problem.model, misfit, power))
    fit, trusted = (Fit(*np.sqrt([weight @ a / (weight @ power) for a in (misfit, white)])) for weight in (trust**0, trust))
    contrast = np.sqrt(max(trust @ (varied - white) / (trust @ power), 0))
    checks = Checks(
        misfit=trusted.within(NOISE_MARGIN, _UNEXPLAINED * contrast + MISFIT_FLOOR),
        positions=trusted.within(NOISE_MARGIN, _UNRELATED * contrast + MISFIT_FLOOR),
        signal=np.asarray(contrast > max(0.2 * fit.noise, MISFIT_FLOOR)),
        overlap=np.asarray(overlap >= _REDUNDANCY),
    )
    if DEBUG: print('   contrast',contrast,'overlap',overlap,'unexplained',np.sqrt(max(trusted.residual**2-1.44*trusted.noise**2,0))/contrast)
    return Result.of(None, fit, checks, misfit_map=squares.sum(0))


def _compare(shared: tuple[Scan, Scanned], lane: tuple[Array, ...]) -> tuple[Array, Array]:
    """A lane's squared misfit in each pixel.

    And four sums of squares for each pattern: the misfit, its white part, what the mean pattern would leave, and the data.
    """
    (model, x), shape = shared, lane[0].shape[1:]
    band = frequency_radius(shape) > 0.5

    def plain(amplitude: Array) -> Array:
        return jnp.where(amplitude < 0, -1, safe_sqrt(amplitude**2 - model.pedestal))

    def add(squares: Array, item: tuple[Array, ...]) -> tuple[Array, Array]:
        data = Amplitudes(plain(item[0]))
        misfit = stored(data.misfit(plain(model.forward(Scanned(*x[:2], *item[1:], x.background)))))
        seen, usual = jnp.maximum(data.amplitude, 0), mean * data.measured
        total, power, shared, own = totals(misfit**2, seen**2, seen * usual, usual**2)
        white = white_share(misfit[None], band) ** 2
        return squares + misfit**2, jnp.stack([total, white, power - shared**2 / (own + 1e-30), power])

    some = plain(lane[0][:: len(lane[0]) // 64 + 1])
    mean = jnp.maximum(some, 0).sum(0) / jnp.maximum((some >= 0).sum(0), 1)
    return lax.scan(add, jnp.zeros(shape, mean.dtype), lane)
DEBUG=False

"""Calibrate one item: decide whether to, run a schedule's starts, and keep the outcome if it is the better one."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.backend.batching import map_items, split_key
from phasejax.calibration.checks import check_data
from phasejax.calibration.report import ideal_instrument, instrument, presented
from phasejax.calibration.rounds import Progress, typical_modulus
from phasejax.calibration.schedules import PhaseObject, Refinement, Schedule, UnknownShape, first_progress
from phasejax.core.method import Method, Run
from phasejax.core.problem import Problem
from phasejax.core.result import Result, map_misfit
from phasejax.core.starts import Start, combine, keep_best
from phasejax.core.value import Value
from phasejax.core.verdict import Checks, Fit
from phasejax.detector.amplitudes import MISFIT_FLOOR
from phasejax.detector.counts import Counts
from phasejax.detector.response import Response
from phasejax.inputs import as_key
from phasejax.models.bench import Bench
from phasejax.optics.grids import abs2
from phasejax.optics.imaging import smooth
from phasejax.priors.aperture import Aperture
from phasejax.priors.constraints import Support
from phasejax.priors.outlines import centred, looseness

_EXPLAINED = 1.1  # times the noise; plain data stay below it
_DARK = 0.2  # of the typical modulus
_STRAY, _AMPLIFIED = 0.015, 1.5  # a support is loose if its dark parts hold this much, and this many times the misfit
_MARGIN, _FLOOR = 1.5, 0.012  # no instrument is modelled perfectly
_AGREED_FLOOR = 0.1  # a larger misfit passes where the starts agree


_Shared = tuple[Schedule, Problem, Progress]  # by the starts; the last is their parent


class Task(Value):
    """What the items of a batch share. `recentres` if nothing fixes the object's position.

    A `finish` runs on the best start, with the data as its fit has corrected them.
    """

    schedule: Schedule
    optics: Any
    support: Support
    recentres: bool
    finish: Method | None = None


class Attempt(NamedTuple):
    """An item's best result so far and its detector, and how many calibrations it has had and may still have."""

    result: Result
    response: Response
    made: Array
    left: Array


def first_attempt(schedule: Schedule, result: Result, problem: Problem) -> Attempt:
    """No calibration is due if the plain model explains the data, or if they are noise."""
    assert result.checks is not None
    checks, fit = result.checks, Fit(result.residual, result.noise)
    if "agreement" in checks:
        explained = checks["misfit"] & checks["agreement"]
    else:
        loose = _stray_light(result.object, problem.prior.mask) > jnp.maximum(_STRAY, _AMPLIFIED * fit.residual)
        loose &= fit.residual > MISFIT_FLOOR
        explained = fit.within(_EXPLAINED, MISFIT_FLOOR) & ~loose
    due = ~checks["outliers"] | (checks["signal"] & ~explained)
    mask = problem.prior.mask if result.support is None else result.support
    fitted = ideal_instrument(problem.data.amplitude, result.object, mask)
    if isinstance(schedule, PhaseObject):
        fitted["beam"] = mask * jnp.abs(result.object).max()
    history = None if result.history is None else jnp.pad(result.history, (0, schedule.rounds), constant_values=np.nan)
    result = result._replace(history=history, instrument=fitted)
    handed = jnp.abs(problem.model.masks.imag).max() > 0  # one more attempt then mirrors the masks
    response = Response.ideal(len(problem.data.amplitude), mask.ndim, problem.data.amplitude.dtype)
    return Attempt(result, response, jnp.array(0), due * (schedule.attempts + handed))


def _stray_light(obj: Array, support: Array) -> Array:
    """The share of the object's norm that lies in the dark parts of its support."""
    obj /= jnp.abs(obj).max()
    dark = support & (smooth(jnp.abs(obj), 1.5) < _DARK * typical_modulus(obj))
    return jnp.sqrt((dark * abs2(obj)).sum() / abs2(obj).sum())


def run_attempt(task: Task, item: tuple[Array, Array], attempt: Attempt) -> Attempt:
    """One more attempt on (frames, key). Outside a jit, the starts share the cores."""
    (schedule, problem, parent), scale, keys = _pose(task, item, attempt)
    pool = None
    for generation, own_keys in enumerate(keys):
        starts = generation * schedule.starts + np.arange(schedule.starts), own_keys
        pool = keep_best(pool, map_items(_run_start, (schedule, problem, parent), starts, item[0].size, 5000))
        parent = _best_progress(pool)
    return _conclude(task, problem, item[0], scale, pool, attempt)


@jax.jit
def _pose(task: Task, item: tuple[Array, Array], attempt: Attempt) -> tuple[_Shared, Array, list[Array]]:
    (frames, key), plain = item, attempt.result
    masks = task.optics.masks.astype(plain.object.dtype)
    optics = task.optics.replace(masks=jnp.where(attempt.made == task.schedule.attempts, masks.conj(), masks))
    data, scale = Counts.of(frames, plain.noise)
    problem = Problem(Bench(optics, task.support.mask), data, task.support)
    keys = split_key(jax.random.fold_in(as_key(key), attempt.made), (task.schedule.generations, task.schedule.starts))
    return (
        (task.schedule.retried(attempt.made), problem, first_progress(problem, plain.object / scale)),
        scale,
        list(keys),
    )


@jax.jit
def _best_progress(ranked: Start) -> Progress:
    return jax.tree.map(lambda a: a[0], ranked.run.prior)


def _run_start(shared: _Shared, start: tuple[Array, Array]) -> Start:
    """The run's prior is the whole `Progress`."""
    (schedule, problem, parent), (index, key) = shared, start
    progress, _, history, _ = schedule.method_of(index).run(
        problem, schedule.seed(problem, index, as_key(key), parent), True
    )
    # Starts estimate the noise apart, and are compared on equal terms.
    residual = progress.data.replace(noise=parent.data.noise).residual(progress.predicted(problem))
    score = _score(schedule, problem, residual, progress.region.mask)
    return Start(Run(progress.setting.object, progress, history), residual, score)


def _score(schedule: Schedule, problem: Problem, residual: Array, support: Array) -> Array:
    if isinstance(schedule, UnknownShape | Refinement):
        return looseness(residual, support.sum(), (~jnp.isnan(problem.data.frames)).sum())
    return residual


@jax.jit
def _conclude(task: Task, problem: Problem, frames: Array, scale: Array, ranked: Start, attempt: Attempt) -> Attempt:
    earlier, progress = attempt.result, _best_progress(ranked)
    found: Array | bool = True
    if task.finish is not None:  # it could fit the data with a wrong object too, so the search is judged first
        found = progress.fit(problem).within(_MARGIN, _FLOOR)
        obj = task.finish.run(progress.corrected(problem), progress.setting.object).object
        progress = progress._replace(setting=progress.setting._replace(object=obj))
    progress = presented(problem, progress)
    obj, mask, fit = progress.setting.object, progress.region.mask, progress.fit(problem)
    misfit = progress.data.misfit(progress.predicted(problem))
    checks = Checks(
        misfit=found & fit.within(_MARGIN, _FLOOR),
        **check_data(progress.corrected(problem), obj, fit, misfit, earlier.support is None),
    )
    extras = {}
    if earlier.agreement is not None:
        extras = (consensus := combine(ranked)[1])._asdict()
        checks["agreement"] = consensus.holds(fit.residual, obj.ndim)
        checks["misfit"] |= checks["agreement"] & fit.within(_MARGIN, _AGREED_FLOOR)
    if earlier.history is not None and ranked.run.history is not None:
        extras["history"] = earlier.history.at[-task.schedule.rounds :].set(ranked.run.history[0])
    obj, mask = centred(obj, mask) if task.recentres else (obj, mask)
    hot = jnp.isnan(progress.data.frames) & ~jnp.isnan(frames)
    fitted = instrument(progress.setting, hot, mask, scale, attempt.made == task.schedule.attempts)
    if isinstance(progress.region, Aperture):
        fitted["beam"] = progress.region.beam * mask * scale
    support = None if earlier.support is None else mask
    result = Result.of(
        obj * scale, fit, checks, instrument=fitted, support=support, misfit_map=map_misfit(abs2(misfit)), **extras
    )

    extent = task.support.mask if earlier.support is None else earlier.support
    own, rival = (_score(task.schedule, problem, *pair) for pair in ((fit.residual, mask), (earlier.residual, extent)))
    better = result.consistent | (~earlier.consistent & ((own < rival) | (fit.residual < earlier.residual / 2)))
    response = progress.setting.response._replace(background=fitted["background"])
    best, response = jax.tree.map(
        lambda new, old: jnp.where(better, new, old).astype(old.dtype), (result, response), (earlier, attempt.response)
    )
    return Attempt(best, response, attempt.made + 1, jnp.where(best.checks["misfit"], 0, attempt.left - 1))

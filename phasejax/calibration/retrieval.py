"""Retrieve a batch of patterns: run the plan with the plain model, and calibrate the items that it does not explain."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.backend.batching import map_batch
from phasejax.backend.subsets import map_unevenly, repeat_while
from phasejax.calibration.checks import check_retrieval
from phasejax.calibration.run import Attempt, Task, first_attempt, run_attempt
from phasejax.calibration.schedules import Schedule
from phasejax.core.problem import Problem
from phasejax.core.result import Result, map_misfit
from phasejax.core.starts import Start, best_run, combine
from phasejax.core.value import Value
from phasejax.detector.amplitudes import Amplitudes
from phasejax.methods.plans import Plan
from phasejax.methods.projections import FastER
from phasejax.models.diffraction import Diffraction
from phasejax.optics.grids import abs2
from phasejax.priors.constraints import Support
from phasejax.priors.outlines import centred


class Job(Value):
    """What the items share. It `averages` the best starts, and `recentres` an object that nothing else places."""

    plan: Plan
    model: Diffraction
    support: Support
    averages: bool
    recentres: bool
    schedule: Schedule | None


class Item(NamedTuple):
    """Its frames have a shot axis, and its key is raw."""

    frames: Any
    guess: Array | None
    key: Array


def retrieve_items(job: Job, items: Item) -> Result:
    outcome = solve_plainly(job, items)
    return outcome if job.schedule is None else calibrated(job, items, outcome).result


def solve_plainly(job: Job, items: Item) -> Any:
    """The `Result`, or its first `Attempt` if the job has a schedule."""
    plan, batch, pixels = job.plan, items.key.shape[:-1], _pixels(items)
    if plan.starts > 1 or plan.record or plan.hurried().iterations == plan.iterations:
        return map_batch(_solve, job, items, batch, plan.starts * pixels, plan.iterations, plan.starts > 1)[0]
    return map_unevenly(_solve, job.replace(plan=plan.hurried()), job, items, batch, pixels, plan.iterations)


def calibrated(job: Job, items: Item, attempts: Attempt) -> Attempt:
    assert job.schedule is not None
    task, pixels = Task(job.schedule, job.model, job.support, job.recentres), 8 * job.schedule.starts * _pixels(items)
    return repeat_while(run_attempt, task, (items.frames, items.key), attempts, pixels)


def _pixels(items: Item) -> int:
    return math.prod(items.frames.shape[items.key.ndim - 1 :])


def _solve(job: Job, item: Item) -> tuple[Result | Attempt, Any]:
    problem, scale, guess = _pose(job, item)
    starts = job.plan.run(problem, guess, item.key)
    return _conclude(job, problem, scale, starts), jnp.all(starts.run.finished)


@jax.jit
def _pose(job: Job, item: Item) -> tuple[Problem, Array, Array | None]:
    precision = jnp.promote_types(item.frames.dtype, jnp.complex64)  # the data's, whatever that of the masks
    model = jax.tree.map(lambda a: a.astype(precision), job.model)
    amplitude, scale = Amplitudes.scale(item.frames)
    guess = None if item.guess is None else (item.guess / scale).astype(precision)
    return Problem(model, Amplitudes(model.arrange(amplitude, -1)), job.support), scale, guess


@jax.jit
def _conclude(job: Job, problem: Problem, scale: Array, starts: Start) -> Result | Attempt:
    run, extras = best_run(starts), {}
    obj, problem = run.object, problem.replace(prior=run.prior)
    if job.plan.starts > 1:
        average, consensus = combine(starts)
        extras = consensus._asdict()
        if job.averages:  # shifting by part of a pixel spills over the support's edge, which a few steps mend
            obj = FastER(24, 0.7).run(problem, jnp.where(run.prior.mask, average, 0)).object
    fit, checks = check_retrieval(problem, obj, not job.plan.moves_support)
    if extras:
        checks["agreement"] = consensus.holds(fit.residual, obj.ndim)
        extras["resolution"] = jnp.where(checks["signal"], consensus.resolution, np.inf)
    extras["misfit_map"] = map_misfit(abs2(problem.model.restore(problem.misfit(obj))))
    obj, mask = centred(obj, run.prior.mask) if job.recentres else (obj, run.prior.mask)
    support = mask if job.plan.moves_support else None
    result = Result.of(obj * scale, fit, checks, history=run.history, support=support, **extras)
    return result if job.schedule is None else first_attempt(job.schedule, result, problem)

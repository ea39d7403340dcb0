"""`retrieve`: check the input, choose a plan, and run it on every item and start."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.batching import map_batch, map_items, split_key
from phasejax.checks import Shape, as_frames, as_key, as_shape, is_concrete, require, with_shot_axis
from phasejax.optics.diffraction import Optics, make_operator
from phasejax.optics.operators import Operator
from phasejax.optics.propagation import Planes
from phasejax.result import Result
from phasejax.retrieval import unaided
from phasejax.retrieval.constraints import Constraint
from phasejax.retrieval.ensemble import AGREEMENT_NEEDED, Start, combine
from phasejax.retrieval.frames import check_patterns, mark_unmeasured
from phasejax.retrieval.methods import FastER, Method, run_stages
from phasejax.retrieval.plans import Plan, choose_plan
from phasejax.retrieval.problem import Problem


class _Setup(NamedTuple):
    plan: Plan
    operator: Operator
    support: Array


def retrieve(
    intensity: ArrayLike,
    support: ArrayLike | None = None,
    masks: Optics = None,
    *,
    valid: ArrayLike | None = None,
    method: Method | Sequence[Method] | None = None,
    key: Array | int | None = None,
    constraint: Constraint | None = None,
    starts: int | None = None,
    initial: ArrayLike | None = None,
    history: bool = False,
) -> Result:
    """Recover a complex object from the intensity of one or several diffraction patterns.

    Args:
        intensity: Centred frames (..., H, W) in any unit, or (..., K, H, W) for K masks or planes.
        support: Non-zero where the object may be, on the object's own grid. Without it the masks'
            grid serves, if that is smaller than the detector; otherwise the support is found.
        masks: The illumination of each shot, as given to `diffract`, or `Planes`.
        valid: True where a pixel was measured. NaN also marks an unmeasured pixel, as do -1 and
            the dtype's maximum in an integer frame.
        method: A method or a list of them, run as given. The default adapts to the problem and stops
            when it is done; for gradients, give methods of fixed length.
        key: The seed of the random starts.
        constraint: What else is known about the object.
        starts: How many starts to run, rank and average. A given method defaults to one.
        initial: A first guess (..., h, w), on the scale of the result.
        history: Record the residual after each iteration, which can double the time.

    >>> from phasejax import diffract, object_error, vortex
    >>> truth = np.exp(1j * np.random.default_rng(0).random((16, 16)))
    >>> masks = np.stack([np.ones((16, 16)), vortex((16, 16), centre=(7.5, 7.5))])
    >>> result = retrieve(diffract(truth, (40, 40), masks), np.ones((16, 16)), masks)
    >>> bool(result.consistent), bool(object_error(result.object, truth) < 0.01)
    (True, True)
    """
    frames = mark_unmeasured(intensity, valid)
    detector = as_shape(frames.shape[-2:])
    inside, finds_support = _choose_support(support, masks, detector)
    operator, shots, has_axis = make_operator(masks, as_shape(inside.shape), detector)
    frames = with_shot_axis(frames, "intensity", shots, has_axis)
    near_field = isinstance(masks, Planes)
    check_patterns(frames[..., 0, :, :] if shots == 1 else frames, centred=not near_field and _is_smooth(masks))
    require(
        finds_support or near_field or 2 * inside.sum() <= shots * math.prod(detector),
        f"support is too large for the sampling: {shots} shot(s) of {detector} can determine at most "
        f"{shots * math.prod(detector) // 2} object pixels; tighten it, or bin less",
    )
    plan = choose_plan(method, constraint or Constraint(), shots, finds_support, near_field)
    starts = starts if starts is not None else plan.starts if initial is None else 1
    require(starts >= 1, f"starts must be at least 1, found {starts}")
    recentre = finds_support and masks is None and initial is None  # nothing else fixes the object's position
    plan = replace(plan, starts=starts, recentre=recentre, record=history)

    batch = frames.shape[:-3]
    guess = None
    if initial is not None:
        guess = as_frames(initial, "initial")
        require(guess.shape[-2:] == inside.shape, f"initial has shape {guess.shape}, but the grid is {inside.shape}")
        guess = jnp.broadcast_to(guess, batch + inside.shape)
    setup, items = _Setup(plan, operator, inside), (frames, guess, split_key(as_key(key), batch))
    if starts > 1 and math.prod(batch) == 1:  # share the starts among the cores, not the one item
        result = _solve(setup, jax.tree.map(lambda a: a.reshape(a.shape[len(batch) :]), items))
        return jax.tree.map(lambda a: a.reshape(batch + a.shape), result)
    return map_batch(_solve, setup, items, batch, starts * shots * math.prod(detector), plan.iterations)


def _choose_support(support: ArrayLike | None, masks: Optics, detector: Shape) -> tuple[Any, bool]:
    """The support, and whether it is only the grid on which to find one."""
    if support is None:
        grid = detector if masks is None or isinstance(masks, Planes) else as_frames(masks, "masks").shape[-2:]
        return np.ones(grid, bool), grid == detector and not isinstance(masks, Planes)
    inside = as_frames(support, "support") != 0
    require(inside.ndim == 2, f"support must be 2-D, found shape {inside.shape}; use jax.vmap for one per item")
    require(inside.any(), "support is empty: it must be non-zero where the object may be")
    return inside, False


def _is_smooth(masks: Any) -> bool:
    """Whether the masks leave the light near the axis; rougher ones may rightly throw it into the corners."""
    if masks is None or not is_concrete(masks):
        return masks is None
    values = np.asarray(masks, np.complex64)
    steps = sum((np.abs(np.diff(values, axis=axis)) ** 2).sum((-2, -1)) for axis in (-2, -1))
    return bool(np.all(steps <= (np.abs(values) ** 2).sum((-2, -1))))


def _solve(setup: _Setup, item: tuple[Array, Array | None, Array]) -> Result:
    plan, (frames, guess, key) = setup.plan, item
    problem, scale, guess, outline, keys = _pose(setup, frames, guess, key)
    pool = None
    for round_keys in keys:
        shared = plan, problem, guess, outline
        if plan.starts == 1:
            starts = jax.tree.map(lambda a: a[None], _run_start(shared, (0, round_keys[0])))
        else:
            starts = map_items(_run_start, shared, (np.arange(plan.starts), round_keys), frames.size, plan.iterations)
        pool, outline = _keep_best(pool, starts) if plan.rounds > 1 else (starts, None)
    return _conclude(plan, problem, scale, pool)


@jax.jit
def _pose(setup: _Setup, frames: Array, guess: Array | None, key: Array) -> tuple:
    plan, outline = setup.plan, None
    precision = jnp.promote_types(frames.dtype, jnp.complex64)  # the data's, whatever that of the masks
    operator = jax.tree.map(lambda a: a.astype(precision), setup.operator)
    problem, scale = Problem.of(operator, frames, setup.support, plan.constraint)
    guess = None if guess is None else (guess / scale).astype(precision)
    if plan.finds_support:
        outline = unaided.outline_of_pattern(problem) if guess is None else unaided.outline_of_object(guess)
    return problem, scale, guess, outline, list(split_key(as_key(key), (plan.rounds, plan.starts)))


def _run_start(shared: tuple[Plan, Problem, Array | None, Any], start: tuple[Any, Array]) -> Start:
    (plan, problem, guess, outline), (index, key) = shared, start
    if outline is not None:
        problem = problem._replace(support=outline.support(index))
    obj = problem.random_start(as_key(key))
    if guess is not None or plan.flat_start:
        obj = jnp.where(index == 0, problem.flat_start() if guess is None else guess, obj)

    openings = [partial(method.run, problem, record=plan.record) for method in plan.openings]
    opened = lax.switch(index % len(openings), openings, obj)
    run = run_stages(plan.finish, problem, opened, plan.record)
    residual = problem.residual(problem.operator.forward(run.object))
    return Start(run, residual, unaided.looseness(problem, run, residual) if plan.moves_support else residual)


@jax.jit
def _keep_best(pool: Start | None, starts: Start) -> tuple[Start, unaided.Outline]:
    """The best of the old and new starts, as many as one round has, and the outline of the very best."""
    merged = starts if pool is None else jax.tree.map(lambda *pair: jnp.concatenate(pair), pool, starts)
    best = jax.tree.map(lambda a: a[jnp.argsort(merged.score)[: len(starts.score)]], merged)
    return best, unaided.outline_of_object(best.run.object[0])


@jax.jit
def _conclude(plan: Plan, problem: Problem, scale: Array, starts: Start) -> Result:
    extras = {}
    if plan.starts == 1:
        run = jax.tree.map(lambda a: a[0], starts.run)
    else:
        run, extras["agreement"], extras["prtf"], extras["frc"] = combine(starts)
        # Shifting by part of a pixel spills over the support's edge; a few more steps mend that.
        mend = FastER(24, 0.7, constraint=(plan.openings + plan.finish)[-1].constraint)
        run = run._replace(object=mend.run(problem._replace(support=run.support), run.object).object)
    if plan.recentre:
        run = unaided.centred(run)
    fit = problem._replace(support=run.support).fit(run.object)
    return Result(
        run.object * scale,
        fit.residual,
        fit.consistent & (extras.get("agreement", 1) >= AGREEMENT_NEEDED),
        fit.noise,
        history=run.history if plan.record else None,
        support=run.support if plan.moves_support else None,
        **extras,
    )

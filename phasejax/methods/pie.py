"""The ptychographical iterative engine (Maiden, Johnson and Li, Optica 4, 736), with momentum between passes."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from phasejax.backend.batching import map_items
from phasejax.backend.cores import sum_planes
from phasejax.core.method import Method, Review
from phasejax.core.problem import Problem
from phasejax.methods.adjustments import adjust_microscope, adjust_scanner
from phasejax.methods.sweep import Lane, Rates, Swept, add_windows, sweep
from phasejax.models.scan import Scan, Scanned, Tilts
from phasejax.optics.grids import abs2, as_field, as_planes

_OPENING = 4  # passes that hurry the dimly lit parts
_MOMENTUM = {Scan: 0.9, Tilts: 0.8}
_FEWEST = {Scan: 45, Tilts: 12}  # passes: a scan's smooth phase goes on improving where the misfit barely shows it
_STALL = 0.01  # the share of the misfit that five passes must gain
_COOLING = 10  # passes, each with steps 0.7 as long as the last


class Course(NamedTuple):
    """The next pass starts `ahead` of what was `found`. `recent` holds the last passes' residuals, the newest first."""

    found: Scanned
    ahead: Scanned
    light: Array
    trust: Array
    recent: Array
    passes: Array
    streak: Array
    cooled: Array


class PIE(Method):
    """Ptychography's method. It runs until the misfit stalls, and then takes ever shorter steps to settle the noise.

    Attributes:
        iterations: The most passes through the patterns.
        probe: Refine the probe, or the pupil.
        positions: Refine the positions, or the directions.
        exposure: Fit each pattern's exposure, or each lamp's brightness.
        background: Fit stray light: in a scan one pattern that is added to all, in a microscope a level for each image.
    """

    iterations: int = 300
    probe: bool = True
    positions: bool = True
    exposure: bool = True
    background: bool = True

    needs: ClassVar[type] = Scan
    spreads: ClassVar[bool] = True

    @property
    def stops_early(self) -> bool:
        return True

    def block(self, problem: Problem) -> int:
        return 1

    def begin(self, problem: Problem, start: Scanned) -> Course:
        return _begin(start)

    def step(self, problem: Problem, state: Course) -> Course:
        model, data, x = problem.model, problem.data, state.ahead
        fitted = np.array([self.probe, self.positions, self.exposure, self.background])
        rates, order, counts = _plan(model, state, fitted, data.used)
        lanes = Lane(data.amplitude, x.positions, x.exposure, x.glare, state.trust, model.origins, order, counts)
        swept = map_items(sweep, (model, x.object, x.probe, x.background, rates), lanes, x.background.size, 10**4)
        return _conclude(model, state, swept, fitted, self.iterations)

    def review(self, problem: Problem, state: Course, before: Review, progress: ArrayLike) -> Review:
        return before._replace(state=state, finished=state.cooled > _COOLING)

    def estimate(self, problem: Problem, state: Course) -> Scanned:
        return state.found

    def residual(self, problem: Problem, state: Course) -> Array:
        return state.recent[0]


@jax.jit
def _begin(x: Scanned) -> Course:
    real, zero = x.exposure.dtype, jnp.zeros((), np.int32)
    light, recent = jnp.zeros(x.object.shape, real), jnp.full(9, jnp.inf, real)
    return Course(x, x, light, jnp.ones_like(x.exposure), recent, zero, zero, zero)


def _pace(state: Course) -> Array:
    return (0.7**state.cooled).astype(state.recent.dtype)


@jax.jit
def _plan(model: Scan, state: Course, fitted: Array, used: Array) -> tuple[Rates, Array, Array]:
    """The steps' lengths, and each lane's order of visits."""
    x, pace, counts = state.ahead, _pace(state), used.sum(1, np.int32)
    overlap = state.light.max() / sum_planes(abs2(model.modes(x.probe))).max()
    evenness = jnp.where(state.passes < _OPENING, 0.2, 1).astype(pace.dtype)
    rates = Rates(pace, 0.2 * pace * fitted[0], evenness, jnp.where(state.passes > 0, overlap, counts.max() / 4))
    ranks = jax.random.uniform(jax.random.key(state.passes), x.exposure.shape)
    if isinstance(model, Tilts):  # a spectrum grows best from its centre
        centre = (np.array(x.object.shape) - np.array(x.background.shape)) / 2
        ranks = jnp.where(state.passes < _OPENING, jnp.linalg.norm(model.nominal - centre, axis=-1), ranks)
    return rates, jnp.where(used, ranks, jnp.inf).argsort(1).astype(np.int32), counts


@jax.jit
def _conclude(model: Scan, state: Course, swept: Swept, fitted: Array, limit: Array) -> Course:
    """Join the lanes, take the steps that are made once in a pass, and look ahead."""
    x, passes = state.ahead, state.passes + 1
    weighed = swept.canvas.at[:, :2].multiply(swept.canvas[:, 2:])
    joined = add_windows(jnp.zeros((3, *x.object.shape), weighed.dtype), model.origins, weighed)
    light, faint = joined[2], 1e-9 * joined[2].max()
    obj = as_field((joined[:2] + faint * as_planes(x.object)) / (light + faint))
    misfit, size = swept.notes.misfit, swept.notes.power
    residual, fitted = jnp.sqrt(misfit.sum() / size.sum()), fitted & ((passes > 2) | (np.arange(4) == 0))
    if isinstance(model, Tilts):
        adjusted = adjust_microscope(model, x, obj, swept, _pace(state))
    else:
        adjusted = adjust_scanner(model, x, obj, light, swept, passes)
    chosen = jnp.concatenate([np.ones(1, bool), fitted, fitted[3:]])
    found = Scanned(*(jnp.where(*choice) for choice in zip(chosen, adjusted, x, strict=True)))

    streak = jnp.where(residual > 1.05 * state.recent[0], 0, state.streak + 1)
    momentum = jnp.clip((streak - 3) / jnp.maximum(streak, 1), 0, _MOMENTUM[type(model)]).astype(residual.dtype)
    onward = jax.tree.map(lambda new, old: new + momentum * (new - old), found[:3], state.found[:3])
    positions = jnp.clip(onward[2], model.nominal - model.leeway, model.nominal + model.leeway)
    recent = jnp.concatenate([residual[None], state.recent[:-1]])
    stalled = (passes >= _FEWEST[type(model)]) & ~(recent[:4].mean() < (1 - _STALL) * recent[5:].mean())
    cools = stalled | (state.cooled > 0) | (passes >= limit - jnp.minimum(_COOLING, limit // 3))
    ahead = found._replace(object=onward[0], probe=onward[1], positions=positions)
    return Course(found, ahead, light, model.trust(misfit, size), recent, passes, streak, state.cooled + cools)

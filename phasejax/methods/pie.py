"""The ptychographical iterative engine (Maiden, Johnson and Li, Optica 4, 736), with momentum between passes."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from phasejax.backend.batching import map_items
from phasejax.backend.cores import sum_planes
from phasejax.core.method import Method, Review
from phasejax.core.problem import Problem
from phasejax.methods.sweep import Lane, Rates, Swept, add_windows, sweep
from phasejax.models.scan import Scan, Scanned
from phasejax.optics.grids import abs2, as_field, as_planes
from phasejax.optics.imaging import smooth

K = dict(mo=0.8, mx=0.8, rb=0.2, boost=5.0, sig=7.0, leak=0.001, ex=0.5, bg=0.5, hold=10, stall=0.01, least=30, cool=10, open=4, sx=1.0, fb=0.02, ra=1.0)


class Course(NamedTuple):
    """The next pass starts `ahead` of what was `found`. `recent` holds the last passes' residuals, the newest first."""

    found: Scanned
    ahead: Scanned
    light: Array
    shown: Array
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
        background: Fit stray light that is the same in every pattern.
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
        lanes = Lane(data.amplitude, x.positions, x.exposure, model.origins, order, counts)
        swept = map_items(sweep, (model, x.object, x.probe, x.background, rates), lanes, x.probe.size, 10**4)
        return _conclude(model, state, swept, fitted, self.iterations)

    def review(self, problem: Problem, state: Course, before: Review, progress: ArrayLike) -> Review:
        return before._replace(state=state, finished=state.cooled > K["cool"])

    def estimate(self, problem: Problem, state: Course) -> Scanned:
        return state.found

    def residual(self, problem: Problem, state: Course) -> Array:
        return state.recent[0]


@jax.jit
def _begin(x: Scanned) -> Course:
    real, zero = x.exposure.dtype, jnp.zeros((), np.int32)
    shown = jnp.full(x.background.shape, abs2(x.object).max())
    return Course(x, x, jnp.zeros(x.object.shape, real), shown, jnp.full(9, jnp.inf, real), zero, zero, zero)


def _pace(state: Course) -> Array:
    return (0.7**state.cooled).astype(state.recent.dtype)


@jax.jit
def _plan(model: Scan, state: Course, fitted: Array, used: Array) -> tuple[Rates, Array, Array]:
    """The steps' lengths, and each lane's order of visits."""
    x, pace, counts = state.ahead, _pace(state), used.sum(1, np.int32)
    overlap = state.light.max() / sum_planes(abs2(x.probe)).max()
    evenness = jnp.where(state.passes < K["open"], 0.2, 1).astype(pace.dtype)
    probe = pace * fitted[0] * (K["rb"] if model.pupil is None else K["fb"])
    rates = Rates(K["ra"] * pace, probe, evenness, jnp.where(state.passes > 0, overlap, counts.max() / 4), state.shown)
    ranks = jax.random.uniform(jax.random.key(state.passes), x.exposure.shape)
    if model.pupil is not None:  # a spectrum grows best from its centre
        centre = (np.array(x.object.shape) - np.array(x.background.shape)) / 2
        ranks = jnp.where(state.passes < K["open"], jnp.linalg.norm(model.nominal - centre, axis=-1), ranks)
    return rates, jnp.where(used, ranks, jnp.inf).argsort(1).astype(np.int32), counts


@jax.jit
def _conclude(model: Scan, state: Course, swept: Swept, fitted: Array, limit: Array) -> Course:
    """Join the lanes, take the steps that are made once in a pass, and look ahead."""
    x, passes = state.ahead, state.passes + 1
    weighed = swept.canvas.at[:, :2].multiply(swept.canvas[:, 2:])
    joined = add_windows(jnp.zeros((3, *x.object.shape), weighed.dtype), model.origins, weighed)
    light, faint = joined[2], 1e-9 * joined[2].max()
    obj = as_field((joined[:2] + faint * as_planes(x.object)) / (light + faint))
    misfit, size, brightening, moves = *jnp.unstack(swept.notes[..., :3], axis=-1), swept.notes[..., 3:]
    visited, (shown, slope, curvature) = size > 0, sum_planes(swept.sums)
    residual, settled = jnp.sqrt(misfit.sum() / size.sum()), passes > 2

    if model.pupil is None:
        obj = jnp.where(passes > 3, _hurried(model, x, obj, light), obj)
    positions = x.positions + fitted[1] * settled * jnp.clip(K["sx"] * moves, -0.5, 0.5)
    positions = _anchored(model, positions, visited, passes <= K["hold"]) * fitted[1] + x.positions * ~fitted[1]
    exposure = x.exposure + fitted[2] * settled * visited * (K["ex"] * brightening - jnp.clip(0.2 * (x.exposure - 1), -K["leak"], K["leak"]))
    background = x.background + fitted[3] * settled * K["bg"] * 2 * slope / (curvature + 1e-30)
    found = Scanned(obj, swept.probe.mean(0), positions, jnp.maximum(exposure, 0.05), jnp.maximum(background, model.pedestal))

    streak = jnp.where(residual > 1.05 * state.recent[0], 0, state.streak + 1)
    momentum = jnp.clip((streak - 3) / jnp.maximum(streak, 1), 0, K["mo"]).astype(residual.dtype)
    onward = jax.tree.map(lambda new, old: new + momentum * (new - old), found[:3], state.found[:3])
    leeway = jnp.clip(onward[2], model.nominal - model.leeway, model.nominal + model.leeway)
    recent = jnp.concatenate([residual[None], state.recent[:-1]])
    stalled = (passes >= K["least"]) & ~(recent[:4].mean() < (1 - K["stall"]) * recent[5:].mean())
    cools = stalled | (state.cooled > 0) | (passes >= limit - jnp.minimum(K["cool"], limit // 3))
    shown = (shown + 1e-6 * shown.max()) / visited.sum()
    return Course(found, Scanned(*onward[:2], leeway, *found[3:]), light, shown, recent, passes, streak, state.cooled + cools)


def _hurried(model: Scan, before: Scanned, obj: Array, light: Array) -> Array:
    """The object with more of the pass's change in its smooth phase, which the patterns barely feel.

    The smoothing is wide enough that no wave of phase overshoots.
    """
    overlap = light.max() / sum_planes(abs2(before.probe)).max()
    width = jnp.sqrt(K["sig"] * overlap * model.coherence_area(before))
    weight = jnp.minimum(light / light.max(), 0.3)
    turn, power = (smooth(weight * a, width) for a in ((before.object.conj() * obj).imag, abs2(before.object)))
    return obj * jnp.exp(1j * K["boost"] * turn / (power + 0.01 * power.max()))


def _anchored(model: Scan, positions: Array, visited: Array, rigid: Any) -> Array:
    """Positions with no common shift, and if `rigid` no stretch or turn: a probe still out of focus would ask for one."""
    weights, centred = visited[..., None], model.nominal - model.nominal.mean((0, 1))
    basis = jnp.concatenate([jnp.ones_like(centred[..., :1]), rigid * centred / (centred.std() + 1e-6)], -1)
    drift = jnp.linalg.lstsq((basis * weights).reshape(-1, 3), ((positions - model.nominal) * weights).reshape(-1, 2))[0]
    return positions - (basis[..., None] * drift).sum(-2)

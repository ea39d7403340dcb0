"""The ptychographical iterative engine (Maiden, Johnson and Li, Optica 4, 736), with momentum between passes."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.backend.batching import map_items
from phasejax.backend.cores import sum_planes
from phasejax.core.method import Method, Review
from phasejax.core.problem import Problem
from phasejax.methods.sweep import Lane, Rates, Swept, add_windows, sweep
from phasejax.models.scan import Scan, Scanned, Tilts
from phasejax.optics.grids import abs2, as_field, as_planes
from phasejax.optics.imaging import smooth

K = dict(mo=0.8, mx=0.8, rb=0.2, boost=5.0, sig=7.0, leak=0.001, ex=0.5, bg=0.5, hold=10, stall=0.01, least=30, cool=10, open=4, sx=0.5, fx=0.2, fb=1.0, fm=0.3, l2=0.02, gl=0.5, damp=1e-4, ra=1.0)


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
        lanes = Lane(data.amplitude, x.positions, x.exposure, x.glare, state.trust, model.origins, order, counts)
        swept = map_items(sweep, (model, x.object, x.probe, x.background, rates), lanes, x.background.size, 10**4)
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
    return Course(x, x, jnp.zeros(x.object.shape, real), jnp.ones_like(x.exposure), jnp.full(9, jnp.inf, real), zero, zero, zero)


def _pace(state: Course) -> Array:
    return (0.7**state.cooled).astype(state.recent.dtype)


@jax.jit
def _plan(model: Scan, state: Course, fitted: Array, used: Array) -> tuple[Rates, Array, Array]:
    """The steps' lengths, and each lane's order of visits."""
    x, pace, counts = state.ahead, _pace(state), used.sum(1, np.int32)
    overlap = state.light.max() / sum_planes(abs2(model.modes(x.probe))).max()
    evenness = jnp.where(state.passes < K["open"], 0.2, 1).astype(pace.dtype)
    probe = pace * fitted[0] * K["rb"]
    rates = Rates(K["ra"] * pace, probe, evenness, jnp.where(state.passes > 0, overlap, counts.max() / 4))
    ranks = jax.random.uniform(jax.random.key(state.passes), x.exposure.shape)
    if isinstance(model, Tilts):  # a spectrum grows best from its centre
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
    misfit, size = swept.notes[..., 0], swept.notes[..., 1]
    residual, fitted = jnp.sqrt(misfit.sum() / size.sum()), fitted & ((passes > 2) | (np.arange(4) == 0))
    adjust = _adjust_microscope if isinstance(model, Tilts) else _adjust_scanner
    adjusted = adjust(model, x, obj, light, swept, passes, _pace(state))
    chosen = jnp.concatenate([np.ones(1, bool), fitted, fitted[3:]])
    found = Scanned(*(jnp.where(*choice) for choice in zip(chosen, adjusted, x, strict=True)))

    streak = jnp.where(residual > 1.05 * state.recent[0], 0, state.streak + 1)
    momentum = jnp.clip((streak - 3) / jnp.maximum(streak, 1), 0, K["mo"]).astype(residual.dtype)
    onward = jax.tree.map(lambda new, old: new + momentum * (new - old), found[:3], state.found[:3])
    leeway = jnp.clip(onward[2], model.nominal - model.leeway, model.nominal + model.leeway)
    recent = jnp.concatenate([residual[None], state.recent[:-1]])
    stalled = (passes >= K["least"]) & ~(recent[:4].mean() < (1 - K["stall"]) * recent[5:].mean())
    cools = stalled | (state.cooled > 0) | (passes >= limit - jnp.minimum(K["cool"], limit // 3))
    return Course(found, Scanned(*onward[:2], leeway, *found[3:]), light, model.trust(misfit, size), recent, passes, streak, state.cooled + cools)


def _adjust_scanner(model: Scan, x: Scanned, obj: Array, light: Array, swept: Swept, passes: Array, pace: Array) -> Scanned:
    visited, (slope, curvature) = swept.notes[..., 1] > 0, sum_planes(swept.sums)
    positions = _anchored(model, x.positions + jnp.clip(swept.notes[..., 4:], -0.5, 0.5), visited, passes <= K["hold"])
    exposure = x.exposure + K["ex"] * swept.notes[..., 2] - jnp.clip(0.2 * (x.exposure - 1), -K["leak"], K["leak"])
    background = jnp.maximum(x.background + K["bg"] * slope / (curvature + 1e-30), model.pedestal)
    obj = jnp.where(passes > 3, _hurried(model, x, obj, light), obj)
    return Scanned(obj, swept.pull.mean(0), positions, jnp.maximum(exposure, 0.05), x.glare, background)


def _adjust_microscope(model: Tilts, x: Scanned, obj: Array, light: Array, swept: Swept, passes: Array, pace: Array) -> Scanned:
    visited = swept.notes[..., 1] > 0
    positions = _anchored(model, x.positions + K["sx"] * pace * jnp.clip(swept.notes[..., 4:], -1, 1), visited, False)
    logs = jnp.log(x.exposure) + K["fx"] * pace**.5 * jnp.clip(swept.notes[..., 2] / x.exposure, -0.2, 0.2)
    dark, offsets = swept.notes[..., 1:2] < 0.15 * swept.notes[..., 1].max(), _standardised(model)
    radius = jnp.linalg.norm(offsets, axis=-1, keepdims=True)
    trends = jnp.concatenate([~dark, offsets, dark * radius ** np.arange(4)], -1)
    exposure = jnp.exp((1 - K["l2"] * dark[..., 0]) * _without(trends, logs[..., None], visited)[..., 0])
    glare = jnp.maximum(x.glare + K["gl"] * swept.notes[..., 3], 0)
    probe = x.probe + _pupil_step(model, x._replace(object=obj), sum_planes(swept.pull)[0], visited)
    return Scanned(obj, probe, positions, jnp.maximum(exposure, 0.05), glare, x.background)


def _pupil_step(model: Tilts, x: Scanned, pull: Array, visited: Array) -> Array:
    """The Gauss-Newton step of the pupil's weights. A phase that is common to one image's light changes nothing."""
    (modulus, phase), power = model.polar(x.probe), abs2(x.object)
    rings, waves = (shapes.reshape(len(shapes), -1) for shapes in (model.rings, model.waves))
    modulus, pull = modulus.ravel(), (pull * jnp.exp(-1j * phase)).ravel()

    def add(total: Array, lamp: tuple[Array, Array]) -> tuple[Array, Array]:
        shown = lamp[1] * lax.dynamic_slice(power, jnp.rint(lamp[0]).astype(int), phase.shape).ravel()
        return total + shown, waves @ (shown * modulus**2) * lax.rsqrt(shown @ modulus**2 + 1e-30)

    def solve(curvature: Array, slope: Array) -> Array:
        return jnp.linalg.solve(curvature + K["damp"] * jnp.trace(curvature) / len(slope) * np.eye(len(slope), dtype=slope.dtype), slope)

    with jax.default_matmul_precision("highest"):
        shown, common = lax.scan(add, 0 * modulus, (x.positions.reshape(-1, 2), (visited * x.exposure**2).ravel()))
        brighter = solve(rings * shown @ rings.T, rings @ pull.real)
        later = solve(waves * (shown * modulus**2) @ waves.T - common.T @ common, waves @ (modulus * pull.imag))
    later *= K["fb"] / jnp.maximum(jnp.linalg.norm(later) / 0.3, 1)
    weights = x.probe[: len(rings)]
    return jnp.concatenate([jnp.clip(weights + K["fm"] * jnp.clip(brighter, -0.1, 0.1), 0, 1.1) - weights, later])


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
    offsets = _standardised(model)
    trends = jnp.concatenate([jnp.ones_like(offsets[..., :1]), rigid * offsets], -1)
    return model.nominal + _without(trends, positions - model.nominal, visited)


def _standardised(model: Scan) -> Array:
    centred = model.nominal - model.nominal.mean((0, 1))
    return centred / (centred.std() + 1e-6)


def _without(trends: Array, values: Array, visited: Array) -> Array:
    """Values (lanes, places, V) less their best fit by some trends (lanes, places, T)."""
    fit = jnp.linalg.lstsq(*((a * visited[..., None]).reshape(visited.size, -1) for a in (trends, values)), rcond=1e-4)[0]
    return values - (trends[..., None] * fit).sum(-2)

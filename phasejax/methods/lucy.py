"""Richardson-Lucy: the maximum-likelihood iteration for photon noise."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.core.problem import Problem
from phasejax.detector.camera import Camera
from phasejax.inputs import last_axes
from phasejax.methods.deconvolution import Deconvolution
from phasejax.models.convolution import Convolution, Scene

_DARKEST = 1e-6  # of the frame's peak: a pixel that reached zero could never leave it
# These were chosen on simulated stacks of spots, filaments and cells.
_MOMENTUM, _BOOST = 0.95, 1.3  # with this momentum, a power above 1.34 is unstable
_BELOW, _LIFT = 1.5, 2.0  # noise levels: from the darkest places down to the background, and on to the counts' zero
_SEED = 1e-3  # of that lift: from less, a dark voxel that has to grow again grows into a speck
_HELD = 0.6  # of its light: a voxel that sends less into the stack would fit the noise of a few others
_LEAST, _MOST = 12, 40  # steps
_SHARE = 0.33  # of the steps that Nesterov's momentum would need


class _Climb(NamedTuple):
    """`counts` are the shots, zero beyond the frame. `slack` and `scale` hold pixels that send no light into it.

    `level` is what they would be with no object.
    """

    now: Array
    previous: Array
    steps: Array
    counts: Array
    level: Array
    slack: Array
    scale: Array


class RichardsonLucy(Deconvolution):
    """The result is non-negative and keeps the flux. Negative pixels count as zero.

    Attributes:
        iterations: Stopping early is this method's regularisation. Default: as many as the estimated
            noise and object spectrum bear, which has no reverse-mode gradient.
        background: A level in the first shot's unit that was added after the blur.
        accelerate: Use Nesterov's momentum: n iterations then do the work of about n^2 / 8 plain ones.
    """

    iterations: int | None = None
    background: float = 0.0
    accelerate: bool = True

    @property
    def pedestal(self) -> float:
        return self.background

    def begin(self, problem: Problem, start: Scene | None) -> _Climb:
        return _first_climb(problem, start, problem.data.extended(), self.background / problem.data.unit, 1e-3)

    def step(self, problem: Problem, state: _Climb) -> _Climb:
        ahead = state.now
        if self.accelerate:
            ahead = jnp.maximum(ahead + state.steps / (state.steps + 3) * (ahead - state.previous), ahead / 4)
        return state._replace(now=ahead * _factor(problem, state, ahead), previous=state.now, steps=state.steps + 1)

    def estimate(self, problem: Problem, state: _Climb) -> Scene:
        return Scene.of(state.now)

    def count(self, problem: Problem) -> int | Array:
        """By default the count with the least expected error, taking each iteration for a step of Landweber's."""
        if self.iterations is not None:
            return self.iterations
        data, ndim = problem.data, len(problem.model.canvas)
        counts = np.geomspace(2, 150 if self.accelerate else 1000, 24).astype(np.int32)
        work = np.expand_dims(counts + counts**2 / 8 if self.accelerate else counts, last_axes(ndim)).astype(np.float32)
        spectra = problem.model.coverage(data.weights) + 1e-12, problem.prior.power
        coverage, power = (spectrum[(slice(1, None, 3),) * ndim] for spectrum in spectra)
        restored = -jnp.expm1(-work * coverage / data.weights.sum())
        error = (1 - restored) ** 2 * power + restored**2 * data.variance / coverage
        return jnp.asarray(counts)[error.sum(last_axes(ndim)).argmin()]


class SievedLucy(Deconvolution):
    """The default for stacks, on a level background. The object is made of Gaussians of deviation `width`.

    Haze fades only as the object's dark parts sink towards zero, so momentum acts on its logarithm (as Biggs and
    Andrews, 1997, do), and each factor is raised to a power.
    """

    width: float = 0.45

    def count(self, problem: Problem) -> int:
        return _MOST

    def begin(self, problem: Problem, start: Scene | None) -> tuple[Convolution, Array, _Climb]:
        model, data = problem.model, problem.data
        sieved = problem.replace(model=model.replace(transfer=model.transfer * model.gaussian(self.width)))
        lift = _LIFT * data.camera.noise.mean()
        climb = _first_climb(sieved, start, data.extended() - background_of(problem.data.camera) + lift, lift, _HELD)
        # Every tile of a large volume starts alike.
        flat = jnp.full_like(climb.now, data.camera.typical.mean() - background_of(problem.data.camera))
        limit = jnp.maximum(_SHARE * RichardsonLucy().count(problem), _LEAST)
        return sieved.model, limit, climb._replace(now=flat, previous=flat)

    def step(self, problem: Problem, state: tuple[Convolution, Array, _Climb]) -> tuple[Convolution, Array, _Climb]:
        model, limit, climb = state

        def climbed() -> _Climb:
            momentum = _MOMENTUM * climb.steps / (climb.steps + 1.5)
            ahead = climb.now * jnp.exp(momentum * jnp.log(jnp.clip(climb.now / climb.previous, 0.25, 4)))
            factor = jnp.maximum(_factor(problem.replace(model=model), climb, ahead), 1e-3)
            now = ahead * jnp.exp(_BOOST * jnp.log(factor)) + _SEED * climb.level
            return climb._replace(now=now, previous=climb.now, steps=climb.steps + 1)

        # Skipping the rest of a fixed count keeps the gradient.
        return model, limit, lax.cond(climb.steps < limit, climbed, lambda: climb)

    def estimate(self, problem: Problem, state: tuple[Convolution, Array, _Climb]) -> Scene:
        model = problem.model
        return Scene.of(
            jnp.maximum(model.image(model.gaussian(self.width) * model.spectrum(state[2].now)), 0)
            + background_of(problem.data.camera)
        )


def background_of(camera: Camera) -> Array:
    """Too low a guess only slows the fading of haze, while too high a one cuts into the object."""
    return (camera.base - _BELOW * camera.noise).mean()


def _first_climb(problem: Problem, start: Scene | None, shots: Array, level: Array, unseen: float) -> _Climb:
    """A pixel that sends less than the share `unseen` of its light into the frame is held back."""
    model, data, shots = problem.model, problem.data, jnp.maximum(shots, 0)
    lit = jnp.broadcast_to(data.measured, shots.shape).astype(shots.dtype)
    reach = data.weights.sum() if data.periodic else model.image(model.gather(lit, data.weights))
    slack = jnp.maximum(unseen * data.weights.sum() - reach, 0)
    obj = jnp.maximum(jnp.full(model.canvas, shots.mean() - level) if start is None else start.image, _DARKEST)
    return _Climb(obj, obj, jnp.zeros((), obj.dtype), shots * data.measured, level, slack, 1 / (reach + slack))


def _factor(problem: Problem, climb: _Climb, obj: Array) -> Array:
    model, weights = problem.model, problem.data.weights
    expected = jnp.maximum(model.spread(model.spectrum(obj)) + climb.level, _DARKEST)
    return jnp.maximum(model.image(model.gather(climb.counts / expected, weights)) + climb.slack, 0) * climb.scale

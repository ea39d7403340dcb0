"""Total-variation deblurring by ADMM, whose normal equations a convolution solves in one transform."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from phasejax.core.problem import Problem
from phasejax.methods.deconvolution import Deconvolution
from phasejax.models.convolution import Scene
from phasejax.optics.grids import Aspect, half_radius, laplacian
from phasejax.optics.imaging import smooth
from phasejax.priors.variation import TotalVariation, divergence, gradient, squared_length

# The numbers in this file were chosen on the training photographs, over noise levels from 0.2% to 5%.
_CURVATURE = 0.3  # the Laplacian's share in each pixel's variation, which keeps ramps from turning into stairs
_RELAXATION = 1.7
_EDGE_WEIGHT, _EDGE_EXPONENT = 0.133, 0.7  # real slopes have heavy tails, so the weight grows slower than the variance
_TEXTURE_WEIGHT = 0.04  # a little of the Wiener prior
_FIRST_REWEIGHTING, _REWEIGHT_EVERY = 10, 5


class _Penalties(NamedTuple):
    """ADMM's penalties on the three splits (edges, shots beyond the frame, sign), and what follows from them."""

    slope: Array
    stiffness: Array
    trust: Array | float
    bound: Array
    gain: Array
    shots: Array
    gathered: Array
    precision: Array


class _Splits(NamedTuple):
    """Each split variable is kept as one array, its value plus its multiplier, and is over-relaxed."""

    penalties: _Penalties
    steps: Array
    obj: Array
    blurred: Array
    edges: Array
    signed: Array
    local: Array


class TV(Deconvolution, TotalVariation):
    """Total variation. It is a prior for `solve`, and the method of `deblur` that weighs it locally and runs ADMM.

    Attributes:
        strength: A factor on the regularisation that the estimated noise and object spectrum call for.
        iterations: ADMM steps in `deblur`.
        nonnegative: Keep the object at or above zero.
    """

    iterations: int = 40
    nonnegative: bool = False

    def bounded(self, x: Array) -> Array:
        return jnp.maximum(x.real, 0).astype(x.dtype) if self.nonnegative else x

    def _penalties(self, problem: Problem) -> _Penalties:
        model, data, power = problem.model, problem.data, problem.prior.power
        shots, roughness = data.extended(), laplacian(model.canvas, model.aspect)
        # A Laplace prior with the typical slope that the object's spectrum implies.
        slope = jnp.sqrt(jnp.mean(roughness * power * (half_radius(model.canvas, model.aspect) < 0.25))) + 1e-6
        weight = self.strength * _EDGE_WEIGHT * slope * (data.variance / slope**2) ** _EDGE_EXPONENT
        texture = (self.strength * _TEXTURE_WEIGHT * data.variance / power).at[(0,) * power.ndim].set(0)
        stiffness = jnp.maximum(weight / (2 * slope), 1e-9)
        trust = 1.0 if data.periodic else jnp.clip(0.6 * jnp.sqrt(stiffness), 0.01, 1)
        bound = 2 * stiffness * self.nonnegative
        smoothness = stiffness * roughness * (1 + _CURVATURE**2 * roughness)
        gain = 1 / (trust * model.coverage(data.weights) + smoothness + bound + texture)
        precision = data.precision(jax.vmap(smooth, (0, None))(shots, 1.5)) ** _EDGE_EXPONENT
        return _Penalties(slope, stiffness, trust, bound, gain, shots, model.gather(shots, data.weights), precision)

    def begin(self, problem: Problem, start: Scene | None) -> _Splits:
        penalties = self._penalties(problem)
        obj = penalties.shots[0] if start is None else start.image
        edges = _edges(obj, problem.model.aspect)
        return _Splits(penalties, jnp.array(0), obj, penalties.shots, edges, obj, jnp.ones_like(obj))

    def step(self, problem: Problem, state: _Splits) -> _Splits:
        model, data, (penalties, steps, obj, blurred, edges, signed, local) = problem.model, problem.data, state
        due = (steps >= _FIRST_REWEIGHTING) & (steps % _REWEIGHT_EVERY == 0)
        local = lax.cond(due, lambda: _local_weight(obj, penalties.slope, model.aspect), lambda: local)
        weight = data.measured * penalties.precision * data.unsaturated(penalties.shots, blurred)
        fitted = (weight * penalties.shots + penalties.trust * blurred) / (weight + penalties.trust)
        shrunk = edges * jnp.maximum(1 - local * (2 * penalties.slope) * lax.rsqrt(squared_length(edges) + 1e-16), 0)
        pull = penalties.stiffness * _edges_adjoint(2 * shrunk - edges, model.aspect) + penalties.bound * jnp.abs(
            signed
        )
        seen = (
            penalties.gathered if data.periodic else penalties.trust * model.gather(2 * fitted - blurred, data.weights)
        )
        spectrum = penalties.gain * (seen + model.spectrum(pull))
        obj = model.image(spectrum)
        if not data.periodic:
            blurred += _RELAXATION * (model.spread(spectrum) - fitted)
        if self.nonnegative:
            signed += _RELAXATION * (obj - jnp.maximum(signed, 0))
        edges += _RELAXATION * (_edges(obj, model.aspect) - shrunk)
        return _Splits(penalties, steps + 1, obj, blurred, edges, signed, local)

    def estimate(self, problem: Problem, state: _Splits) -> Scene:
        return Scene.of(self.bounded(state.obj))


def _local_weight(obj: Array, slope: Array, aspect: Aspect) -> Array:
    """Once the object has taken shape, its busy regions are smoothed less and its calm ones more."""
    busy = smooth(jnp.sqrt(squared_length(gradient(obj, aspect)) + 1e-12), 4.5)
    return 1.35 / (1 + 0.35 * busy / slope)


def _edges(image: Array, aspect: Aspect) -> Array:
    slopes = gradient(image, aspect)
    return jnp.concatenate([slopes, _CURVATURE * divergence(slopes, aspect)[None]])


def _edges_adjoint(edges: Array, aspect: Aspect) -> Array:
    return -divergence(edges[:-1] - _CURVATURE * gradient(edges[-1], aspect), aspect)

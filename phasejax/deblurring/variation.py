"""Total variation: the prior that scenes are smooth between sharp edges."""

from dataclasses import dataclass
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

from phasejax.deblurring.methods import Method
from phasejax.deblurring.problem import Estimate, Problem
from phasejax.deblurring.statistics import half_plane_radius, laplacian
from phasejax.optics.grids import abs2
from phasejax.optics.imaging import smooth

_CURVATURE = 0.3  # the Laplacian's share in each pixel's variation, which keeps ramps from turning into stairs
_RELAXATION = 1.7


@dataclass(frozen=True)
class TV(Method):
    """Least squares plus the locally weighted total variation of the object, solved by ADMM.

    Attributes:
        strength: A factor on the regularisation that the estimated noise and object spectrum call for.
        iterations: ADMM steps.
        nonnegative: Keep the object at or above zero.
    """

    strength: float = 1.0
    iterations: int = 40
    nonnegative: bool = False

    def solve(self, problem: Problem, start: Array | None) -> Estimate:
        shots, roughness = problem.extended(), laplacian(problem.canvas)
        # A Laplace prior with the typical slope that the object's spectrum implies. Real slopes have
        # heavier tails, so the best weight grows more slowly than the variance. A little of the
        # Wiener prior is added, for textures.
        slope = jnp.sqrt(jnp.mean(roughness * problem.power * (half_plane_radius(problem.canvas) < 0.25))) + 1e-6
        weight = self.strength * 0.133 * slope * (problem.variance / slope**2) ** 0.7
        texture = self.strength * 0.04 * problem.variance / problem.power

        # ADMM's penalties on the three splits: the edges, the shots beyond the frame, and the sign.
        threshold = 2 * slope
        stiffness = jnp.maximum(weight / threshold, 1e-9)
        trust = 1.0 if problem.periodic else jnp.clip(0.6 * jnp.sqrt(stiffness), 0.01, 1)
        bound = 2 * stiffness * self.nonnegative
        smoothness = stiffness * roughness * (1 + _CURVATURE**2 * roughness)
        gain = 1 / (trust * problem.coverage + smoothness + bound + texture.at[0, 0].set(0))
        fixed = problem.adjoint(shots)

        def local_weight(obj: Array) -> Array:
            """Once the object has taken shape, its busy regions are smoothed less and its calm ones more."""
            busy = smooth(jnp.sqrt(_squared_length(_gradient(obj)) + 1e-12), 4.5)
            return 1.35 / (1 + 0.35 * busy / slope)

        # Each split variable is kept as one array, its value plus its multiplier, and is over-relaxed.
        @jax.checkpoint
        def step(index: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            obj, blurred, edges, signed, local = carry
            local = lax.cond((index >= 10) & (index % 5 == 0), local_weight, lambda _: local, obj)
            fitted = jnp.where(problem.measured, (shots + trust * blurred) / (1 + trust), blurred)
            length = _squared_length(edges) + 1e-16
            shrunk = edges * jnp.maximum(1 - local * threshold * lax.rsqrt(length), 0)
            pull = bound * jnp.abs(signed) + stiffness * _edges_adjoint(2 * shrunk - edges)
            data = fixed if problem.periodic else trust * problem.adjoint(2 * fitted - blurred)
            spectrum = gain * (data + jnp.fft.rfft2(pull))
            obj = problem.image(spectrum)
            if not problem.periodic:
                blurred += _RELAXATION * (problem.forward(spectrum) - fitted)
            if self.nonnegative:
                signed += _RELAXATION * (obj - jnp.maximum(signed, 0))
            return obj, blurred, edges + _RELAXATION * (_edges(obj) - shrunk), signed, local

        obj = shots[0] if start is None else start
        obj = lax.fori_loop(0, self.iterations, step, (obj, shots, _edges(obj), obj, jnp.ones_like(obj)))[0]
        return Estimate.of(jnp.maximum(obj, 0) if self.nonnegative else obj)


def reduce_variation(image: Array, noise: Array, steps: int) -> Array:
    """Gradient descent on the total variation, in steps of a fraction of the noise."""

    def step(_: int, image: Array) -> Array:
        slope = _gradient(image)
        return image + noise / 5 * _divergence(slope * lax.rsqrt(_squared_length(slope) + noise**2))

    return lax.fori_loop(0, steps, step, image)


def _squared_length(vectors: Array) -> Array:
    # Spelled out, because XLA's reduction over a short first axis is tens of times slower on a CPU.
    return reduce(jnp.add, map(abs2, vectors))


def _gradient(image: Array) -> Array:
    return jnp.stack([jnp.roll(image, -1, axis) - image for axis in (0, 1)])


def _divergence(field: Array) -> Array:
    return field[0] - jnp.roll(field[0], 1, 0) + field[1] - jnp.roll(field[1], 1, 1)


def _edges(image: Array) -> Array:
    slopes = _gradient(image)
    return jnp.concatenate([slopes, _CURVATURE * _divergence(slopes)[None]])


def _edges_adjoint(edges: Array) -> Array:
    return -_divergence(edges[:2] - _CURVATURE * _gradient(edges[2]))

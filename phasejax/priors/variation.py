"""Total variation: the prior that scenes are smooth between sharp edges. It acts along every axis."""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.backend.cores import sum_planes
from phasejax.core.problem import Prior
from phasejax.optics.grids import Aspect, abs2

_DUAL_STEPS = 30  # enough while the strength is about the noise; a test compares it with the exact answer
_WEIGHT = 0.5  # of the noise: between the best for light and for heavy noise on a blurred training photograph


class TotalVariation(Prior):
    """`strength` is a factor on the weight that the noise calls for."""

    strength: float = 1.0

    def bounded(self, x: Array) -> Array:
        """The nearest array within any bounds that hold as well."""
        return x

    def prox(self, x: Array, strength: ArrayLike) -> Array:
        """Beck and Teboulle's fast projected gradient on the dual problem, with no wrap at the edges."""
        weight = jnp.maximum(_WEIGHT * self.strength * strength, jnp.finfo(x.dtype).tiny ** 0.5)
        inner = np.stack([index < n - 1 for index, n in zip(np.indices(x.shape), x.shape, strict=True)])

        def primal(dual: Array) -> Array:
            return self.bounded(x + weight * divergence(dual))

        def step(index: Array, duals: tuple[Array, Array]) -> tuple[Array, Array]:
            ahead = duals[0] + (index / (index + 3)).astype(x.real.dtype) * (duals[0] - duals[1])
            ahead += inner * gradient(primal(ahead)) / (4 * x.ndim * weight)
            return ahead * lax.rsqrt(jnp.maximum(squared_length(ahead), 1)), duals[0]

        return primal(lax.fori_loop(0, _DUAL_STEPS, step, (jnp.zeros(inner.shape, x.dtype),) * 2)[0])


def reduce_variation(image: Array, noise: Array, steps: int) -> Array:
    """Gradient descent on the total variation, in steps of a fraction of the noise."""

    def step(_: int, image: Array) -> Array:
        slope = gradient(image)
        return image + noise / 5 * divergence(slope * lax.rsqrt(squared_length(slope) + noise**2))

    return lax.fori_loop(0, steps, step, image)


def roughness(obj: Array, support: Array) -> Array:
    """The mean difference from each pixel to its four neighbours within the support, halved."""
    total = jnp.zeros_like(obj)
    for axis in (0, 1):
        step = jnp.where(jnp.diff(support.astype(int), axis=axis) == 0, jnp.diff(obj, axis=axis), 0)
        total += jnp.diff(step, axis=axis, prepend=0, append=0)
    return total / 8


def squared_length(vectors: Array) -> Array:
    return sum_planes(abs2(vectors))


def gradient(image: Array, aspect: Aspect = None) -> Array:
    """Periodic forward differences, stacked along a new first axis."""
    return _per_length(jnp.stack([jnp.roll(image, -1, axis) - image for axis in range(image.ndim)]), aspect)


def divergence(field: Array, aspect: Aspect = None) -> Array:
    """Minus the adjoint of `gradient`."""
    return reduce(jnp.add, (part - jnp.roll(part, 1, axis) for axis, part in enumerate(_per_length(field, aspect))))


def _per_length(steps: Array, aspect: Aspect) -> Array:
    return steps if aspect is None else steps * np.array(aspect, np.float32).reshape(-1, *[1] * len(aspect))

"""Detector noise, with gradients that pass through it."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from phasejax.inputs import as_frames, as_key, is_colour, require
from phasejax.optics.grids import PLANE, safe_sqrt

_FEW_COUNTS = 12  # below this mean, the distribution function is summed exactly
_MOST_TERMS = 36  # the chance of a larger count there is below float32's resolution


def gaussian_noise(images: ArrayLike, sigma: ArrayLike, key: Array | None = None) -> Float[Array, "... H W"]:
    """Add white noise of standard deviation `sigma`, in the images' unit. Nothing is clipped."""
    frames = as_frames(images, "images", real=True)
    require(jnp.asarray(sigma) >= 0, f"sigma must not be negative, found {sigma}")
    return frames + sigma * jax.random.normal(as_key(key), frames.shape, frames.dtype)


def poisson_noise(intensity: ArrayLike, photons: ArrayLike, key: Array | None = None) -> Float[Array, "... H W"]:
    """Count photons, `photons` expected per frame, and return the counts in the input's unit.

    Gradients treat the draw as mean + sqrt(mean) * a fixed deviate, which gives the right
    derivatives of both the mean and the variance.
    """
    frames = as_frames(intensity, "intensity", real=True)
    require(jnp.asarray(photons) > 0, f"photons must be positive, found {photons}")
    if is_colour(frames.shape):  # a picture's channels share its photons
        return _count_photons(frames.reshape(*frames.shape[:-2], -1), photons, as_key(key)).reshape(frames.shape)
    return _count_photons(frames, photons, as_key(key))


@jax.jit
def _count_photons(intensity: Array, photons: ArrayLike, key: Array) -> Array:
    intensity = jnp.maximum(intensity, 0)
    total = intensity.sum(PLANE, keepdims=True)
    mean = intensity / jnp.where(total > 0, total, 1) * photons
    fixed = lax.stop_gradient(mean)
    counts = _poisson_quantile(fixed, jax.random.normal(key, mean.shape, mean.dtype))
    # The floor keeps a rare count in a nearly dark pixel from dominating the gradient.
    slope = 1 + (counts - fixed) / (2 * jnp.maximum(fixed, 1e-3))
    return (counts + slope * (mean - fixed)) * (total / photons)


def _poisson_quantile(mean: Array, normal: Array) -> Array:
    """Invert the distribution in one pass.

    `jax.random.poisson` loops until every pixel accepts, and in float32 its variance is wrong
    for the millions of counts in a central peak. Large means use the Cornish-Fisher expansion.
    """
    root = safe_sqrt(jnp.maximum(mean, _FEW_COUNTS))
    many = mean + root * normal + (normal**2 + 2) / 6 - normal * (normal**2 + 2) / (72 * root)

    small = jnp.minimum(mean, _FEW_COUNTS)
    left = jnp.minimum(jax.scipy.special.ndtr(normal), 1 - 1e-6)  # rounding must not outrun the sum
    term, few = jnp.exp(-small), jnp.zeros_like(mean)
    for count in range(1, _MOST_TERMS):
        left, term = left - term, term * small / count
        few += left > 0
    return jnp.where(mean < _FEW_COUNTS, few, jnp.maximum(jnp.floor(many), 0))

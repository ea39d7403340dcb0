"""A phase object behind an aperture of unknown size, in a smooth beam."""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from phasejax.core.problem import Prior, Problem
from phasejax.optics.grids import frequency_radius, outer, scaled
from phasejax.optics.imaging import smooth
from phasejax.priors.constraints import Constraint

RIM = 1.5  # pixels to either side of the edge in which the modulus is left free
_CLEAR = 5  # times the median of the noise, which no pixel of noise reaches
_EDGE_SPREAD = 0.7  # pixels by which the filter widens an aperture
_DIRECTIONS = 96


class Aperture(Prior):
    """The modulus is `beam` inside, zero outside, and anything between on the rim.

    `depth` is each pixel's distance inside the edge. Of `constraint`, the absorption and the phase count.
    """

    mask: Array
    constraint: Constraint
    depth: Array
    beam: Array

    def prox(self, x: Array, strength: ArrayLike) -> Array:
        lowest = (1 - self.constraint.absorption) * jnp.clip(self.depth + 1 - RIM, 0, 1)
        highest = self.mask * jnp.clip(self.depth + RIM, 0, 1)
        direction = self.constraint.nearest_direction(x)
        return scaled(direction, jnp.clip((x * direction.conj()).real, self.beam * lowest, self.beam * highest))


def typical_level(problem: Problem) -> Array:
    """The root mean square of the modulus inside a problem's aperture, by Parseval's theorem."""
    return jnp.sqrt(problem.data.intensity.sum() / (problem.prior.depth > 0).sum())


def aperture_depth(pattern: Array, support: Array) -> Array:
    """Each pixel's distance inside the aperture behind a centred pattern, within a support that may be loose.

    The pattern's spectrum is the autocorrelation, which ends sharply at the aperture's width in each
    direction. The support is trimmed from both sides to those widths.
    """
    radius = np.fft.fftshift(frequency_radius(pattern.shape)).astype(np.float32)
    edges = radius**2 * outer(map(np.hanning, pattern.shape)).astype(np.float32)
    lags = jnp.abs(jnp.fft.fftshift(jnp.fft.ifftn(pattern * edges)))
    lit = lags > jnp.maximum(_CLEAR * jnp.median(lags[radius >= np.quantile(radius, 0.8)]), 1e-4 * lags.max())
    lit &= smooth(lit.astype(lags.dtype), 1.0) > 0.3  # a lone pixel is noise
    directions = np.random.default_rng(0).normal(size=(support.ndim, _DIRECTIONS * 8 ** (support.ndim - 2)))
    directions = np.concatenate([np.eye(support.ndim), directions / np.linalg.norm(directions, axis=0)], 1)
    reach, along = (_along(shape, directions) for shape in (pattern.shape, support.shape))
    width = jnp.where(lit.reshape(-1, 1), reach, 0).max(0) - 2 * _EDGE_SPREAD
    ends = (jnp.where(support.reshape(-1, 1), sign * along, -jnp.inf).max(0) for sign in (1, -1))
    middle = (next(ends) - next(ends)) / 2
    trimmed = (width / 2 - jnp.abs(along - middle)).min(1).reshape(support.shape)
    # Near its edge, a blurred step rises in proportion to the depth.
    given = smooth(jnp.pad(support, 6).astype(lags.dtype), 2.0)[(slice(6, -6),) * support.ndim]
    return jnp.minimum(trimmed, jnp.where(support, jnp.maximum(6 * (given - 0.5), 0.5), -RIM))


def fit_beam(obj: Array, inner: Array) -> Array:
    """The Gaussian beam, of any centre and ellipticity, that is nearest to the object's modulus over `inner`."""
    axes = np.ix_(*(np.linspace(-1, 1, n, dtype=np.float32) for n in obj.shape))
    terms = [a * b for a, b in itertools.combinations_with_replacement((np.ones(obj.shape, np.float32), *axes), 2)]
    basis = jnp.stack([jnp.broadcast_to(term, obj.shape).ravel() for term in terms])
    weight = inner.astype(obj.real.dtype)
    modulus = smooth(jnp.abs(obj) * weight, 2.0) / jnp.maximum(smooth(weight, 2.0), 0.01)
    logs = jnp.log(jnp.maximum(modulus, 0.01 * jnp.abs(obj).max()))
    normal, pull = (jnp.matmul(basis * weight.ravel(), a, precision="highest") for a in (basis.T, logs.ravel()))
    fitted = jnp.matmul(jnp.linalg.solve(normal + 1e-3 * jnp.eye(len(terms)), pull), basis, precision="highest")
    return jnp.minimum(jnp.exp(fitted).reshape(obj.shape), 2 * jnp.abs(obj).max())


def _along(shape: tuple[int, ...], directions: np.ndarray) -> Array:
    """Each pixel's distance from the origin along each direction, (pixels, directions)."""
    places = jnp.stack(jnp.meshgrid(*(jnp.arange(n) - n // 2 for n in shape), indexing="ij"), -1)
    return jnp.matmul(places.reshape(-1, len(shape)), directions.astype(np.float32), precision="highest")

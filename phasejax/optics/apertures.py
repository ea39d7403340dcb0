"""Apertures and phase masks."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Complex, Float

from phasejax.inputs import Shape, as_shape, require
from phasejax.optics.grids import coordinates, safe_sqrt

Centre = tuple[ArrayLike, ArrayLike] | None


def disc(shape: Shape, radius: ArrayLike, centre: Centre = None, *, edge: float = 0.0) -> Float[Array, "H W"]:
    """One within `radius` pixels (inclusive) of `centre`, zero outside.

    A hard disc has zero gradient with respect to its radius. `edge` ramps the rim over that many
    pixels, which gives it one.

    >>> int(disc((5, 5), 1).sum())
    5
    """
    require(jnp.asarray(radius) >= 0, f"radius must not be negative, found {radius}")
    row, column = coordinates(as_shape(shape), centre)
    squared = row**2 + column**2
    if edge:
        return jnp.clip(0.5 + (radius - safe_sqrt(squared)) / edge, 0, 1)
    return jnp.where(squared <= jnp.square(radius), 1.0, 0.0)


def vortex(shape: Shape, charge: ArrayLike = 1, centre: Centre = None) -> Complex[Array, "H W"]:
    """The spiral phase plate exp(i charge atan2(row, column)); a pixel on the singularity is 0.

    `centre` is a (row, column) index, which may be fractional, and defaults to the origin.
    """
    row, column = coordinates(as_shape(shape), centre)
    singular = (row == 0) & (column == 0)
    angle = jnp.arctan2(row, jnp.where(singular, 1, column))
    return jnp.where(singular & (charge != 0), 0, jnp.exp(1j * charge * angle))


def lens(shape: Shape, focal_length: ArrayLike, wavelength: ArrayLike, pixel: ArrayLike) -> Complex[Array, "H W"]:
    """A paraxial thin lens; positive focal lengths converge. All lengths share one unit.

    Where its phase would step by more than pi between pixels the lens is opaque, since those zones
    would alias into false foci. That happens beyond |focal_length| * wavelength / (2 * pixel) from the axis.
    """
    require(jnp.asarray(focal_length) != 0, "focal_length must not be zero")
    require(jnp.minimum(wavelength, pixel) > 0, "wavelength and pixel must be positive")
    row, column = coordinates(as_shape(shape))
    curvature = jnp.divide(pixel, wavelength) * jnp.divide(pixel, focal_length)
    sampled = jnp.abs(curvature) * jnp.maximum(jnp.abs(row), jnp.abs(column)) <= 0.5
    return jnp.where(sampled, jnp.exp(-1j * jnp.pi * curvature * (row**2 + column**2)), 0)

"""Apertures and phase masks."""

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Complex, Float

from phasejax.inputs import Shape, as_shape, guarded, require, require_numbers
from phasejax.optics.grids import coordinates, phasor, safe_sqrt

Centre = tuple[ArrayLike, ArrayLike] | None


def disc(shape: Shape, radius: ArrayLike, centre: Centre = None, *, edge: float = 0.0) -> Float[Array, "H W"]:
    """One within `radius` pixels (inclusive) of `centre`, zero outside.

    A hard disc has zero gradient with respect to its radius. `edge` ramps the rim over that many
    pixels, which gives it one.

    Examples:
        >>> int(disc((5, 5), 1).sum())
        5
    """
    require(jnp.asarray(radius) >= 0, f"radius must not be negative, found {radius}")
    row, column = coordinates(as_shape(shape), centre)
    squared = row**2 + column**2
    if edge:
        return jnp.clip(0.5 + (radius - safe_sqrt(squared)) / edge, 0, 1)
    return jnp.where(squared <= jnp.square(radius), 1.0, 0.0)


def vortex(
    shape: Shape, charge: ArrayLike = 1, centre: Centre = None, *, step: ArrayLike = np.pi
) -> Complex[Array, "H W"]:
    """The spiral phase plate exp(i charge atan2(row, column)); a pixel on the singularity is 0.

    `centre` is a (row, column) index, which may be fractional, and defaults to the origin.
    A charge that is not whole leaves a jump in phase, along the direction at the angle `step`.
    """
    row, column = coordinates(as_shape(shape), centre)
    singular = (row == 0) & (column == 0)
    angle = jnp.arctan2(row, jnp.where(singular, 1, column))
    angle -= 2 * np.pi * jnp.ceil((angle - step) / (2 * np.pi))
    return jnp.where(singular & (charge != 0), 0, jnp.exp(1j * charge * angle))


def lens(
    shape: Shape, focal_length: ArrayLike, wavelength: ArrayLike, pixel: ArrayLike, radius: ArrayLike = np.inf
) -> Complex[Array, "H W"]:
    """A paraxial thin lens, opaque beyond `radius` pixels; positive focal lengths converge. All lengths share one unit.

    Its phase must step by less than pi between pixels, or it would alias into false foci. A stronger one is refused,
    or NaN if it is traced. `Lens`, in a `chain`, may have any strength.
    """
    require_numbers(focal_length, wavelength, pixel)
    require(jnp.asarray(focal_length) != 0, "focal_length must not be zero")
    require(jnp.minimum(wavelength, pixel) > 0, "wavelength and pixel must be positive")
    row, column = coordinates(size := as_shape(shape))
    curvature = jnp.divide(pixel, wavelength) * jnp.divide(pixel, focal_length)
    return guarded(
        disc(size, radius) * phasor(-jnp.pi * curvature * (row**2 + column**2)),
        jnp.abs(curvature) * jnp.minimum(max(size) // 2, radius) <= 0.5 + 1e-6,
        "the lens is too strong for the grid; give a radius of at most |focal_length| wavelength / (2 pixel²) pixels",
    )

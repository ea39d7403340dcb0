"""Centred grids, and complex arithmetic whose gradients stay finite at zero."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.checks import Shape

PLANE = (-2, -1)


def coordinates(shape: Shape, centre: tuple[ArrayLike, ArrayLike] | None = None) -> tuple[Array, Array]:
    """Row (H, 1) and column (1, W) offsets in pixels from `centre`, by default index n // 2."""
    row, column = (shape[0] // 2, shape[1] // 2) if centre is None else centre
    return jnp.arange(shape[0])[:, None] * 1.0 - row, jnp.arange(shape[1])[None, :] * 1.0 - column


def frequencies(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Row (H, 1) and column (1, W) frequencies in cycles per pixel, in FFT order."""
    return np.fft.fftfreq(shape[0])[:, None], np.fft.fftfreq(shape[1])[None, :]


def resize_canvas(array: ArrayLike, shape: Shape, fill: ArrayLike = 0) -> Array:
    """Pad or crop the last two axes to `shape`, keeping the origin at index n // 2."""
    array = jnp.asarray(array)
    widths = [(0, 0, 0)] * (array.ndim - 2)
    for old, new in zip(array.shape[-2:], shape, strict=True):
        before = new // 2 - old // 2
        widths.append((before, new - old - before, 0))
    return lax.pad(array, jnp.asarray(fill, array.dtype), widths)


def fast_length(n: int) -> int:
    """The smallest length of at least n with no prime factor above 5."""
    while 30**40 % n:
        n += 1
    return n


def abs2(field: Array) -> Array:
    """Squared modulus."""
    return field.real**2 + field.imag**2 if jnp.iscomplexobj(field) else field**2


def safe_sqrt(values: Array) -> Array:
    """Square root that is zero, with zero gradient, at and below zero."""
    empty = values <= 0
    return jnp.where(empty, 0, jnp.sqrt(jnp.where(empty, 1, values)))


def with_modulus(field: Array, modulus: ArrayLike = 1) -> Array:
    """Keep the phase of a field of order one and replace its modulus; zeros stay zero."""
    return scaled(field, modulus * lax.rsqrt(abs2(field) + jnp.finfo(field.dtype).eps ** 2))


def scaled(field: Array, gain: ArrayLike) -> Array:
    """A field times a real number, without the complex product that `*` would make of it."""
    return lax.complex(field.real * gain, field.imag * gain)


def as_complex(array: ArrayLike) -> Array:
    """The same values in the complex type of the same precision."""
    return jnp.asarray(array, jnp.result_type(array, jnp.complex64))

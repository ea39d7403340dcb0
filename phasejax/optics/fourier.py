"""The Fourier transform of a small array on a large canvas, which skips the rows known to be zero.

Spectra are unnormalised and in FFT order; the small array sits in the canvas's corner.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.checks import Shape
from phasejax.cores import stored

_WORTH_PRUNING = 0.6  # with a larger share of the canvas filled, the transposes cost more than they save


@partial(jax.jit, static_argnums=1)
def padded_fft2(array: Array, canvas: Shape) -> Array:
    """fft2(array, canvas)"""
    if array.shape[-1] > _WORTH_PRUNING * canvas[1]:
        return jnp.fft.fft2(array, canvas)
    for length in canvas:
        array = jnp.fft.fft(_widen(_transpose(array), length))
    return array


@partial(jax.jit, static_argnums=1)
def cropped_ifft2(spectrum: Array, shape: Shape) -> Array:
    """ifft2(spectrum)[..., :rows, :columns]"""
    if shape[1] > _WORTH_PRUNING * spectrum.shape[-1]:
        return jnp.fft.ifft2(spectrum)[..., : shape[0], : shape[1]]
    for length in reversed(shape):
        spectrum = _transpose(jnp.fft.ifft(spectrum)[..., :length])
    return spectrum


def centring_tilt(shape: Shape, canvas: Shape, dtype: np.dtype) -> Array:
    """The phase ramp on an array that does to its fft2 what fftshift would, without moving any data."""
    rows, columns = (np.exp(2j * np.pi * (np.arange(m) * (n // 2) % n) / n) for m, n in zip(shape, canvas, strict=True))
    dtype = jnp.promote_types(dtype, jnp.complex64)
    return jnp.outer(jnp.asarray(rows, dtype), jnp.asarray(columns, dtype))


def _transpose(array: Array) -> Array:
    # Down a column of rows whose length is a multiple of 32, a CPU's cache lines evict each other.
    width = array.shape[-1]
    return _widen(array, width + 8 * (width % 32 == 0))[..., :width].mT


def _widen(array: Array, width: int) -> Array:
    """Append zeros to each row, by block copies: a fused pad is a scalar loop."""
    zeros = jnp.zeros((*array.shape[:-1], width - array.shape[-1]), array.dtype)
    return stored(jnp.concatenate([stored(array), stored(zeros)], -1)) if zeros.size else stored(array)

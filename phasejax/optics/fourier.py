"""The Fourier transform of a small array on a large canvas, which skips the rows known to be zero.

Spectra are transposed, unnormalised and in FFT order; the small array sits in the canvas's corner.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from phasejax.checks import Shape
from phasejax.cores import stored


@partial(jax.jit, static_argnums=1)
def padded_fft2(array: Array, canvas: Shape) -> Array:
    """fft2(array, canvas).mT"""
    return jnp.fft.fft(_widen(_transpose(jnp.fft.fft(_widen(array, canvas[1]))), canvas[0]))


@partial(jax.jit, static_argnums=1)
def cropped_ifft2(spectrum: Array, shape: Shape) -> Array:
    """ifft2(spectrum.mT)[..., :rows, :columns]"""
    return jnp.fft.ifft(_transpose(jnp.fft.ifft(spectrum)[..., : shape[0]]))[..., : shape[1]]


def _transpose(array: Array) -> Array:
    # Down a column of rows whose length is a multiple of 32, a CPU's cache lines evict each other.
    width = array.shape[-1]
    return _widen(array, width + 8 * (width % 32 == 0))[..., :width].mT


def _widen(array: Array, width: int) -> Array:
    """Append zeros to each row, by block copies: a fused pad is a scalar loop."""
    zeros = jnp.zeros((*array.shape[:-1], width - array.shape[-1]), array.dtype)
    return stored(jnp.concatenate([stored(array), stored(zeros)], -1)) if zeros.size else stored(array)

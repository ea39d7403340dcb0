"""The Fourier transform of a small array on a large canvas, which skips the rows known to be zero.

Spectra are transposed, unnormalised and in FFT order; the small array sits in the canvas's corner.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint

from phasejax.checks import Shape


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
    """Append zeros to each row."""
    zeros = jnp.zeros((*array.shape[:-1], width - array.shape[-1]), array.dtype)
    return _stored(jnp.concatenate([_stored(array), _stored(zeros)], -1)) if zeros.size else _stored(array)


def _stored(array: Array) -> Array:
    """Keep the array in memory on a CPU, where a block copy is far quicker than the scalar loop that fusion makes."""
    row_major = Layout(tuple(range(array.ndim)))
    return lax.platform_dependent(array, cpu=lambda a: with_layout_constraint(a, row_major), default=lambda a: a)

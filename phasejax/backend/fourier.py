"""The Fourier transform of a small array on a large canvas, which skips the rows known to be zero.

Spectra are unnormalised and in FFT order; the small array sits in the canvas's corner.
"""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.backend.cores import stored
from phasejax.inputs import Sizes, last_axes

_WORTH_PRUNING = 0.6  # with a larger share of the canvas filled, the transposes cost more than they save


@partial(jax.jit, static_argnums=1)
def padded_fft(array: Array, canvas: Sizes) -> Array:
    """fftn(array, canvas) over the last axes."""
    if array.shape[-1] > _WORTH_PRUNING * canvas[-1]:
        return jnp.fft.fftn(array, canvas, last_axes(len(canvas)))
    for length in canvas:
        array = jnp.fft.fft(_widen(_move_axis(array, -len(canvas), -1), length))
    return array


@partial(jax.jit, static_argnums=1)
def cropped_ifft(spectrum: Array, shape: Sizes) -> Array:
    """The corner of size `shape` of ifftn(spectrum) over the last axes."""
    if shape[-1] > _WORTH_PRUNING * spectrum.shape[-1]:
        return jnp.fft.ifftn(spectrum, axes=last_axes(len(shape)))[(..., *map(slice, shape))]
    for length in reversed(shape):
        spectrum = _move_axis(jnp.fft.ifft(spectrum)[..., :length], -1, -len(shape))
    return spectrum


def centring_tilt(shape: Sizes, canvas: Sizes, dtype: np.dtype) -> Array:
    """The phase ramp on an array that does to its spectrum what fftshift would, without moving any data."""
    ramps = (np.exp(2j * np.pi * (np.arange(m) * (n // 2) % n) / n) for m, n in zip(shape, canvas, strict=True))
    dtype = jnp.promote_types(dtype, jnp.complex64)
    return reduce(lambda outer, ramp: outer[..., None] * ramp, (jnp.asarray(ramp, dtype) for ramp in ramps))


def _move_axis(array: Array, source: int, destination: int) -> Array:
    # Down a column of rows whose length is a multiple of 32, a CPU's cache lines evict each other.
    width = array.shape[-1]
    return jnp.moveaxis(_widen(array, width + 8 * (width % 32 == 0))[..., :width], source, destination)


def _widen(array: Array, width: int) -> Array:
    """Append zeros to each row, by block copies: a fused pad is a scalar loop."""
    zeros = jnp.zeros((*array.shape[:-1], width - array.shape[-1]), array.dtype)
    return stored(jnp.concatenate([stored(array), stored(zeros)], -1)) if zeros.size else stored(array)

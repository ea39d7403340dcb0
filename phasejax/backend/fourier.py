"""The Fourier transform of a small array on a large canvas, which skips the rows known to be zero.

Spectra are unnormalised and in FFT order; the small array sits in the canvas's corner.
"""

import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.backend.cores import stored
from phasejax.inputs import Sizes, last_axes

_WORTH_PRUNING = 0.6  # with a larger share of the canvas filled, the transposes cost more than they save
_SHORT = 32  # up to this depth, a volume is quicker by matrix products. A plane never is, even with AVX-512
_SMALL = 2**16  # voxels, up to which XLA multiplies by a plain loop that takes four times as long


@partial(jax.jit, static_argnums=1)
def padded_fft(array: Array, canvas: Sizes) -> Array:
    """fftn(array, canvas) over the last axes."""
    if _suits_products(array.shape[-len(canvas) :], canvas):
        return _by_products(array, canvas)
    if array.shape[-1] > _WORTH_PRUNING * canvas[-1]:
        return jnp.fft.fftn(array, canvas, last_axes(len(canvas)))
    for length in canvas:
        array = jnp.fft.fft(_widen(_move_axis(array, -len(canvas), -1), length))
    return array


@partial(jax.jit, static_argnums=1)
def cropped_ifft(spectrum: Array, shape: Sizes) -> Array:
    """The corner of size `shape` of ifftn(spectrum) over the last axes."""
    if _suits_products(shape, spectrum.shape[-len(shape) :]):
        return _back_by_products(spectrum, shape)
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


def _suits_products(shape: Sizes, canvas: Sizes) -> bool:
    return len(shape) == 3 and shape[0] <= _SHORT and math.prod(canvas) > _SMALL


def _by_products(array: Array, canvas: Sizes) -> Array:
    """From the last axis to the first. The real and imaginary parts lie next to the axis in turn, so no data move."""
    batch, shape = array.shape[: -len(canvas)], array.shape[-len(canvas) :]
    parts = jnp.concatenate([array.real, array.imag], -1)
    matrix = _dft(shape[-1], canvas[-1]).transpose(0, 2, 1, 3).reshape(2 * shape[-1], -1)
    parts = jnp.matmul(parts, matrix.astype(parts.dtype), precision="highest")
    for axis in reversed(range(len(canvas) - 1)):
        matrix = _dft(shape[axis], canvas[axis]).transpose(1, 3, 2, 0).reshape(2 * canvas[axis], -1)
        parts = _from_the_left(matrix, parts, math.prod(canvas[axis + 1 :]))
    parts = parts.reshape(-1, 2, *canvas)
    return lax.complex(parts[:, 0], parts[:, 1]).reshape(batch + canvas)


def _back_by_products(spectrum: Array, shape: Sizes) -> Array:
    """Each step of `_by_products` transposed, in the opposite order."""
    batch, canvas = spectrum.shape[: -len(shape)], spectrum.shape[-len(shape) :]
    parts = jnp.stack([spectrum.real, spectrum.imag], len(batch))
    for axis in range(len(shape) - 1):
        matrix = _dft(shape[axis], canvas[axis]).transpose(2, 0, 1, 3).reshape(2 * shape[axis], -1)
        parts = _from_the_left(matrix, parts, math.prod(canvas[axis + 1 :]))
    matrix = _dft(shape[-1], canvas[-1]).transpose(1, 3, 0, 2).reshape(2 * canvas[-1], -1) / math.prod(canvas)
    parts = jnp.matmul(parts.reshape(-1, len(matrix)), matrix.astype(parts.dtype), precision="highest")
    return lax.complex(*jnp.split(parts, 2, -1)).reshape(batch + shape)


def _dft(length: int, canvas: int) -> np.ndarray:
    """As a real map, indexed (part in, part out, place, frequency)."""
    angle = 2 * np.pi / canvas * (np.outer(np.arange(length), np.arange(canvas)) % canvas)
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _from_the_left(matrix: np.ndarray, parts: Array, width: int) -> Array:
    blocks = stored(parts.reshape(-1, matrix.shape[1], width))
    return jnp.matmul(
        jnp.broadcast_to(matrix.astype(parts.dtype), (len(blocks), *matrix.shape)), blocks, precision="highest"
    )


def _move_axis(array: Array, source: int, destination: int) -> Array:
    # Down a column of rows whose length is a multiple of 32, a CPU's cache lines evict each other.
    width = array.shape[-1]
    return jnp.moveaxis(_widen(array, width + 8 * (width % 32 == 0))[..., :width], source, destination)


def _widen(array: Array, width: int) -> Array:
    """Append zeros to each row, by block copies: a fused pad is a scalar loop."""
    zeros = jnp.zeros((*array.shape[:-1], width - array.shape[-1]), array.dtype)
    return stored(jnp.concatenate([stored(array), stored(zeros)], -1)) if zeros.size else stored(array)

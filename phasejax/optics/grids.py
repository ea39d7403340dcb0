"""Centred grids, and complex arithmetic whose gradients stay finite at zero."""

from collections.abc import Iterable
from functools import reduce
from itertools import repeat
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.backend.trigonometry import cos_sin
from phasejax.inputs import Shape, Sizes, require

PLANE = (-2, -1)
Aspect = tuple[float, ...] | None  # the shortest side of a voxel over each of its sides, if they differ


def coordinates(shape: Shape, centre: tuple[ArrayLike, ArrayLike] | None = None) -> tuple[Array, Array]:
    """Row (H, 1) and column (1, W) offsets in pixels from `centre`, by default index n // 2."""
    row, column = (shape[0] // 2, shape[1] // 2) if centre is None else centre
    return jnp.arange(shape[0])[:, None] * 1.0 - row, jnp.arange(shape[1])[None, :] * 1.0 - column


def frequencies(shape: Sizes) -> tuple[np.ndarray, ...]:
    """Each axis's frequencies in cycles per pixel, in FFT order and shaped to broadcast."""
    return np.ix_(*map(np.fft.fftfreq, shape))


def frequency_radius(shape: Sizes, aspect: Aspect = None) -> np.ndarray:
    """The frequency of each sample of an FFT, in cycles per pixel."""
    return reduce(np.hypot, map(np.multiply, frequencies(shape), aspect or repeat(1)), np.zeros(()))


def half_radius(shape: Sizes, aspect: Aspect = None) -> np.ndarray:
    """`frequency_radius` for the half spectrum that an rfftn gives."""
    return frequency_radius(shape, aspect)[..., : shape[-1] // 2 + 1].astype(np.float32)


def laplacian(shape: Sizes, aspect: Aspect = None) -> np.ndarray:
    """The squared gain of the finite-difference gradient at each sample of a half spectrum."""
    gain = reduce(
        np.add,
        ((2 * a * np.sin(np.pi * f)) ** 2 for f, a in zip(frequencies(shape), aspect or repeat(1), strict=False)),
    )
    return gain[..., : shape[-1] // 2 + 1].astype(np.float32)


def outer(vectors: Iterable[Any]) -> Any:
    """The product of one vector per axis."""
    return reduce(lambda product, vector: product[..., None] * vector, vectors)


def taper(shape: Sizes, fraction: float) -> np.ndarray:
    """A window that fades `fraction` of each axis to zero, with a mean square of 1."""
    from_edge = (np.minimum(np.arange(1, n + 1), np.arange(n, 0, -1)) / (n + 1) for n in shape)
    window = outer(np.sin(np.pi * np.minimum(x / fraction, 0.5)) ** 2 for x in from_edge)
    return (window / np.sqrt(np.mean(window**2))).astype(np.float32)


def resize_canvas(array: ArrayLike, shape: Sizes, fill: ArrayLike = 0) -> Array:
    """Pad or crop the last axes to `shape`, keeping the origin at index n // 2."""
    array = jnp.asarray(array)
    widths = [(0, 0, 0)] * (array.ndim - len(shape))
    for old, new in zip(array.shape[-len(shape) :], shape, strict=True):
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


def phasor(phase: ArrayLike) -> Array:
    """exp(i phase), without the real exponential that a complex one would work out."""
    return lax.complex(*cos_sin(jnp.asarray(phase) * 1.0))


def quantised(phase: Array, levels: int | None) -> Array:
    """Wrapped into 0 to 2 pi, and rounded to the nearest of so many equal steps."""
    require(levels is None or (int(levels) == levels >= 2), f"levels must be a whole number from 2, found {levels}")
    return (
        phase % (2 * np.pi)
        if levels is None
        else jnp.rint(phase * (levels / (2 * np.pi))) % levels * (2 * np.pi / levels)
    )


def as_complex(array: ArrayLike) -> Array:
    """The same values in the complex type of the same precision."""
    return jnp.asarray(array, jnp.result_type(array, jnp.complex64))


def as_planes(field: Array) -> Array:
    """The real and imaginary parts along a new first axis, on which a CPU works several times quicker."""
    return jnp.stack([field.real, field.imag])


def as_field(planes: Array) -> Array:
    """The inverse of `as_planes`."""
    return lax.complex(planes[0], planes[1])

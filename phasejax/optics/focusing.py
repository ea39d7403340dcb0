"""The focal plane at any sampling."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Complex

from phasejax.backend.cores import stored
from phasejax.backend.trigonometry import cos_sin
from phasejax.inputs import Shape, as_frames, as_shape, require, require_numbers
from phasejax.optics.grids import as_complex


def far_field(field: ArrayLike, shape: Shape, step: ArrayLike) -> Complex[Array, "... H W"]:
    """The centred Fourier transform of a field at any sampling, as two matrix products.

    `step` is the output's spacing in cycles per input pixel: one number or (rows, columns). Behind a
    lens it is input_pixel * output_pixel / (wavelength * focal_length). A step of 1 / n on n samples
    is the unitary FFT. Samples beyond half a cycle per pixel would only repeat the pattern, and are zero.
    """
    require_numbers(step)
    start = as_complex(as_frames(field, "field"))
    steps = jnp.broadcast_to(jnp.asarray(step, start.real.dtype), (2,))
    require(steps > 0, f"step must be positive, found {step}")
    return matrix_transform(start, as_shape(shape), steps)


@jax.jit(static_argnums=1)
def matrix_transform(field: Array, shape: Shape, steps: Array) -> Array:
    """`far_field` unchecked. Negative steps give the inverse transform.

    A part that is even about the centre meets only cosines, and an odd one only sines. So real products on a
    quadrant do all, with a quarter of the work.
    """
    waves = [_waves(m, n, step) for m, n, step in zip(field.shape[-2:], shape, steps, strict=True)]

    def quadrants(plane: Array) -> list[Array]:
        folded = [_folded(half, -1) for half in _folded(stored(plane), -2)]
        return [between(waves[0][i], stored(folded[i][j]), waves[1][j]) for i, j in np.ndindex(2, 2)]

    def whole(even: Array, odd_across: Array, odd_down: Array, odd: Array) -> Array:
        halves = _unfolded(even, odd_across, -1, shape[1]), _unfolded(odd_down, odd, -1, shape[1])
        return _unfolded(*halves, -2, shape[0])

    (a, b, c, d), (e, f, g, h) = quadrants(field.real), quadrants(field.imag)
    return lax.complex(whole(a, f, g, -d), whole(e, -b, -c, -h))  # each sine brings a factor of -i


def _waves(inputs: int, outputs: int, step: Array) -> tuple[Array, Array]:
    """Cosines and sines, from the centre outwards. Folding counts the central input twice."""
    x, k = (np.arange(n // 2 + 1, dtype=step.dtype) for n in (inputs, outputs))
    cosine, sine = cos_sin(2 * np.pi * step * x * k[:, None])
    gain = jnp.sqrt(jnp.abs(step)) * (jnp.abs(step * k[:, None]) <= 0.5 + 1e-6) * np.minimum(x + 0.5, 1)
    return stored(gain * cosine), stored(gain * sine)


def _folded(plane: Array, axis: int) -> tuple[Array, Array]:
    size, axis = plane.shape[axis], axis % plane.ndim
    before, after = (
        lax.slice_in_dim(plane, 0, size // 2 + 1, axis=axis),
        lax.slice_in_dim(plane, size // 2, size, axis=axis),
    )
    before, after = (
        jnp.flip(before, axis),
        jnp.pad(after, [(0, (i == axis) * (1 - size % 2)) for i in range(plane.ndim)]),
    )
    return after + before, after - before


def _unfolded(even: Array, odd: Array, axis: int, size: int) -> Array:
    after = lax.slice_in_dim(even + odd, 1, size - size // 2, axis=axis)
    return stored(jnp.concatenate([jnp.flip(even - odd, axis), after], axis))


def between(down: Array, planes: Array, across: Array) -> Array:
    """One matrix along the rows and one along the columns. A GPU's default TF32 is too coarse for diffraction."""
    return jnp.matmul(down, jnp.matmul(planes, across.T, precision="highest"), precision="highest")

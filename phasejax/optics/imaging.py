"""Incoherent imaging: point spread functions, transfer functions and blur."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Complex, Float

from phasejax.backend.cores import stored
from phasejax.backend.fourier import centring_tilt
from phasejax.inputs import Sizes, as_frames, as_stack, is_colour, is_concrete, last_axes, require
from phasejax.optics.boundary import extend
from phasejax.optics.grids import PLANE, abs2, fast_length, half_radius


def psf(pupil: ArrayLike) -> Float[Array, "... H W"]:
    """The point spread function |inverse FFT of the pupil|^2, centred and summing to 1."""
    spread, peak = _psf(as_frames(pupil, "pupil"))
    require(peak > 0, "pupil is zero everywhere, so no light passes")
    return spread


@jax.jit
def _psf(pupil: Array) -> tuple[Array, Array]:
    shape = pupil.shape[-2], pupil.shape[-1]
    peak = stored(jnp.maximum(jnp.abs(pupil.real), jnp.abs(pupil.imag))).max(PLANE, keepdims=True)
    tilt = centring_tilt(shape, shape, pupil.dtype).conj()
    spread = stored(abs2(jnp.fft.ifft2(pupil * (1 / jax.lax.stop_gradient(peak)) * tilt)))
    return spread / spread.sum(PLANE, keepdims=True), peak


def otf(pupil: ArrayLike) -> Complex[Array, "... H W"]:
    """The optical transfer function: the Fourier transform of the PSF, 1 at the centre."""
    return jnp.fft.fftshift(jnp.fft.fft2(jnp.fft.ifftshift(psf(pupil), PLANE)), PLANE)


def as_psfs(psfs: ArrayLike, ndim: int = 2) -> tuple[Any, bool]:
    """Return checked PSFs with a shot axis first, each summing to 1, and whether they had one."""
    stack, has_axis = as_stack(psfs, "psfs", real=True, ndim=ndim)
    stack = np.asarray(stack) if is_concrete(stack) else stack
    total = stack.sum(last_axes(ndim), keepdims=True)
    require(total > 0, "psfs must each have a positive sum; subtract less background from a measured PSF")
    return stack / total, has_axis


def transfer_function(psfs: Array, shape: Sizes) -> Array:
    """Half spectra (as from rfftn) of centred PSFs on a periodic grid; larger PSFs wrap around."""
    for axis, size in enumerate(shape, psfs.ndim - len(shape)):
        length = psfs.shape[axis]
        padded = jnp.pad(psfs, [(0, -length % size * (other == axis)) for other in range(psfs.ndim)])
        folded = padded.reshape(*psfs.shape[:axis], -1, size, *psfs.shape[axis + 1 :]).sum(axis)
        psfs = jnp.roll(folded, -(length // 2), axis)
    return jnp.fft.rfftn(psfs, axes=last_axes(len(shape)))


def convolve(images: Array, transfer: Array, ndim: int = 2) -> Array:
    """Periodic convolution with a transfer function's half spectrum."""
    axes = last_axes(ndim)
    return jnp.fft.irfftn(jnp.fft.rfftn(images, axes=axes) * transfer, images.shape[-ndim:], axes)


def smooth(image: Array, sigma: ArrayLike) -> Array:
    """Periodic Gaussian blur of `sigma` pixels along every axis."""
    return convolve(image, jnp.exp(-2 * (jnp.pi * sigma) ** 2 * half_radius(image.shape) ** 2), image.ndim)


def blur(image: ArrayLike, psfs: ArrayLike, boundary: str = "reflect") -> Float[Array, "..."]:
    """Convolve images (..., H, W) or colour images (..., H, W, 3) with PSFs, keeping their size.

    Args:
        image: Intensities in any unit.
        psfs: One PSF (h, w), or K of them (K, h, w), which adds a shot axis before the rows.
            Each is centred on index n // 2 and is normalised to sum 1.
        boundary: "reflect" mirrors the scene about the frame's edge; "periodic" wraps it.

    Examples:
        >>> print(f"{blur(np.full((8, 8), 0.5), np.ones((3, 3)))[0, 0]:.3f}")
        0.500
    """
    require(boundary in ("reflect", "periodic"), f'boundary must be "reflect" or "periodic", found {boundary!r}')
    frames = as_frames(image, "image", real=True)
    if is_colour(frames.shape):
        return jnp.stack([blur(frames[..., c], psfs, boundary) for c in range(frames.shape[-1])], -1)
    stack, has_axis = as_psfs(psfs)
    shots = _blur(frames, stack, boundary)
    return shots if has_axis else shots[..., 0, :, :]


@partial(jax.jit, static_argnums=2)
def _blur(frames: Array, psfs: Array, boundary: str) -> Array:
    (rows, columns), frames = frames.shape[-2:], frames[..., None, :, :]
    top, left = (0, 0) if boundary == "periodic" else (psfs.shape[-2] // 2, psfs.shape[-1] // 2)
    if boundary == "reflect":
        widths = [(m, fast_length(n + 2 * m) - n - m) for n, m in ((rows, top), (columns, left))]
        frames = jnp.pad(frames, [(0, 0)] * (frames.ndim - 2) + widths, "symmetric")
    blurred = convolve(frames, transfer_function(psfs, (frames.shape[-2], frames.shape[-1])))
    return blurred[..., top : top + rows, left : left + columns]


def blur_continued(scene: Array, psfs: Array, wraps: ArrayLike) -> Array:
    """The shots (K, H, W) of one scene, which is mirrored past its edges or, along an axis that `wraps`, repeated."""
    canvas = 2 * scene.shape[0], 2 * scene.shape[1]  # at twice its size, a scene that wraps is continued exactly
    return convolve(extend(scene, canvas, wraps), transfer_function(psfs, canvas))[:, : len(scene), : scene.shape[1]]

"""Scores: image quality, and the distance between objects that a pattern cannot tell apart."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.inputs import Sizes, as_frames, is_colour, last_axes, require
from phasejax.optics.grids import PLANE, abs2, as_complex, frequency_radius, outer, safe_sqrt

_PICTURE = last_axes(3)
_WINDOW = np.exp(-0.5 * (np.arange(-5, 6) / 1.5) ** 2)


def _scaled_pair(image: Any, truth: Any, data_range: ArrayLike | None) -> tuple[Array, Array]:
    """Both with a last axis of channels, which is 1 long unless they are in colour."""
    pair = [as_frames(a, name, real=True, allow_nan=True) for a, name in ((image, "image"), (truth, "truth"))]
    require(pair[0].shape == pair[1].shape, f"image has shape {pair[0].shape} but truth has {pair[1].shape}")
    first, second = pair if is_colour(pair[0].shape) else (a[..., None] for a in pair)
    span = jnp.max(second, _PICTURE) if data_range is None else jnp.asarray(data_range)
    return first / span[..., None, None, None], second / span[..., None, None, None]


def psnr(image: ArrayLike, truth: ArrayLike, data_range: ArrayLike | None = None) -> Array:
    """Peak signal-to-noise ratio in dB per grey or colour image; `data_range` defaults to each true one's maximum."""
    first, second = _scaled_pair(image, truth, data_range)
    return -10 * jnp.log10(jnp.mean((first - second) ** 2, _PICTURE))


def ssim(image: ArrayLike, truth: ArrayLike, data_range: ArrayLike | None = None) -> Array:
    """Structural similarity per image, with an 11-tap Gaussian window; `data_range` is as in `psnr`."""
    import dm_pix

    first, second = _scaled_pair(image, truth, data_range)
    require(min(first.shape[-3:-1]) >= 11, f"SSIM needs images of at least 11x11, found {first.shape[-3:-1]}")
    # Banded matrix products are 8x faster on a CPU, with gradient, than the default convolution.
    rows, columns = (
        sum(tap * np.eye(n - 10, n, k, np.float32) for k, tap in enumerate((_WINDOW / _WINDOW.sum()).tolist()))
        for n in first.shape[-3:-1]
    )

    def window(x: Array) -> Array:
        return jnp.einsum("ka,nabc,lb->nklc", rows, x, columns, precision=lax.Precision.HIGHEST)

    flat = [a.reshape(-1, *a.shape[-3:]) for a in (first, second)]
    return jnp.minimum(dm_pix.ssim(*flat, filter_fn=window), 1).reshape(first.shape[:-3])


def compress(intensity: ArrayLike) -> Array:
    """Fourier magnitude to the power 0.1: the scale on which the paper shows and scores patterns."""
    values = jnp.asarray(intensity)
    return jnp.where(values <= 0, 0, jnp.where(values <= 0, 1, values) ** 0.05)


def twin(obj: Any, ndim: int = 2) -> Any:
    """The conjugate turned by 180 degrees, which has the same far-field intensity."""
    return obj[(..., *[slice(None, None, -1)] * ndim)].conj()


def object_error(estimate: ArrayLike, truth: ArrayLike, *, allow_twin: bool = False) -> np.ndarray:
    """sqrt(1 - |<a, b>|^2 / (|a|^2 |b|^2)) per object, in float64 on the host.

    It forgives a global phase and scale. An empty or NaN estimate scores 1, the worst value.

    Examples:
        >>> float(object_error(2j * np.eye(3), np.eye(3)).round(6))
        0.0
    """
    a, b = np.asarray(estimate, np.complex128), np.asarray(truth, np.complex128)
    require(a.shape[-2:] == b.shape[-2:], f"estimate has shape {a.shape} but truth has {b.shape}")
    if allow_twin:
        return np.minimum(object_error(a, b), object_error(twin(a), b))
    with np.errstate(invalid="ignore", divide="ignore"):
        overlap = np.abs((a.conj() * b).sum(PLANE)) / np.linalg.norm(a, axis=PLANE) / np.linalg.norm(b, axis=PLANE)
    return np.sqrt(np.clip(1 - np.nan_to_num(overlap) ** 2, 0, 1))


class Alignment(NamedTuple):
    """An object moved onto a reference: `twin` first, then `shift` (rows, columns), then a global phase."""

    object: Array
    twin: Array
    shift: Array
    overlap: Array


def locate_peak(cross_spectrum: Array) -> tuple[Array, Array]:
    """The sub-pixel position along each axis, and the complex height, of the peak of ifftn(cross_spectrum)."""
    shape = np.array(cross_spectrum.shape)
    index = jnp.stack(jnp.unravel_index(abs2(jnp.fft.ifftn(cross_spectrum)).argmax(), cross_spectrum.shape))
    shift = ((index + shape // 2) % shape - shape // 2).astype(cross_spectrum.real.dtype)
    offsets = jnp.arange(-8, 9, dtype=shift.dtype)
    for step in (1 / 8, 1 / 128):
        zoom = cross_spectrum
        for axis, n in enumerate(cross_spectrum.shape):
            waves = jnp.exp(
                2j * jnp.pi * jnp.outer(jnp.fft.fftfreq(n, dtype=shift.dtype), shift[axis] + step * offsets)
            )
            zoom = jnp.tensordot(zoom, waves, (0, 0), precision=lax.Precision.HIGHEST)
        best = jnp.unravel_index(abs2(zoom).argmax(), zoom.shape)
        shift += step * offsets[jnp.stack(best)]
    return shift, zoom[best] / cross_spectrum.size


def shift_ramp(shape: Sizes, shift: Array) -> Array:
    """The factor on fftn(image) that moves the image by `shift` pixels along each axis."""
    return outer(jnp.exp(-2j * jnp.pi * np.fft.fftfreq(n).astype(shift.dtype) * shift[a]) for a, n in enumerate(shape))


@jax.jit(static_argnames="ndim")
def align(obj: ArrayLike, reference: ArrayLike, ndim: int = 2) -> Alignment:
    """Undo the twin, sub-pixel shift and global phase that separate one object of `ndim` axes from a reference."""
    moving, fixed = as_complex(obj), as_complex(reference)
    require(
        moving.ndim == ndim and moving.shape == fixed.shape,
        f"obj and reference must be {ndim}-D and alike, found {moving.shape} and {fixed.shape}; use vmap for a batch",
    )
    scale = jnp.abs(moving).max()
    spectra = jnp.fft.fftn(jnp.stack([moving, twin(moving, ndim)]) / scale, axes=last_axes(ndim), norm="ortho")
    target = jnp.fft.fftn(fixed / jnp.abs(fixed).max(), norm="ortho")
    shifts, peaks = jax.vmap(locate_peak)(target * spectra.conj())
    flipped = jnp.abs(peaks[1]) > jnp.abs(peaks[0]) * (1 + 1e-5)
    spectrum, shift, peak = (a[flipped.astype(int)] for a in (spectra, shifts, peaks))
    moved = jnp.fft.ifftn(spectrum * shift_ramp(spectrum.shape, shift), norm="ortho") * jnp.sign(peak) * scale
    overlap = jnp.abs(peak) / safe_sqrt(abs2(spectrum).mean() * abs2(target).mean())
    return Alignment(moved, flipped, shift, jnp.minimum(overlap, 1))


def ring_mean(values: Array) -> Array:
    """Average an FFT-ordered array over rings, or shells, one frequency sample wide, up to the Nyquist frequency."""
    size = min(values.shape)
    rings = np.rint(frequency_radius(values.shape) * size).astype(np.int32).ravel()
    count = size // 2 + 1
    sums = jax.ops.segment_sum(values.ravel(), rings, count)
    return sums / np.maximum(np.bincount(rings, minlength=count)[:count], 1).astype(values.dtype)


def fourier_ring_correlation(first: ArrayLike, second: ArrayLike) -> Array:
    """The correlation of two aligned images, or volumes, in each ring of spatial frequency."""
    a, b = (jnp.fft.fftn(x / jnp.abs(x).max(), norm="ortho") for x in (as_complex(first), as_complex(second)))
    norm = jnp.sqrt(ring_mean(abs2(a))) * jnp.sqrt(ring_mean(abs2(b)))
    return ring_mean((a * b.conj()).real) / jnp.where(norm == 0, 1, norm)

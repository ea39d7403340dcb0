"""From a raw frame of a bead or a star to a PSF. This runs on the host."""

from typing import Any, NamedTuple

import numpy as np
import scipy  # its submodules load on first use, and a clean kernel needs none
from jax.typing import ArrayLike

from phasejax.inputs import as_stack
from phasejax.optics.grids import frequency_radius

_SMALLEST = 12  # pixels a side: a smaller array is a kernel as it stands
_PEDESTAL = 0.15  # of the light. The wings of an Airy pattern that is cut at its fifth ring put 0.05 at the rim's level
_NOISY = 0.02  # of the light, in negative values
_BLOB = 0.08  # of the peak: the level at which a bead's outline is drawn
_ALIKE, _FAINTEST = (
    0.9,
    0.2,
)  # the correlation and the brightness, against the brightest bead, of those that are averaged
_CONE = 64  # voxels each way that a stack keeps, for the light that is out of focus


class _Floor(NamedTuple):
    level: float
    noise: float


def prepare_psf(frames: ArrayLike, ndim: int = 2) -> np.ndarray:
    """A PSF from a raw frame, or stack, of beads or stars. A clean kernel comes back as it is.

    A PSF whose origin is at the corner is centred. A raw frame, which is mostly a flat or noisy background,
    loses that; its beads are centred, averaged, cropped where they fade into the noise, and denoised.
    One that fills its frame is neither moved nor cropped.

    Args:
        frames: One PSF, or K of them. These are moved alike, by the first one's centre.
        ndim: 3 for a z-stack.
    """
    stack, has_axis = as_stack(frames, "psfs", real=True, ndim=ndim)
    stack = np.asarray(stack)
    if _wraps(stack[0]):
        stack = np.fft.fftshift(stack, range(1, stack.ndim))
    if min(stack.shape[-2:]) >= _SMALLEST and all(_is_raw(_in_focus(frame)) for frame in stack):
        stack = _cleaned(stack.astype(float) / stack.max()).astype(stack.dtype)
    return stack if has_axis else stack[0]


def _wraps(frame: np.ndarray) -> bool:
    """Whether the light lies across the edges on every axis, and not across the middle."""
    light = frame - frame.min()
    profiles = (np.moveaxis(light, axis, 0).reshape(n, -1).max(1) for axis, n in enumerate(frame.shape))
    return all(
        len(p) >= 5 and p[0] + p[-1] > 8 * p[(len(p) + 1) // 2 - 1 :][:2].sum() and min(p[0], p[-1]) > 0.02 * p.max()
        for p in profiles
    )


def _in_focus(frame: np.ndarray) -> np.ndarray:
    """A stack's brightest plane. The others have the bead's own light at their rims."""
    return frame if frame.ndim == 2 else frame[scipy.ndimage.uniform_filter(frame, (1, 3, 3)).max((1, 2)).argmax()]


def _rim(frame: np.ndarray) -> np.ndarray:
    """The outer eighth of each side."""
    plane = _in_focus(frame)
    outer = [np.abs(np.arange(n) - (n - 1) / 2) > 0.375 * n for n in plane.shape]
    return plane[outer[0][:, None] | outer[1]]


def _floor(frame: np.ndarray) -> _Floor:
    rim = _rim(frame).ravel()
    middle, noise = np.median(rim), np.quantile(np.abs(np.diff(rim, 2)), 0.68) / 6**0.5
    return _Floor(rim[np.abs(rim - middle) <= 4 * noise + np.abs(rim - middle).min()].mean(), noise)


def _is_raw(frame: np.ndarray) -> bool:
    total, rim = np.abs(frame).sum(), _rim(frame)
    if abs(np.median(rim)) * frame.size < _PEDESTAL * total and -np.minimum(frame, 0).sum() < _NOISY * total:
        return False
    level, noise = _floor(frame)
    height = frame.max() - level
    return bool(height > 12 * noise and np.mean(np.abs(frame - level) <= 3 * noise + 0.004 * height) > 0.5)


def _cleaned(stack: np.ndarray) -> np.ndarray:
    floors = [_floor(frame) for frame in stack]
    stack = np.stack(
        [_without_hot_pixels(frame - level, noise) for frame, (level, noise) in zip(stack, floors, strict=True)]
    )
    soft = scipy.ndimage.gaussian_filter(stack[0], 1.0)
    lit = soft > max(_BLOB * soft.max(), 2 * floors[0].noise)
    labels, count = scipy.ndimage.label(scipy.ndimage.maximum_filter(lit, 5))
    boxes, heights = (
        scipy.ndimage.find_objects(labels),
        np.atleast_1d(scipy.ndimage.maximum(soft, labels, range(1, count + 1))),
    )
    if not count or lit.mean() > 0.1:
        return stack
    order = [index for index in np.argsort(-heights) if heights[index] >= _FAINTEST * heights.max()]
    size = np.array([part.stop - part.start for part in boxes[order[0]]])
    # Other beads are blanked out of each one's window, and so is whatever lies beyond the frame.
    owner = labels[
        tuple(scipy.ndimage.distance_transform_edt(labels == 0, return_distances=False, return_indices=True))
    ]
    reach = np.minimum(3 * size if soft.ndim == 2 else _CONE, np.array(soft.shape) // 2)
    views = [_centred(stack, owner == index + 1, boxes[index], reach) for index in order]
    core: Any = (0, *(slice(max(r - n // 2, 0), r + n // 2 + 1) for r, n in zip(reach, size, strict=True)))
    whole = [view for view in views if view[1][core[1:]].all()] or views[:1]
    alike = [view for view in whole if np.corrcoef(view[0][core].ravel(), whole[0][0][core].ravel())[0, 1] >= _ALIKE]
    fluxes = [view[core].sum() for view, _ in alike]
    seen = sum(flux * own for flux, (_, own) in zip(fluxes, alike, strict=True))
    mean = sum(view * own for view, own in alike) * fluxes[0] / np.maximum(seen, 1e-3 * fluxes[0])
    noise = floors[0].noise * fluxes[0] * len(alike) ** 0.5 / sum(fluxes)
    return _trimmed(np.stack([_denoised(frame) for frame in mean]), noise)


def _without_hot_pixels(frame: np.ndarray, noise: float) -> np.ndarray:
    around = np.ones((1,) * (frame.ndim - 2) + (3, 3), bool)
    around[..., 1, 1] = False
    brightest = scipy.ndimage.maximum_filter(frame, footprint=around, mode="mirror")
    return np.where(frame > 10 * np.maximum(brightest, noise / 2), 0, frame)


def _centred(
    stack: np.ndarray, own: np.ndarray, box: tuple[slice, ...], reach: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A window on each frame about one bead's centre, and where it shows that bead."""
    blob = stack[0][box]
    weights = np.maximum(blob - _BLOB * blob.max(), 0) ** 2
    centre = np.array(scipy.ndimage.center_of_mass(weights)) + [part.start for part in box]
    whole = np.rint(centre).astype(int)
    window: Any = (..., *(slice(at, at + 2 * r + 1) for at, r in zip(whole, reach, strict=True)))
    frames, own = (
        np.pad(a, [(0, 0)] * (a.ndim - own.ndim) + [(r, r) for r in reach])[window] for a in (stack * own, own)
    )
    moved = [
        scipy.fft.ifftn(scipy.ndimage.fourier_shift(scipy.fft.fftn(frame), whole - centre)).real for frame in frames
    ]
    return np.stack(moved), own


def _denoised(frame: np.ndarray) -> np.ndarray:
    """Drop the frequencies at which the spectrum, locally averaged, is down to its noise."""
    spectrum = scipy.fft.fftn(frame)
    power = scipy.ndimage.gaussian_filter(np.abs(spectrum) ** 2, 1.5, mode="wrap")
    radius = frequency_radius(frame.shape)
    floor = min(np.median(power[radius >= np.quantile(radius, 0.8)]), 1e-3 * power.max())
    return scipy.fft.ifftn(spectrum * np.clip(1 - (1.5 * floor / np.maximum(power, 1e-30)) ** 2, 0, 1)).real


def _trimmed(stack: np.ndarray, noise: float) -> np.ndarray:
    """Cropped to the last square ring of the last two axes whose light, with the next two, stands above the noise."""
    rows, columns = (np.abs(np.arange(n) - n // 2) for n in stack.shape[-2:])
    rings = np.maximum(rows[:, None], columns).ravel()
    light, area = np.bincount(rings, stack.reshape(-1, len(rings)).sum(0)), np.bincount(rings) * stack.size / len(rings)
    ahead, pixels = (np.convolve(values, np.ones(3))[2:] for values in (light, area))
    last = max(int(np.argmax(np.append(ahead < noise * np.sqrt(pixels), True))) + 1, 2)
    return stack[..., rows <= last, :][..., columns <= last]

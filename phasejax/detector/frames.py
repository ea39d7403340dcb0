"""Diffraction frames as detectors store them, checked and with unmeasured pixels marked."""

from typing import Any

import numpy as np
from jax.typing import ArrayLike

from phasejax.inputs import array_module, as_frames, is_colour, is_concrete, last_axes, require

_LIT = 0.55  # an aperture's edge has a quarter of the light, and speckle a contrast of 1


def unmeasured_as_nan(values: Any, valid: ArrayLike | None, name: str) -> Any:
    """The values, with NaN wherever `valid` is false or a masked array hides them."""
    xp = array_module(values, valid)
    stored = xp.asarray(values)
    keep = ~np.ma.getmaskarray(values) if np.ma.isMaskedArray(values) else None
    if valid is not None:
        given = xp.asarray(valid) != 0
        fits = min(2, stored.ndim) <= given.ndim <= stored.ndim and given.shape[-2:] == stored.shape[-2:]
        fits = fits and all(m in (1, n) for m, n in zip(given.shape[::-1], stored.shape[::-1], strict=False))
        require(fits, f"valid has shape {given.shape}, which does not match the shape of {name}, {stored.shape}")
        keep = given if keep is None else keep & given
    if keep is None or stored.dtype.kind not in "biuf":
        return stored
    return xp.where(keep, stored if stored.dtype.kind == "f" else stored.astype(np.float32), np.nan)


def mark_unmeasured(intensity: ArrayLike, valid: ArrayLike | None = None, ndim: int = 2) -> Any:
    """Float frames with NaN wherever `valid` is false, an array is masked, or a frame holds a gap's flag.

    The flags are an integer dtype's maximum, and -1 or -2 in a frame with no other negative value. A
    frame with others has had a background subtracted, and its negatives are noise.
    """
    xp = array_module(intensity, valid)
    stored = xp.asarray(intensity)
    require(
        ndim > 2 or not is_colour(stored.shape),
        f"intensity of shape {stored.shape} is a colour picture; pick one channel",
    )
    marked = unmeasured_as_nan(intensity, valid, "intensity")
    frames = as_frames(marked, "intensity", real=True, allow_nan=True, ndim=ndim)
    full = stored.dtype.kind in "iu" and stored == np.iinfo(stored.dtype).max
    if xp is np and not (np.any(full) or np.fmin.reduce(frames, None) <= -1):
        return frames
    flags = (frames == -1) | (frames == -2)
    flags &= ~((frames < 0) & ~flags).any(last_axes(ndim), keepdims=True)
    return xp.where(flags | full, np.nan, frames)


def check_patterns(frames: Any, *, centred: bool, ndim: int = 2) -> None:
    """Refuse frames that hold no signal or, if they should be `centred`, are brightest at the corners."""
    if not is_concrete(frames):
        return
    xp, axes, shape = array_module(frames), last_axes(ndim), frames.shape[-ndim:]
    frames = xp.asarray(frames)
    peaks = np.fmax.reduce(frames, axes) if xp is np else xp.nanmax(frames, axes)
    _refuse(xp.isnan(peaks), "has no measured pixel: all are NaN or not valid")
    _refuse(peaks <= 0, "is all zero or negative, so there is nothing to reconstruct")
    if centred and min(shape) >= 8:
        windows = (np.ix_(*(np.arange(-(n // 4), n // 4) + side * (n // 2) for n in shape)) for side in (0, 1))
        # Amplitudes, so that one hot pixel cannot outweigh the pattern.
        corner, middle = (xp.sqrt(xp.fmax(frames[(..., *window)], 0)).sum(axes) for window in windows)
        _refuse(
            corner > 1.3 * middle,
            "has zero frequency at the corner; centre it with numpy.fft.fftshift, prepare(corner=True) or --corner",
        )


def _refuse(bad: Any, cause: str) -> None:
    if is_concrete(bad) and np.any(bad):
        where = f" frame {np.argwhere(bad)[0].tolist()}" if np.size(bad) > 1 else ""
        raise ValueError(f"intensity{where} {cause}")


def is_lit_beyond(frames: Any) -> Any:
    """Whether holograms (..., K, H, W) are bright up to their edges, and not with speckle."""
    xp = array_module(frames)
    frames = xp.asarray(frames) / xp.nanmax(xp.asarray(frames))
    rim = xp.concatenate([frames[..., 0, :], frames[..., -1, :], frames[..., 0], frames[..., -1]], -1)
    level = xp.nanmean(frames, (-2, -1))
    rim = xp.where(xp.isnan(rim), level[..., None], rim)
    return ((rim.mean(-1) > _LIT * level) & (rim.std(-1) < _LIT * rim.mean(-1))).all(-1)

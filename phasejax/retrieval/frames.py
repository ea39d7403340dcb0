"""Diffraction frames as detectors store them, checked and with unmeasured pixels marked."""

from typing import Any

import numpy as np
from jax.typing import ArrayLike

from phasejax.checks import array_module, as_frames, is_colour, is_concrete, require
from phasejax.optics.grids import PLANE


def mark_unmeasured(intensity: ArrayLike, valid: ArrayLike | None = None) -> Any:
    """Float frames with NaN wherever `valid` is false or an integer frame holds a gap's flag.

    The flags are the dtype's maximum, and -1 or -2 in a frame with nothing lower. A frame with lower
    values has had a background subtracted, and its negatives are noise.
    """
    xp = array_module(intensity, valid)
    stored = xp.asarray(intensity)
    require(stored.ndim >= 2, f"intensity must have shape (..., rows, columns), found {stored.shape}")
    require(not is_colour(stored.shape), f"intensity of shape {stored.shape} is a colour picture; pick one channel")
    keep = None
    if valid is not None:
        keep = xp.asarray(valid) != 0
        fits = 2 <= keep.ndim <= stored.ndim and keep.shape[-2:] == stored.shape[-2:]
        fits = fits and all(m in (1, n) for m, n in zip(keep.shape[::-1], stored.shape[::-1], strict=False))
        require(fits, f"valid has shape {keep.shape}, which does not match the intensity's {stored.shape}")
    if stored.dtype.kind in "iu" and stored.size:
        flagged = (stored < 0) & (stored.min(PLANE, keepdims=True) >= -2) | (stored == np.iinfo(stored.dtype).max)
        keep = ~flagged if keep is None else keep & ~flagged
        stored = stored.astype(np.float32)
    if keep is not None and stored.dtype.kind == "f":
        stored = xp.where(keep, stored, np.nan)
    return as_frames(stored, "intensity", real=True, allow_nan=True)


def check_patterns(frames: Any, *, centred: bool) -> None:
    """Refuse frames that hold no signal or, if they should be `centred`, are brightest at the corners."""
    if not is_concrete(frames):
        return
    xp = array_module(frames)
    frames = xp.asarray(frames)
    peaks = np.fmax.reduce(frames, PLANE) if xp is np else xp.nanmax(frames, PLANE)
    _refuse(xp.isnan(peaks), "has no measured pixel: all are NaN or not valid")
    _refuse(peaks <= 0, "is all zero or negative, so there is nothing to reconstruct")
    if centred and min(frames.shape[-2:]) >= 8:
        rows, columns = (np.arange(-(n // 4), n // 4) for n in frames.shape[-2:])
        corner, middle = (
            xp.fmax(frames[..., rows[:, None] + top, columns + left] / peaks[..., None, None], 0).sum(PLANE)
            for top, left in ((0, 0), (frames.shape[-2] // 2, frames.shape[-1] // 2))
        )
        _refuse(
            corner > 2 * middle,
            "has zero frequency at the corner; centre it with numpy.fft.fftshift, prepare(corner=True) or --corner",
        )


def _refuse(bad: Any, cause: str) -> None:
    if is_concrete(bad) and np.any(bad):
        where = f" frame {np.argwhere(bad)[0].tolist()}" if np.size(bad) > 1 else ""
        raise ValueError(f"intensity{where} {cause}")

"""From a raw camera frame to a centred pattern. These run on the host and mark unmeasured pixels with NaN."""

from typing import Any

import numpy as np
import scipy  # its submodules load on first use, and most frames need none
from jax.typing import ArrayLike

from phasejax.detector.centring import Point, find_centres, recentre
from phasejax.detector.counts import hot_or_unmeasured
from phasejax.detector.frames import check_patterns, mark_unmeasured, unmeasured_as_nan
from phasejax.detector.peaks import crop_peak
from phasejax.inputs import Sizes, as_frames, as_ndim, as_shape, last_axes, require


def dead_lines(frame: np.ndarray) -> np.ndarray:
    """True on rows and columns that read zero throughout, though the lines beside them are lit.

    The dark rim of a pattern of few counts fades gradually, and so is kept as data.
    """
    dead = []
    for lines in (frame, frame.T):
        lit = (np.nan_to_num(lines) != 0).mean(1)
        runs, count = scipy.ndimage.label(lit == 0)
        beside = scipy.ndimage.maximum(scipy.ndimage.maximum_filter1d(lit, 3), runs, np.arange(count + 1))
        dead.append((runs > 0) & (np.asarray(beside)[runs] * lines.shape[1] >= 12))
    return dead[0][:, None] | dead[1]


def prepare(
    frame: ArrayLike,
    *,
    valid: ArrayLike | None = None,
    bad: ArrayLike | None = None,
    saturation: float | None = None,
    gamma: float = 1.0,
    dark: ArrayLike | None = None,
    flat: ArrayLike | None = None,
    amplitude: bool = False,
    exposures: ArrayLike | None = None,
    corner: bool = False,
    centre: ArrayLike | Point | str | None = None,
    binning: int = 1,
    size: Sizes | int | None = None,
    ndim: int = 2,
) -> np.ndarray:
    """Turn raw frames (..., H, W) into centred intensities for `retrieve`, with NaN where unmeasured.

    Dead rows and columns are found and marked. The steps run in the order of the arguments.

    Args:
        frame: The values as stored.
        valid: True where a pixel works, laid out like the stored frame.
        bad: The opposite: non-zero where a pixel does not work.
        saturation: Stored values from this level up are unmeasured, as is a bin with over a quarter of them.
        gamma: The camera's, such as 2.2. The frame, `dark` and `flat` are raised to this power.
        dark: A level or a frame to subtract; with `exposures`, also one frame for each.
        flat: Each pixel's response to even light, without its dark level. Zero or less is unmeasured.
        amplitude: The values are amplitudes, and are squared.
        exposures: The times of the frames along the axis before the rows. They are merged into one frame as
            bright as the longest, each pixel from those in which it is measured and not saturated.
        corner: Zero frequency is stored at index (0, 0).
        centre: The (row, column) of zero frequency, one for each frame, or "auto" to find them. By default
            they are found in frames that are binned or resized, and are index n // 2 otherwise.
        binning: Sum squares of this many pixels a side.
        size: The size after binning. Default: the frame's own or, about a moved centre, a square of its
            shorter side, which gives the object square pixels.
        ndim: 3 takes the last three axes for a rocking scan. Pixels that are hot throughout are marked too. `centre`
            and `size` then have three numbers, and "auto" also crops the peak where its fringes end.
    """
    require(int(binning) == binning >= 1, f"binning must be a whole number, at least 1, found {binning}")
    require(0 < gamma <= 4, f"gamma must be above 0 and at most 4, found {gamma}")
    require(ndim == 2 or exposures is None, "exposures merges single frames, and needs ndim=2")
    frames, clipped = _read_out(frame, valid, bad, saturation, as_ndim(ndim))
    frames = _linear(frames, gamma)
    if dark is not None:
        frames = frames - _linear(_like_frames(dark, "dark", frames), gamma)
    if flat is not None:
        response = _linear(_like_frames(flat, "flat", frames), gamma)
        require(np.any(response > 0), "flat has no pixel above zero")
        frames = frames / np.where(response > 0, response / np.median(response[response > 0]), np.nan)
    if amplitude:
        frames = frames * np.abs(frames)
    if exposures is not None:
        frames, clipped = _merged(frames, clipped, np.asarray(exposures, frames.dtype))
    if corner:
        frames, clipped = (np.fft.fftshift(a, last_axes(ndim)) for a in (frames, clipped))
    if centre is None and not corner and (binning > 1 or size is not None):
        centre = "auto"
    require(not isinstance(centre, str) or centre == "auto", f'centre must be indices or "auto": {centre!r}')
    if ndim == 3:
        scans = np.where(clipped, np.nan, frames).reshape(-1, *frames.shape[-3:])
        require(len(scans) == 1 or size is not None or not isinstance(centre, str), "several scans need one size")
        peaks = np.stack([crop_peak(scan, centre, int(binning), size) for scan in scans])
        return peaks.reshape(frames.shape[:-3] + peaks.shape[1:])
    return _framed(frames, clipped, centre, int(binning), size)


def _read_out(
    frame: ArrayLike, valid: ArrayLike | None, bad: ArrayLike | None, saturation: float | None, ndim: int
) -> tuple[np.ndarray, np.ndarray]:
    """Frames with NaN where a pixel does not work, and where they are saturated."""
    frames, stored = np.asarray(mark_unmeasured(frame, valid, ndim)), unmeasured_as_nan(frame, valid, "frame")
    if bad is not None:
        works = _like_frames(bad, "bad", frames) == 0
        frames, stored = (np.where(works, a, np.float32(np.nan)) for a in (frames, stored))
    check_patterns(frames, centred=False, ndim=ndim)
    clipped = np.zeros(frames.shape, bool) if saturation is None else np.asarray(stored >= saturation)
    frames = np.where(clipped, stored, frames).astype(frames.dtype)
    items = frames.reshape(-1, *frames.shape[-ndim:])
    faulty = np.stack([dead_lines(item) if ndim == 2 else _faulty_throughout(item) for item in items])
    return np.where(faulty.reshape(*frames.shape[:-ndim], *faulty.shape[1:]), np.nan, frames), clipped


def _faulty_throughout(scan: np.ndarray) -> np.ndarray:
    """From the sum of the frames, since one alone may be nearly empty."""
    total = np.nansum(scan, 0)
    return (dead_lines(total) | hot_or_unmeasured(total))[None]


def _like_frames(values: ArrayLike, name: str, frames: np.ndarray) -> np.ndarray:
    array = np.asarray(as_frames(values, name, real=True, allow_nan=True, ndim=0), frames.dtype)
    fits = array.ndim != 1 and array.shape == frames.shape[frames.ndim - array.ndim :]
    require(fits, f"{name} has shape {array.shape}, the frame {frames.shape}")
    return array


def _linear(values: np.ndarray, gamma: float) -> np.ndarray:
    return values if gamma == 1 else np.sign(values) * np.abs(values) ** gamma


def _merged(frames: np.ndarray, clipped: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The counts summed over the times summed, which is the likeliest rate for photon noise."""
    require(
        times.ndim == 1 and times.shape == frames.shape[-3:-2] and np.all((times > 0) & np.isfinite(times)),
        f"exposures must be one positive time for each frame along the axis before the rows of {frames.shape}",
    )
    usable = ~clipped & ~np.isnan(frames)
    usable[..., times.argmin(), :, :] |= ~usable.any(-3)  # the shortest stands in, and stays flagged
    total, time = np.where(usable, frames, 0).sum(-3), (usable * times[:, None, None]).sum(-3)
    return total * (times.max() / time), (clipped & usable).any(-3)


def _framed(frames: np.ndarray, clipped: np.ndarray, centre: Any, binning: int, size: Sizes | int | None) -> np.ndarray:
    batch, (rows, columns) = frames.shape[:-2], frames.shape[-2:]
    frames, clipped = frames.reshape(-1, rows, columns), clipped.reshape(-1, rows, columns)
    if size is None:
        size = (rows // binning, columns // binning) if centre is None else min(rows, columns) // binning
        require(np.min(size) >= 2, f"binning {binning} leaves nothing of a {rows}x{columns} frame")
    shape = as_shape(size, "size")
    require(max(shape) * binning <= 4 * max(rows, columns), f"size {shape} is over four times the frame; lower it")
    measured = np.where(clipped, np.nan, frames)
    if isinstance(centre, str):
        centres = find_centres(measured, binning)
    else:
        given = np.asarray((rows // 2, columns // 2) if centre is None else centre, float)
        require(given.shape in ((2,), (*batch, 2)), f"centre must be (row, column) or one per frame, found {centre}")
        centres = [(row, column) for row, column in np.broadcast_to(given, (*batch, 2)).reshape(-1, 2).tolist()]

    def moved(planes: np.ndarray) -> np.ndarray:
        return np.stack([recentre(*pair, shape, binning) for pair in zip(planes, centres, strict=True)])

    if binning == 1 or not clipped.any():
        return moved(measured).reshape(batch + shape)
    # A bin that is only grazed by saturation is nearly right, and such bins trace the first dark fringes.
    over = moved(clipped.astype(frames.dtype)) > binning**2 / 4
    return np.where(over, np.nan, moved(frames)).reshape(batch + shape)

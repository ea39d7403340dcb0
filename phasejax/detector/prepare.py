"""From a raw camera frame to a centred pattern. These run on the host and mark unmeasured pixels with NaN."""

import numpy as np
import scipy  # its submodules load on first use, and most frames need none
from jax.typing import ArrayLike

from phasejax.detector.frames import check_patterns, mark_unmeasured
from phasejax.inputs import Shape, as_frames, as_shape, require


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


def find_centre(frame: ArrayLike) -> tuple[float, float]:
    """The (row, column) about which a pattern is most nearly symmetric, to half a pixel.

    It relies on Friedel's law, which holds exactly for real objects and roughly for most others.
    NaN pixels are left out, and the centre is sought in the middle three quarters of the frame.
    """
    values = np.asarray(mark_unmeasured(frame))
    require(values.ndim == 2, f"frame must be 2-D, found shape {values.shape}")
    check_patterns(values, centred=False)
    seen = ~np.isnan(values)
    values = np.fmax(values / np.nanmax(values), 0) ** 0.25  # so that the outer fringes count too
    values = seen * (values - values[seen].mean())
    # Convolving a frame with itself correlates it with its mirror image about every half pixel.
    size = [scipy.fft.next_fast_len(2 * n - n // 4, real=True) for n in values.shape]
    ones, plain, squared = (scipy.fft.rfft2(a.astype(np.float32), size, workers=-1) for a in (seen, values, values**2))
    middle = tuple(slice(n // 4, 2 * n - n // 4) for n in values.shape)
    count, total, squares, products = (
        scipy.fft.irfft2(a * b, size, workers=-1)[middle]
        for a, b in ((ones, ones), (plain, ones), (squared, ones), (plain, plain))
    )
    mean2 = total**2 / np.maximum(count, 1)
    spread = squares - mean2
    usable = spread > max(0.1 * spread.max(), 1e-6)
    require(usable.any(), "the frame is too flat to find its centre; give the centre")
    correlation = np.where(usable, products - mean2, -np.inf) / np.where(usable, spread, 1)
    row, column = np.unravel_index(correlation.argmax(), correlation.shape)
    return float(middle[0].start + row) / 2, float(middle[1].start + column) / 2


def recentre(frame: np.ndarray, centre: tuple[float, float], shape: Shape, binning: int = 1) -> np.ndarray:
    """Crop or pad about `centre` to `shape` bins, each the sum of `binning` x `binning` pixels.

    A bin with a few unmeasured pixels is scaled up from the rest. One that lacks over a quarter is unmeasured.
    """
    window = np.full((shape[0] * binning, shape[1] * binning), np.nan, frame.dtype)
    source, target = [], []
    for middle, bins, length in zip(centre, shape, frame.shape, strict=True):
        require(0 <= middle <= length - 1, f"centre {centre} lies outside the frame of shape {frame.shape}")
        first = int(np.floor(middle - (binning - 1) / 2 + 0.5)) - bins // 2 * binning
        low, high = max(first, 0), min(first + bins * binning, length)
        source.append(slice(low, high))
        target.append(slice(low - first, high - first))
    window[tuple(target)] = frame[tuple(source)]
    if binning == 1:
        return window
    blocks = window.reshape(shape[0], binning, shape[1], binning)
    seen = (~np.isnan(blocks)).mean((1, 3), dtype=frame.dtype)
    return np.where(seen >= 0.75, np.nansum(blocks, (1, 3)) / np.maximum(seen, 0.75), np.nan)


def prepare(
    frame: ArrayLike,
    *,
    valid: ArrayLike | None = None,
    dark: ArrayLike | None = None,
    saturation: float | None = None,
    amplitude: bool = False,
    corner: bool = False,
    centre: tuple[float, float] | str | None = None,
    binning: int = 1,
    size: Shape | int | None = None,
) -> np.ndarray:
    """Turn raw frames (..., H, W) into centred intensities for `retrieve`, with NaN where unmeasured.

    Dead rows and columns are found and marked. The steps run in the order of the arguments.

    Args:
        frame: The values as stored.
        valid: True where a pixel works, laid out like the stored frame.
        dark: A level or a frame to subtract.
        saturation: Stored values from this level up are unmeasured, as is a bin with over a quarter of them.
        amplitude: The values are amplitudes, and are squared.
        corner: Zero frequency is stored at index (0, 0).
        centre: The (row, column) of zero frequency, or "auto" to find it. By default it is found in a
            frame that is binned or resized, and is taken to be index n // 2 otherwise.
        binning: Sum squares of this many pixels a side.
        size: The size after binning. Default: the frame's own or, about a moved centre, a square of its
            shorter side, which gives the object square pixels.
    """
    require(int(binning) == binning >= 1, f"binning must be a whole number, at least 1, found {binning}")
    require(not isinstance(centre, str) or centre == "auto", f'centre must be (row, column) or "auto": {centre!r}')
    stored = np.asarray(mark_unmeasured(frame, valid))
    offset = np.asarray(0.0 if dark is None else dark, stored.dtype)
    if offset.ndim:
        as_frames(offset, "dark", allow_nan=True)
        require(offset.shape == stored.shape[-2:], f"dark has shape {offset.shape}, the frame {stored.shape[-2:]}")
    frames = stored.reshape(-1, *stored.shape[-2:])
    check_patterns(stored, centred=False)

    clipped = np.zeros(frames.shape, bool)
    if saturation is not None:
        raw = np.asarray(frame).reshape(frames.shape)
        clipped = (raw >= saturation) & (
            True if valid is None else np.broadcast_to(valid, stored.shape).reshape(raw.shape) != 0
        )
        frames = np.where(clipped, raw, frames).astype(frames.dtype)
    frames = np.where(np.stack([dead_lines(f) for f in frames]), np.nan, frames - offset)
    if amplitude:
        frames = frames * np.abs(frames)
    if corner:
        frames, clipped = (np.fft.fftshift(a, (1, 2)) for a in (frames, clipped))

    rows, columns = frames.shape[1:]
    if centre == "auto" or (centre is None and not corner and (binning > 1 or size is not None)):
        centre = find_centre(
            np.where(clipped[0], np.nan, frames[0])
        )  # the shots of a set share one detector, and the first is the open one
    middle = (rows // 2, columns // 2) if centre is None else (float(centre[0]), float(centre[1]))
    if size is None:
        size = (rows // binning, columns // binning) if centre is None else min(rows, columns) // binning
        require(np.min(size) >= 2, f"binning {binning} about {middle} leaves nothing of a {rows}x{columns} frame")
    shape = as_shape(size, "size")
    require(max(shape) * binning <= 4 * max(rows, columns), f"size {shape} is over four times the frame; lower it")
    # A bin that is only grazed by saturation is nearly right, and such bins trace the first dark fringes.
    over = np.stack([recentre(part.astype(frames.dtype), middle, shape, binning) for part in clipped]) > binning**2 / 4
    binned = np.stack([recentre(part, middle, shape, binning) for part in frames])
    return np.where(over, np.nan, binned).reshape(stored.shape[:-2] + shape)

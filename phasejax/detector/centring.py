"""Finding a pattern's centre, and moving it to index n // 2. These run on the host; NaN marks unmeasured pixels."""

from functools import reduce

import numpy as np
import scipy  # its submodules load on first use, and most frames need none
from jax.typing import ArrayLike

from phasejax.backend.cores import CORES
from phasejax.detector.counts import hot_or_unmeasured
from phasejax.detector.frames import check_patterns, mark_unmeasured
from phasejax.inputs import Shape, require

Point = tuple[float, float]

_PER_PIXEL = 20  # a centre is not found more finely than this
_SYMMETRIC = 0.3  # a pattern that correlates less with its mirror image has no centre of its own
_TAPS = np.arange(-15, 17)
_BAND, _WHITE = 0.45, 1e-4  # a pattern sampled 2.2 times per speckle ends at this frequency, and this much is noise
_UNSURE = 3e-4  # the variance, relative to the pattern's, past which an interpolated pixel counts as unmeasured


def find_centre(frame: ArrayLike) -> Point:
    """The (row, column) about which a pattern is most nearly symmetric, to a fraction of a pixel.

    It relies on Friedel's law, which holds exactly for real objects and roughly for most others.
    NaN pixels are left out, and the centre is sought in the middle three quarters of the frame.
    """
    values = np.asarray(mark_unmeasured(frame))
    require(values.ndim == 2, f"frame must be 2-D, found shape {values.shape}")
    check_patterns(values, centred=False)
    return _symmetry(values)[0]


def find_centres(frames: np.ndarray, binning: int) -> list[Point]:
    """Each frame's own centre, or the first frame's where a rough mask leaves it none.

    Interpolating beside gaps multiplies the error, so there it is rounded, and the fraction is left to be fitted.
    """
    found = [_symmetry(frame) for frame in frames]
    centres = [centre if correlation >= _SYMMETRIC else found[0][0] for centre, correlation in found]
    return (
        [(round(row), round(column)) for row, column in centres] if binning == 1 and np.isnan(frames).any() else centres
    )


def _symmetry(frame: np.ndarray) -> tuple[Point, float]:
    """The best centre, and the frame's correlation with its mirror image there."""
    seen = ~np.isnan(frame)
    values = np.fmax(frame / np.nanmax(frame), 0) ** 0.25  # so that the outer fringes count too
    values = seen * (values - values[seen].mean())
    # Convolving a frame with itself correlates it with its mirror image about every half pixel.
    size = [scipy.fft.next_fast_len(2 * n - n // 4, real=True) for n in values.shape]
    ones, plain, squared = (
        scipy.fft.rfft2(a.astype(np.float32), size, workers=CORES) for a in (seen, values, values**2)
    )
    middle = tuple(slice(n // 4, 2 * n - n // 4) for n in values.shape)
    count, total, squares, products = (
        scipy.fft.irfft2(a * b, size, workers=CORES)[middle]
        for a, b in ((ones, ones), (plain, ones), (squared, ones), (plain, plain))
    )
    mean2 = total**2 / np.maximum(count, 1)
    spread = squares - mean2
    usable = spread > max(0.1 * spread.max(), 1e-6)
    require(usable.any(), "the frame is too flat to find its centre; give the centre")
    correlation = np.where(usable, products - mean2, -1) / np.where(usable, spread, 1)
    row, column = np.unravel_index(correlation.argmax(), correlation.shape)
    peak = np.array(
        [middle[0].start + _vertex(correlation[:, column], row), middle[1].start + _vertex(correlation[row], column)]
    )
    centre = np.rint(peak / 2 * _PER_PIXEL) / _PER_PIXEL
    return (float(centre[0]), float(centre[1])), correlation.max()


def _vertex(line: np.ndarray, index: np.intp) -> float:
    before, top, after = np.pad(line, 1, "reflect")[index : index + 3]
    return float(index + (after - before) / (2 * (2 * top - before - after) + 1e-12))


def recentre(frame: np.ndarray, centre: Point, shape: Shape, binning: int = 1) -> np.ndarray:
    """Crop or pad about `centre` to `shape` bins, each the sum of `binning` x `binning` pixels.

    A bin with a few unmeasured pixels is scaled up from the rest. One that lacks over a quarter is unmeasured.
    """
    require(
        all(0 <= middle <= length - 1 for middle, length in zip(centre, frame.shape, strict=True)),
        f"centre {centre} lies outside the frame of shape {frame.shape}",
    )
    corner = np.round(np.array(centre) - (binning - 1) / 2 - np.array(shape) // 2 * binning, 3)
    if binning == 1:
        if (corner % 1).any():  # a hot pixel would ring
            frame = np.where(hot_or_unmeasured(frame), np.nan, frame)
        return _interpolated(_interpolated(frame, corner[1], shape[1]).T, corner[0], shape[0]).T
    sums = np.stack([np.nan_to_num(frame), ~np.isnan(frame)]).astype(frame.dtype)
    for first, bins in zip(corner[::-1], shape[::-1], strict=True):
        # Bins share the pixels on their borders by area.
        window, part = _window(sums, int(np.floor(first)), bins * binning + 1, 0), np.float32(first % 1)
        blocks = window[..., :-1].reshape(*sums.shape[:2], bins, binning).sum(3)
        sums = (blocks + part * np.diff(window[..., ::binning])).swapaxes(1, 2)
    total, seen = sums[0], sums[1] / binning**2
    return np.where(seen >= 0.75, total / np.maximum(seen, 0.75), np.nan)


def _window(lines: np.ndarray, first: int, length: int, fill: float) -> np.ndarray:
    """`lines[..., first : first + length]`, with `fill` beyond their ends."""
    before, after = max(-first, 0), max(first + length - lines.shape[-1], 0)
    part = lines[..., max(first, 0) : first + length]
    return np.pad(part, [(0, 0)] * (lines.ndim - 1) + [(before, after)], constant_values=fill)[..., :length]


def _interpolated(lines: np.ndarray, first: float, length: int) -> np.ndarray:
    """Each line at `first`, `first + 1` and so on: the least-squares estimate from the measured pixels nearby."""
    whole, part = int(np.floor(first)), first % 1
    if not part:
        return _window(lines, whole, length, np.nan)
    window = _window(lines, whole + int(_TAPS[0]), length + len(_TAPS) - 1, np.nan)
    views = np.lib.stride_tricks.sliding_window_view
    codes = np.packbits(views(~np.isnan(window), len(_TAPS), 1), 2).view(np.uint32)[..., 0]
    patterns, which = np.unique(codes, return_inverse=True)
    weights = np.concatenate([_weights(some, part) for some in np.array_split(patterns, 1 + len(patterns) // 4096)])
    values = views(np.nan_to_num(window), len(_TAPS), 1)
    return reduce(np.add, (column[which] * values[..., i] for i, column in enumerate(weights.T.astype(lines.dtype))))


def _weights(patterns: np.ndarray, offset: float) -> np.ndarray:
    """For each pattern of measured taps, the weights that give the value at `offset`; NaN if they cannot."""

    def covariance(lag: np.ndarray) -> np.ndarray:
        return np.sinc(_BAND * lag) ** 2 + _WHITE * np.sinc(lag)  # noise is moved too, and so stays white

    seen = np.unpackbits(patterns.view(np.uint8).reshape(-1, 4), 1).astype(bool)
    among = np.where(seen[:, :, None] & seen[:, None], covariance(_TAPS[:, None] - _TAPS), np.eye(len(_TAPS)))
    towards = seen * covariance(_TAPS - offset)
    weights = np.linalg.solve(among, towards[..., None])[..., 0]
    return np.where(1 + _WHITE - (weights * towards).sum(1, keepdims=True) <= _UNSURE, weights, np.nan)

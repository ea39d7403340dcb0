"""Finding a Bragg peak in a rocking scan, and cropping it. This runs on the host; NaN marks unmeasured voxels."""

from typing import Any

import numpy as np
import scipy

from phasejax.detector.centring import recentre
from phasejax.inputs import as_shape, require
from phasejax.optics.grids import fast_length

_BLOCK = 4  # voxels a side that are summed, so that faint fringes stand out
_FAINTEST = 1e-6  # of the brightest block
_LEAST, _MOST = 32, 256  # voxels a side of a crop that is not given


def crop_peak(frames: np.ndarray, centre: Any, binning: int, size: Any) -> np.ndarray:
    """The volume about `centre`, which is "auto", None for the middle, or three indices. Only frames are binned."""
    shape, scale = np.array(frames.shape), np.array([1, binning, binning])
    if isinstance(centre, str):
        middle, reach = _find_peak(frames)
        inside = 2 * np.minimum(middle, shape - middle) // scale
        sizes = [_fast_below(n) for n in np.minimum(np.clip(2.4 * reach / scale, _LEAST, _MOST), inside).astype(int)]
        require(size is not None or min(sizes) >= 8, f"the peak lies at the edge of the scan, at {middle.tolist()}")
    else:
        middle, sizes = shape // 2 if centre is None else np.rint(centre).astype(int), (shape // scale).tolist()
        require(
            middle.shape == (3,) and np.all((middle >= 0) & (middle < shape)),
            f"centre must be a (frame, row, column) within {frames.shape}, found {centre}",
        )
    if size is not None:
        sizes = [size] * 3 if np.ndim(size) == 0 else list(size)
        require(
            len(sizes) == 3 and min(sizes) > 0 and np.all(sizes * scale <= 4 * shape),
            f"size must be three lengths within four times {frames.shape}, found {size}",
        )
    blank = np.full(sizes[1:], np.nan, frames.dtype)
    chosen = middle[0] - sizes[0] // 2 + np.arange(sizes[0])
    point, side = (middle[1], middle[2]), as_shape(sizes[1:], "size")
    return np.stack([recentre(frames[i], point, side, binning) if 0 <= i < len(frames) else blank for i in chosen])


def _find_peak(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centroid of its bright part, and how far its fringes reach from there along each axis."""
    values = np.pad(np.nan_to_num(frames), [(0, -n % _BLOCK) for n in frames.shape], "edge")
    split = values.reshape(*np.ravel([(n // _BLOCK, _BLOCK) for n in values.shape]))
    # Sums of amplitudes, so that one cosmic ray cannot outweigh the peak.
    brightest = np.unravel_index(np.sqrt(np.maximum(split, 0)).sum((1, 3, 5)).argmax(), split.shape[::2])
    blocks = split.sum((1, 3, 5))
    blocks -= np.median(blocks)
    require(blocks[brightest] > 20 * np.median(np.abs(blocks)), "no peak stands out in the scan; give the centre")

    def around_brightest(level: float) -> np.ndarray:
        labels = scipy.ndimage.label(blocks > level, np.ones((3, 3, 3)))[0]
        return labels == labels[brightest]

    places = np.argwhere(np.kron(around_brightest(0.05 * blocks[brightest]), np.ones((_BLOCK,) * 3, bool)))
    middle = np.rint(np.average(places, 0, np.maximum(values[*places.T], 0))).astype(int)
    lit = np.argwhere(around_brightest(max(8 * np.median(np.abs(blocks)), _FAINTEST * blocks[brightest])))
    return middle, np.abs((lit + 0.5) * _BLOCK - middle).max(0)


def _fast_below(length: int) -> int:
    return next((n for n in range(length // 2 * 2, 0, -2) if fast_length(n) == n), 0)

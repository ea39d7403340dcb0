"""The three-dimensional PSF of a microscope, from the vectorial theory of Richards and Wolf. This runs on the host.

The emitter turns freely, and may lie in a medium of another index than the immersion's (Aguet et al., 2009).
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy
from jax.typing import ArrayLike

from phasejax.inputs import as_frames, as_voxel, require
from phasejax.optics.microscope import pupil_radius, samples_per_pixel

_WIDEFIELD, _CONFOCAL = 12, 4  # depths of field each way, by default
_MOST = 64  # voxels each way, by default
MAX_PSF_VOXELS = 2**26


class _Lens(NamedTuple):
    na: float
    immersion: float
    sample_index: float
    depth: float
    pupil: Any


def stack_psf(
    na: float,
    wavelength: float,
    voxel: Sequence[float],
    index: float,
    shape: Sequence[int] | None = None,
    *,
    sample_index: float | None = None,
    depth: float = 0.0,
    excitation: float | None = None,
    pinhole: float = 1.0,
    pupil: ArrayLike | None = None,
) -> np.ndarray:
    """The PSF (d, h, w) of a widefield or confocal z-stack whose focus moves deeper, with its peak at index n // 2.

    Args:
        na: The numerical aperture.
        wavelength: The emission's, in vacuum. All lengths share its unit.
        voxel: The step between planes, and the pixel's height and width at the sample.
        index: The immersion's refractive index.
        shape: Default: twelve depths of field each way, or four if confocal, and at most 129 voxels a side.
        sample_index: That of the specimen's medium, if it differs.
        depth: How far past the coverslip the specimen lies in that medium.
        excitation: The laser's wavelength, which makes the microscope a confocal one.
        pinhole: The confocal pinhole's diameter, in Airy units of the emission.
        pupil: A complex pupil that is zero outside the aperture, such as `sense_wavefront` fits.

    Examples:
        >>> stack_psf(1.4, 0.52, (0.2, 0.065, 0.065), 1.515, (9, 15, 15)).argmax() == 9 * 15 * 15 // 2
        np.True_
    """
    sides, medium = np.array(as_voxel(voxel, 3)), sample_index or index
    require(0 < na < index, f"na {na} must be below the refractive index {index}; give the immersion medium's index")
    require(medium >= 1 and 0 <= depth < math.inf, f"sample_index must be 1 or more, and depth not negative: {depth}")
    require(0 < pinhole <= 20, f"pinhole must be above 0 and at most 20 Airy units, found {pinhole}")
    colours = [wavelength] if excitation is None else [wavelength, excitation]
    fine = max(samples_per_pixel(pupil_radius(na, colour, side)) for colour in colours for side in sides[1:])
    if shape is None:
        cosine = math.sqrt(index**2 - na**2)
        reach = (_WIDEFIELD if excitation is None else _CONFOCAL) * wavelength / (index - cosine)
        cone = 6.2 * wavelength / na + (reach * na / cosine if excitation is None else 0)
        shape = (2 * np.minimum(np.ceil([reach, cone, cone] / sides), _MOST).astype(int) + 1).tolist()
    sizes = np.array(shape)
    require(
        sizes.shape == (3,) and sizes.dtype.kind in "iu" and sizes.min() > 0 and math.prod(shape) <= MAX_PSF_VOXELS,
        f"shape must be three positive whole numbers, with at most {MAX_PSF_VOXELS} voxels, found {shape}",
    )

    lens, airy = _Lens(na, index, medium, depth, pupil), 0 if excitation is None else 0.61 * wavelength / na * pinhole
    spare = math.ceil(airy / sides[1:].min()) * fine  # the pinhole gathers light from beyond the frame
    planes = (np.arange(sizes[0]) - sizes[0] // 2) * sides[0] + _best_focus(lens, wavelength)
    lines = [
        (np.arange(-spare, n * fine + spare) - n // 2 * fine - fine // 2) * side / fine
        for n, side in zip(sizes[1:], sides[1:], strict=True)
    ]
    spread = _intensities(lens, wavelength, planes, lines)
    if excitation is not None:
        step = sides[1:] / fine
        radius = np.hypot(*np.ix_(*(np.arange(-spare, spare + 1) * side for side in step)))
        hole = np.clip((airy - radius) / step.mean() + 0.5, 0, 1)
        spread = scipy.signal.fftconvolve(spread, hole[None], "valid", (1, 2)).clip(0)
        spread *= _intensities(lens, excitation, planes, [line[spare:-spare] for line in lines])
    spread = spread.reshape(sizes[0], sizes[1], fine, sizes[2], fine).sum((2, 4))
    return (spread / spread.sum()).astype(np.float32)


def _waves(lens: _Lens, wavelength: float, sine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For rays of `sine` times the index: Richards and Wolf's three amplitudes, and the wave number in z."""
    _, index, medium, depth, _ = lens
    outer, inner = (np.emath.sqrt(n**2 - sine**2) / n for n in (index, medium))  # evanescent past the critical angle
    across, along = (2 * index * outer / (a * outer + b * inner) for a, b in ((index, medium), (medium, index)))
    terms = np.stack([across + along * inner, 2**0.5 * along * sine / medium, across - along * inner])
    number = 2 * np.pi / wavelength
    return terms * np.exp(1j * number * depth * medium * inner) / np.sqrt(outer), number * index * outer


def _best_focus(lens: _Lens, wavelength: float) -> float:
    """The objective's travel from the coverslip at which the image is brightest on the axis."""
    if lens.immersion == lens.sample_index or not lens.depth:
        return lens.depth
    sine = lens.na * np.sqrt((np.arange(2000) + 0.5) / 2000)
    (terms, number), travel = _waves(lens, wavelength, sine), np.linspace(0.5, 2, 3000) * lens.depth
    return travel[np.abs(np.exp(-1j * np.outer(travel, number)) @ terms[0]).argmax()]


def _intensities(lens: _Lens, wavelength: float, planes: np.ndarray, lines: list[np.ndarray]) -> np.ndarray:
    """At each of the objective's positions, on the given rows and columns."""
    # The pupil is sampled so finely that the next period's cone of light stays out of the frame.
    slope = min(lens.na / math.sqrt(lens.immersion**2 - lens.na**2), 3)
    period = np.abs(np.concatenate(lines)).max() + slope * (np.ptp(planes) / 2 + abs(planes.mean() - lens.depth))
    count = int(np.clip(2.4 * period * lens.na / wavelength, 128, 512))
    places = (np.arange(count) + 0.5) / count * 2 - 1
    rho, azimuth = np.hypot(places[:, None], places), np.arctan2(places[:, None], places)
    terms, number = _waves(lens, wavelength, lens.na * np.minimum(rho, 1))
    turns = [np.ones_like(rho), *(wave(order * azimuth) for order in (1, 2) for wave in (np.cos, np.sin))]
    fields = terms[[0, 1, 1, 2, 2]] * turns * np.clip((1 - rho) * count / 2 + 0.5, 0, 1) * _sampled(lens.pupil, places)
    down, across = (np.exp(2j * np.pi * lens.na / wavelength * np.outer(line, places)).astype("F") for line in lines)
    fields = fields.astype("F")
    return np.stack(
        [(np.abs(down @ (fields * np.exp(-1j * number * z).astype("F")) @ across.T) ** 2).sum(0) for z in planes]
    )


def _sampled(pupil: Any, places: np.ndarray) -> np.ndarray | float:
    """At places from -1 to 1 across its aperture."""
    if pupil is None:
        return 1.0
    values = np.asarray(as_frames(pupil, "pupil"), complex)
    require(values.ndim == 2 and values.any(), f"pupil must be one plane that passes light, found {values.shape}")
    spans = [(lit.min(), lit.max()) for lit in np.nonzero(values)]
    nearest = scipy.ndimage.distance_transform_edt(values == 0, return_distances=False, return_indices=True)
    grid = np.meshgrid(*((low + high + places * (high - low + 1)) / 2 for low, high in spans), indexing="ij")
    return scipy.ndimage.map_coordinates(values[tuple(nearest)], grid, order=1, mode="nearest")

"""Fourier ptychography: a sharper image, with its phase, from a microscope's images under tilted light."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy
from jax.typing import ArrayLike

from phasejax.calibration.lanes import margin
from phasejax.calibration.scan_checks import redundancy, with_resolution
from phasejax.calibration.scans import Setting, as_points, solve_scan
from phasejax.calibration.trials import AXES, FEW
from phasejax.core.result import Result, map_misfit
from phasejax.detector.scans import Frames
from phasejax.inputs import require, require_numbers
from phasejax.methods.pie import PIE
from phasejax.models.scan import Tilts
from phasejax.optics.grids import frequency_radius
from phasejax.optics.zernike import zernike

_WIDEST = 8192  # pixels a side of the object
_DEFOCUS = 0, 0.8, -0.8, 2, -2  # radians RMS
_KNOTS = 0, 0.5, 0.75, 0.86, 0.92, 0.96, 0.985, 1.015, 1.04, 1.08  # of the cutoff: where the pupil's modulus may bend


def fourier_ptychography(
    images: ArrayLike,
    directions: ArrayLike,
    na: float,
    wavelength: float,
    pixel: float,
    *,
    valid: ArrayLike | None = None,
    method: PIE | list[PIE] | None = None,
) -> Result:
    """Recover an object beyond the objective's resolution, with the pupil and each lamp's direction and brightness.

    The object covers the images' field with a whole number of its pixels to each of theirs, and its squared modulus
    is on their scale. The order and signs of the directions' axes are tried. Negating both gives the conjugate object,
    which fits as well.

    Args:
        images: Intensities (N, H, W), of a patch small enough that each lamp's light is a plane wave across it.
        directions: For each image, the sines (N, 2) of the angles from the sample towards the lamp, along rows and
            columns. Divided by the wavelength, they are the centre of the part of the spectrum that the image sees.
        na: The objective's numerical aperture.
        wavelength: In the unit of `pixel`.
        pixel: The images' pixel at the sample.
        valid: False where a pixel is unmeasured, such as a saturated one: (H, W) or (N, H, W).
        method: Such as `PIE(50, positions=False)`. Naming one also skips the halves that give `resolution`.
    """
    require_numbers(wavelength, pixel)
    frames = Frames(images, valid, "images", _negated)
    sines, shape = as_points(directions, "directions", len(frames)), np.array(frames.shape)
    require(all(0 < value < np.inf for value in (na, wavelength, pixel)), "na, wavelength and pixel must be positive")
    cutoff, tilts = na * pixel / wavelength, np.hypot(*sines.T)
    require(
        3 / shape.min() <= cutoff <= 0.5,
        f"pixel must be from {3 / shape.min() * wavelength / na:.3g} to {wavelength / na / 2:.3g} to sample this "
        f"pupil, found {pixel}; give its size at the sample, in the wavelength's unit",
    )
    require(tilts.max() < 1.6, f"directions must be sines of angles, found one of length {tilts.max():.3g}")
    require(
        tilts.min() <= 1.1 * na, f"no lamp lies within the objective's aperture: the least sine is {tilts.min():.3g}"
    )
    radius = np.fft.fftshift(frequency_radius(frames.shape))
    aperture, leeway = np.clip((cutoff - radius) * shape.min() + 0.5, 0, 1), 0.3 * cutoff * shape.min()
    central = np.argsort(tilts)[: np.clip(np.sum(tilts < 0.7 * na), 1, 9)]
    lamps, exposure = _lamps(frames, sines / na, central, 0.6 / cutoff / shape.min())
    layouts = lamps @ AXES[:4].mT * shape * cutoff
    require(
        redundancy(layouts[0], aperture[None]) >= 1,
        "too little overlap: neighbouring lamps show separate parts of the spectrum; check that directions are sines",
    )
    bright = frames.read(central) / frames.unit
    modulus = np.sqrt(np.maximum(np.nan_to_num(bright, nan=np.nanmean(bright)).mean(0), 0))
    spectrum = aperture * np.fft.fftshift(scipy.fft.fft2(modulus, norm="forward"))

    def lay(layouts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        zoom = int(np.ceil(1 + 2 * np.max((np.abs(layouts) + margin(leeway) + 1) / shape)))
        require(zoom * shape.max() <= _WIDEST, f"the object would be over {_WIDEST} pixels wide; take smaller patches")
        corner = zoom * shape // 2 - shape // 2
        return np.pad(spectrum, np.c_[corner, (zoom - 1) * shape - corner]), layouts + corner

    knots = cutoff * np.array(_KNOTS)
    rings = np.array([np.interp(radius, knots, hat) for hat in np.eye(len(knots))[:-1]])
    waves = zernike(frames.shape, tuple(knots[-1] * shape), range(4, 29))
    weights = np.linalg.lstsq(rings.reshape(len(rings), -1).T, aperture.ravel())[0]
    pupils = np.array([np.r_[weights, defocus, np.zeros(len(waves) - 1)] for defocus in _DEFOCUS])
    optics = partial(Tilts, leeway=leeway, transfer=None, rings=jnp.asarray(rings), waves=waves)
    off_the_rim = np.argsort(tilts + (np.abs(tilts / na - 1) < 0.1))[:FEW]
    setting = Setting(layouts, lay, off_the_rim, pupils, lambda best: best, optics, exposure)
    found, result, [pupil], halves = solve_scan(frames, setting, method)

    def image(spectrum: np.ndarray) -> np.ndarray:
        return scipy.fft.ifft2(np.fft.ifftshift(spectrum), norm="forward")

    canvas = np.array(found.object.shape)
    if method is None:
        seen = np.fft.fftshift(frequency_radius(found.object.shape)) <= cutoff * shape[0] / canvas[0]
        result = with_resolution(result, *map(image, halves(found.object * seen)))
    gain = np.average(np.abs(pupil), weights=aperture) * np.exp(1j * np.angle(pupil[*shape // 2]))
    obj = image(found.object) * np.abs(gain) * np.sqrt(frames.unit)
    instrument = {
        "pupil": (pupil / gain).astype(pupil.dtype),
        "directions": (found.positions + shape // 2 - canvas // 2) / shape * wavelength / pixel,
        "brightness": found.exposure**2,
        "background": found.glare * frames.unit,
    }
    return result._replace(
        object=(obj * np.exp(-1j * np.angle(obj.sum()))).astype(pupil.dtype),
        instrument=(result.instrument or {}) | instrument,
        misfit_map=map_misfit(_negated(result.misfit_map)),
        pixel_size=pixel * shape / canvas,
    )


def _negated(images: Any) -> Any:
    """The model's transform runs forwards, which turns an image about its first pixel."""
    return np.roll(images[..., ::-1, ::-1], 1, (-2, -1))


def _lamps(frames: Frames, lamps: np.ndarray, central: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """The first directions, in apertures, and exposures.

    No gradient takes a lamp across the pupil's rim, so its image's brightness puts it a `step` inside or outside.
    """
    radius = np.hypot(*lamps.T)
    level = np.array([np.nanmean(frames.read(np.array([i]))) if r < 1.3 else 0 for i, r in enumerate(radius)])
    level /= np.median(level[central])
    sided = np.select([level > 0.65, level < 0.25], [np.minimum(radius, 1 - step), np.maximum(radius, 1 + step)], 1)
    wanted = np.where(np.abs(radius - 1) < 0.2, sided, radius)
    exposure = np.sqrt(np.where((wanted < 1) & (level > 0.1), level, 1))
    return lamps * (wanted / np.maximum(radius, 1e-9))[:, None], exposure

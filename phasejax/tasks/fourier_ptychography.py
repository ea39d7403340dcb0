"""Fourier ptychography: a sharper image, with its phase, from a microscope's images under tilted light."""

from typing import Any

import numpy as np
import scipy
from jax.typing import ArrayLike

from phasejax.calibration.lanes import margin
from phasejax.calibration.scans import Setting, as_points, redundancy, solve_scan, with_resolution
from phasejax.calibration.trials import AXES
from phasejax.core.result import Result, map_misfit
from phasejax.detector.scans import Frames
from phasejax.inputs import require
from phasejax.methods.pie import PIE
from phasejax.optics.grids import frequency_radius

_WIDEST = 8192  # pixels a side of the object
_DEFOCUS = 0, 2, -2, 5, -5  # radians at the pupil's rim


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
    require(tilts.min() <= 1.1 * na, f"no lamp lies within the objective's aperture: the least sine is {tilts.min():.3g}")
    radius = np.fft.fftshift(frequency_radius(frames.shape))
    aperture, leeway = np.clip((cutoff - radius) * shape.min() + 0.5, 0, 1), 0.3 * cutoff * shape.min()
    layouts = sines @ AXES[:4].mT * shape * pixel / wavelength
    require(
        redundancy(layouts[0], aperture[None]) >= 1,
        "too little overlap: neighbouring lamps show separate parts of the spectrum; check that directions are sines",
    )
    spectrum = _centred(scipy.fft.fft2, _first_modulus(frames, tilts, na)) / shape.prod()

    def lay(layouts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        zoom = int(np.ceil(1 + 2 * np.max((np.abs(layouts) + margin(leeway) + 1) / shape)))
        require(zoom * shape.max() <= _WIDEST, f"the object would be over {_WIDEST} pixels wide; take smaller patches")
        corner = zoom * shape // 2 - shape // 2
        return np.pad(spectrum * aperture, np.c_[corner, (zoom - 1) * shape - corner]), layouts + corner

    pupils = aperture * np.exp(1j * np.multiply.outer(_DEFOCUS, (radius / cutoff) ** 2))
    optics = {"leeway": leeway, "pupil": (radius <= cutoff * K_WIDE + 1 / shape.min()).astype(np.float32)}
    setting = Setting(layouts, lay, np.argsort(tilts)[:25], pupils, lambda best: best[None], optics)
    found, result, halves = solve_scan(frames, setting, method)

    def image(spectrum: np.ndarray) -> np.ndarray:
        return _centred(scipy.fft.ifft2, spectrum) * spectrum.size

    canvas = np.array(found.object.shape)
    if method is None:
        start = np.pad(spectrum * aperture, np.c_[(corner := canvas // 2 - shape // 2), canvas - shape - corner])
        result = with_resolution(result, *map(image, halves(found.object * (start != 0))))
    pupil = found.probe[0]
    gain = np.average(np.abs(pupil), weights=aperture) * np.exp(1j * np.angle(pupil[*shape // 2]))
    obj = image(found.object) * np.abs(gain) * np.sqrt(frames.unit)
    instrument = {
        "pupil": (pupil / gain).astype(pupil.dtype),
        "directions": (found.positions + shape // 2 - canvas // 2) / shape * wavelength / pixel,
        "brightness": found.exposure**2,
        "background": _negated(np.maximum(found.background * frames.unit - frames.pedestal, 0)),
    }
    return result._replace(
        object=(obj * np.exp(-1j * np.angle(obj.sum()))).astype(pupil.dtype),
        instrument=(result.instrument or {}) | instrument,
        misfit_map=map_misfit(_negated(result.misfit_map)),
        pixel_size=pixel * shape / canvas,
    )


def _negated(images: Any) -> np.ndarray:
    """The model's transform runs forwards, which turns an image about its first pixel."""
    return np.roll(images[..., ::-1, ::-1], 1, (-2, -1))


def _centred(transform: Any, values: np.ndarray) -> np.ndarray:
    """To or from a centred spectrum."""
    return np.fft.fftshift(transform(values)) if transform is scipy.fft.fft2 else transform(np.fft.ifftshift(values))


def _first_modulus(frames: Frames, tilts: np.ndarray, na: float) -> np.ndarray:
    bright = frames.read(np.argsort(tilts)[: np.clip(np.sum(tilts < 0.7 * na), 1, 9)]) / frames.unit
    return np.sqrt(np.maximum(np.nan_to_num(bright, nan=np.nanmean(bright)).mean(0), 0))
K_WIDE=1.1

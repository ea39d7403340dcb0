"""Pupils and PSFs from a microscope's numbers. Wavelength and pixel share one unit; the pixel is at the sample."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phasejax.inputs import Shape, as_shape, require
from phasejax.optics.apertures import vortex
from phasejax.optics.grids import frequency_radius


def pupil_radius(na: float, wavelength: float, pixel: float) -> float:
    """In cycles per pixel."""
    require(min(na, wavelength, pixel) > 0, f"na, wavelength and pixel must be positive: {na}, {wavelength}, {pixel}")
    radius = na * pixel / wavelength
    require(
        2e-3 < radius < 20,
        f"na {na}, wavelength {wavelength} and pixel {pixel} give a PSF {0.61 / radius:.3g} pixels in radius; "
        "give wavelength and pixel in one unit, and the pixel's size at the sample",
    )
    return radius


def samples_per_pixel(radius: float) -> int:
    """Along each axis, for a PSF that is summed over each pixel where one sample would alias."""
    return 1 if radius <= 0.25 else 2 * math.ceil(2 * radius) + 1


def microscope_pupil(shape: Shape, na: float, wavelength: float, pixel: float) -> Float[Array, "H W"]:
    """The clear pupil on the centred frequency grid of images of `shape`."""
    radius = pupil_radius(na, wavelength, pixel)
    require(
        radius <= 0.5, f"the pupil does not fit the frequency grid: pixel must be at most {wavelength / 2 / na:.4g}"
    )
    return jnp.asarray(np.fft.fftshift(frequency_radius(as_shape(shape)) <= radius), float)


def microscope_psf(
    na: float, wavelength: float, pixel: float, shape: Shape | None = None, charge: int = 0
) -> Float[Array, "h w"]:
    """The scalar in-focus PSF, by default out to its twelfth dark ring; with a `charge`, that of a vortex plate.

    It is sampled at pixel centres or, where the pixels are too coarse for that, summed over each pixel.
    """
    radius = pupil_radius(na, wavelength, pixel)
    rows, columns = as_shape(2 * min(math.ceil(6.2 / radius), 512) + 1 if shape is None else shape)
    return jnp.asarray(defocused_psfs(radius, np.zeros(1), (rows, columns), 512, charge)[0], float)


def defocused_psfs(radius: float, defocus: np.ndarray, shape: Shape, least: int = 0, charge: int = 0) -> np.ndarray:
    """The PSFs of a clear pupil of `radius` cycles per pixel, for each defocus in radians RMS, on the host."""
    (rows, columns), fine = shape, samples_per_pixel(radius)
    # Computed on a larger grid, so that the rings of the next period do not reach in.
    side = max(2 * fine * max(shape), least)
    rho = frequency_radius((side, side)) * fine / radius
    pupils = (rho <= 1) * np.exp(1j * np.multiply.outer(defocus * 12**0.5, rho**2))
    if charge:
        pupils *= np.fft.ifftshift(vortex((side, side), charge))
    down, across = ((np.arange((n | 1) * fine) - (n | 1) * fine // 2) % side for n in shape)
    spread = np.abs(np.fft.ifft2(pupils)[:, down[:, None], across]) ** 2
    spread = spread.reshape(-1, rows | 1, fine, columns | 1, fine).sum((2, 4))[:, :rows, :columns]
    return spread / spread.sum((1, 2), keepdims=True)


def defocus_phase(
    shape: Shape, na: float, wavelength: float, pixel: float, distances: Sequence[float], index: float = 1.0
) -> Float[Array, "K H W"]:
    """The pupil phase in radians of focus offsets in a medium of refractive `index`, exact at any aperture.

    A positive distance, which moves the objective towards the sample, gives a positive Zernike defocus.
    The wavelength is that in vacuum.
    """
    require(na <= index, f"na {na} exceeds the refractive index {index}; give the immersion medium's index")
    sine = np.fft.fftshift(frequency_radius(as_shape(shape))) * wavelength / pixel
    sag = index - np.sqrt(index**2 - np.minimum(sine, na) ** 2)
    return microscope_pupil(shape, na, wavelength, pixel) * np.multiply.outer(distances, 2 * np.pi / wavelength * sag)

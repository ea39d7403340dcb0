"""Pupils and PSFs from a microscope's numbers. Wavelength and pixel share one unit; the pixel is at the sample."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import fft

from phasejax.inputs import Shape, array_module, as_shape, guarded, is_concrete, require, require_numbers
from phasejax.optics.grids import fast_length, frequencies, frequency_radius


def pupil_radius(na: Any, wavelength: Any, pixel: Any) -> Any:
    """In cycles per pixel."""
    require_numbers(wavelength, pixel)
    positive = (na > 0) & (wavelength > 0) & (pixel > 0)
    require(positive, f"na, wavelength and pixel must be positive: {na}, {wavelength}, {pixel}")
    radius = na * pixel / wavelength
    if is_concrete(radius):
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
    pupil = jnp.asarray(np.fft.fftshift(frequency_radius(as_shape(shape))) <= radius, float)
    return guarded(
        pupil, radius <= 0.5, "the pupil does not fit the frequency grid: pixel must be at most wavelength / (2 na)"
    )


def microscope_psf(
    na: float, wavelength: float, pixel: float, shape: Shape | None = None, charge: int = 0
) -> Float[Array, "h w"]:
    """The scalar in-focus PSF, by default out to its twelfth dark ring; with a `charge`, that of a vortex plate.

    It is sampled at pixel centres or, where the pixels are too coarse for that, summed over each pixel.
    Under `jit`, `grad` or `vmap` it needs a `shape`.
    """
    radius = pupil_radius(na, wavelength, pixel)
    require(shape is not None or is_concrete(radius), "give a shape, since the default one depends on traced numbers")
    size = as_shape(2 * min(math.ceil(6.2 / radius), 512) + 1 if shape is None else shape)
    return jnp.asarray(defocused_psfs(radius, (0.0,), size, 192, charge)[0], float)


def defocused_psfs(radius: Any, defocus: Sequence[float], shape: Shape, least: int, charge: int = 0) -> Any:
    """The PSFs of a clear pupil of `radius` cycles per pixel, for each defocus in radians RMS.

    The pupil's radius has at least `least` samples, and enough that the rings of the next period do not reach in.
    """
    xp, known = array_module(radius), is_concrete(radius)
    samples = max(least, 32 * math.ceil(max(shape) * (float(radius) if known else 0.5) / 16))
    cycles = radius / samples * np.arange(2 * samples + 1)
    response = xp.where(radius > 0.25, xp.sinc(cycles), 1) * np.r_[1, np.full(2 * samples, 2)]
    down, across = (response * xp.cos(2 * np.pi * cycles * (np.arange(n) - n // 2)[:, None]) for n in shape)
    with jax.default_matmul_precision("highest"):
        spread = xp.maximum(down @ _transfer_functions(samples, tuple(defocus), charge) @ across.T, 0)
    fits = known or samples >= radius * max(shape)
    return guarded(spread / spread.sum((1, 2), keepdims=True), fits, "shape is too large for such coarse pixels")


@lru_cache(2)
def _transfer_functions(samples: int, defocus: tuple[float, ...], charge: int) -> np.ndarray:
    """One quadrant of each, for a pupil with a radius of so many samples. They hold for any aperture and colour."""
    side = fast_length(4 * samples + 2)
    rows, columns = (side * f for f in frequencies((side, side)))
    radius = np.hypot(rows, columns)
    clear = np.clip(samples + 0.5 - radius, 0, 1) * ((columns + 1j * rows) / np.maximum(radius, 1)) ** abs(charge)
    pupils = (clear * np.exp(1j * 12**0.5 * amount * (radius / samples) ** 2) for amount in defocus)
    quadrant = slice(2 * samples + 1)
    return np.array([fft.rfft2(np.abs(fft.ifft2(pupil)) ** 2).real[quadrant, quadrant] for pupil in pupils])


def defocus_phase(
    shape: Shape, na: float, wavelength: float, pixel: float, distances: Sequence[float], index: float = 1.0
) -> Float[Array, "K H W"]:
    """The pupil phase in radians of focus offsets in a medium of refractive `index`, exact at any aperture.

    A positive distance, which moves the objective towards the sample, gives a positive Zernike defocus.
    The wavelength is that in vacuum.
    """
    require_numbers(distances, wavelength, pixel)
    require(na <= index, f"na {na} exceeds the refractive index {index}; give the immersion medium's index")
    sine = np.fft.fftshift(frequency_radius(as_shape(shape))) * wavelength / pixel
    xp = array_module(na, wavelength, pixel, distances, index)
    delay = 2 * np.pi / wavelength * (index - xp.sqrt(index**2 - xp.minimum(sine, na) ** 2))
    return microscope_pupil(shape, na, wavelength, pixel) * (xp.asarray(distances)[..., None, None] * delay)

"""A small blurred frame as a camera would record it, on a periodic canvas."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.detector.camera import Camera
from phasejax.generators.synthesis import kernels
from phasejax.generators.synthesis.draws import Draws
from phasejax.generators.synthesis.specimens import fluorescence
from phasejax.generators.systems import IncoherentSystem
from phasejax.optics.imaging import convolve, smooth, transfer_function
from phasejax.optics.noise import poisson_noise

_CROP = 64
_KERNELS = kernels.shake, kernels.aberrated, kernels.defocused, kernels.gaussian
_FOR_PHOTOGRAPHS, _FOR_SPECIMENS = (48, 13, 7, 9, 20), (0, 80, 0, 15, 5)  # their shares, and that of the system's own
_SPECIMENS, _DENSE = 0.25, 0.35  # the share of fluorescent scenes, and of those with cells
_WIDTHS = np.array([0.5, 0.7, 0.7, 0.7, 0.7, 1.0], np.float32)  # of sources, as `deblur` would choose them


class Exposure(NamedTuple):
    """`psf` and `camera` are what the solver is told, and are a little off.

    Attributes:
        valid: Which pixels of the frame count.
        mean, contrast: Those of a whole image from which the frame might be a crop.
        width: That of the sources, or -1 for a scene that is not sparse.
    """

    truth: Array
    frame: Array
    valid: Array
    psf: Array
    camera: Camera
    mean: Array
    contrast: Array
    width: Any


class _Scene(NamedTuple):
    """The noise's variance is `floor` plus `gain` times the level."""

    truth: Array
    mean: Array
    contrast: Array
    gain: Array
    floor: Array
    width: Array


def expose(draws: Draws, system: IncoherentSystem, image: Array, noise: tuple[float, float], general: bool) -> Exposure:
    """Through the system's PSF, or through any if `general`; a fluorescent specimen may then replace the image."""
    size = min(_CROP, *system.shape)
    shape, scene = (size, size), _photograph(draws, system.object(image), size, noise)
    psf = told = jnp.fft.fftshift(jnp.fft.irfft2(transfer_function(system.psfs[0], shape), shape))
    if general:
        glows, keys = draws.chance(_SPECIMENS), [draws.key() for _ in range(2)]
        scene = lax.cond(glows, lambda: _specimen(Draws(keys[0]), size), lambda: scene)
        kind = jnp.where(glows, draws.index(_FOR_SPECIMENS), draws.index(_FOR_PHOTOGRAPHS))
        made = [lambda kernel=kernel: kernel(Draws(keys[1]), shape) for kernel in _KERNELS]
        psf = lax.switch(kind, [*made, lambda: told])
        told = jnp.where(draws.chance(0.25) & (kind < len(made)), kernels.mismeasured(draws, psf), psf)

    clean = jnp.maximum(convolve(scene.truth, transfer_function(psf, shape)), 0)
    counted = poisson_noise(clean, clean.sum() / jnp.maximum(scene.gain, 1e-9) + 1e-9, draws.key())
    grain = draws.normal(*shape)
    grain = jnp.where(draws.chance(0.1), smooth(grain, draws.uniform(0.2, 0.5)), grain)  # as demosaicing leaves it
    frame = jnp.where(scene.gain > 0, counted, clean) + jnp.sqrt(scene.floor) * grain
    camera = _camera(clean, scene, jnp.exp(draws.uniform(-0.12, 0.12)))
    contrast = jnp.where(scene.contrast > 0, scene.contrast, frame.std()) * draws.log_uniform(0.7, 1.3)
    return Exposure(scene.truth, frame, ~_gaps(draws, size), told, camera, scene.mean, contrast, scene.width)


def _photograph(draws: Draws, image: Array, size: int, noise: tuple[float, float]) -> _Scene:
    corner = (draws.uniform(shape=(2,)) * (np.array(image.shape) - size + 1)).astype(int)
    truth = draws.turned(lax.dynamic_slice(image, corner, (size, size)))
    truth = smooth(truth, draws.chance(0.15) * draws.uniform(0.4, 0.9))  # softer than a reduced photograph
    # Levels are densest in the middle of the range and reach a little past its ends.
    low, high = (math.log(max(sigma, 1e-4)) for sigma in noise)
    variance = jnp.exp(low + (high - low) * (draws.uniform(0, 0.6, (2,)).sum() - 0.1)) ** 2
    photons = draws.chance(0.2) * draws.uniform(0.5, 0.98)  # their share in that variance
    gain, contrast = photons * variance / jnp.maximum(image.mean(), 0.05), 0.9 * jnp.maximum(image.std(), 0.02)
    return _Scene(truth, image.mean(), contrast, gain, (1 - photons) * variance, -jnp.ones(()))


def _specimen(draws: Draws, size: int) -> _Scene:
    width, dense = jnp.asarray(_WIDTHS)[draws.index([1] * len(_WIDTHS))], draws.chance(_DENSE)
    photons = fluorescence(draws, (size, size), width * draws.uniform(0.95, 1.05), dense)
    gain, sparse = 1 / photons.max(), ~dense | draws.chance(0.4)
    floor = (gain * draws.uniform(0.5, 3)) ** 2
    return _Scene(gain * photons, gain * photons.mean(), jnp.zeros(()), gain, floor, jnp.where(sparse, width, -1))


def _camera(clean: Array, scene: _Scene, error: Array) -> Camera:
    base, middle, top = jnp.quantile(clean[::4, ::4], jnp.array([0.02, 0.5, 0.98]))
    least, typical = scene.floor + scene.gain * base, jnp.clip(clean, base, top).mean()
    return Camera(scene.gain / least, error * jnp.sqrt(least), base, middle, top, typical, jnp.array(np.inf))


def _gaps(draws: Draws, size: int) -> Array:
    """Often a border, which stands for the scene beyond a frame; now and then bad pixels, or a dead line."""
    index = np.arange(size)
    border = draws.chance(0.5) & (np.minimum(index, index[::-1]) < size // 8)
    line = draws.chance(0.05) & (index == draws.uniform(0, size).astype(int))
    bad = draws.uniform(shape=(size, size)) < draws.chance(0.15) * draws.log_uniform(3e-4, 0.03)
    return draws.turned(border[:, None] | line | bad)

"""Point spread functions of many kinds. Each is centred and sums to 1."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.generators.synthesis.draws import Draws
from phasejax.generators.synthesis.specimens import paint
from phasejax.inputs import Shape
from phasejax.optics.apertures import disc
from phasejax.optics.grids import abs2, coordinates
from phasejax.optics.imaging import smooth

_MOMENTS = 128  # of a shaken exposure


def shake(draws: Draws, shape: Shape) -> Array:
    """A hand's path, with inertia, jerks and pauses."""
    time = np.linspace(0, 1, _MOMENTS)[:, None]
    orders = np.arange(1, 13)
    waves = np.cos(np.pi * time * orders).astype(np.float32) / orders ** draws.uniform(0.9, 2.2)
    path = jnp.asarray(waves) @ draws.normal(len(orders), 2)
    path *= draws.uniform(0.05, 0.44) * min(shape) / jnp.ptp(path, 0).max()
    path += np.array(shape) // 2 - (path.max(0) + path.min(0)) / 2
    return _normalised(paint(shape, path, jnp.ones(_MOMENTS), draws.uniform(0.3, 0.9)))


def aberrated(draws: Draws, shape: Shape) -> Array:
    """A round pupil, from undersampled to twice oversampled, with low-order aberrations or none."""
    radius = draws.log_uniform(0.085, 0.3)
    row, column = (x / (n * radius) for x, n in zip(coordinates(shape), shape, strict=True))
    square, astigmatism = row**2 + column**2, (row**2 - column**2, 2 * row * column)
    coma = ((3 * square - 2) * x for x in (row, column))
    modes = jnp.stack([2 * square, *astigmatism, *coma, 3 * square * (square - 1)], -1)
    phase = modes @ (draws.chance(0.55) * draws.uniform(0, 1.2) * draws.normal(modes.shape[-1]))
    pupil = jnp.clip((1 - jnp.sqrt(square)) * radius * min(shape) + 0.5, 0, 1) * jnp.exp(1j * phase)
    return _normalised(jnp.fft.fftshift(abs2(jnp.fft.ifft2(pupil))))


def defocused(draws: Draws, shape: Shape) -> Array:
    """The disc of geometrical optics."""
    return _normalised(smooth(disc(shape, draws.uniform(0.015, 0.11) * min(shape), edge=1.0), draws.uniform(0, 0.7)))


def gaussian(draws: Draws, shape: Shape) -> Array:
    """Round or elongated, and at its narrowest no blur at all."""
    (row, column), angle, width = coordinates(shape), draws.uniform(0, np.pi), draws.uniform(0.2, 2.6)
    along, across = row * jnp.cos(angle) + column * jnp.sin(angle), row * jnp.sin(angle) - column * jnp.cos(angle)
    return _normalised(jnp.exp(-0.5 * ((along / draws.uniform(0.6, 1)) ** 2 + across**2) / width**2))


def mismeasured(draws: Draws, psf: Array) -> Array:
    """What a calibration might have made of a PSF: a little blurred or sharpened, and noisy."""
    soft = smooth(psf, 0.8)
    noise = draws.uniform(0, 0.08) * jnp.sqrt(jnp.abs(soft) * soft.max()) * draws.normal(*psf.shape)
    return _normalised(jnp.maximum(psf + draws.uniform(-0.2, 0.2) * (soft - psf) + noise * (soft > soft.max() / 50), 0))


def _normalised(psf: Array) -> Array:
    return psf / psf.sum()

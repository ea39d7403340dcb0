"""Diffraction patterns as a detector would record them, on a known bench or on one that is still to calibrate."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.core.problem import Problem
from phasejax.detector.amplitudes import Amplitudes
from phasejax.generators.synthesis.draws import Draws
from phasejax.generators.synthesis.specimens import cells, clouds
from phasejax.inputs import Shape
from phasejax.metrics import twin
from phasejax.optics.grids import abs2, coordinates, resize_canvas, with_modulus
from phasejax.optics.imaging import smooth
from phasejax.optics.noise import poisson_noise
from phasejax.priors.aperture import RIM, Aperture
from phasejax.priors.constraints import Constraint
from phasejax.tasks.diffract import make_model

_FINER = 2  # a real object has detail that the detector does not reach
_GRID, FINE = (80, 80), (160, 160)  # the latter is also the least detector that samples the grid
_ABSORBING, _CELLS = 0.72, 0.12  # the shares of such objects


class Pattern(NamedTuple):
    """The object and a rough guess at it, on the problem's scale."""

    truth: Array
    start: Array
    problem: Problem


def on_any_bench(draws: Draws, images: list[Array], photons: tuple[float, float]) -> Pattern:
    """The first image delays the light, and the second, or now and then the first, absorbs it."""
    size = draws.uniform(0.55, 0.96)
    thickness, darkness = (_picture(draws, image, size) for image in images)
    darkness = jnp.where(draws.chance(0.12), thickness, darkness)
    absorption: Any = draws.chance(_ABSORBING) * draws.uniform(0.25, 0.7)
    span = jnp.where(draws.chance(0.08), draws.uniform(3, 5), draws.uniform(1, 3))
    sample, depth = (1 - absorption * darkness) * jnp.exp(1j * span * thickness), _aperture(draws, size)
    beam = _beam(draws, size, draws.chance(0.85) * draws.uniform(0, 0.8))
    truth = _untilted(beam * _band_limited(sample * jnp.clip(depth + 0.5, 0, 1)))
    depth = _binned(depth) / _FINER + draws.uniform(-0.35, 0.3)

    model = make_model(None, _GRID, FINE)[0]
    light = abs2(model.forward(truth))[0]
    # What calibration leaves of the detector's blur and background.
    light += draws.uniform(-0.005, 0.005) * (smooth(light, 0.8) - light) + draws.uniform(-3e-5, 3e-5) * light.mean()
    measured = count_photons(light, photons, draws.key())
    amplitude, scale = Amplitudes.scale(
        jnp.where(draws.chance(0.3) & gaps(draws, _GRID, FINE), jnp.nan, measured)[None]
    )

    aperture = Aperture(depth > -RIM, Constraint(unit_modulus=True, absorption=absorption), depth, beam / scale)
    start, problem = (
        _roughly_found(draws, truth, jnp.clip(depth + 0.5, 0, 1)),
        Problem(model, Amplitudes(amplitude), aperture),
    )
    return Pattern(aperture.mask * truth / scale, aperture.mask * start / scale, problem)


def _roughly_found(draws: Draws, truth: Array, opening: Array) -> Array:
    """As a search leaves it: some frequencies are the twin's, the modulus lacks detail, and there is noise."""
    truth *= with_modulus(truth.sum()).conj()
    regions = clouds(draws, _GRID, draws.log_uniform(1.5, 8))
    swapped = regions + jnp.roll(regions[::-1, ::-1], 1, (0, 1)) > draws.uniform(1, 5)
    mixed = jnp.fft.ifft2(jnp.where(swapped, jnp.fft.fft2(twin(truth)), jnp.fft.fft2(truth)))
    total, weight = (
        smooth(values, width) for width in [draws.uniform(0.7, 2.5)] for values in (jnp.abs(mixed), opening)
    )
    noise = lax.complex(*(draws.normal(*_GRID) + clouds(draws, _GRID, draws.log_uniform(1, 5)) for _ in range(2)))
    return with_modulus(mixed, opening * total / jnp.maximum(weight, 0.1)) * (1 + draws.uniform(0.015, 0.09) * noise)


def count_photons(intensity: Array, photons: tuple[float, float], key: Array) -> Array:
    """Poisson noise at a level drawn log-uniformly from the range; a range of zeros means no noise."""
    if not photons[1]:
        return intensity
    level_key, key = jax.random.split(key)
    level = jax.random.uniform(level_key, minval=math.log(photons[0]), maxval=math.log(photons[1]))
    return poisson_noise(intensity, jnp.exp(level), key)


def _picture(draws: Draws, image: Array, size: Array) -> Array:
    """The image or some cells, scaled to fill `size` of the grid or somewhat more."""
    image, key, zoom = draws.turned(image), draws.key(), size * draws.uniform(1.0, 1.25)
    scale, corner = zoom * np.divide(FINE, image.shape), (1 - zoom) * np.array(FINE) / 2
    moved = jax.image.scale_and_translate(image, FINE, (0, 1), scale, corner, "linear")
    return lax.cond(draws.chance(_CELLS), lambda: cells(Draws(key), FINE), lambda: moved)


def _from_middle(shape: Shape, size: Array) -> tuple[Array, Array]:
    """Rows and columns, which reach 1 at `size` of the way to the edge."""
    row, column = coordinates(shape, ((shape[0] - 1) / 2, (shape[1] - 1) / 2))
    return 2 * row / (size * shape[0]), 2 * column / (size * shape[1])


def _aperture(draws: Draws, size: Array) -> Array:
    """The depth inside a disc, or an ellipse, a rounded box or a lopsided hole."""
    (row, column), round_ = _from_middle(FINE, size), draws.chance(0.5)
    power = jnp.where(round_, 2, draws.log_uniform(1.5, 30))
    stretch = 1 + ~round_ * jnp.maximum(draws.uniform(-0.3, 0.5, (2,)), 0)
    radius = (jnp.abs(stretch[0] * row) ** power + jnp.abs(stretch[1] * column) ** power) ** (1 / power)
    lobes = (~round_ & draws.chance(0.3)) * draws.uniform(0, 0.1)
    radius *= 1 + lobes * (1 + jnp.cos(3 * jnp.arctan2(row, column) + draws.uniform(0, 2 * np.pi)))
    return (1 - radius) * size * min(FINE) / 2 / stretch.mean()


def _beam(draws: Draws, size: Array, falloff: Array) -> Array:
    (row, column), slope = _from_middle(_GRID, size), draws.uniform(-0.04, 0.04, (2,))
    return jnp.exp(slope[0] * row + slope[1] * column - falloff * jnp.minimum(row**2 + column**2, 2.5))


def _binned(fine: Array) -> Array:
    return jnp.mean(jnp.stack([fine[row::_FINER, column::_FINER] for row, column in np.ndindex(_FINER, _FINER)]), 0)


def _band_limited(fine: Array) -> Array:
    """On the grid's own pixel centres."""
    row, column = (x * (_FINER - 1) / (2 * n) for x, n in zip(coordinates(_GRID), FINE, strict=True))
    spectrum = resize_canvas(jnp.fft.fftshift(jnp.fft.fft2(fine)), _GRID) * jnp.exp(2j * np.pi * (row + column))
    return jnp.fft.ifft2(jnp.fft.ifftshift(spectrum)) / _FINER**2


def _untilted(field: Array) -> Array:
    """Calibration takes a pattern's centroid for its centre, which takes any slope out of the phase."""
    row, column = coordinates(_GRID)
    slopes = [jnp.angle((field * jnp.roll(field, 1, axis).conj()).sum()) for axis in (0, 1)]
    return field * jnp.exp(-1j * (slopes[0] * row + slopes[1] * column))


def gaps(draws: Draws, grid: Shape, detector: Shape) -> Array:
    """Now and then a beamstop of up to 1.6 speckles' radius, up to 3% dead pixels, or a gap between modules."""
    row, column = coordinates(detector)
    speckle = [n / m for n, m in zip(detector, grid, strict=True)]
    beamstop = draws.chance(0.3) & (jnp.hypot(row / speckle[0], column / speckle[1]) < draws.uniform(0, 1.6))
    dead = draws.chance(0.2) & (draws.uniform(shape=detector) < draws.uniform(0, 0.03))
    across = jnp.where(draws.chance(0.5), row, column) - draws.uniform(-0.25, 0.25) * detector[0]
    return beamstop | dead | (draws.chance(0.1) & (jnp.abs(across) < draws.uniform(0, 2)))

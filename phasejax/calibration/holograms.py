"""Fit a sample, its distances and the exposures to holograms in a wide wave.

A twin image, or a sample out of focus, fits as well as the true one but is all fringes. So total variation
both removes the twin and finds the focus.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.backend.batching import map_batch
from phasejax.core.problem import Prior, Problem
from phasejax.core.result import Result, map_misfit
from phasejax.core.verdict import Checks, Fit
from phasejax.detector.counts import Counts
from phasejax.inputs import Shape, require
from phasejax.methods.descent import natural_units
from phasejax.methods.lbfgs import LBFGS
from phasejax.models.hologram import Hologram, Sample
from phasejax.optics.grids import abs2, fast_length, resize_canvas, with_modulus
from phasejax.optics.propagation import Planes
from phasejax.priors.variation import gradient, squared_length

# These were chosen on simulated cells and grains.
_STEPS, _SMOOTHING = 100, np.array([3, 3, 2, 1, 0.7], np.float32)  # of each round; the second in units of the noise
_FLAT, _EDGE = 0.01, 0.2  # steps of the transmission between which their cost is linear
_EMPTY = 0.015  # the weight of any change at all, against that of a step. It fixes the slow phase, which no shot shows
_PASSIVE = 2.0  # and that of transmitting more than all the light
_TRIALS, _NEAR = 41, 0.03  # distances in a search, and the fraction that the later searches span each way
_QUIETEST = 0.004  # no wave is more even than this
_MARGIN, _FLOOR = 1.5, 0.012


class _Optics(NamedTuple):
    """Each distance lies between `near` and `far`."""

    model: Hologram
    near: Array
    far: Array


class _Clean(Prior):
    weight: Array

    def penalty(self, x: Sample) -> Array:
        return self.weight * (_variation(x.change) + _EMPTY * jnp.sqrt(abs2(x.change) + _FLAT**2).sum())


def retrieve_in_wave(frames: Any, planes: Planes, inside: np.ndarray | None) -> Result:
    """For frames (..., K, H, W). The object is on the camera's grid, and so is any support `inside`."""
    camera: Shape = frames.shape[-2:]
    real, zone = frames.dtype, float(planes.fringe())
    require(0 <= planes.doubt < 1, f"doubt must be a fraction from 0 to below 1, found {planes.doubt}")
    require(
        zone <= min(camera) / 2,
        f"at that distance a point's first fringe is {zone:.0f} pixels in radius, more than the camera holds; "
        "give distance, wavelength and pixel in one unit",
    )
    canvas = tuple(fast_length(n + int(np.clip(zone**2 / 2, 16, n / 2))) for n in camera)
    support = jnp.ones(canvas, bool) if inside is None else resize_canvas(inside, canvas)
    model = Hologram(jnp.asarray(planes.wavelength, real), jnp.asarray(planes.pixel, real), support, camera)
    ends = (planes._replace(distances=np.multiply(planes.distances, 1 + planes.doubt * end)) for end in (-1, 1))
    optics = _Optics(model, *(end.in_plane_wave().astype(real) for end in ends))
    result = map_batch(_fit, optics, frames, frames.shape[:-3], 16 * frames.shape[-3] * support.size, 5000)

    found = result.instrument["distances"]
    if planes.source is not None:
        found = (jnp.sqrt(1 + 4 * found / planes.source) - 1) * planes.source / 2
    sides = planes.pixel / planes.magnification(found[..., :1]) * jnp.ones((*found.shape[:-1], 2), real)
    return result._replace(instrument=result.instrument | {"distances": found}, pixel_size=sides)


def _fit(optics: _Optics, frames: Array) -> Result:
    (model, near, far), level = optics, jnp.nanmean(frames, (1, 2), keepdims=True)
    given, reach = (far + near) / 2, jnp.abs(far - near) / 2
    data, scale = Counts.of(frames / level, np.inf)
    contrast = resize_canvas(jnp.nan_to_num(data.frames - 1) / 2, model.support.shape)
    distances = lax.map(lambda shot: -_sharpest(model, shot[0], -shot[1], shot[2]), (contrast, given, reach))
    blank = jnp.zeros(model.support.shape, jnp.promote_types(frames.dtype, jnp.complex64))
    sample = Sample(blank, distances, 0 * distances)

    def one_round(sample: Sample, now: Any) -> tuple[Sample, None]:
        smoothing, later = now  # the first round has no sample to focus on
        step = _sharpest(model, sample.change, 0 * later, later * jnp.minimum(reach, _NEAR * jnp.abs(given)).min())
        change = jnp.fft.ifft2(jnp.fft.fft2(sample.change) * model.transfer(step))
        sample = sample._replace(change=change, distances=sample.distances - step)
        problem = Problem(model, data, _Clean(smoothing * jnp.maximum(data.noise, _QUIETEST)))
        free = Sample(jnp.ones_like(later), later * (reach > 0), jnp.ones_like(later))
        units = jax.tree.map(jnp.multiply, natural_units(problem, sample), free)
        return LBFGS(_STEPS, units=units).run(problem, sample).object, None

    sample = lax.scan(one_round, sample, (_SMOOTHING, (np.arange(len(_SMOOTHING)) > 0).astype(frames.dtype)))[0]
    misfit = data.misfit(prediction := model.forward(sample))
    fit = Fit(data.residual(prediction), data.noise)
    obj = resize_canvas(1 + sample.change * model.support, model.camera)
    checks = Checks(
        misfit=fit.within(_MARGIN, _FLOOR),
        signal=jnp.abs(obj - 1).max() > 8 * data.noise,
        focus=(jnp.abs(sample.distances - given) <= 0.97 * reach).all(),
    )
    exposure = jnp.exp(sample.log_exposure) * level.ravel() * scale**2
    fitted = {"distances": sample.distances, "exposure": exposure / exposure[0]}
    return Result.of(obj * jnp.sqrt(exposure[0]), fit, checks, instrument=fitted, misfit_map=map_misfit(abs2(misfit)))


def _variation(change: Array) -> Array:
    """With a cost on light that is gained. A cell is a lens, and its focus would otherwise pass for the sample."""
    steps = jnp.sqrt(squared_length(gradient(change)) + _FLAT**2)
    gained = jnp.maximum(abs2(1 + change) - 1, 0)
    return (_EDGE * jnp.log1p(steps / _EDGE) + _PASSIVE * gained**2 / (gained + 0.2)).sum()


def _sharpest(model: Hologram, field: Array, middle: Array, reach: Array) -> Array:
    """The distance, within `reach` of `middle`, after which the field varies least."""
    spectrum, offsets = jnp.fft.fft2(field), jnp.linspace(-1, 1, _TRIALS, dtype=middle.dtype)

    def variation(distance: Array) -> Array:
        transfer = model.transfer(distance)  # with one band for all, or the farthest would be the smoothest
        return _variation(jnp.fft.ifft2(spectrum * with_modulus(transfer) * band))

    band = jnp.abs(model.transfer(jnp.abs(middle) + jnp.abs(reach)))
    for span in (reach, reach * 2 / _TRIALS):
        middle += span * offsets[lax.map(variation, middle + span * offsets).argmin()]
    return middle

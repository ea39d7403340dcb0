"""Supports to try when none is given, and how to compare the ones that are found."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.inputs import Sizes
from phasejax.optics.grids import outer, resize_canvas
from phasejax.optics.imaging import smooth
from phasejax.priors.shrinkwrap import brightest


class Outline(NamedTuple):
    """Where the object probably is: the brightest `areas[i]` pixels of `envelope` are a support to try."""

    envelope: Array
    areas: Array

    def support(self, index: Array) -> Array:
        area = self.areas[index % len(self.areas)]
        return brightest(self.envelope, jnp.clip(area, 16, self.envelope.size / 3))


def outline_of_pattern(amplitude: Array, grid: Sizes) -> Outline:
    """Blobs shaped like the pattern's autocorrelation, which is twice as wide as the object.

    The amplitude is centred, and negative where unmeasured.
    """
    # Fading the data out around gaps and towards the rim keeps their edges from ringing.
    covered = smooth((amplitude >= 0).astype(amplitude.dtype), 2.0)
    weight = jnp.clip(2 * covered - 1, 0, 1) ** 2 * outer(map(np.hanning, amplitude.shape)).astype(np.float32)
    envelope = smooth(jnp.abs(jnp.fft.fftshift(jnp.fft.ifftn(weight * jnp.maximum(amplitude, 0) ** 2))), 1.5)
    floor = jnp.median(envelope)
    area = (envelope - floor > 0.03 * (envelope.max() - floor)).sum()
    return Outline(resize_canvas(smooth(envelope, 2.0), grid), area * jnp.array([0.45, 0.8, 0.27], envelope.dtype))


def outline_of_object(obj: Array) -> Outline:
    """Ever looser supports around an object."""
    envelope = smooth(jnp.abs(obj), 2.5)
    area = (jnp.abs(obj) > 0.02 * jnp.abs(obj).max()).sum()
    return Outline(envelope, area * jnp.array([1.4, 2.0, 1.1], envelope.dtype))


def looseness(residual: Array, area: Array, measured: Array) -> Array:
    """The misfit weighed by the support's area: a loose support buys a lower misfit, but not by this much.

    The last two factors rule out the extremes: a speck that fits nothing, and a support that fits anything.
    """
    extremes = jnp.maximum(1 - residual, 1e-2) ** 4 * jnp.maximum(1 - 2 * area / measured, 1e-3)
    return jnp.hypot(residual, 2e-3) * area**1.5 / extremes


def centred(obj: Array, support: Array) -> tuple[Array, Array]:
    """Move the object's centre of mass, on the periodic grid, to the origin by whole pixels."""
    for axis, size in enumerate(obj.shape):
        turn = np.exp(2j * np.pi * (np.arange(size) - size // 2) / size).astype(obj.dtype)
        profile = jnp.moveaxis(jnp.abs(obj), axis, 0).reshape(size, -1).sum(1)
        offset = jnp.rint(jnp.angle((profile * turn).sum()) * size / (2 * np.pi)).astype(int)
        obj, support = jnp.roll(obj, -offset, axis), jnp.roll(support, -offset, axis)
    return obj, support

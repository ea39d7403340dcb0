"""Where a chain begins and ends."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import sici

from phasejax.inputs import Shape, as_shape, guarded, require
from phasejax.optics.focusing import between
from phasejax.optics.grids import abs2, coordinates, phasor
from phasejax.systems.field import Element, Field


class Source(Element):
    """A collimated beam. A `Lens` after it makes it a point's.

    Attributes:
        wavelength: In vacuum: one, or one for each colour.
        shape: The grid's, which a plane wave fills.
        spacing: Between its samples.
        weights: The colours' powers, on any scale. Default: equal.
        waist: The radius at which a Gaussian beam's intensity is 1/e². Default: a plane wave.
        tilt: The sines of its angles, along rows and columns.
        power: Within the grid, such as a number of photons.
    """

    wavelength: float | tuple[float, ...]
    shape: int | Shape
    spacing: float
    weights: tuple[float, ...] | None = None
    waist: float | None = None
    tilt: tuple[float, float] | None = None
    power: float = 1.0
    positive: ClassVar[tuple[str, ...]] = ("wavelength", "spacing", "waist", "power")

    def __call__(self, field: Any = None) -> Field:
        require(field is None, "a Source makes a field, and so must come first")
        wavelengths = jnp.atleast_1d(jnp.asarray(self.wavelength))
        weights = jnp.ones_like(wavelengths) if self.weights is None else jnp.atleast_1d(jnp.asarray(self.weights))
        require(weights.shape == wavelengths.shape == (weights.size,), "give one weight for each wavelength, in a list")
        require((weights >= 0) & weights.any(), "weights must not be negative, nor all zero")
        offsets = coordinates(as_shape(self.shape))
        width = np.inf if self.waist is None else self.waist / self.spacing
        rows, columns = (jnp.exp(-((x / width) ** 2)) for x in offsets)
        values = rows * (columns * jnp.sqrt(self.power / jnp.sum(rows**2) / jnp.sum(columns**2))) + 0j
        beam = Field(values[None], self.spacing, wavelengths, weights / weights.sum())
        if self.tilt is None:
            return beam
        down, right = (beam.wavenumbers * self.spacing * sine for sine in self.tilt)
        sampled = jnp.maximum(jnp.abs(down), jnp.abs(right)) < np.pi
        ramp = guarded(phasor(down * offsets[0]), sampled, "the tilt is too steep for the spacing; make that finer")
        return beam.times(ramp * phasor(right * offsets[1]))


class Camera(Element):
    """The power (..., H, W) that falls on each pixel, over all colours. `poisson_noise` adds the noise.

    Attributes:
        pixel: Its side, over which the light is summed. Default: the field's samples are the pixels.
        shape: Default: the field's.
        centre: The (row, column) offset of the axis from index n // 2, as a length.
        exposure: A factor: one, or one for each shot.
        background: Added to each pixel.
    """

    pixel: float | None = None
    shape: int | Shape | None = None
    centre: tuple[float, float] | None = None
    exposure: float | tuple[float, ...] = 1.0
    background: float = 0.0
    positive: ClassVar[tuple[str, ...]] = ("pixel",)

    def __call__(self, field: Field) -> Array:
        require(self.pixel is not None or (self.shape, self.centre) == (None, None), "shape and centre need a pixel")
        light = field.intensity if self.pixel is None else self._collected(field, self.pixel)
        return jnp.asarray(self.exposure)[..., None, None] * light + self.background

    def _collected(self, field: Field, pixel: float) -> Array:
        """An intensity has twice its field's bandwidth, so it is integrated from samples that are twice as close."""
        old = [x.ravel() for x in coordinates(field.shape)]
        fine = [x.ravel() for x in coordinates((2 * field.shape[0], 2 * field.shape[1]))]
        down, across = (jnp.sinc(to[:, None] / 2 - x) / 2**0.5 for to, x in zip(fine, old, strict=True))
        light = sum(abs2(between(down, part, across)) for part in (field.values.real, field.values.imag))
        centre = (0.0, 0.0) if self.centre is None else self.centre

        def shares(count: int, offset: Any, samples: Array) -> Array:
            edges = 2 * ((np.arange(count + 1) - count // 2 - 0.5) * pixel - offset) / field.spacing
            return jnp.diff(sici(np.pi * (edges[:, None] - samples))[0], axis=0) / np.pi

        down, across = map(shares, as_shape(self.shape or field.shape), centre, fine)
        return jnp.maximum(between(down, (light * field.weights[:, None, None]).sum(-3), across), 0)

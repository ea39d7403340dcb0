"""Elements that carry the field to another plane."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.inputs import Shape, as_shape, guarded, require
from phasejax.optics.focusing import matrix_transform
from phasejax.optics.grids import fast_length, frequencies, phasor, resize_canvas
from phasejax.optics.propagation import propagate, resampled
from phasejax.optics.zernike import zernike
from phasejax.systems.field import STRAY, Element, Field
from phasejax.systems.thin import on_grid

_SPILT = 0.05  # the share of the light that may leave a window which the user did not choose


class Space(Element):
    """Free space. It is exact until the light has met a `Lens`, and paraxial from then on.

    Attributes:
        distance: Negative goes backwards.
        spacing: That of the field at its end. Default: unchanged or, behind a lens, one that follows the beam.
        shape: Likewise. With neither given, losing over 5% of the light from the grid is refused.
        index: The medium's.
    """

    distance: float
    spacing: float | None = None
    shape: int | Shape | None = None
    index: float = 1.0
    positive: ClassVar[tuple[str, ...]] = ("spacing", "index")

    def __call__(self, field: Field) -> Field:
        shape = as_shape(self.shape or field.shape)
        after = self._exactly(field, shape) if field.curvature is None else self._paraxially(field, shape)
        if self.spacing is None and self.shape is None:
            kept = after.power.sum() >= (1 - _SPILT) * field.power.sum()
            message = (
                "the light spreads beyond the grid; give `Space` a larger spacing or shape, or `shape` to accept it"
            )
            return after.replace(values=guarded(after.values, kept, message))
        return _resolved(after, field)

    def _exactly(self, field: Field, shape: Shape) -> Field:
        def carry(values: Array, wavelength: Array) -> Array:
            lengths = self.distance, wavelength / self.index, field.spacing
            return propagate(values, *lengths, shape=shape, new_pixel=self.spacing)

        spacing = field.spacing if self.spacing is None else self.spacing
        return field.replace(values=field.each_colour(carry) * (spacing / field.spacing), spacing=spacing)

    def _paraxially(self, field: Field, shape: Shape) -> Field:
        """By Fresnel's scaling, which shrinks the grid with the beam, or near a focus by one Fourier transform."""
        distance = jnp.asarray(self.distance / self.index)
        zoom = 1 + field.curvature * distance
        focal = field.wavelengths.min() * jnp.abs(distance) / (max(field.shape) * field.spacing)
        in_focus = focal >= jnp.abs(zoom) * field.spacing
        spacing = jnp.maximum(focal, jnp.abs(zoom) * field.spacing) if self.spacing is None else self.spacing
        # Under `vmap` both branches are taken, and both must stay finite.
        zoom, focal_distance = jnp.where(in_focus, 1, zoom), jnp.where(in_focus, distance, 1)

        def scaled() -> tuple[Array, Array]:
            def carry(values: Array, wavelength: Array) -> Array:
                return resampled(values, shape, distance / zoom, wavelength, field.spacing, spacing / zoom, True)[0]

            return field.each_colour(carry) * (spacing / field.spacing / zoom), field.curvature / zoom

        def focused() -> tuple[Array, Array]:
            start = field.with_curvature(-1 / focal_distance)
            return _transformed(start, focal_distance, spacing, shape), 1 / focal_distance

        values, curvature = lax.cond(in_focus, focused, scaled)
        return field.replace(values=values, spacing=spacing, curvature=curvature)


class Focus(Element):
    """From an ideal lens's front focal plane to its back one: a Fourier transform, at any sampling.

    Attributes:
        spacing: In the focal plane. Default: the coarsest that resolves the intensity.
        shape: That of the focal plane's grid. Default: the field's.
    """

    focal_length: float
    spacing: float | None = None
    shape: int | Shape | None = None
    positive: ClassVar[tuple[str, ...]] = ("focal_length", "spacing")

    def __call__(self, field: Field) -> Field:
        finest = field.wavelengths.min() * self.focal_length / (2 * max(field.shape) * field.spacing)
        spacing = finest if self.spacing is None else self.spacing
        values = _transformed(field.flattened(), self.focal_length, spacing, as_shape(self.shape or field.shape))
        return _resolved(field.replace(values=values, spacing=spacing, curvature=None), field, spacing <= 2 * finest)


class Objective(Element):
    """From a microscope's focal plane to its image, upright. Put a `Space` before it for defocus.

    Attributes:
        na: The numerical aperture.
        aberrations: Lengths of path, RMS, for Noll's Zernike modes from 4 (defocus) on.
    """

    na: float
    magnification: float = 1.0
    aberrations: tuple[float, ...] = ()
    positive: ClassVar[tuple[str, ...]] = ("na", "magnification")

    def __call__(self, field: Field) -> Field:
        side, terms = fast_length(2 * max(field.shape)), jnp.asarray(self.aberrations, float)
        radius = side * np.hypot(*frequencies((side, side)))

        def image(values: Array, wavelength: Array) -> Array:
            cutoff = side * self.na * field.spacing / wavelength
            pupil = jnp.clip(cutoff + 0.5 - radius, 0, 1)
            if terms.size:
                modes = zernike((side, side), cutoff, range(4, 4 + len(terms)))
                pupil *= phasor(
                    2 * np.pi / wavelength * jnp.fft.ifftshift(jnp.tensordot(terms, modes, 1, precision="highest"))
                )
            return resize_canvas(jnp.fft.ifft2(jnp.fft.fft2(resize_canvas(values, (side, side))) * pupil), field.shape)

        values = field.flattened().each_colour(image)
        return field.replace(values=values, spacing=field.spacing * self.magnification, curvature=None)


class Sample(Element):
    """A specimen that is thin, or thick by slices. Across its slices the field is periodic.

    Attributes:
        path: The optical path (..., h, w) that it adds: its thickness times its excess of refractive index.
        absorption: The exponent by which it dims the amplitude, in the same shape.
        pixel: Its samples' spacing, beyond which it is clear. Default: it has the field's grid.
        step: If given, the axis before the rows holds slices this far apart, and the field ends at the last.
        index: That of the medium between them.
    """

    path: Array
    absorption: Any = None
    pixel: float | None = None
    step: float | None = None
    index: float = 1.0
    positive: ClassVar[tuple[str, ...]] = ("pixel", "step", "index")

    def __call__(self, field: Field) -> Field:
        absorption = 0 if self.absorption is None else self.absorption
        layers = jnp.stack(jnp.broadcast_arrays(self.path, absorption))

        def through(field: Field, layer: Array) -> Field:
            path, dimming = on_grid(layer, self.pixel, field)
            return field.times(phasor(field.wavenumbers * path) * jnp.exp(-dimming))

        if (step := self.step) is None:
            return through(field, layers)

        def onward(field: Field, layer: Array) -> tuple[Field, None]:
            def carry(values: Array, wavelength: Array) -> Array:
                return propagate(values, step, wavelength / self.index, field.spacing, boundary="periodic")

            return through(field.replace(values=field.each_colour(carry)), layer), None

        require(layers.ndim > 3, f"a sample with a step must have shape (slices, h, w), found {self.path.shape}")
        layers = jnp.moveaxis(layers, -3, 0)
        return lax.scan(jax.checkpoint(onward), through(field.flattened(), layers[0]), layers[1:])[0]


def _transformed(field: Field, length: Any, spacing: Any, shape: Shape) -> Array:
    def transform(values: Array, wavelength: Array) -> Array:
        step = field.spacing / wavelength * (spacing / length)
        return matrix_transform(values, shape, jnp.full(2, step, values.real.dtype))

    return field.each_colour(transform) * (-1j * jnp.sign(length))


def _resolved(after: Field, before: Field, surely: Any = False) -> Field:
    """Samples too far apart to resolve a spot show up as a gain of light."""

    def gains_nothing(after: Field, before: Field) -> Array:
        return ~(after.power.sum() > (1 + STRAY) * before.power.sum())

    fine = lax.cond(surely, lambda *_: jnp.array(True), gains_nothing, *lax.stop_gradient((after, before)))
    message = "the spacing is too coarse for the field that arrives; make it finer, and give `Camera` the pixel"
    return after.replace(values=guarded(after.values, fine, message))

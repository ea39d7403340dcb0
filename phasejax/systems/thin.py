"""Elements that multiply the field. Leading axes of their arrays become shots."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.inputs import guarded, require
from phasejax.optics.apertures import disc, vortex
from phasejax.optics.grids import coordinates, phasor, quantised
from phasejax.systems.field import Element, Field, refractive_index

Pair = tuple[float, float]


class Aperture(Element):
    """A disc, or a rectangle if `width` is (rows, columns). The rim fades over one sample, which gives it a gradient.

    Attributes:
        width: The diameter, or the sides.
        centre: Its (row, column) offset from the axis.
    """

    width: float | Pair
    centre: Pair = (0.0, 0.0)
    positive: ClassVar[tuple[str, ...]] = ("width",)

    def __call__(self, field: Field) -> Field:
        reach, centre = jnp.asarray(self.width) / 2 / field.spacing, _index(self.centre, field)
        fits = guarded(1.0, reach >= 0.5, "the aperture is narrower than the field's spacing; make that finer")
        if not reach.ndim:
            return field.times(fits * disc(field.shape, reach, centre, edge=1))
        rows, columns = (
            jnp.clip(r + 0.5 - jnp.abs(x), 0, 1) for r, x in zip(reach, coordinates(field.shape, centre), strict=True)
        )
        return field.times(fits * rows * columns)


class Lens(Element):
    """A paraxial thin lens of any strength, the same for all colours. A positive focal length converges."""

    focal_length: float

    def __call__(self, field: Field) -> Field:
        require(jnp.asarray(self.focal_length) != 0, "focal_length must not be zero")
        return field.replace(curvature=(0 if field.curvature is None else field.curvature) - 1 / self.focal_length)


class Mask(Element):
    """Any complex transmission (..., h, w), the same for all colours.

    Attributes:
        pixel: Its samples' spacing, beyond which it is opaque. Default: it has the field's grid.
    """

    transmission: Array
    pixel: float | None = None
    positive: ClassVar[tuple[str, ...]] = ("pixel",)

    def __call__(self, field: Field) -> Field:
        return field.times(on_grid(self.transmission, self.pixel, field))


class Plate(Element):
    """A phase plate in air.

    Attributes:
        height: Its thickness (..., h, w).
        index: One number, one for each of the source's wavelengths, or a function of the wavelength.
        pixel: Its samples' spacing, beyond which it has no thickness. Default: it has the field's grid.
    """

    height: Array
    index: Any = 1.5
    pixel: float | None = None
    positive: ClassVar[tuple[str, ...]] = ("index", "pixel")

    def __call__(self, field: Field) -> Field:
        delay = field.wavenumbers * (refractive_index(self.index, field.wavelengths)[:, None, None] - 1)
        return field.times(phasor(delay * on_grid(self.height, self.pixel, field)))


class Vortex(Element):
    """A spiral phase plate.

    Attributes:
        charge: One, or one for each shot. Zero is no plate.
        wavelength: The only one at which it has that charge. Default: all.
        index: Its glass's, as a function of the wavelength. Default: no dispersion.
        centre: Its (row, column) offset from the axis.
        step: The angle, as atan2(row, column), of the cliff in its thickness.
    """

    charge: float | tuple[float, ...] = 1.0
    wavelength: float | None = None
    index: Any = None
    centre: Pair = (0.0, 0.0)
    step: float = np.pi
    positive: ClassVar[tuple[str, ...]] = ("wavelength",)

    def __call__(self, field: Field) -> Field:
        scale = _chromatic(self.wavelength, field)
        if self.index is not None:
            require(callable(self.index) and self.wavelength is not None, "index must be a function, with a wavelength")
            scale *= (self.index(field.wavelengths)[:, None, None] - 1) / (self.index(self.wavelength) - 1)
        charges = jnp.asarray(self.charge)[..., None, None, None] * scale
        return field.times(vortex(field.shape, charges, _index(self.centre, field), step=self.step))


class Modulator(Element):
    """A spatial light modulator, whose pixels are flat and have no gaps.

    Attributes:
        phase: In radians (..., h, w).
        levels: The phase is rounded to so many steps of 2 pi. Gradients pass through as if it were not.
        wavelength: The only one at which it has that phase, wrapped into 0 to 2 pi. Default: all.
        pixel: Its pitch, beyond which it is dark. Default: it has the field's grid.
    """

    phase: Array
    levels: int | None = None
    wavelength: float | None = None
    pixel: float | None = None
    positive: ClassVar[tuple[str, ...]] = ("wavelength", "pixel")

    def __call__(self, field: Field) -> Field:
        shown = quantised(self.phase, self.levels)
        phase = self.phase + lax.stop_gradient(shown - self.phase)
        waves = phasor(phase[..., None, :, :] * _chromatic(self.wavelength, field))
        return field.times(on_grid(waves, self.pixel, field, flat=True)[..., 0, :, :])


def on_grid(values: Array, pixel: Any, field: Field, flat: bool = False) -> Array:
    """An array on the field's grid, with an axis for the colours. Its pixels are `flat`, or else interpolated."""
    require(values.ndim >= 2, f"an element's array must have rows and columns, found shape {values.shape}")
    if pixel is None:
        require(
            values.shape[-2:] == field.shape,
            f"an array of shape {values.shape} does not match the field's grid {field.shape}; give its `pixel`",
        )
        return values[..., None, :, :]
    zoom = field.spacing / pixel

    def weights(new: Array, old: Array) -> Array:
        """What a sample's width covers of each pixel, so that finer detail averages and does not alias."""
        apart, width = jnp.abs(zoom * new.reshape(-1, 1) - old.ravel()), zoom if flat else jnp.maximum(zoom, 1)
        return jnp.clip((1 + width) / 2 - apart, 0, jnp.minimum(width, 1)) / width

    down, across = map(weights, coordinates(field.shape), coordinates((values.shape[-2], values.shape[-1])))
    return jnp.einsum("ia,...ab,jb->...ij", down, values, across, precision="highest")[..., None, :, :]


def _index(offset: Any, field: Field) -> Any:
    return tuple(n // 2 + x / field.spacing for n, x in zip(field.shape, offset, strict=True))


def _chromatic(design: Any, field: Field) -> Any:
    return 1.0 if design is None else design / field.wavelengths[:, None, None]

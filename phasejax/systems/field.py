"""Light that knows its sampling and its colours, and what an element is."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from phasejax.backend.cores import sum_planes
from phasejax.core.value import Value
from phasejax.inputs import Shape, as_shape, guarded, is_concrete, require, require_numbers
from phasejax.optics.grids import PLANE, abs2, coordinates, phasor

STRAY = 0.01  # the share of the light that a grid may misrepresent


class Field(Value):
    """Scalar light in one plane. All the lengths in a system share one unit.

    Attributes:
        values: Complex amplitudes (..., colours, H, W), whose squares are each sample's power. Leading axes are shots.
            While all colours are alike, their axis has length 1.
        spacing: Between samples.
        wavelengths: In vacuum, one for each colour. The colours are incoherent with one another.
        weights: Each colour's share of the power.
        curvature: One over the radius of a diverging wavefront that is kept out of `values`, or None. So a lens
            need not be sampled.
    """

    values: Array
    spacing: Any
    wavelengths: Array
    weights: Array
    curvature: Any = None

    @property
    def shape(self) -> Shape:
        """The grid's (rows, columns)."""
        return as_shape(self.values.shape[-2:])

    @property
    def intensity(self) -> Array:
        """The power (..., H, W) in each sample, over all colours."""
        light = abs2(self.values) * self.weights[:, None, None]
        return sum_planes(jnp.moveaxis(light, -3, 0))

    @property
    def power(self) -> Array:
        """The total of `intensity`."""
        return self.intensity.sum(PLANE)

    @property
    def wavenumbers(self) -> Array:
        """Shaped (colours, 1, 1)."""
        return 2 * np.pi / self.wavelengths[:, None, None]

    def times(self, transmission: Array) -> Self:
        """Behind a transmission (..., colours or 1, H, W)."""
        return self.replace(values=self.values * transmission)

    def with_curvature(self, curvature: Any) -> Self:
        """The same light, with another curvature kept out of its values."""
        change = (0 if self.curvature is None else self.curvature) - (0 if curvature is None else curvature)
        rate = self.wavenumbers * self.spacing * (self.spacing * change)
        rows, columns = coordinates(self.shape)
        aliased = jnp.abs(rate).max() * jnp.maximum(jnp.abs(rows), jnp.abs(columns)) > 1.001 * np.pi
        chirp = guarded(
            phasor(rate / 2 * rows**2),
            lax.stop_gradient(jnp.sum(aliased * self.intensity) <= STRAY * self.power.sum()),
            "the wavefront is too curved for the field's spacing here; make that finer, or move nearer the focus",
        )
        return self.replace(values=self.values * chirp * phasor(rate / 2 * columns**2), curvature=curvature)

    def flattened(self) -> Self:
        """With all of its phase in its values."""
        return self if self.curvature is None else self.with_curvature(None)

    def each_colour(self, function: Callable[[Array, Array], Array]) -> Array:
        """`function` of each colour's values and wavelength. Outside a `jit` it sees numbers, and can refuse them."""
        planes = jnp.moveaxis(self.values, -3, 0)
        planes = jnp.broadcast_to(planes, (len(self.wavelengths), *planes.shape[1:]))
        if len(planes) == 1 or is_concrete(planes, self):
            return jnp.stack(list(map(function, planes, self.wavelengths)), -3)
        each = jax.checkpoint(lambda pair: function(*pair), prevent_cse=False)  # a gradient keeps no colour's work
        return jnp.moveaxis(lax.map(each, (planes, self.wavelengths)), 0, -3)


class Element(Value):
    """Turns one field into the next. Annotate its fields, and define `__call__`; any of its floats can be unknown."""

    positive: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self._traced:
            value, label = vars(self)[name], f"{type(self).__name__}'s {name}"
            if callable(value):
                vars(self)[name] = value if isinstance(value, Partial) else Partial(value)
            elif value is not None and is_concrete(value):
                require_numbers(value)
                require(np.isfinite(value), f"{label} must be finite")
                require(name not in self.positive or np.greater(value, 0), f"{label} must be positive, found {value}")
                if name not in self._floats:
                    vars(self)[name] = jnp.asarray(
                        value, jax.dtypes.canonicalize_dtype(np.result_type(np.asarray(value), 1.0))
                    )

    def __call__(self, field: Field) -> Any:
        raise NotImplementedError


def refractive_index(index: Any, wavelengths: Array) -> Array:
    """For each wavelength: from one number, one for each, or a function of them."""
    values = jnp.asarray(index(wavelengths) if callable(index) else index)
    require(values.shape in ((), wavelengths.shape), "index must be one number, one for each wavelength, or a function")
    return jnp.broadcast_to(values, wavelengths.shape)

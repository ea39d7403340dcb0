"""Long distances: the sum of each sample's spherical wavelet, by Rayleigh and Sommerfeld. Lengths are in pixels."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.inputs import Shape, as_shape
from phasejax.optics.grids import abs2, coordinates, phasor

Point = tuple[ArrayLike, ArrayLike]
_AXIS, _PROBES = (0.0, 0.0), 32


class Gap(NamedTuple):
    """`slant` is 1, or 0 for paraxial wavelets."""

    distance: Array
    wavelength: Array
    slant: float

    def is_long(self, span: float) -> Array:
        """Whether the samples resolve a wavelet up to `span` from its axis."""
        return (self.wavelength * self._length((span, 0)) >= 2 * span) & (jnp.abs(self.distance) >= 3 * self.slant)

    def _length(self, offset: Point) -> Array:
        return jnp.sqrt(self.distance**2 + self.slant * (jnp.square(offset[0]) + jnp.square(offset[1])))

    def _strength(self, length: Array) -> Array:
        near = self.slant * self.wavelength / (2 * np.pi * length)
        return lax.complex(near, -jnp.sign(self.distance) + 0 * near)

    def wavelet(self, target: Point) -> Array:
        """Of the sample on the axis, less a plane wave's phase."""
        length = jnp.abs(self.distance)
        return self._strength(length) / (self.wavelength * length) * self.ratio(_AXIS, target)

    def ratio(self, target: Point, source: Point) -> Array:
        """Any sample's wavelet over that one, without the large phase that they share."""
        (row, column), (y, x) = map(jnp.asarray, target), map(jnp.asarray, source)
        central, own = self._length(target), self._length((row - y, column - x))
        longer = jnp.sign(self.distance) * (y * (y - 2 * row) + x * (x - 2 * column)) / (central + own)
        gain = (central / own) ** 2 * self._strength(own) / self._strength(central)
        return gain * phasor(2 * np.pi * longer / self.wavelength)

    def within_band(self, offset: ArrayLike) -> Array:
        """Fades out the directions, along one axis, in which samples would act as a grating."""
        frequency = jnp.abs(offset) / (self.wavelength * self._length((offset, 0)))
        return fade((frequency - 0.5) / 0.15)


def fade(progress: ArrayLike) -> Array:
    """From 1 at 0 to 0 at 1."""
    return (1 + jnp.cos(np.pi * jnp.clip(progress, 0, 1))) / 2


def long_transfer(gap: Gap, canvas: Shape) -> Array:
    """In FFT order, for light that moves up to a third of the canvas sideways."""
    offsets = coordinates(canvas)
    rows, columns = (fade(6 * jnp.abs(x) / n - 2) * gap.within_band(x) for x, n in zip(offsets, canvas, strict=True))
    return jnp.fft.fft2(jnp.fft.ifftshift(gap.wavelet(offsets) * rows * columns))


def sum_by_axes(field: Array, gap: Gap, targets: tuple[Array, Array]) -> Array:
    """As two matrix products. Exact if paraxial, or if the source's or the target's window subtends a small angle."""
    rows, columns = coordinates(as_shape(field.shape[-2:]))
    crossed = gap.ratio(_AXIS, (rows, columns)) / gap.ratio(_AXIS, (rows, 0)) / gap.ratio(_AXIS, (0, columns))
    down, across = (
        gap.ratio((to, 0), (x, 0)) * gap.within_band(to - x)
        for to, x in ((targets[0], rows.T), (targets[1].T, columns))
    )
    with jax.default_matmul_precision("highest"):
        return gap.wavelet(targets) * (down @ (field * crossed) @ across.T)


@jax.jit
def sum_directly(field: Array, gap: Gap, rows: Array, columns: Array) -> Array:
    """Exactly, at a list of points, which become the last axis."""
    y, x = coordinates(as_shape(field.shape[-2:]))

    def at(point: tuple[Array, Array]) -> Array:
        weights = gap.ratio(point, (y, x)) * gap.within_band(point[0] - y) * gap.within_band(point[1] - x)
        return gap.wavelet(point) * (field * weights).sum((-2, -1))

    return jnp.moveaxis(lax.map(at, (rows, columns), batch_size=max(2**20 // field.size, 1)), 0, -1)


def spot_check(field: Array, gap: Gap, targets: tuple[Array, Array], found: Array) -> Array:
    """The relative error of `sum_by_axes`, estimated at points that are drawn by their modulus."""
    field, gap, targets, found = lax.stop_gradient((field, gap, targets, found))
    modulus = jnp.sqrt(abs2(found).reshape(-1, found.shape[-2] * found.shape[-1]).sum(0))
    draws = (np.arange(_PROBES) + np.random.default_rng(0).uniform(size=_PROBES)) / _PROBES
    chosen = jnp.searchsorted(jnp.cumsum(modulus), modulus.sum() * draws.astype(modulus.dtype))
    row, column = jnp.unravel_index(chosen, found.shape[-2:])
    wrong = abs2(sum_directly(field, gap, targets[0][row, 0], targets[1][0, column]) - found[..., row, column])
    squares = wrong.reshape(-1, _PROBES).sum(0) / (modulus[chosen] + 1e-30)
    return jnp.sqrt(squares.mean() * modulus.sum() / (jnp.sum(modulus**2) + 1e-30))

"""Ptychography: a probe on many overlapping places of an object. Fourier ptychography is the same in its spectrum."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.backend.cores import stored, sum_planes
from phasejax.core.problem import Model
from phasejax.inputs import Shape
from phasejax.optics.grids import abs2, as_field, as_planes
from phasejax.optics.shifting import REACH, shift_inside, widened


class Scanned(NamedTuple):
    """The unknowns. Whatever belongs to one pattern has two leading axes: the lane, and the place in it.

    `positions` are those of the probe's first pixel. `exposure` multiplies amplitudes; `background` adds to intensities.
    """

    object: Array
    probe: Array
    positions: Array
    exposure: Array
    background: Array


class Scan(Model):
    """The patterns are dealt into lanes of neighbours, so that each core or device needs one part of the object.

    Attributes:
        nominal: The positions as given.
        origins: Where each lane's part begins.
        part: The shape of those parts.
        leeway: How many pixels a position may move.
        pedestal: What was added to the measured intensities, and so the least background.
        transfer: The near field's transfer function, or None for the far field.
        pupil: Where the probe may have light, if it is a pupil. A spectrum is too rough to be read between its
            samples, so the pupil then makes the moves of less than a pixel.
    """

    nominal: Array
    origins: Array
    part: Shape
    leeway: float
    pedestal: float
    transfer: Array | None = None
    pupil: Array | None = None

    def view(self, planes: Array, probe: Array, position: Array) -> tuple[Array, Array]:
        """The object's planes under the probe, and the probe's modes, on the same grid."""
        corner, offset = self.locate(position)
        wide = lax.dynamic_slice(planes, (np.int32(0), *corner), (2, *(n + 2 * REACH for n in probe.shape[1:])))
        if self.pupil is None:
            return shift_inside(stored(wide), offset), probe
        return wide[:, REACH:-REACH, REACH:-REACH], _moved(probe, -offset)

    def unview(self, planes: Array, probe: Array, position: Array) -> tuple[Array, Array]:
        """The adjoint of `view`, with the planes as wide as it reads them."""
        offset = self.locate(position)[1]
        if self.pupil is None:
            return shift_inside(stored(widened(planes, 2 * REACH)), -offset), probe
        return widened(planes, REACH), _moved(probe, offset) * self.pupil

    @staticmethod
    def locate(position: Array) -> tuple[Array, Array]:
        """The first pixel that `view` reads, and what is left of the position."""
        whole = jnp.rint(position)
        return whole.astype(np.int32) - REACH, position - whole

    def to_detector(self, waves: Array) -> Array:
        """Far fields are in FFT order."""
        spectra = jnp.fft.fft2(waves)
        return spectra if self.transfer is None else jnp.fft.ifft2(spectra * self.transfer)

    def from_detector(self, fields: Array) -> Array:
        return jnp.fft.ifft2(fields if self.transfer is None else jnp.fft.fft2(fields) * self.transfer.conj())

    def expose(self, patch: Array, modes: Array, exposure: Array, background: Array) -> tuple[Array, Array]:
        """The modes' fields at the detector, for an exposure of 1, and the pattern's amplitude."""
        fields = self.to_detector(modes * as_field(patch))
        return fields, jnp.sqrt(stored(sum_planes(abs2(fields))) * exposure**2 + background + 1e-14)

    def forward(self, unknowns: Scanned) -> Array:
        planes = as_planes(unknowns.object)

        def pattern(position: Array, exposure: Array) -> Array:
            return self.expose(*self.view(planes, unknowns.probe, position), exposure, unknowns.background)[1]

        return jnp.vectorize(pattern, signature="(2),()->(h,w)")(unknowns.positions, unknowns.exposure)

    def coherence_area(self, unknowns: Scanned) -> Array:
        """The squared change of a few patterns with a tilt of one radian per pixel, relative to themselves."""
        few = unknowns._replace(positions=unknowns.positions[0, :4], exposure=unknowns.exposure[0, :4])
        rows, columns = np.indices(few.probe.shape[1:], few.exposure.dtype) - len(few.probe[0]) / 2
        tilts = 1j * few.probe * np.stack([rows, columns])[:, None]
        patterns, change = jax.linearize(lambda probe: self.forward(few._replace(probe=probe)), few.probe)
        return abs2(jax.vmap(change)(tilts)).sum() / 2 / abs2(patterns).sum()


def _moved(modes: Array, offset: Array) -> Array:
    return as_field(shift_inside(stored(widened(as_planes(modes), REACH)), offset))

"""Ptychography: a probe on many overlapping places of an object. Fourier ptychography is the same in its spectrum."""

from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.backend.cores import stored, sum_planes
from phasejax.core.problem import Model
from phasejax.inputs import Shape
from phasejax.optics.grids import abs2, as_field, as_planes
from phasejax.optics.shifting import REACH, shift_inside, widened

BRIGHT = 0.15  # of the brightest image's light: with more, the lamp itself shines into the objective
OWN = "positions", "exposure", "glare"  # the unknowns of which each pattern has its own


class Scanned(NamedTuple):
    """The unknowns. Whatever belongs to one pattern has two leading axes: the lane, and the place in it.

    Attributes:
        positions: Those of the probe's first pixel.
        exposure: A factor on each pattern's amplitudes.
        glare: Added to all of each pattern's intensities.
        background: Added to each pixel's intensity in every pattern.
    """

    object: Array
    probe: Array
    positions: Array
    exposure: Array
    glare: Array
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
    """

    nominal: Array
    origins: Array
    part: Shape
    leeway: float
    pedestal: float
    transfer: Array | None

    tolerance: ClassVar[float] = 0.08  # the share of the patterns' contrast that a right fit may leave
    rim: ClassVar[int] = 0  # pixels along the edges that the model cannot be held to

    def modes(self, probe: Array) -> Array:
        """The incoherent modes (M, h, w) that the unknown stands for."""
        return probe

    def trust(self, misfit: Array, power: Array) -> Array:
        """Each pattern's weight, from its squared misfit and size."""
        return jnp.ones_like(misfit)

    def view(self, planes: Array, modes: Array, position: Array) -> tuple[Array, Array]:
        """The object's real and imaginary planes under the probe, and the modes, on the same grid."""
        wide, offset = self._around(planes, modes, position)
        return shift_inside(stored(wide), offset), modes

    def unview(self, planes: Array, modes: Array, position: Array) -> tuple[Array, Array]:
        """The adjoint of `view`, with the planes as wide as it reads them."""
        return shift_inside(stored(widened(planes, 2 * REACH)), -self.locate(position)[1]), modes

    def _around(self, planes: Array, modes: Array, position: Array) -> tuple[Array, Array]:
        (corner, offset), sizes = self.locate(position), (n + 2 * REACH for n in modes.shape[1:])
        return lax.dynamic_slice(planes, (np.int32(0), *corner), (2, *sizes)), offset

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
        planes, modes = as_planes(unknowns.object), self.modes(unknowns.probe)

        def pattern(position: Array, exposure: Array, glare: Array) -> Array:
            return self.expose(*self.view(planes, modes, position), exposure, unknowns.background + glare)[1]

        return jnp.vectorize(pattern, signature="(2),(),()->(h,w)")(*unknowns[2:5])

    def coherence_area(self, unknowns: Scanned) -> Array:
        """The squared change of a few patterns with a tilt of one radian per pixel, relative to themselves."""
        few = unknowns._replace(**{name: getattr(unknowns, name)[0, :4] for name in OWN})
        rows, columns = np.indices(few.probe.shape[1:], few.exposure.dtype) - len(few.probe[0]) / 2
        tilts = 1j * few.probe * np.stack([rows, columns])[:, None]
        patterns, change = jax.linearize(lambda probe: self.forward(few._replace(probe=probe)), few.probe)
        return abs2(jax.vmap(change)(tilts)).sum() / 2 / abs2(patterns).sum()


class Tilts(Scan):
    """Fourier ptychography: the object is a centred spectrum, and the probe a pupil.

    A spectrum is too rough to be read between its samples, so the pupil makes the moves of less than a pixel. Its
    zero frequency would imprint each lamp on a free pupil, so the unknown is the weights of some smooth shapes.

    Attributes:
        rings: The shapes (R, h, w) of the pupil's modulus.
        waves: The shapes (Z, h, w) of its phase.
    """

    rings: Array
    waves: Array

    tolerance: ClassVar[float] = 0.3  # a lamp is neither a point nor of one colour
    rim: ClassVar[int] = 4  # the model's field repeats, and a sample does not

    def polar(self, probe: Array) -> tuple[Array, Array]:
        weigh, count = partial(jnp.tensordot, axes=1, precision="highest"), len(self.rings)
        return weigh(probe[:count], self.rings), weigh(probe[count:], self.waves)

    @jax.jit
    def modes(self, probe: Array) -> Array:
        modulus, phase = self.polar(probe)
        return (modulus * jnp.exp(1j * phase))[None]

    @jax.jit
    def trust(self, misfit: Array, power: Array) -> Array:
        """Less where a bright image fits much worse than others: no plane wave explains a lamp on the pupil's rim."""
        typical = jnp.nanquantile(jnp.where(power > BRIGHT * power.max(), misfit, np.nan), 0.3)
        return jnp.clip(2 * typical / (misfit + 1e-30), 0.03, 1)

    def view(self, planes: Array, modes: Array, position: Array) -> tuple[Array, Array]:
        wide, offset = self._around(planes, modes, position)
        return stored(wide[:, REACH:-REACH, REACH:-REACH]), _moved(modes, -offset)

    def unview(self, planes: Array, modes: Array, position: Array) -> tuple[Array, Array]:
        return widened(planes, REACH), _moved(modes, self.locate(position)[1])


def _moved(modes: Array, offset: Array) -> Array:
    return as_field(shift_inside(stored(widened(stored(as_planes(modes)), REACH)), offset))

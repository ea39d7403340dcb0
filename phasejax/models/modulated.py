"""A beam, a phase modulator and a lens."""

from jax import Array

from phasejax.core.problem import Model
from phasejax.models.diffraction import FarField
from phasejax.optics.grids import phasor


class Modulated(Model):
    """From the phase to the focal plane's field. The beam is the one mask of `lens`."""

    lens: FarField

    def forward(self, unknowns: Array) -> Array:
        return self.lens.forward(phasor(unknowns))[0]

"""A far-field instrument with its faults as unknowns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.core.problem import Model
from phasejax.detector.response import Response
from phasejax.inputs import Sizes
from phasejax.models.diffraction import FarField
from phasejax.optics.grids import abs2, outer


class Setting(NamedTuple):
    """The object, each shot's offset (K, axes) in pixels from the detector's middle, and the detector's response."""

    object: Array
    offsets: Array
    response: Response


class Bench(Model):
    """The beam, the plate's position and the pinhole need no parameters: they become part of the object."""

    optics: FarField
    support: Array

    def aimed(self, offsets: Array) -> FarField:
        """The optics, with each pattern moved by its offset."""
        masks, detector = self.optics.masks, self.optics.detector
        return self.optics.replace(masks=masks * jax.vmap(lambda o: tilt(masks.shape[1:], detector, o))(offsets))

    def light(self, setting: Setting) -> Array:
        return abs2(self.aimed(setting.offsets).forward(setting.object * self.support))

    def forward(self, unknowns: Setting) -> Array:
        return unknowns.response.record(self.light(unknowns))


def tilt(grid: Sizes, detector: Sizes, offset: Array) -> Array:
    """The phase ramp on an object that moves its pattern by `offset` pixels."""
    turns = [((np.arange(m) - (m - 1) / 2) / n).astype(offset.dtype) for m, n in zip(grid, detector, strict=True)]
    return outer(jnp.exp(2j * jnp.pi * turn * offset[axis]) for axis, turn in enumerate(turns))

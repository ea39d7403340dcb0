"""In-line holograms of a sample in a wave that is wider than the camera."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from phasejax.core.problem import Model
from phasejax.inputs import Shape
from phasejax.optics.grids import abs2, resize_canvas
from phasejax.optics.propagation import free_space


class Sample(NamedTuple):
    """`change` is the sample's transmission less 1, on a periodic canvas whose middle is the camera."""

    change: Array
    distances: Array
    log_exposure: Array


class Hologram(Model):
    """The sample differs from empty space only within `support`."""

    wavelength: Array
    pixel: Array
    support: Array
    camera: Shape

    def transfer(self, distances: Array) -> Array:
        rows, columns = self.support.shape
        return free_space((rows, columns), distances, self.wavelength, self.pixel, fresnel=False, limit=True)

    def forward(self, unknowns: Sample) -> Array:
        scattered = jnp.fft.ifft2(jnp.fft.fft2(unknowns.change * self.support) * self.transfer(unknowns.distances))
        return jnp.exp(unknowns.log_exposure)[:, None, None] * abs2(1 + resize_canvas(scattered, self.camera))

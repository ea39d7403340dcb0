"""Incoherent light: the scene, on a periodic canvas whose corner is the frame, blurred by each shot's PSF."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from phasejax.core.problem import Model
from phasejax.inputs import Sizes, last_axes
from phasejax.optics.grids import abs2


class Scene(NamedTuple):
    """An object on the canvas and its half spectrum. Whichever is not read is never computed.

    `background` is the part of the image that is not sources, if a method has told them apart.
    """

    image: Array
    spectrum: Array
    background: Array | None = None

    @classmethod
    def of(cls, image: Array) -> Self:
        return cls(image, jnp.fft.rfftn(image))


class Convolution(Model):
    """`transfer` holds each shot's half spectrum on the canvas. Predictions are half spectra too."""

    transfer: Array
    canvas: Sizes

    def forward(self, unknowns: Scene) -> Array:
        return self.transfer * unknowns.spectrum

    def spectrum(self, images: Array) -> Array:
        return jnp.fft.rfftn(images, axes=last_axes(len(self.canvas)))

    def image(self, spectra: Array) -> Array:
        return jnp.fft.irfftn(spectra, self.canvas, last_axes(len(self.canvas)))

    def spread(self, spectrum: Array) -> Array:
        """The shots that an object's spectrum makes on the canvas."""
        return self.image(self.transfer * spectrum)

    def gather(self, shots: Array, weights: ArrayLike) -> Array:
        """The adjoint of `spread`: the spectrum of the weighted shots, blurred backwards and summed."""
        return (self.spectrum(shots) * (weights * self.transfer.conj())).sum(0)

    def coverage(self, weights: ArrayLike) -> Array:
        """The weighted sum of |OTF|^2 over the shots, by which the normal equations divide."""
        return (weights * abs2(self.transfer)).sum(0)

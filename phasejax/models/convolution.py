"""Incoherent light: the scene, on a periodic canvas whose corner is the frame, blurred by each shot's PSF."""

from typing import Annotated, NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from phasejax.core.problem import Model
from phasejax.core.value import STATIC
from phasejax.inputs import Sizes, last_axes
from phasejax.optics.grids import Aspect, abs2, outer
from phasejax.optics.imaging import transfer_function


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
    aspect: Annotated[Aspect, STATIC] = None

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

    def gaussian(self, width: ArrayLike) -> Array:
        """The half spectrum of a small round spot of sum 1, whose deviation is `width` of the voxel's shortest side."""
        lags = jnp.arange(-6, 7, dtype=self.transfer.real.dtype)
        widths = (jnp.maximum(width * share, 0.1) for share in self.aspect or [1.0] * len(self.canvas))
        spot = outer(jnp.exp(-0.5 * abs2(lags / along)) for along in widths)
        return transfer_function(spot / spot.sum(), self.canvas)

    def coverage(self, weights: ArrayLike) -> Array:
        """The weighted sum of |OTF|^2 over the shots, by which the normal equations divide."""
        return (abs2(self.transfer) * weights).sum(0)

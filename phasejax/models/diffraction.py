"""Coherent light: linear maps from an object to the fields on the detector, one per shot.

A model keeps fields in whichever layout is cheapest for it. `arrange` and `restore` convert
from and to centred frames, once, outside any loop.
"""

import math
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from phasejax.backend.fourier import centring_tilt, cropped_ifft, padded_fft
from phasejax.core.problem import LinearModel
from phasejax.inputs import Sizes
from phasejax.optics.grids import abs2, frequency_radius, resize_canvas, scaled


class Diffraction(LinearModel):
    """What simulation and every retrieval method need to know about the optics."""

    def illumination(self) -> Array:
        """The diagonal of adjoint(forward(.)): how much light probes each object pixel."""
        raise NotImplementedError

    def invert(self, predictions: Array, unseen: ArrayLike = 0) -> Array:
        light = self.illumination()
        lit = light > 1e-12 * light.max()
        return jnp.where(lit, scaled(self.adjoint(predictions), 1 / jnp.where(lit, light, 1)), unseen)

    def select(self, shots: tuple[int, ...]) -> Self:
        """The model of some of the shots."""
        raise NotImplementedError

    def arrange(self, frames: Array, fill: float) -> Array:
        """Centred frames (K, ...) in the fields' layout, with `fill` wherever the detector is not."""
        return frames

    def restore(self, values: Array) -> Array:
        """The inverse of `arrange`."""
        return values

    def noise_band(self, support: Array) -> Array:
        """Where the spectrum of an arranged frame holds nothing but noise."""
        raise NotImplementedError


class FarField(Diffraction):
    """Multiply by each mask (K, ...), pad to the detector, and take the unitary Fourier transform.

    Fields are centred. The object sits in the corner, which tilts their phase and leaves their modulus alone.
    """

    masks: Array
    detector: Sizes

    def _plates(self, dtype: np.dtype) -> Array:
        return self.masks * centring_tilt(self.masks.shape[1:], self.detector, dtype)

    def forward(self, unknowns: Array) -> Array:
        return padded_fft(unknowns * (self._plates(unknowns.dtype) * math.prod(self.detector) ** -0.5), self.detector)

    def adjoint(self, predictions: Array) -> Array:
        lit = cropped_ifft(predictions, self.masks.shape[1:])
        return (lit * (self._plates(predictions.dtype).conj() * math.prod(self.detector) ** 0.5)).sum(0)

    def illumination(self) -> Array:
        return abs2(self.masks).sum(0)

    def select(self, shots: tuple[int, ...]) -> Self:
        return self.replace(masks=self.masks[np.array(shots)])

    def noise_band(self, support: Array) -> Array:
        # A pattern's spectrum is the object's autocorrelation, which ends where the support's does.
        spectrum = jnp.fft.rfftn(support.astype(jnp.float32), self.detector)
        return jnp.fft.irfftn(abs2(spectrum), self.detector) < 0.5


class NearField(Diffraction):
    """Propagate with each transfer function (K, P, Q) on a padded canvas, whose middle is the detector."""

    transfer: Array
    grid: Sizes
    detector: Sizes

    def forward(self, unknowns: Array) -> Array:
        return jnp.fft.ifft2(jnp.fft.fft2(resize_canvas(unknowns, self.transfer.shape[1:])) * self.transfer)

    def adjoint(self, predictions: Array) -> Array:
        return resize_canvas(jnp.fft.ifft2((jnp.fft.fft2(predictions) * self.transfer.conj()).sum(0)), self.grid)

    def illumination(self) -> Array:
        return jnp.full(self.grid, len(self.transfer), self.transfer.real.dtype)

    def select(self, shots: tuple[int, ...]) -> Self:
        return self.replace(transfer=self.transfer[np.array(shots)])

    def arrange(self, frames: Array, fill: float) -> Array:
        return resize_canvas(frames, self.transfer.shape[1:], fill)

    def restore(self, values: Array) -> Array:
        return resize_canvas(values, self.detector)

    def noise_band(self, support: Array) -> Array:
        # No band is empty by construction; a well-sampled hologram has nothing in the spectrum's corners.
        return jnp.asarray(frequency_radius(self.transfer.shape[1:]) > 0.5)

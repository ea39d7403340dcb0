"""Linear maps from an object to the fields on the detector, one per shot.

An operator keeps fields in whichever layout is cheapest for it. `arrange` and `restore` convert
from and to centred frames, once, outside any loop.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.checks import Shape, as_shape
from phasejax.optics.fourier import centring_tilt, cropped_ifft2, padded_fft2
from phasejax.optics.grids import abs2, frequencies, resize_canvas


class Operator(Protocol):
    """What simulation and every retrieval method need to know about the optics."""

    def forward(self, obj: Array) -> Array:
        """The fields (K, ...) made by an object (h, w)."""

    def adjoint(self, fields: Array) -> Array:
        """The adjoint of `forward`."""

    def illumination(self) -> Array:
        """The diagonal of adjoint(forward(.)): how much light probes each object pixel."""

    def select(self, shots: tuple[int, ...]) -> Self:
        """The operator of some of the shots."""

    def arrange(self, frames: Array, fill: float) -> Array:
        """Centred frames (K, H, W) in the fields' layout, with `fill` wherever the detector is not."""

    def restore(self, values: Array) -> Array:
        """The inverse of `arrange`."""

    def noise_band(self, support: Array) -> Array:
        """Where the 2-D spectrum of an arranged frame holds nothing but noise."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FarField:
    """Multiply by each mask (K, h, w), pad to the detector, and take the unitary Fourier transform.

    Fields are centred. The object sits in the corner, which tilts their phase and leaves their modulus alone.
    """

    masks: Array
    detector: Shape = field(metadata={"static": True})

    def _plates(self, dtype: np.dtype) -> Array:
        return self.masks * centring_tilt(as_shape(self.masks.shape[-2:]), self.detector, dtype)

    def forward(self, obj: Array) -> Array:
        return padded_fft2(obj * (self._plates(obj.dtype) * math.prod(self.detector) ** -0.5), self.detector)

    def adjoint(self, fields: Array) -> Array:
        lit = cropped_ifft2(fields, self.masks.shape[-2:])
        return (lit * (self._plates(fields.dtype).conj() * math.prod(self.detector) ** 0.5)).sum(0)

    def illumination(self) -> Array:
        return abs2(self.masks).sum(0)

    def select(self, shots: tuple[int, ...]) -> Self:
        return replace(self, masks=self.masks[np.array(shots)])

    def arrange(self, frames: Array, fill: float) -> Array:
        return frames

    def restore(self, values: Array) -> Array:
        return values

    def noise_band(self, support: Array) -> Array:
        # A pattern's spectrum is the object's autocorrelation, which ends where the support's does.
        spectrum = jnp.fft.rfft2(support.astype(jnp.float32), self.detector)
        return jnp.fft.irfft2(abs2(spectrum), self.detector) < 0.5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NearField:
    """Propagate with each transfer function (K, P, Q) on a padded canvas, whose middle is the detector."""

    transfer: Array
    grid: Shape = field(metadata={"static": True})
    detector: Shape = field(metadata={"static": True})

    @property
    def canvas(self) -> Shape:
        return self.transfer.shape[-2], self.transfer.shape[-1]

    def forward(self, obj: Array) -> Array:
        return jnp.fft.ifft2(jnp.fft.fft2(resize_canvas(obj, self.canvas)) * self.transfer)

    def adjoint(self, fields: Array) -> Array:
        return resize_canvas(jnp.fft.ifft2((jnp.fft.fft2(fields) * self.transfer.conj()).sum(0)), self.grid)

    def illumination(self) -> Array:
        return jnp.full(self.grid, len(self.transfer), self.transfer.real.dtype)

    def select(self, shots: tuple[int, ...]) -> Self:
        return replace(self, transfer=self.transfer[np.array(shots)])

    def arrange(self, frames: Array, fill: float) -> Array:
        return resize_canvas(frames, self.canvas, fill)

    def restore(self, values: Array) -> Array:
        return resize_canvas(values, self.detector)

    def noise_band(self, support: Array) -> Array:
        # No band is empty by construction; a well-sampled hologram has nothing in the spectrum's corners.
        return jnp.asarray(np.hypot(*frequencies(self.canvas)) > 0.5)

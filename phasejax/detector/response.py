"""What a real detector makes of the light: exposure, blur and background."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.inputs import Sizes, last_axes
from phasejax.optics.grids import outer
from phasejax.optics.imaging import convolve

HALO_WIDTHS = np.array([1.5, 3, 6, 12], np.float32)  # pixels; mixes of these Gaussians stand for any between them
PIXEL_VARIANCE = 1 / 12  # of a pixel that is sensitive all over
_TRUSTED = 0.02  # where the squared transfer is below this, undoing the blur would mostly raise the noise


class Response(NamedTuple):
    """All zeros is an ideal detector. Partial coherence blurs a pattern just as a detector does.

    Attributes:
        log_exposure: One per shot.
        background: One per shot, added last.
        blur: The variance along each axis in pixels squared: a pixel's area first, and a Gaussian beyond that.
        halo: The share of the light in a Gaussian of each of `HALO_WIDTHS`.
    """

    log_exposure: Array
    background: Array
    blur: Array
    halo: Array

    @classmethod
    def ideal(cls, shots: int, ndim: int, dtype: np.dtype) -> Self:
        return cls(*(jnp.zeros(count, dtype) for count in (shots, shots, ndim, len(HALO_WIDTHS))))

    def physical(self) -> Self:
        return self._replace(blur=jnp.maximum(self.blur, 0), halo=jnp.maximum(self.halo, 0))

    def transfer(self, shape: Sizes) -> Array:
        """The factor on a pattern's half spectrum, which is the object's autocorrelation."""
        lags = [*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1])]
        decays, (_, _, blur, halo) = [(2 * np.pi**2 * lag**2).astype(np.float32) for lag in lags], self.physical()
        # The second term is the next in the series of a box's log sinc.
        boxes = jnp.minimum(blur, PIXEL_VARIANCE)
        core = outer(jnp.exp(-blur[a] * decay - (boxes[a] * decay) ** 2 / 5) for a, decay in enumerate(decays))
        skirts = (halo[i] * outer(jnp.exp(-(width**2) * d) for d in decays) for i, width in enumerate(HALO_WIDTHS))
        return core * (1 - halo.sum() + sum(skirts))

    def record(self, intensity: Array) -> Array:
        """The frames (K, ...) that the detector gives for this light."""
        axes = last_axes(intensity.ndim - 1)
        blurred = convolve(intensity, self.transfer(intensity.shape[1:]), len(axes))
        return jnp.expand_dims(jnp.exp(self.log_exposure), axes) * blurred + jnp.expand_dims(self.background, axes)

    def undo(self, frames: Array, guess: Array) -> Array:
        """The light behind frames. What they do not show, under NaN or lost to the blur, comes from `guess`."""
        axes, transfer = last_axes(guess.ndim - 1), self.transfer(guess.shape[1:])
        left = jnp.nan_to_num(frames - self.record(guess)) * jnp.expand_dims(jnp.exp(-self.log_exposure), axes)
        return guess + convolve(left, transfer * (1 + _TRUSTED) / (transfer**2 + _TRUSTED), len(axes))

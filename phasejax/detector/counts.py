"""Diffraction patterns as data for a model that predicts what the detector records."""

from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from phasejax.core.problem import Data
from phasejax.detector.amplitudes import Amplitudes
from phasejax.detector.defects import hot_pixels
from phasejax.optics.grids import abs2, safe_sqrt

QUIETEST = 1e-3  # of the mean amplitude: noiseless data are weighed as if they had this noise
_GRAZING = 0.03  # of the mean amplitude: a fainter speck between two dark fringes may be real
_OFFSET = 16  # variances of an amplitude, which is four photons: it covers read noise and empty pixels
_SORTED = 2**17  # pixels that are enough for a median


class Counts(Data):
    """Frames (K, ...) with a mean of about 1, NaN where unmeasured. `noise` is that of their square root."""

    frames: Array
    noise: Array

    @classmethod
    @partial(jax.jit, static_argnums=0)
    def of(cls, intensity: Array, noise: ArrayLike) -> tuple[Self, Array]:
        """Frames without their hot pixels, and the amplitude that was taken for 1. `noise` is a `Fit`'s."""
        amplitude, scale = Amplitudes.scale(intensity)
        # Hot pixels inflate the given noise, and fine speckle the curvature's median.
        lines = jnp.where(amplitude < 0, jnp.nan, amplitude).reshape(-1, amplitude.shape[-1])
        curvature = lines[:: (amplitude.size // _SORTED) | 1]
        level = jnp.fmin(noise, 1.48 / 6**0.5 * jnp.nanmedian(jnp.abs(jnp.diff(curvature, 2))))
        level = jnp.maximum(level, Amplitudes(amplitude).quantum / 2)
        frames = intensity / scale / scale
        frames = jnp.where(hot_pixels(frames, jnp.maximum(3 * level, _GRAZING)), jnp.nan, frames)
        mean = jnp.nanmean(jnp.maximum(frames, 0))
        return cls(frames / mean, jnp.maximum(level / jnp.sqrt(mean), QUIETEST)), scale * jnp.sqrt(mean)

    def misfit(self, prediction: Array) -> Array:
        offset = _OFFSET * self.noise**2
        measured = safe_sqrt(jnp.nan_to_num(self.frames) + offset)
        return jnp.where(jnp.isnan(self.frames), 0, jnp.sqrt(jnp.maximum(prediction + offset, offset / 4)) - measured)

    def residual(self, prediction: Array) -> Array:
        return safe_sqrt(abs2(self.misfit(prediction)).sum() / jnp.nansum(self.frames))


def hot_or_unmeasured(frame: np.ndarray) -> np.ndarray:
    """For one pattern on the host, whose noise is not known."""
    return np.isnan(Counts.of(frame[None], np.inf)[0].frames[0])

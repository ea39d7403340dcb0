"""Blurred images as data: frames in the corner of a periodic canvas, with white noise."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.backend.cores import stored
from phasejax.core.problem import Data
from phasejax.core.result import Result
from phasejax.core.verdict import Checks, Fit
from phasejax.detector.statistics import Statistics
from phasejax.inputs import Sizes, last_axes
from phasejax.optics.boundary import extend
from phasejax.optics.grids import abs2, outer, safe_sqrt

NOISE_MARGIN = 1.25  # regularisation leaves some of the signal in the misfit
MISFIT_FLOOR = 2e-3


class Images(Data):
    """Shots (K, ...) brought to the first one's exposure. Predictions are half spectra on the canvas.

    Attributes:
        weights: The inverse noise variances relative to `variance`, shaped to multiply the shots.
        variance: That of the cleanest shot.
        unit: The input intensity that is taken for 1.
    """

    frames: Array
    weights: Array
    variance: Array
    unit: Array
    canvas: Sizes

    @property
    def periodic(self) -> bool:
        return self.canvas == self.frames.shape[1:]

    @property
    def measured(self) -> Array:
        return outer([jnp.arange(size) < n for size, n in zip(self.canvas, self.frames.shape[1:], strict=True)])

    def extended(self) -> Array:
        """The shots with a first guess of what lies beyond the frame."""
        return self.frames if self.periodic else extend(self.frames, self.canvas)

    def crop(self, planes: Array) -> Array:
        return planes[(..., *map(slice, self.frames.shape[1:]))]

    def misfit(self, prediction: Array) -> Array:
        return self.crop(jnp.fft.irfftn(prediction, self.canvas, last_axes(len(self.canvas)))) - self.frames

    def mean_squared_misfit(self, prediction: Array) -> Array:
        """One value per shot; by Parseval's theorem where the frame is the whole canvas."""
        axes = last_axes(len(self.canvas))
        if not self.periodic:
            return abs2(self.misfit(prediction)).mean(axes)
        columns = np.arange(prediction.shape[-1])
        copies = np.where(2 * columns % self.canvas[-1], 2, 1).astype(np.float32)  # each stands for its mirror too
        squares = abs2((prediction - jnp.fft.rfftn(self.frames, axes=axes)) * (1 / math.prod(self.canvas)))
        return stored(squares * copies).sum(axes)


@jax.jit
def judge_images(obj: Array, frames: Array, misfit: Array, statistics: Statistics) -> Result:
    """Compare the mean squared `misfit`, in the statistics' unit, with the noise."""
    energy = lax.max(abs2(frames / statistics.unit).mean(), jnp.asarray(1e-20, frames.dtype))
    fit = Fit(safe_sqrt(misfit / energy), jnp.sqrt(abs2(statistics.noise).mean() / energy))
    return Result.of(obj, fit, check_images(fit))


def check_images(fit: Fit) -> Checks:
    return Checks(misfit=fit.within(NOISE_MARGIN, MISFIT_FLOOR))

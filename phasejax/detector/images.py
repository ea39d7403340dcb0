"""Blurred images as data: frames in the corner of a periodic canvas, with noise."""

import math
from typing import Any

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
_NEARLY = 1 - 1e-5  # scaling rounds a level


class Images(Data):
    """Shots (K, ...) brought to the first one's exposure. Predictions are half spectra on the canvas.

    Attributes:
        weights: The inverse noise variances relative to `variance`, shaped to multiply the shots.
        variance: That of the cleanest shot.
        unit: The input intensity that is taken for 1.
        valid: Which pixels count, if not all. The others hold a guess.
        camera: How each shot's noise grows with its level, and where it saturates, if that was estimated.
            It is shaped to multiply the shots.
    """

    frames: Array
    weights: Array
    variance: Array
    unit: Array
    canvas: Sizes
    valid: Array | None = None
    camera: Any = None

    @property
    def periodic(self) -> bool:
        """Whether every pixel of the canvas is measured, and counts alike."""
        return self.canvas == self.frames.shape[1:] and self.valid is None and self.camera is None

    @property
    def measured(self) -> Array:
        sides = list(zip(self.canvas, self.frames.shape[1:], strict=True))
        if self.valid is None:
            return outer([jnp.arange(size) < n for size, n in sides])
        return jnp.pad(self.valid, [(0, 0)] + [(0, size - n) for size, n in sides])

    def precision(self, level: Array) -> Array:
        """Each pixel's inverse variance at a level (K, ...), relative to its shot's."""
        return jnp.ones((), level.dtype) if self.camera is None else 1 / self.camera.relative(level)

    def unsaturated(self, shots: Array, predicted: Array) -> Array | bool:
        """A saturated pixel counts only against a prediction that is darker."""
        return self.camera is None or (shots < _NEARLY * self.camera.ceiling) | (predicted < shots)

    def extended(self) -> Array:
        """The shots with a first guess of what lies beyond the frame."""
        return self.frames if self.canvas == self.frames.shape[1:] else extend(self.frames, self.canvas)

    def crop(self, planes: Array) -> Array:
        return planes[(..., *map(slice, self.frames.shape[1:]))]

    def misfit(self, prediction: Array) -> Array:
        return self.crop(jnp.fft.irfftn(prediction, self.canvas, last_axes(len(self.canvas)))) - self.frames

    def squared_misfit(self, prediction: Array) -> Array:
        """Weighed by each pixel's precision, and scaled up for those that are not valid."""
        misfit = self.misfit(prediction)
        predicted = self.frames + misfit
        squares = abs2(misfit) * self.precision(predicted) * self.unsaturated(self.frames, predicted)
        return squares if self.valid is None else squares * self.valid / jnp.maximum(self.valid.mean(), 1e-6)

    def mean_squared_misfit(self, prediction: Array) -> Array:
        """One value per shot of periodic frames, by Parseval's theorem."""
        axes = last_axes(len(self.canvas))
        columns = np.arange(prediction.shape[-1])
        copies = np.where(2 * columns % self.canvas[-1], 2, 1).astype(np.float32)  # each stands for its mirror too
        squares = abs2((prediction - jnp.fft.rfftn(self.frames, axes=axes)) * (1 / math.prod(self.canvas)))
        return stored(squares * copies).sum(axes)


@jax.jit
def judge_images(obj: Array | None, frames: Array, misfit: Array, statistics: Statistics) -> Result:
    """Compare the mean squared `misfit`, in the statistics' unit, with the noise."""
    energy = lax.max(jnp.nanmean(jnp.minimum(abs2(frames / statistics.unit), 1)), jnp.asarray(1e-20, frames.dtype))
    fit = Fit(safe_sqrt(misfit / energy), jnp.sqrt(abs2(statistics.noise).mean() / energy))
    return Result.of(obj, fit, check_images(fit))


def check_images(fit: Fit) -> Checks:
    return Checks(misfit=fit.within(NOISE_MARGIN, MISFIT_FLOOR))

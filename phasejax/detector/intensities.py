"""Any measured values as data, with photon and read noise of unknown size."""

import math
from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from phasejax.core.problem import Data, Problem
from phasejax.core.verdict import Fit
from phasejax.detector.camera import fit_variance
from phasejax.optics.grids import abs2, safe_sqrt


class Intensities(Data):
    """Values in `unit`, their largest, whose variance is `gain` times their height above `base`, plus `floor`."""

    values: Array
    measured: Array
    unit: Array
    base: Array
    gain: Array
    floor: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        """From values that are NaN where unmeasured. The noise is read from their finest detail."""
        measured, peak = ~jnp.isnan(values), lax.stop_gradient(jnp.nanmax(jnp.abs(values)))
        unit = jnp.where(peak > 0, peak, 1)
        scaled = jnp.where(measured, values, 0) / unit
        blank = cls(scaled, measured, unit, lax.stop_gradient(jnp.nanmin(values)) / unit, 0 * unit, 1 + 0 * unit)
        return blank._with_noise_of(scaled, scaled)

    def relearned(self, prediction: Array, unknowns: int) -> Self:
        """With the noise of the misfit's finest detail, where that is less: the values' own detail may be signal."""
        predicted = jnp.where(self.measured, prediction / self.unit, 0)
        left = jnp.maximum(1 - unknowns / self.measured.sum(), 0.1)  # the share of the noise that a fit leaves
        other = self._with_noise_of((predicted - self.values) * lax.rsqrt(left), predicted)
        quieter = jnp.log(other._variance(self.values) / self._variance(self.values)).mean() < 0
        return self.replace(**{n: jnp.where(quieter, getattr(other, n), getattr(self, n)) for n in ("gain", "floor")})

    def _with_noise_of(self, signal: Array, level: Array) -> Self:
        """Fit the variance to the signal's finest detail."""
        detail, inner = _finest(lax.stop_gradient(signal), self.measured)
        height = jnp.maximum(lax.stop_gradient(level) - self.base, 0)[tuple(map(_middle, level.shape, detail.shape))]
        gain, floor = fit_variance(abs2(detail).ravel(), height.ravel(), inner.ravel(), False)
        return self.replace(gain=gain, floor=floor)

    def _variance(self, values: Array) -> Array:
        return self.gain * jnp.maximum(values - self.base, 0) + self.floor

    def misfit(self, prediction: Array) -> Array:
        # The difference of the two after the transform that makes their noise uniform.
        predicted = jnp.where(self.measured, prediction / self.unit, 0)
        return 2 * (predicted - self.values) / sum(jnp.sqrt(self._variance(v)) for v in (predicted, self.values))

    def _norm(self) -> Array:
        return jnp.sqrt(abs2(self.misfit(0 * self.values)).sum() + 1e-12)

    def residual(self, prediction: Array) -> Array:
        return safe_sqrt(abs2(self.misfit(prediction)).sum()) / self._norm()

    def fit(self, prediction: Array, problem: Problem) -> Fit:
        return Fit(self.residual(prediction), jnp.sqrt(self.measured.sum()) / self._norm())

    def contrast(self, prediction: Array) -> Array:
        """How far the prediction is from featureless, on the scale of `residual`."""
        flat = jnp.mean(prediction, where=self.measured)
        return self.replace(values=prediction * self.measured / self.unit).misfit(flat).std() * (
            math.sqrt(self.values.size) / self._norm()
        )


def _finest(signal: Array, measured: Array) -> tuple[Array, Array]:
    """Second differences along the last two long axes, scaled to keep white noise, and where they are measured."""
    for axis in [axis for axis, size in enumerate(signal.shape) if size >= 8][-2:]:
        signal = jnp.diff(signal, 2, axis) / math.sqrt(6)
        thirds = (lax.slice_in_dim(measured, k, k + signal.shape[axis], axis=axis) for k in range(3))
        measured = jnp.stack(list(thirds)).all(0)
    return signal, measured


def _middle(whole: int, part: int) -> slice:
    return slice((whole - part) // 2, (whole + part) // 2)

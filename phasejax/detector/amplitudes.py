"""Diffraction patterns as data. Photon noise is about the same in every pixel of an amplitude."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.core.problem import Data, Problem
from phasejax.core.verdict import Fit
from phasejax.inputs import last_axes
from phasejax.optics.grids import abs2, safe_sqrt, with_modulus

NOISE_MARGIN = 1.2  # a right answer scores 1; the rest allows for the scatter of the estimate and for clipped negatives
MISFIT_FLOOR = 3e-3  # what counts as a fit to noiseless data


class Amplitudes(Data):
    """Shots (K, ...) in the model's layout, scaled to a mean square of 1, and -1 where unmeasured."""

    amplitude: Array

    @staticmethod
    def scale(intensity: Array) -> tuple[Array, Array]:
        """The amplitudes of frames that are NaN where unmeasured, and the scale that was taken out of them."""
        measured = ~jnp.isnan(intensity)
        intensity = jnp.maximum(jnp.where(measured, intensity, 0), 0)
        peak = lax.stop_gradient(intensity.max())
        power = (intensity / peak).mean()
        return jnp.where(measured, safe_sqrt(intensity / peak / power), -1), jnp.sqrt(peak) * jnp.sqrt(power)

    @property
    def measured(self) -> Array:
        return self.amplitude >= 0

    @property
    def intensity(self) -> Array:
        """Zero where unmeasured."""
        return abs2(jnp.maximum(self.amplitude, 0))

    @property
    def contrast(self) -> Array:
        """How much the amplitudes vary, on the scale of `residual`."""
        return safe_sqrt(1 - jnp.maximum(self.amplitude, 0).sum() ** 2 / (self.measured.sum() * self.intensity.sum()))

    @property
    def quantum(self) -> Array:
        """The least amplitude above zero, which is one photon's in a frame with dark pixels."""
        least = jnp.where(self.amplitude > 0, self.amplitude, jnp.inf).min()
        return least * (self.amplitude == 0).any()

    def select(self, shots: tuple[int, ...]) -> Self:
        return self.replace(amplitude=self.amplitude[np.array(shots)])

    def project(self, prediction: Array) -> Array:
        """The nearest fields with the measured amplitudes; unmeasured pixels float."""
        return jnp.where(self.amplitude < 0, prediction, with_modulus(prediction, self.amplitude))

    def misfit(self, prediction: Array) -> Array:
        return jnp.where(self.amplitude < 0, 0, safe_sqrt(abs2(prediction)) - self.amplitude)

    def residual(self, prediction: Array) -> Array:
        return safe_sqrt(abs2(self.misfit(prediction)).sum() / self.intensity.sum())

    def fit(self, prediction: Array, problem: Problem) -> Fit:
        """Unmeasured pixels take the object's own prediction, so a beamstop adds no false noise."""
        misfit = self.misfit(prediction) / jnp.sqrt(self.intensity.sum())
        return Fit(self.residual(prediction), white_share(misfit, problem.model.noise_band(problem.prior.mask)))


def white_share(misfit: Array, band: Array) -> Array:
    """The norm of the white part of misfits (K, ...), from a `band` of their spectra that no object reaches."""
    axes = last_axes(misfit.ndim - 1)
    spectra = abs2(jnp.fft.rfftn(lax.stop_gradient(misfit), axes=axes))
    band = band[..., : spectra.shape[-1]]
    # A geometric mean, so that an object which outgrows its support is not taken for noise.
    logs = jnp.where(band, jnp.log(spectra + 1e-30), 0).sum(axes) / jnp.maximum(band.sum(), 1)
    return jnp.sqrt(jnp.exp(logs + np.euler_gamma).sum()) * band.any()

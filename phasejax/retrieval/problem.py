"""One item's data and knowledge, as the two projections that every method is built from."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.optics.grids import abs2, as_complex, safe_sqrt, scaled, with_modulus
from phasejax.optics.operators import Operator
from phasejax.retrieval.constraints import Constraint

NOISE_MARGIN = 1.2  # a right answer scores 1; the rest allows for the scatter of the estimate and for clipped negatives
MISFIT_FLOOR = 3e-3  # what counts as a fit to noiseless data


class Fit(NamedTuple):
    """An object's relative misfit to the measured amplitudes, and the share of it that is noise."""

    residual: Array
    noise: Array

    @property
    def consistent(self) -> Array:
        return self.residual <= jnp.hypot(NOISE_MARGIN * self.noise, MISFIT_FLOOR)


class Problem(NamedTuple):
    """Amplitudes are in the operator's layout, scaled to a mean square of 1, and -1 where unmeasured."""

    operator: Operator
    amplitude: Array
    support: Array
    constraint: Constraint

    @classmethod
    def of(cls, operator: Operator, intensity: Array, support: Array, constraint: Constraint) -> tuple[Self, Array]:
        """Pose centred frames (K, H, W), NaN where unmeasured. Also returns the scale taken out of the object."""
        measured = ~jnp.isnan(intensity)
        intensity = jnp.maximum(jnp.where(measured, intensity, 0), 0)
        peak = lax.stop_gradient(intensity.max())
        power = (intensity / peak).mean()
        amplitude = jnp.where(measured, safe_sqrt(intensity / peak / power), -1)
        return cls(operator, operator.arrange(amplitude, -1), support, constraint), jnp.sqrt(peak) * jnp.sqrt(power)

    def select(self, shots: tuple[int, ...]) -> Self:
        return self._replace(operator=self.operator.select(shots), amplitude=self.amplitude[np.array(shots)])

    def onto_data(self, fields: Array) -> Array:
        """The nearest fields with the measured amplitudes; unmeasured pixels float."""
        return jnp.where(self.amplitude < 0, fields, with_modulus(fields, self.amplitude))

    def back(self, fields: Array, unlit: Array | float = 0) -> Array:
        """The object that best explains the fields; pixels that get no light take `unlit`."""
        light = self.operator.illumination()
        lit = light > 1e-12 * light.max()
        return jnp.where(lit, scaled(self.operator.adjoint(fields), 1 / jnp.where(lit, light, 1)), unlit)

    def allowed(self, obj: Array) -> Array:
        """The nearest object that meets the support and the constraint."""
        return self.constraint.project(obj, self.support)

    def onto_object(self, fields: Array) -> Array:
        """The nearest fields that an allowed object can make."""
        return self.operator.forward(self.allowed(self.back(fields)))

    def misfit(self, fields: Array) -> Array:
        """Modulus less measured amplitude, zero where unmeasured, relative to the data's norm."""
        norm = jnp.sqrt(abs2(jnp.maximum(self.amplitude, 0)).sum())
        return jnp.where(self.amplitude < 0, 0, safe_sqrt(abs2(fields)) - self.amplitude) / norm

    def residual(self, fields: Array) -> Array:
        return safe_sqrt(abs2(self.misfit(fields)).sum())

    def fit(self, obj: Array, band: Array | None = None) -> Fit:
        """Split the misfit by its spectrum: noise is white, while a wrong object's is band-limited.

        Unmeasured pixels take the object's own prediction, so a beamstop adds no false noise.
        A loop saves time by passing the support's noise `band`.
        """
        fields = self.operator.forward(obj)
        spectra = abs2(jnp.fft.rfft2(lax.stop_gradient(self.misfit(fields))))
        band = (self.operator.noise_band(self.support) if band is None else band)[:, : spectra.shape[2]]
        # A geometric mean, so that an object which outgrows its support is not taken for noise.
        logs = jnp.where(band, jnp.log(spectra + 1e-30), 0).sum((1, 2)) / jnp.maximum(band.sum(), 1)
        noise = jnp.sqrt(jnp.exp(logs + np.euler_gamma).sum()) * band.any()
        return Fit(self.residual(fields), noise)

    def random_start(self, key: Array) -> Array:
        """The object behind the first shot's amplitudes with random phases, as in the paper."""
        first = self.select((0,))
        phases = jax.random.uniform(key, first.amplitude.shape, first.amplitude.dtype, 0, 2 * np.pi)
        return self.allowed(first.back(jnp.maximum(first.amplitude, 0) * jnp.exp(1j * phases)))

    def flat_start(self) -> Array:
        """A featureless object in the middle of the phase range, as bright as the data."""
        middle = np.exp(0.5j * sum(self.constraint.phase or (0, 0)))
        flat = as_complex(self.support.astype(self.amplitude.dtype)) * complex(middle)
        made = jnp.where(self.amplitude < 0, 0, abs2(self.operator.forward(flat))).sum()
        return flat * jnp.sqrt(abs2(jnp.maximum(self.amplitude, 0)).sum() / made)

"""Phase diversity: what an aberration leaves unexplained of shots that differ by known phases.

For a trial aberration the best object has a closed form (Gonsalves, 1982), so only the aberration is
unknown. The misfit is filtered first and cut to the frame's interior afterwards, so the scene beyond
the frame does not bias it.
"""

from typing import Annotated, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.core.problem import Data, Model
from phasejax.core.value import STATIC, Value
from phasejax.inputs import Shape, as_shape
from phasejax.metrics import locate_peak, shift_ramp
from phasejax.optics.grids import PLANE, abs2, half_radius, outer, taper
from phasejax.optics.imaging import smooth
from phasejax.optics.zernike import zernike


class Aberration(NamedTuple):
    """The unknowns: Zernike coefficients, and each shot's shift and exposure."""

    coefficients: Array
    shifts: Array
    log_exposures: Array


class Objective(Value):
    """The known optics. The pupil's `radius`, in cycles per pixel, shapes the weights, so it is not traced."""

    pupil: Array
    diversity: Array
    modes: tuple[int, ...]
    radius: Annotated[float, STATIC]

    def strides(self, size: int) -> list[int]:
        return [max(s for s in range(1, max(n // size, 1) + 1) if n % s == 0) for n in self.pupil.shape]

    def for_patch(self, size: int) -> Self:
        """For a patch of at least `size` a side: every s-th sample of the pupil is that of a patch s times smaller."""
        sampled = (
            ...,
            *(slice(n // 2 % s, None, s) for n, s in zip(self.pupil.shape, self.strides(size), strict=True)),
        )
        return self.replace(pupil=self.pupil[sampled], diversity=self.diversity[sampled])

    def basis(self) -> Array:
        rows, columns = self.pupil.shape
        return zernike((rows, columns), (self.radius * rows, self.radius * columns), self.modes)


class Interior(Data):
    """Nothing should be left unexplained where a patch is neither tapered nor much affected by the scene beyond."""

    def misfit(self, prediction: Array) -> Array:
        return _interior(prediction.shape[1:]) * prediction


class PhaseDiversity(Model):
    """One patch: its half spectra in units of their noise, and the optics on its frequency grid."""

    spectra: Array
    noise: Array
    weight: Array
    objective: Objective
    basis: Array

    @classmethod
    def of(cls, objective: Objective, frames: Array, size: int) -> Self:
        objective = objective.for_patch(size)
        patch, cutoff = as_shape(objective.pupil.shape), 2 * objective.radius
        part, window, radius = busiest(frames, patch), taper(patch, 0.15), half_radius(patch)
        rim = window <= np.quantile(window, 0.05)
        spectra = jnp.fft.rfft2((part - part[:, rim].mean(1)[:, None, None]) * window, norm="ortho")

        beyond = radius >= min(cutoff, np.quantile(radius, 0.9))
        noise = jnp.sqrt(abs2(spectra)[:, beyond].mean(1) + 1e-10 * abs2(spectra).mean(PLANE))[:, None, None]
        signal = jnp.maximum(smooth(jnp.minimum(abs2(spectra / noise).sum(0), 1e3), 3.0) - len(frames), 0)
        # The very lowest frequencies hold the background and the taper, and say nothing of the phase.
        band = (radius < cutoff) * -np.expm1(-((radius / (0.02 * cutoff)) ** 2))
        return cls(spectra / noise, noise, jnp.sqrt(signal / (1 + signal)) * band, objective, objective.basis())

    @property
    def shape(self) -> Shape:
        return as_shape(self.objective.pupil.shape)

    def forward(self, unknowns: Aberration) -> Array:
        """The shots less the best object's, weighted by frequency."""
        pupil = self.objective.pupil
        phase = jnp.tensordot(unknowns.coefficients, self.basis, 1, precision="highest") + self.objective.diversity
        spread = abs2(jnp.fft.ifft2(pupil * lax.complex(jnp.cos(phase), jnp.sin(phase))))
        ramps = jax.vmap(lambda shift: shift_ramp(self.shape, shift)[:, : self.weight.shape[1]])(unknowns.shifts)
        exposures = jnp.exp(unknowns.log_exposures)[:, None, None] * self.noise.min() / self.noise
        transfer = jnp.fft.rfft2(spread * (exposures * pupil.size / abs2(pupil).sum())) * ramps
        obj = sum(transfer.conj() * self.spectra) / (sum(abs2(transfer)) + 1e-7)
        return jnp.fft.irfft2(self.weight * (self.spectra - transfer * obj), self.shape, norm="ortho")

    def rough_shifts(self) -> Array:
        """Each shot's offset from the first, from the coarse detail that any aberration leaves in place."""
        radius = half_radius(self.shape)
        coarse = radius * np.exp(-((radius / (0.15 * self.objective.radius)) ** 2))
        cross = self.spectra * self.spectra[0].conj() * coarse
        return jax.vmap(locate_peak)(jnp.fft.fft2(jnp.fft.irfft2(cross / jnp.abs(cross).max(), self.shape)))[0]

    def mended(self, guess: Aberration) -> Self:
        """Bring the border in line with the optics, so that its misfit no longer leaks into the interior."""

        def step(_: int, model: Self) -> Self:
            border = ~_interior(model.shape) * model.forward(guess)
            return model.replace(spectra=model.spectra - jnp.fft.rfft2(border, norm="ortho"))

        return lax.fori_loop(0, 8, step, self)

    def excess(self, guess: Aberration) -> Array:
        """The misfit over the noise, at least 1, in the ring of frequencies where it is worst."""
        spectra = jnp.fft.rfft2(Interior().misfit(self.forward(guess)), norm="ortho")
        power = abs2(spectra).sum(0) / (len(spectra) - 1)
        rings = np.rint(half_radius(self.shape) * 32).astype(np.int32).ravel()
        counts = np.maximum(np.bincount(rings), 1).astype(np.float32)
        return jnp.sqrt(jnp.maximum((jax.ops.segment_sum(power.ravel(), rings, len(counts)) / counts).max(), 1))

    def without_haze(self, guess: Aberration) -> Self:
        """Where the misfit exceeds the noise, discount the low frequencies, in which out-of-focus light lies."""
        haze = np.exp(-((half_radius(self.shape) / (0.25 * self.objective.radius)) ** 2))
        return self.replace(weight=self.weight * (1 - haze * (1 - self.excess(guess) ** -2)))


def _interior(shape: tuple[int, ...]) -> np.ndarray:
    return outer(np.abs(np.arange(n) - (n - 1) / 2) < 0.41 * n for n in shape)


def busiest(frames: Array, patch: Shape) -> Array:
    """The patch of the shots with the most detail near its middle."""
    if patch == frames.shape[1:]:
        return frames
    detail = smooth(abs2(frames[0] - smooth(frames[0], 4.0)), min(patch) / 6)
    centre = jnp.unravel_index(detail.argmax(), detail.shape)
    top, left = (jnp.maximum(middle - size // 2, 0) for middle, size in zip(centre, patch, strict=True))
    return lax.dynamic_slice(frames, (0, top, left), (len(frames), *patch))

"""Weighted Gerchberg-Saxton (Di Leonardo, Ianni and Ruocco, Optics Express 15, 1913)."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.backend.cores import stored, totals
from phasejax.core.method import Method
from phasejax.core.problem import Problem
from phasejax.models.modulated import Modulated
from phasejax.optics.grids import abs2, phasor, quantised, scaled, with_modulus


class Weighing(NamedTuple):
    """`wanted` holds the weights, with the phases that the far field is given."""

    wave: Array
    wanted: Array
    steps: Array


class WGS(Method):
    """Weighted Gerchberg-Saxton, for `design_hologram`: it asks for more light wherever too little arrives.

    From half-way the spots' phases are held, so that the weights settle (Kim et al., Optics Letters 44, 3178).

    Attributes:
        feedback: The power of each shortfall that goes into its weight. Zero is plain Gerchberg-Saxton.
        levels: Over the steps, ever more of the pixels snap to so many levels.
    """

    iterations: int = 40
    feedback: float = 0.8
    levels: int | None = None

    needs: ClassVar[type] = Modulated

    def begin(self, problem: Problem, start: Array) -> Weighing:
        return Weighing(phasor(start), problem.data.amplitude + 0j, jnp.zeros((), start.dtype))

    def step(self, problem: Problem, state: Weighing) -> Weighing:
        lens, amplitude, signal = problem.model.lens, problem.data.amplitude, problem.data.signal
        far, progress = lens.forward(state.wave)[0], (state.steps + 1) / self.iterations
        light = stored(abs2(far) + 1e-30)
        share, power = totals(jnp.where(amplitude > 0, light, 0), abs2(state.wanted))
        gain = jnp.clip(share * amplitude**2 / light, 0.25, 4) ** (self.feedback / 2) * lax.rsqrt(power)
        turned = scaled(far, jnp.sqrt(abs2(state.wanted) / light))
        wanted = stored(scaled(jnp.where(progress > 0.5, state.wanted, turned), gain))
        wave = with_modulus(lens.invert((wanted + scaled(far, 1 - signal))[None], 1))
        return Weighing(self._snapped(wave, progress), wanted, state.steps + 1)

    def _snapped(self, wave: Array, progress: Array) -> Array:
        if self.levels is None:
            return wave
        level = phasor(quantised(jnp.angle(wave), self.levels))
        near = (level.conj() * wave).real >= jnp.cos(np.pi / self.levels * jnp.minimum(1.5 * progress, 1.01))
        return jnp.where(near, level, wave)

    def estimate(self, problem: Problem, state: Weighing) -> Array:
        return jnp.angle(state.wave)

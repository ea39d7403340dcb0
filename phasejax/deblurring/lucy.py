"""Richardson-Lucy: the maximum-likelihood iteration for photon noise."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.deblurring.methods import Method
from phasejax.deblurring.problem import Estimate, Problem


@dataclass(frozen=True)
class RichardsonLucy(Method):
    """The result is non-negative and keeps the flux. Negative pixels count as zero.

    Attributes:
        iterations: Stopping early is this method's regularisation. Default: as many as the estimated
            noise and object spectrum bear, which has no reverse-mode gradient.
        background: A level in the first shot's unit that was added after the blur.
        accelerate: Use Nesterov's momentum: n iterations then do the work of about n^2 / 8 plain ones.
    """

    iterations: int | None = None
    background: float = 0.0
    accelerate: bool = True

    def solve(self, problem: Problem, start: Array | None) -> Estimate:
        background = self.background / problem.unit
        shots = jnp.maximum(problem.extended(), 0)
        data = shots * problem.measured
        # The light that each object pixel sends into the frames. Pixels that send none stay as they are.
        lit = jnp.broadcast_to(problem.measured, shots.shape).astype(shots.dtype)
        reach = problem.weights.sum() if problem.periodic else problem.image(problem.adjoint(lit))
        slack = jnp.maximum(1e-3 * problem.weights.sum() - reach, 0)
        scale = 1 / (reach + slack)

        @jax.checkpoint
        def step(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            obj, previous = carry
            ahead = jnp.maximum(obj + index / (index + 3) * (obj - previous), obj / 4) if self.accelerate else obj
            model = jnp.maximum(problem.forward(jnp.fft.rfft2(ahead)) + background, 1e-6)
            return ahead * jnp.maximum(problem.image(problem.adjoint(data / model)) + slack, 0) * scale, obj

        flat = jnp.full(problem.canvas, jnp.maximum(shots.mean() - background, 1e-6))
        obj = flat if start is None else jnp.maximum(start, 1e-6)
        count = self._bearable(problem) if self.iterations is None else self.iterations
        return Estimate.of(lax.fori_loop(0, count, step, (obj, obj))[0])

    def _bearable(self, problem: Problem) -> Array:
        """The count with the least expected error, taking each iteration for a step of Landweber's."""
        counts = np.geomspace(2, 150 if self.accelerate else 1000, 24).astype(np.int32)
        work = (counts + counts**2 / 8 if self.accelerate else counts).astype(np.float32)[:, None, None]
        coverage, power = (a[1::3, 1::3] for a in (problem.coverage + 1e-12, problem.power))
        restored = -jnp.expm1(-work * coverage / problem.weights.sum())
        error = (1 - restored) ** 2 * power + restored**2 * problem.variance / coverage
        return jnp.asarray(counts)[error.sum((1, 2)).argmin()]

"""The default for a known support: roam and polish until the noise explains the misfit."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from phasejax.checks import require
from phasejax.retrieval.methods import RAAR, FastER, Method, Run
from phasejax.retrieval.problem import Fit, Problem


@dataclass(frozen=True)
class Search(Method):
    """Repeat `roam`, try `polish` on a copy after each round, and keep the best object.

    It stops once the misfit is down to the noise, or is consistent with it and no longer falls. So
    only hard items use up the `iterations`. Having no fixed length, it has no reverse-mode gradient.
    """

    roam: Method = RAAR(20, 0.98)
    polish: Method = FastER(10, 0.7)

    def __post_init__(self) -> None:
        super().__post_init__()
        round_length = self.roam.iterations + self.polish.iterations
        require(self.iterations >= round_length > 0, f"Search needs at least one round of {round_length} iterations")
        require(not (self.shrinkwrap or self.tolerance), "Search takes neither shrinkwrap nor tolerance")

    def run(self, problem: Problem, obj: Array, record: bool = False) -> Run:
        problem = self.staged(problem)
        band = problem.operator.noise_band(problem.support)
        length = self.roam.iterations + self.polish.iterations

        def one_round(carry: tuple) -> tuple:
            index, state, best, residual, _, history = carry
            state, roamed = self.roam.iterate(problem, state, self.roam.iterations, record)
            candidate = self.polish.run(problem, self.roam.estimate(problem, state), record)
            fit = problem.fit(candidate.object, band)
            history = lax.dynamic_update_slice(history, jnp.concatenate([roamed, candidate.history]), (index * length,))
            best = jnp.where(fit.residual < residual, candidate.object, best)
            done = _is_down_to_noise(fit) | fit.consistent & (fit.residual > 0.97 * residual)
            return index + 1, state, best, jnp.minimum(fit.residual, residual), done, history

        first = problem.allowed(obj)
        fit = problem.fit(first, band)
        history = self.unstarted(problem, obj, record).history
        carry = (0, self.roam.begin(problem, obj), first, fit.residual, _is_down_to_noise(fit), history)
        carry = lax.while_loop(lambda c: (c[0] < self.iterations // length) & ~c[4], one_round, carry)
        return Run(carry[2], problem.support, carry[5])


def _is_down_to_noise(fit: Fit) -> Array:
    return fit.residual <= jnp.hypot(fit.noise, 7e-4)

"""The default for a known support: roam and polish until the noise explains the misfit."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from phasejax.core.method import Review, State
from phasejax.core.problem import Problem
from phasejax.detector.amplitudes import MISFIT_FLOOR, NOISE_MARGIN
from phasejax.inputs import require
from phasejax.methods.projections import RAAR, FastER, Projection

_EXACT = 7e-4  # a misfit that float32 and a short polish do not get far below
_STALLED = 0.97  # a round that keeps this share of the best misfit has gained nothing
_FEW_ROUNDS = 4  # which are enough for most items


class _Searching(NamedTuple):
    roaming: State
    candidate: Array
    best: Array
    residual: Array


class Search(Projection):
    """Repeat `roam`, try `polish` on a copy after each round, and keep the best object.

    It stops once the misfit is down to the noise, or is consistent with it and no longer falls. So
    only hard items use up the `iterations`. Having no fixed length, it has no reverse-mode gradient.
    """

    roam: Projection = RAAR(20, 0.98)
    polish: Projection = FastER(10, 0.7)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.iterations >= self._round > 0, f"Search needs at least one round of {self._round} iterations")
        require(self.shrinkwrap is self.tolerance is None, "Search takes neither shrinkwrap nor tolerance")

    @property
    def _round(self) -> int:
        return self.roam.iterations + self.polish.iterations

    def hurried(self) -> Self:
        """The same search, given up early."""
        return self.replace(iterations=min(self.iterations, _FEW_ROUNDS * self._round))

    @property
    def stops_early(self) -> bool:
        return True

    def block(self, problem: Problem) -> int:
        return self._round

    def begin(self, problem: Problem, start: Array) -> _Searching:
        first = problem.allowed(start)
        return _Searching(self.roam.begin(problem, start), first, first, problem.residual(first))

    def is_solved(self, problem: Problem, state: _Searching) -> Array:
        return problem.fit(state.best).within(1, _EXACT)

    def advance(self, problem: Problem, state: _Searching, count: int, record: int) -> tuple[State, Array | None]:
        if count < self._round:
            return state, None
        stage = self.staged(problem)
        roaming, roamed = self.roam.advance(stage, state.roaming, self.roam.iterations, record)
        polished = self.polish.run(stage, self.roam.estimate(stage, roaming), record)
        residuals = [part for part in (roamed, polished.history) if part is not None]
        return state._replace(roaming=roaming, candidate=polished.object), jnp.concatenate(
            residuals
        ) if record else None

    def review(self, problem: Problem, state: _Searching, before: Review, progress: ArrayLike) -> Review:
        fit = self.staged(problem).fit(state.candidate)
        stalled = fit.within(NOISE_MARGIN, MISFIT_FLOOR) & (fit.residual > _STALLED * state.residual)
        best = jnp.where(fit.residual < state.residual, state.candidate, state.best)
        state = state._replace(best=best, residual=jnp.minimum(fit.residual, state.residual))
        return Review(state, before.prior, fit.within(1, _EXACT) | stalled)

    def estimate(self, problem: Problem, state: _Searching) -> Array:
        return state.best

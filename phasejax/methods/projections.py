"""Phase retrieval by projections: each method is one step over a problem's `onto_data` and `onto_object`."""

from dataclasses import KW_ONLY
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from phasejax.core.method import Method, Review, State
from phasejax.core.problem import Problem
from phasejax.models.diffraction import Diffraction
from phasejax.optics.grids import abs2, scaled
from phasejax.priors.constraints import Constraint
from phasejax.priors.shrinkwrap import Shrinkwrap

_CHECK_EVERY = 10


class Projection(Method):
    """One stage of a reconstruction.

    Attributes:
        iterations: How many steps to take.
        shots: Use only these shots, by index.
        constraint: Replaces the call's constraint during this stage.
        shrinkwrap: Updates the support during this stage; later stages inherit the result.
        tolerance: Stop once ten steps move the object by less than this fraction.
            Such a stage has no fixed length and so no reverse-mode gradient.
    """

    needs: ClassVar[type] = Diffraction

    iterations: int
    _: KW_ONLY
    shots: tuple[int, ...] | None = None
    constraint: Constraint | None = None
    shrinkwrap: Shrinkwrap | None = None
    tolerance: float | None = None

    def unconstrained(self, problem: Problem, state: State) -> Array:
        """The object that the data ask for, before the support is applied."""
        return problem.wanted(self.estimate(problem, state))

    def staged(self, problem: Problem) -> Problem:
        stage = problem if self.shots is None else problem.select(self.shots)
        return stage.replace(prior=stage.prior.replace(constraint=self.constraint or stage.prior.constraint))

    @property
    def stops_early(self) -> bool:
        return self.tolerance is not None

    def block(self, problem: Problem) -> int:
        return self.shrinkwrap.every if self.shrinkwrap else _CHECK_EVERY * self.stops_early

    def review(self, problem: Problem, state: State, before: Review, progress: ArrayLike) -> Review:
        stage, review = self.staged(problem.replace(prior=before.prior)), before._replace(state=state)
        if self.tolerance is not None:
            now, earlier = self.estimate(stage, state), self.estimate(stage, before.state)
            review = review._replace(finished=abs2(now - earlier).sum() <= self.tolerance**2 * abs2(now).sum())
        if self.shrinkwrap:
            mask = self.shrinkwrap.update(self.unconstrained(stage, state), progress, problem.prior.mask.sum())
            review = review._replace(prior=before.prior.replace(mask=mask))
        return review


class ER(Projection):
    """Error reduction on all shots at once: project onto the data, then onto the object's constraints."""

    def step(self, problem: Problem, state: Array) -> Array:
        return problem.allowed(problem.wanted(state))


class GS(Projection):
    """Gerchberg-Saxton: each iteration is one sweep of error reduction through the shots in turn."""

    def step(self, problem: Problem, state: Array) -> Array:
        for shot in range(len(problem.data.amplitude)):
            state = problem.allowed(problem.select((shot,)).wanted(state))
        return state


class _Moving(NamedTuple):
    now: Array
    previous: Array


class FastER(Projection):
    """Error reduction with momentum, the quickest way to finish from close by."""

    momentum: float = 0.9

    def begin(self, problem: Problem, start: Array) -> _Moving:
        return _Moving(start, start)

    def step(self, problem: Problem, state: _Moving) -> _Moving:
        ahead = state.now + scaled(state.now - state.previous, self.momentum)
        return _Moving(problem.allowed(problem.wanted(ahead)), state.now)

    def estimate(self, problem: Problem, state: _Moving) -> Array:
        return state.now


class Poisson(Projection):
    """Maximum-likelihood refinement for low counts, where fitting amplitudes is biased.

    Each step is a projected gradient step on the Poisson likelihood, damped where the model is
    much darker than the data. It needs no photon count. Run it last, from a good estimate.
    """

    def step(self, problem: Problem, state: Array) -> Array:
        fields = problem.model.forward(state)
        pull = jnp.where(problem.data.measured, (problem.data.intensity - abs2(fields)) / (abs2(fields) + 1e-12), 0)
        return problem.allowed(state + problem.model.invert(fields * jnp.minimum(pull, 8)) / 4)


class _Reflecting(Projection):
    """Methods that roam between the two sets; their state is a field on the detector for each shot."""

    def begin(self, problem: Problem, start: Array) -> Array:
        return problem.model.forward(start)

    def unconstrained(self, problem: Problem, state: Array) -> Array:
        return problem.model.invert(problem.onto_data(state))

    def estimate(self, problem: Problem, state: Array) -> Array:
        return problem.allowed(self.unconstrained(problem, state))


class HIO(_Reflecting):
    """Fienup's hybrid input-output with feedback `beta`, on any number of shots."""

    beta: float = 0.9

    def step(self, problem: Problem, state: Array) -> Array:
        beyond = scaled(problem.onto_data(state), 1 + self.beta) - state
        return scaled(state - scaled(beyond, self.beta), 1 / (1 + self.beta)) + problem.onto_object(beyond)


class RAAR(_Reflecting):
    """Luke's relaxed averaged alternating reflections; a lower `beta` roams less and bears more noise."""

    beta: float = 0.95

    def step(self, problem: Problem, state: Array) -> Array:
        reflected = scaled(problem.onto_data(state), 2) - state
        return scaled(state + reflected, 0.5) + scaled(problem.onto_object(reflected) - reflected, self.beta)


class DifferenceMap(_Reflecting):
    """Elser's difference map with step `beta` and the standard inner steps of 1 / beta."""

    beta: float = 0.9

    def step(self, problem: Problem, state: Array) -> Array:
        beyond_data = state + (1 + 1 / self.beta) * (problem.onto_data(state) - state)
        toward_object = state + (1 - 1 / self.beta) * (problem.onto_object(state) - state)
        return state + self.beta * (problem.onto_object(beyond_data) - problem.onto_data(toward_object))

"""Iterative methods: each is one step written over a problem's two projections."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.checks import require
from phasejax.optics.grids import abs2, scaled
from phasejax.retrieval.constraints import Constraint
from phasejax.retrieval.problem import Problem
from phasejax.retrieval.shrinkwrap import Shrinkwrap

_CHECK_EVERY = 10


class Run(NamedTuple):
    """Where a stage ended, and the residual after each of its steps if those were recorded."""

    object: Array
    support: Array
    history: Array


@dataclass(frozen=True)
class Method:
    """One stage of a reconstruction.

    Attributes:
        iterations: How many steps to take.
        shots: Use only these shots, by index.
        constraint: Replaces the call's constraint during this stage.
        shrinkwrap: Updates the support during this stage; later stages inherit the result.
        tolerance: Stop once ten steps move the object by less than this fraction.
            Such a stage has no fixed length and so no reverse-mode gradient.
    """

    iterations: int
    _: KW_ONLY
    shots: tuple[int, ...] | None = None
    constraint: Constraint | None = None
    shrinkwrap: Shrinkwrap | None = None
    tolerance: float | None = None

    def __post_init__(self) -> None:
        require(
            isinstance(self.iterations, int | np.integer) and self.iterations >= 0,
            f"iterations must be a whole number, zero or more, found {self.iterations!r}",
        )
        if self.shots is not None:
            object.__setattr__(self, "shots", tuple(self.shots))

    def begin(self, problem: Problem, obj: Array) -> Any:
        """The loop's state for a starting object."""
        return obj

    def step(self, problem: Problem, state: Any) -> Any:
        raise NotImplementedError

    def estimate(self, problem: Problem, state: Any) -> Array:
        """The allowed object that the state stands for."""
        return state

    def unconstrained(self, problem: Problem, state: Any) -> Array:
        """The object that the data ask for, before the support is applied."""
        return problem.back(problem.onto_data(problem.operator.forward(self.estimate(problem, state))))

    def staged(self, problem: Problem) -> Problem:
        """The problem as this stage sees it."""
        stage = problem if self.shots is None else problem.select(self.shots)
        return stage._replace(constraint=self.constraint or problem.constraint)

    def iterate(self, problem: Problem, state: Any, count: int, record: bool) -> tuple[Any, Array]:
        """Take `count` steps; return the state and the residual after each (empty unless `record`)."""
        stage = self.staged(problem)

        # Recomputing a step in the backward pass stores one state per step instead of a dozen arrays.
        @partial(jax.checkpoint, prevent_cse=False)
        def body(state: Any, _: None) -> tuple[Any, Array | None]:
            state = self.step(stage, state)
            return state, problem.residual(problem.operator.forward(self.estimate(stage, state))) if record else None

        state, residuals = lax.scan(body, state, length=count) if count else (state, None)
        return state, jnp.zeros(0, problem.amplitude.dtype) if residuals is None else residuals

    def run(self, problem: Problem, obj: Array, record: bool = False) -> Run:
        """Run the stage from `obj`, in blocks between which the support and convergence are looked at."""
        block = self.shrinkwrap.every if self.shrinkwrap else _CHECK_EVERY if self.tolerance else 0
        blocks = self.iterations // block if block else 0

        def one_block(carry: tuple) -> tuple:
            index, state, (previous, support, history), _ = carry
            now, current, settled = problem._replace(support=support), previous, jnp.array(False)
            state, residuals = self.iterate(now, state, block, record)
            if self.tolerance:
                current = self.estimate(self.staged(now), state)
                settled = abs2(current - previous).sum() <= self.tolerance**2 * abs2(current).sum()
            if self.shrinkwrap:
                free = self.unconstrained(self.staged(now), state)
                support = self.shrinkwrap.update(free, index / max(blocks - 1, 1), problem.support.sum())
            history = lax.dynamic_update_slice(history, residuals, (index * block,))
            return index + 1, state, Run(current, support, history), settled

        carry = (0, self.begin(self.staged(problem), obj), self.unstarted(problem, obj, record), jnp.array(False))
        if blocks and self.tolerance:
            carry = lax.while_loop(lambda c: (c[0] < blocks) & ~c[-1], one_block, carry)
        elif blocks:
            carry = lax.fori_loop(0, blocks, lambda _, c: one_block(c), carry)
        done, state, (_, support, history), _ = carry
        problem = problem._replace(support=support)
        state, residuals = self.iterate(problem, state, self.iterations - blocks * block, record)
        history = lax.dynamic_update_slice(history, residuals, (done * block,))
        return Run(self.estimate(self.staged(problem), state), support, history)

    def unstarted(self, problem: Problem, obj: Array, record: bool) -> Run:
        return Run(obj, problem.support, jnp.full(self.iterations if record else 0, jnp.nan, problem.amplitude.dtype))


def run_stages(methods: Sequence[Method], problem: Problem, run: Run, record: bool) -> Run:
    """Continue a run with methods in order, each from the object and support that the last one left."""
    for method in methods:
        stage = method.run(problem._replace(support=run.support), run.object, record)
        run = stage._replace(history=jnp.concatenate([run.history, stage.history]))
    return run


def _reduce_error(problem: Problem, obj: Array) -> Array:
    return problem.allowed(problem.back(problem.onto_data(problem.operator.forward(obj)), unlit=obj))


@dataclass(frozen=True)
class ER(Method):
    """Error reduction on all shots at once: project onto the data, then onto the object's constraints."""

    def step(self, problem: Problem, state: Array) -> Array:
        return _reduce_error(problem, state)


@dataclass(frozen=True)
class GS(Method):
    """Gerchberg-Saxton: each iteration is one sweep of error reduction through the shots in turn."""

    def step(self, problem: Problem, state: Array) -> Array:
        for shot in range(len(problem.amplitude)):
            state = _reduce_error(problem.select((shot,)), state)
        return state


@dataclass(frozen=True)
class FastER(Method):
    """Error reduction with momentum, the quickest way to finish from close by."""

    momentum: float = 0.9

    def begin(self, problem: Problem, obj: Array) -> tuple[Array, Array]:
        return obj, obj

    def step(self, problem: Problem, state: tuple[Array, Array]) -> tuple[Array, Array]:
        obj, previous = state
        return _reduce_error(problem, obj + self.momentum * (obj - previous)), obj

    def estimate(self, problem: Problem, state: tuple[Array, Array]) -> Array:
        return state[0]


@dataclass(frozen=True)
class Poisson(Method):
    """Maximum-likelihood refinement for low counts, where fitting amplitudes is biased.

    Each step is a projected gradient step on the Poisson likelihood, damped where the model is
    much darker than the data. It needs no photon count. Run it last, from a good estimate.
    """

    def step(self, problem: Problem, state: Array) -> Array:
        fields = problem.operator.forward(state)
        model, data = abs2(fields), problem.amplitude**2
        pull = jnp.where(problem.amplitude < 0, 0, (data - model) / (model + 1e-12))
        return problem.allowed(state + problem.back(fields * jnp.minimum(pull, 8)) / 4)


@dataclass(frozen=True)
class _Reflecting(Method):
    """Methods that roam between the two sets; their state is a field on the detector for each shot."""

    def begin(self, problem: Problem, obj: Array) -> Array:
        return problem.operator.forward(obj)

    def unconstrained(self, problem: Problem, state: Array) -> Array:
        return problem.back(problem.onto_data(state))

    def estimate(self, problem: Problem, state: Array) -> Array:
        return problem.allowed(self.unconstrained(problem, state))


@dataclass(frozen=True)
class HIO(_Reflecting):
    """Fienup's hybrid input-output with feedback `beta`, on any number of shots."""

    beta: float = 0.9

    def step(self, problem: Problem, state: Array) -> Array:
        beyond = scaled(problem.onto_data(state), 1 + self.beta) - state
        return scaled(state - scaled(beyond, self.beta), 1 / (1 + self.beta)) + problem.onto_object(beyond)


@dataclass(frozen=True)
class RAAR(_Reflecting):
    """Luke's relaxed averaged alternating reflections; a lower `beta` roams less and bears more noise."""

    beta: float = 0.95

    def step(self, problem: Problem, state: Array) -> Array:
        reflected = scaled(problem.onto_data(state), 2) - state
        return scaled(state + reflected, 0.5) + scaled(problem.onto_object(reflected) - reflected, self.beta)


@dataclass(frozen=True)
class DifferenceMap(_Reflecting):
    """Elser's difference map with step `beta` and the standard inner steps of 1 / beta."""

    beta: float = 0.9

    def step(self, problem: Problem, state: Array) -> Array:
        beyond_data = state + (1 + 1 / self.beta) * (problem.onto_data(state) - state)
        toward_object = state + (1 - 1 / self.beta) * (problem.onto_object(state) - state)
        return state + self.beta * (problem.onto_object(beyond_data) - problem.onto_data(toward_object))

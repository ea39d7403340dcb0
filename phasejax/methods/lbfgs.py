"""L-BFGS with one gradient per step: a step that fails to descend is shortened, and tried again by the next.

Optax's version searches along each line in a loop of its own, which has no reverse-mode gradient.
"""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.core.method import Review
from phasejax.core.problem import Problem, Unknowns
from phasejax.methods.descent import Descending, Descent, Place, natural_units

_PAIRS = 10
_SUFFICIENT = 1e-4  # Armijo's share of the promised decrease


class _Memory(NamedTuple):
    """The last changes of position and gradient, in a ring. A `length` of zero asks for a fresh gradient."""

    gradient: Array
    direction: Array
    length: Array
    moves: Array
    changes: Array
    weights: Array
    written: Array
    scale: Array


class LBFGS(Descent):
    """The quasi-Newton method L-BFGS, on unknowns that it scales itself.

    Attributes:
        iterations: How many gradients to take.
        tolerance: Stop once ten steps change the loss by less than this fraction.
            Such a stage has no fixed length and so no reverse-mode gradient.
        units: A typical step of each unknown, in place of the one that is estimated. Zero holds it fixed.
    """

    iterations: int = 300
    _: KW_ONLY
    tolerance: float | None = None
    units: Unknowns = None

    def units_for(self, problem: Problem, start: Unknowns) -> Unknowns:
        return natural_units(problem, start) if self.units is None else self.units

    def memory(self, problem: Problem, start: Unknowns, vector: Array) -> _Memory:
        pairs, zero = jnp.zeros((_PAIRS, len(vector)), vector.dtype), jnp.zeros((), vector.dtype)
        return _Memory(vector, vector, zero, pairs, pairs, pairs[:, 0], jnp.array(0), zero + 1)

    def retethered(self, state: Descending, place: Place) -> Descending:
        # Moving the anchor leaves the curvature as it was, so the pairs stay.
        return state._replace(place=place, memory=state.memory._replace(length=0 * state.memory.length))

    def step(self, problem: Problem, state: Descending) -> Descending:
        memory = state.memory
        move, fresh = memory.length * memory.direction, memory.length == 0
        value, gradient = jax.value_and_grad(self.objective, 2)(problem, state.place, state.vector + move)
        promised = _dot(memory.gradient, move)
        accepted = jnp.isfinite(_dot(gradient, gradient)) & (fresh | (value <= state.value + _SUFFICIENT * promised))
        gradient = jnp.where(accepted, gradient, memory.gradient)
        memory = _remember(memory, move, gradient - memory.gradient)._replace(gradient=gradient)
        direction = _direction(memory)
        # No step may promise more than the whole loss. After a failure, a parabola says how far to go.
        full = jnp.minimum(2 * jnp.abs(value) / jnp.maximum(-_dot(gradient, direction), 1e-30), 1)
        shorter = jnp.clip(jnp.nan_to_num(promised / (2 * (promised + state.value - value))), 0.1, 0.5)
        length = lax.stop_gradient(jnp.where(accepted, full, shorter * memory.length))
        vector, value = jnp.where(accepted, state.vector + move, state.vector), jnp.where(accepted, value, state.value)
        return Descending(state.place, vector, value, memory._replace(direction=direction, length=length))

    @property
    def stops_early(self) -> bool:
        return self.tolerance is not None

    def review(self, problem: Problem, state: Descending, before: Review, progress: ArrayLike) -> Review:
        review = super().review(problem, state, before, progress)
        if self.tolerance is None:
            return review
        return review._replace(finished=jnp.abs(before.state.value - state.value) <= self.tolerance * state.value)


def _remember(memory: _Memory, move: Array, change: Array) -> _Memory:
    """Keep a pair if it shows the loss to curve upwards."""
    curvature, size, slot = _dot(move, change), _dot(change, change), memory.written % _PAIRS
    kept = (curvature > 1e-12) & (curvature > 1e-8 * size)
    curvature, size = jnp.where(kept, curvature, 1), jnp.where(kept, size, 1)
    rings = zip((memory.moves, memory.changes, memory.weights), (move, change, 1 / curvature), strict=True)
    moves, changes, weights = (ring.at[slot].set(jnp.where(kept, new, ring[slot])) for ring, new in rings)
    scale = jnp.where(kept, curvature / size, memory.scale)
    return memory._replace(moves=moves, changes=changes, weights=weights, written=memory.written + kept, scale=scale)


def _direction(memory: _Memory) -> Array:
    """Nocedal's two loops."""

    def inwards(vector: Array, slot: Array) -> tuple[Array, Array]:
        share = memory.weights[slot] * _dot(memory.moves[slot], vector)
        return vector - share * memory.changes[slot], share

    def outwards(vector: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        slot, share = pair
        return vector + (share - memory.weights[slot] * _dot(memory.changes[slot], vector)) * memory.moves[slot], None

    oldest_first = (memory.written + jnp.arange(_PAIRS)) % _PAIRS
    vector, shares = lax.scan(inwards, -memory.gradient, oldest_first, reverse=True)
    return lax.scan(outwards, memory.scale * vector, (oldest_first, shares))[0]


def _dot(first: Array, second: Array) -> Array:
    return jnp.vdot(first, second, precision="highest")

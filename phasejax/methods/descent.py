"""Gradient descent on any model: the unknowns' scales, and the splitting that lets any prior take part.

A prior's `prox` enters by ADMM. Between two reviews the unknowns are tethered to an anchor, and each
review moves the anchor. So the optimiser only ever sees a smooth loss.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from phasejax.core.method import Method, Review, State
from phasejax.core.problem import Problem, Unknowns
from phasejax.optics.grids import abs2, scaled

_REVIEW_EVERY = 10
_TETHER = 0.3  # of the data's mean curvature: less, since the prior matters where the data are weak
_PROBES = 12  # a scale is then right to a fifth
_FEW = 64  # elements of an array that each get a scale of their own, as they may be in different units


class Place(NamedTuple):
    """The unknowns are `origin` plus `units` times a real vector. `dual` is ADMM's multiplier."""

    origin: Unknowns
    units: Unknowns
    anchor: Unknowns
    dual: Unknowns

    def zero(self) -> Array:
        return jnp.zeros_like(ravel_pytree(real_parts(self.origin))[0])

    def at(self, vector: Array) -> Unknowns:
        def moved(origin: Array, unit: Array, parts: tuple[Array, ...]) -> Array:
            return origin + (lax.complex(*(unit * part for part in parts)) if len(parts) > 1 else unit * parts[0])

        steps = ravel_pytree(real_parts(self.origin))[1](vector)
        return jax.tree.map(moved, self.origin, self.units, steps)


class Descending(NamedTuple):
    place: Place
    vector: Array
    value: Array
    memory: Any


class Descent(Method):
    """Subclasses give the optimiser's first `memory`, and its `step` down `objective`."""

    def memory(self, problem: Problem, start: Unknowns, vector: Array) -> Any:
        raise NotImplementedError

    def units_for(self, problem: Problem, start: Unknowns) -> Unknowns:
        return natural_units(problem, start)

    def begin(self, problem: Problem, start: Unknowns) -> Descending:
        place = Place(start, self.units_for(problem, start), start, jax.tree.map(jnp.zeros_like, start))
        vector = place.zero()
        return Descending(place, vector, jnp.full((), jnp.inf, vector.dtype), self.memory(problem, start, vector))

    def objective(self, problem: Problem, place: Place, vector: Array) -> Array:
        x = place.at(vector)
        leaves = zip(*map(jax.tree.leaves, (problem.prior.binds(x), x, place.anchor, place.units)), strict=True)
        pulls = (abs2((now - anchor) / unit).sum() for bound, now, anchor, unit in leaves if bound)
        return (problem.loss(x) + _TETHER / 2 * sum(pulls)).astype(vector.dtype)

    def block(self, problem: Problem) -> int:
        return _REVIEW_EVERY

    def estimate(self, problem: Problem, state: Descending) -> Unknowns:
        place = state.place
        x = jax.tree.map(jnp.add, place.at(state.vector), place.dual)
        return problem.prior.prox(x, jax.tree.map(lambda unit: jnp.mean(unit) / _TETHER, place.units))

    def review(self, problem: Problem, state: State, before: Review, progress: ArrayLike) -> Review:
        if any(jax.tree.leaves(problem.prior.binds(state.place.origin))):
            place, allowed = state.place, self.estimate(problem, state)
            dual = jax.tree.map(lambda x, old, z: x + old - z, place.at(state.vector), place.dual, allowed)
            state = self.retethered(state, place._replace(anchor=jax.tree.map(jnp.subtract, allowed, dual), dual=dual))
        return before._replace(state=state)

    def retethered(self, state: Descending, place: Place) -> Descending:
        return state._replace(place=place)


def natural_units(problem: Problem, x: Unknowns) -> Unknowns:
    """How far each unknown must move to change the misfit by 1, from the transposed Jacobian on random signs."""
    misfit, backward = jax.vjp(lax.stop_gradient(problem).misfit, lax.stop_gradient(x))

    def probe(key: Array) -> Unknowns:
        return jax.tree.map(_typical, backward(jax.random.rademacher(key, misfit.shape, misfit.dtype))[0])

    def unit(slopes: Array, value: Array) -> Array:
        slope = _root_mean_square(slopes, 0)
        # An unknown that does nothing yet, such as the width of a peak of no height, is stepped by its own size.
        size = _root_mean_square(jnp.abs(value), None)
        idle = jnp.where(size > 0, size, 1) / (_root_mean_square(misfit, None) * misfit.size**0.5 + 1)
        return jnp.where(slope > 0, 1 / slope, idle)

    return lax.stop_gradient(jax.tree.map(unit, lax.map(probe, jax.random.split(jax.random.key(0), _PROBES)), x))


def _typical(slope: Array) -> Array:
    size = jnp.abs(scaled(slope, 0.5**0.5) if jnp.iscomplexobj(slope) else slope)
    return size if size.size <= _FEW and size.ndim <= 1 else _root_mean_square(size, None)


def _root_mean_square(values: Array, axis: int | None) -> Array:
    peak = jnp.abs(values).max(axis)  # the squares themselves could overflow
    return peak * jnp.sqrt(abs2(values / jnp.where(peak > 0, peak, 1)).mean(axis))


def real_parts(x: Unknowns) -> Unknowns:
    """Each array as a tuple of real ones."""
    return jax.tree.map(lambda leaf: (leaf.real, leaf.imag) if jnp.iscomplexobj(leaf) else (leaf,), x)

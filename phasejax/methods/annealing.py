"""The search for an object that absorbs as it likes, behind an aperture.

Bounds on the modulus leave a search in a mix of the twins, while a known modulus soon gives the object. So RAAR
holds the modulus at a guess, which starts flat and follows the data ever more closely, under a falling total variation.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from phasejax.backend.cores import stored
from phasejax.core.problem import Problem
from phasejax.methods.projections import RAAR, Projection
from phasejax.optics.imaging import smooth
from phasejax.priors.aperture import RIM, typical_level
from phasejax.priors.constraints import Constraint
from phasejax.priors.variation import divergence, gradient, squared_length

# These were chosen on training garments and photographs, in either role.
_ROAM = RAAR(3, 0.99)
_DUAL_STEPS, _FOLLOWS, _AVERAGES = 6, 0.6, 0.3


class _Annealing(NamedTuple):
    """`dual` is that of the modulus's total variation, and `mean` a running average of the object."""

    roaming: Array
    modulus: Array
    dual: Array
    mean: Array
    weight: Array


class Annealed(Projection):
    """For an `Aperture`. The variation's weight falls from `first` to `last`, in units of the typical modulus."""

    first: float
    last: float

    def begin(self, problem: Problem, start: Array) -> _Annealing:
        modulus, level = _continued(jnp.abs(start), problem), typical_level(problem)
        return _Annealing(
            _ROAM.begin(problem, start), modulus, jnp.zeros_like(gradient(modulus)), start, self.first * level
        )

    def step(self, problem: Problem, state: _Annealing) -> _Annealing:
        inner, level = problem.prior.depth > RIM, typical_level(problem)
        held = problem.replace(
            prior=problem.prior.replace(beam=state.modulus, constraint=Constraint(unit_modulus=True))
        )
        roaming = _ROAM.advance(held, state.roaming, _ROAM.iterations, False)[0]
        pushed = stored(problem.model.invert(2 * problem.onto_data(roaming) - roaming))
        asked, linked = stored(jnp.abs(pushed)), jnp.stack([inner & jnp.roll(inner, -1, a) for a in range(inner.ndim)])

        def smoothed(_: int, dual: Array) -> Array:
            dual += gradient(stored(asked + divergence(dual))) * linked / (2.5 * inner.ndim)
            return dual * jnp.minimum(1, state.weight * lax.rsqrt(squared_length(dual) + 1e-12))

        dual = lax.fori_loop(0, _DUAL_STEPS, smoothed, state.dual)
        modulus = state.modulus + _FOLLOWS * (_continued(asked + divergence(dual), problem) - state.modulus)
        modulus = stored(jnp.clip(modulus, level / 5, 2 * level))
        mean = state.mean + _AVERAGES * (held.prior.replace(beam=modulus).prox(pushed, 0.0) - state.mean)
        return _Annealing(
            roaming, modulus, dual, mean, state.weight * (self.last / self.first) ** (1 / self.iterations)
        )

    def estimate(self, problem: Problem, state: _Annealing) -> Array:
        return state.mean


def _continued(modulus: Array, problem: Problem) -> Array:
    """Across the aperture's rim."""
    inner = problem.prior.depth > RIM
    near = smooth(modulus * inner, 2.0) + 1e-3 * typical_level(problem)
    return jnp.where(inner, modulus, near / (smooth(inner.astype(modulus.dtype), 2.0) + 1e-3))

"""The last steps behind an aperture, once a search has found the object roughly.

One pattern leaves many errors nearly unseen. Each stage settles on the data, and a network takes out what
does not look like an object, or belongs to its twin.
"""

from typing import Annotated, Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from phasejax.backend.cores import stored
from phasejax.core.problem import Problem
from phasejax.core.value import STATIC
from phasejax.generators.networks import ResidualUNet
from phasejax.methods.projections import FastER, Projection
from phasejax.optics.grids import abs2, scaled, with_modulus
from phasejax.priors.aperture import RIM, typical_level
from phasejax.priors.constraints import Support
from phasejax.priors.variation import roughness

_SETTLE = FastER(8)
_SHARE = 0.6  # chosen on the validation images


class _Finishing(NamedTuple):
    start: Array
    now: Array


class Finisher(Projection):
    """Its `iterations` are stages, and its problem's prior is an `Aperture` in the middle of the grid."""

    inputs: ClassVar[int] = 15
    outputs: ClassVar[int] = 4

    network: Annotated[ResidualUNet, STATIC]
    params: Any

    def begin(self, problem: Problem, start: Array) -> _Finishing:
        return _Finishing(start, start)

    def step(self, problem: Problem, state: _Finishing) -> _Finishing:
        return state._replace(now=self.correct(problem, state.now))

    def estimate(self, problem: Problem, state: _Finishing) -> Array:
        """The search's errors and the network's differ, so a mix of the two objects beats both."""
        mixed = state.start + _SHARE * (state.now * with_modulus(jnp.vdot(state.now, state.start)) - state.start)
        return problem.wanted(mixed) * problem.prior.mask

    def correct(self, problem: Problem, obj: Array) -> Array:
        # Each stage learns to improve what it is given; no gradient runs through the physics.
        before, aperture, level = lax.stop_gradient(obj), problem.prior, typical_level(problem)
        after = _SETTLE.run(problem.replace(prior=Support(aperture.mask)), before).object
        before, wanted, after = (stored(scaled(field, 1 / level)) for field in (before, problem.wanted(after), after))
        features = stored(_features(problem, before, after, wanted))
        output: Any = self.network.apply({"params": self.params}, features[None].astype(jnp.float32))
        along, across, even, flat = stored(jnp.moveaxis(stored(output[0]), -1, 0))
        direction = stored(with_modulus(after))
        rough = stored(roughness(after, aperture.depth > RIM / 2) * direction.conj())
        change = lax.complex(along + 3 * jnp.tanh(3 * even) * rough.real, across + 3 * jnp.tanh(3 * flat) * rough.imag)
        return stored(scaled(after + stored(change) * direction, level * aperture.mask))


def _features(problem: Problem, before: Array, after: Array, wanted: Array) -> Array:
    aperture, unturn = problem.prior, with_modulus(after).conj()
    centred, pull, moved = (
        after * with_modulus(after.sum()).conj(),
        (wanted - after) * unturn,
        (after - before) * unturn,
    )
    size = jnp.sqrt(jnp.mean(abs2(moved), where=aperture.mask) + 1e-8)
    excess = jnp.abs(after) - jnp.clip(aperture.depth + 0.5, 0, 1)
    shown = jnp.stack([5 * excess, 2 * centred.real - 1.5, 2 * centred.imag, moved.real / size / 2], -1)
    changes = moved.imag / size / 2, 10 * pull.real / size, 10 * pull.imag / size
    context = 1, jnp.clip(1 - aperture.depth / 3, 0, 2), 1.5 + jnp.log(size) / 2, 2 * aperture.constraint.absorption
    # A Fourier magnitude mixes each point with its mirror image, so the network sees both.
    rest = jnp.stack(jnp.broadcast_arrays(*changes, *context), -1)
    return jnp.concatenate([shown, shown[::-1, ::-1], rest], -1) * aperture.mask[..., None]

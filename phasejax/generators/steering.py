"""Phase retrieval on a known bench: each stage runs a few constrained iterations, and a network corrects them."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from phasejax.backend.cores import stored
from phasejax.core.problem import Problem
from phasejax.inputs import as_shape
from phasejax.methods.guesses import flat_start
from phasejax.methods.projections import FastER
from phasejax.optics.grids import abs2, coordinates, with_modulus
from phasejax.priors.constraints import Support
from phasejax.priors.variation import roughness

INPUTS, OUTPUTS = 14, 3
_PHYSICS = FastER(6)

Network = Callable[[Array], Array]


def steer(network: Network, problem: Problem, stages: int) -> tuple[Array, Array]:
    """Every stage's estimate, with an unabsorbed modulus of 1, and the last one on the problem's scale."""

    def stage(before: Array, _: None) -> tuple[Array, Array]:
        # Each stage learns to improve what it is given; no gradient runs through the physics.
        before = lax.stop_gradient(before)
        after = _PHYSICS.run(problem, before).object
        level = jnp.abs(after).max()
        estimate = _correct(network, problem.prior, before / level, after / level, problem.wanted(after) / level)
        return problem.allowed(estimate * level), estimate

    last, estimates = lax.scan(stage, flat_start(problem), length=stages)
    return estimates, last


def _correct(network: Network, prior: Support, before: Array, after: Array, wanted: Array) -> Array:
    support, unturn = prior.mask, with_modulus(after).conj()
    middle = after * jnp.exp(-0.5j * sum(prior.constraint.phase or ()))
    pull = (wanted - after) * unturn
    size = jnp.sqrt(abs2(pull).sum() / support.sum() + 1e-8)
    moved = -3 * (before * unturn).imag
    local = jnp.stack([2 * middle.real - 1.5, middle.imag, moved, pull.real / size / 2, pull.imag / size / 2], -1)
    row, column = (2 * x / x.size for x in coordinates(as_shape(support.shape)))
    context = jnp.stack(jnp.broadcast_arrays(1, row, column, 1.5 + jnp.log(size) / 2), -1)
    # A Fourier magnitude mixes each point with its mirror image, so the network sees both.
    features = jnp.concatenate([local, local[::-1, ::-1], context], -1) * support[..., None]
    delay, gain, smoothing = jnp.moveaxis(network(features), -1, 0)
    estimate = after + 10 * smoothing * roughness(after, support)
    estimate = jnp.where(prior.constraint.absorption > 0, estimate * (1 + gain), with_modulus(estimate))
    return stored(support * estimate * jnp.exp(1j * delay))

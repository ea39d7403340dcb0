"""Where a phase retrieval starts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.core.problem import Problem
from phasejax.optics.grids import abs2, as_complex, safe_sqrt


def random_start(problem: Problem, key: Array, known: Array | None = None) -> Array:
    """The object behind the first shot's amplitudes with random phases, as in the paper.

    Beside a `known` part of the object, only the light that it leaves unexplained is random.
    """
    first = problem.select((0,))
    amplitude = jnp.maximum(first.data.amplitude, 0)
    fields: Any = 0 if known is None else first.model.forward(known)
    amplitude = amplitude if known is None else safe_sqrt(amplitude**2 - abs2(fields))
    phases = jax.random.uniform(key, amplitude.shape, amplitude.dtype, 0, 2 * np.pi)
    return problem.allowed(first.model.invert(fields + amplitude * jnp.exp(1j * phases)))


def flat_start(problem: Problem) -> Array:
    """A featureless object in the middle of the phase range, as bright as the data."""
    data, flat = problem.data, as_complex(problem.prior.mask.astype(problem.data.amplitude.dtype))
    flat *= jnp.exp(0.5j * sum(problem.prior.constraint.phase or (0.0, 0.0))).astype(flat.dtype)
    made = jnp.where(data.measured, jnp.abs(problem.model.forward(flat)) ** 2, 0).sum()
    return flat * jnp.sqrt(data.intensity.sum() / made)

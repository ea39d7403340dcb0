"""A wanted pattern of light, in the place of a measured one."""

import jax.numpy as jnp
from jax import Array

from phasejax.core.problem import Data
from phasejax.optics.grids import abs2

_THRIFT = 0.1  # the relative error of the amplitudes that losing all the light would be worth


class Target(Data):
    """Amplitudes of unit norm, wanted on any scale where `signal` is 1. The beam has unit power."""

    amplitude: Array
    signal: Array

    def misfit(self, prediction: Array) -> Array:
        modulus = self.signal * jnp.sqrt(abs2(prediction) + 1e-20)
        size = jnp.sqrt(jnp.sum(modulus**2))
        return jnp.append(modulus / size - self.amplitude, _THRIFT * (1 - size**2))

    def residual(self, prediction: Array) -> Array:
        return jnp.linalg.norm(self.misfit(prediction)[:-1])

"""Random numbers, drawn one after another from a key."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_STOCK = 96


class Draws:
    """Single numbers come from one stock, since every call to JAX's generator adds to the time of compiling."""

    def __init__(self, key: Array) -> None:
        self._key, self._keys, self._used = key, 0, 0
        self._stock = jax.random.uniform(self.key(), (_STOCK,))

    def key(self) -> Array:
        self._keys += 1
        return jax.random.fold_in(self._key, self._keys)

    def uniform(self, low: float = 0.0, high: float = 1.0, shape: tuple[int, ...] = ()) -> Array:
        if self._used + math.prod(shape) > _STOCK:
            return jax.random.uniform(self.key(), shape, minval=low, maxval=high)
        first, self._used = self._used, self._used + math.prod(shape)
        return low + (high - low) * self._stock[first : self._used].reshape(shape)

    def log_uniform(self, low: float, high: float, shape: tuple[int, ...] = ()) -> Array:
        return jnp.exp(self.uniform(math.log(low), math.log(high), shape))

    def normal(self, *shape: int) -> Array:
        return jax.random.normal(self.key(), shape)

    def chance(self, probability: float) -> Array:
        return self.uniform() < probability

    def index(self, shares: Sequence[float]) -> Array:
        return (self.uniform() > np.cumsum(shares)[:-1] / sum(shares)).sum()

    def turned(self, image: Array) -> Array:
        """Flipped at random, and transposed too if it is square."""
        for axis in (0, 1):
            image = jnp.where(self.chance(0.5), jnp.flip(image, axis), image)
        return jnp.where(self.chance(0.5), image.T, image) if image.shape == image.T.shape else image

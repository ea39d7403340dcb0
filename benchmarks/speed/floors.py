"""How long this machine needs for a job's bare transforms or multiplications, with every core busy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.speed.timing import warm
from phasejax.backend.batching import map_items
from phasejax.backend.cores import CORES

_REPEATS = 10


def _round_trips(_: None, plane: jax.Array) -> jax.Array:
    def there_and_back(_: int, x: jax.Array) -> jax.Array:
        return jnp.fft.ifft2(jnp.fft.fft2(x)) if jnp.iscomplexobj(x) else jnp.fft.irfft2(jnp.fft.rfft2(x), x.shape)

    return lax.fori_loop(0, _REPEATS, there_and_back, plane)[0, 0]


def _products(_: None, matrix: jax.Array) -> jax.Array:
    return lax.fori_loop(0, _REPEATS, lambda _, x: x @ matrix, matrix)[0, 0]


def _seconds_each(function, planes: np.ndarray) -> float:
    run = partial(map_items, function, None, jax.device_put(planes), planes[0].size)
    run()
    return warm(run)[1] / (_REPEATS * len(planes))


def transforms(size: int, count: float, dtype: type = np.complex64) -> float:
    """Seconds for `count` 2-D FFTs of that side."""
    pixels = 2**21 if jax.default_backend() == "cpu" else 2**26
    return count / 2 * _seconds_each(_round_trips, np.ones((max(CORES, pixels // size**2), size, size), dtype))


def multiplications(operations: float, dtype: str = "float32") -> float:
    """Seconds for so many floating-point operations, at the rate of a large matrix product."""
    size = 512 if jax.default_backend() == "cpu" else 4096
    return operations / (2 * size**3) * _seconds_each(_products, np.full((2 * CORES, size, size), 1 / size, dtype))

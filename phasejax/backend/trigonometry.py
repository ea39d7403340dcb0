"""Cosine and sine as polynomials. On a CPU, XLA calls the C library for each value, which takes ten times as long."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_PI = 3.140625, 9.67502593994140625e-4, 1.509957990978376e-7  # in parts whose multiples single precision holds exactly


@jax.custom_jvp
def cos_sin(angle: Array) -> tuple[Array, Array]:
    if angle.dtype != np.float32:
        return _plain(angle)
    return lax.platform_dependent(angle, cpu=_by_series, default=_plain)


@cos_sin.defjvp
def _slopes(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    cosine, sine = cos_sin(*primals)
    return (cosine, sine), (-sine * tangents[0], cosine * tangents[0])


def _plain(angle: Array) -> tuple[Array, Array]:
    return jnp.cos(angle), jnp.sin(angle)


def _by_series(angle: Array) -> tuple[Array, Array]:
    halves = jnp.rint(angle * (1 / np.pi))
    rest = jnp.clip(angle - halves * _PI[0] - halves * _PI[1] - halves * _PI[2], -1.7, 1.7)
    sign = 1 - 4 * (halves / 2 - jnp.floor(halves / 2))

    def series(first: int) -> Array:
        total = jnp.zeros_like(rest)
        for n in reversed(range(first, 14, 2)):
            total = 1 / math.factorial(n) - total * (rest * rest)
        return sign * total

    return series(0), rest * series(1)

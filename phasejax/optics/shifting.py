"""Moving real planes by a fraction of a pixel, with a short filter that touches only their neighbourhood."""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.backend.cores import stored

REACH = 6  # pixels to either side. The filter is true to 1% up to 0.8 of the Nyquist frequency.


def shift_inside(planes: Array, offset: Array) -> Array:
    """The values at `offset` (rows, columns), within half a pixel, from each pixel that is `REACH` from the edge."""
    for axis, fraction in zip((-2, -1), offset, strict=True):
        distance = np.arange(-REACH, REACH + 1, dtype=planes.dtype) - fraction
        taps = jnp.sinc(distance) * jnp.exp(4.5 * jnp.sqrt(jnp.maximum(1 - (distance / (REACH + 0.5)) ** 2, 0)))
        taps, length = stored(taps / taps.sum()), planes.shape[axis] - 2 * REACH
        spans = ((..., slice(i, i + length), *[slice(None)] * (-1 - axis)) for i in range(2 * REACH + 1))
        planes = stored(reduce(jnp.add, (tap * planes[span] for tap, span in zip(taps, spans, strict=True))))
    return planes


def widened(planes: Array, margin: int) -> Array:
    return jnp.pad(planes, [(0, 0)] * (planes.ndim - 2) + [(margin, margin)] * 2)

"""A background that varies slowly: linear between knots on a coarse grid."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.inputs import Sizes


def slow_part(values: Array, weights: Array, frame: Sizes, spacing: int) -> Array:
    """The weighted means around knots `spacing` apart, joined up. In the margin beyond the frame it is level."""
    tents = [_tents(size, n, spacing) for size, n in zip(values.shape, frame, strict=True)]
    sums = jnp.stack([values * weights, weights], -1)
    for tent in tents:
        sums = jnp.tensordot(sums, tent, (0, 0), precision="highest")
    surface = (sums[0] + 1e-4 * sums[0].mean()) / (sums[1] + 1e-4 * sums[1].mean())
    for tent in tents:
        surface = jnp.tensordot(surface, tent, (0, 1), precision="highest")
    return surface


def _tents(size: int, length: int, spacing: int) -> np.ndarray:
    """(size, knots). The margin's first half continues the frame's end, and its second half the start."""
    index, cells = np.arange(size), max(round(length / spacing), 1)
    place = np.where(index < (size + length) / 2, np.minimum(index, length - 1), 0) * cells / (length - 1)
    return np.maximum(1 - np.abs(place[:, None] - np.arange(cells + 1)), 0).astype(np.float32)

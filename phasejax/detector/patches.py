"""The part of a large frame on which to try things."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.inputs import array_module

PATCH = 256  # pixels a side; a volume's has its full depth


def busiest_corner(frame: Array) -> Array:
    """The corner of the patch around the block that varies most."""
    counts = [max(2 * n // PATCH, 1) if n > PATCH else 1 for n in frame.shape]
    sizes = np.array(frame.shape) // counts
    blocks = frame[tuple(map(slice, sizes * counts))].reshape(*np.ravel([counts, sizes], "F"))
    spread = (blocks / jnp.abs(frame).max()).var(tuple(range(1, blocks.ndim, 2)))
    return jnp.maximum(jnp.stack(jnp.unravel_index(spread.argmax(), counts)) * sizes + (sizes - PATCH) // 2, 0)


def patch_of(frames: Array, corner: Array) -> Array:
    sizes = (*frames.shape[:-2], *(min(n, PATCH) for n in frames.shape[-2:]))
    return lax.dynamic_slice(frames, (*[0] * (frames.ndim - 2), *corner), sizes)


def busiest_column(volumes: Any) -> Any:
    """The patch of (K, D, H, W) at the middle plane's busiest place, taken without a copy of the whole."""
    corner = busiest_corner(jnp.nan_to_num(volumes[0, volumes.shape[1] // 2]))
    xp = array_module(volumes, corner)
    sides = zip(xp.asarray(corner), volumes.shape[-2:], strict=True)
    rows, columns = (xp.clip(first, 0, max(n - PATCH, 0)) + np.arange(min(n, PATCH)) for first, n in sides)
    return xp.asarray(volumes)[..., rows[:, None], columns]

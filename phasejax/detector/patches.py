"""The part of a large frame on which to try things."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

PATCH = 256  # pixels a side; a volume's has its full depth


def busiest_corner(frame: Array, side: int = PATCH) -> Array:
    """The corner of the patch around the block that varies most."""
    counts = [max(2 * n // side, 1) if n > side else 1 for n in frame.shape]
    sizes = np.array(frame.shape) // counts
    blocks = frame[tuple(map(slice, sizes * counts))].reshape(*np.ravel([counts, sizes], "F"))
    spread = (blocks / jnp.abs(frame).max()).var(tuple(range(1, blocks.ndim, 2)))
    return jnp.maximum(jnp.stack(jnp.unravel_index(spread.argmax(), counts)) * sizes + (sizes - side) // 2, 0)


def patch_of(frames: Array, corner: Array, side: int = PATCH) -> Array:
    sizes = (*frames.shape[:-2], *(min(n, side) for n in frames.shape[-2:]))
    return lax.dynamic_slice(frames, (*[0] * (frames.ndim - 2), *corner), sizes)

"""The scene beyond the frame."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from phasejax.inputs import Sizes, last_axes


def extend(frames: Array, canvas: Sizes, wraps: ArrayLike = False) -> Array:
    """Continue frames past their last row and column onto a periodic canvas, with no jump anywhere.

    Each edge is mirrored, or continued by the opposite edge along an axis that `wraps`; the two
    continuations fade into each other across the gap.
    """
    wrapping = jnp.broadcast_to(jnp.asarray(wraps), (len(canvas),))
    for axis, size, wrap in zip(last_axes(len(canvas)), canvas, wrapping, strict=True):
        length = frames.shape[axis]
        gap = size - length
        mirrored, wrapped = (np.pad(np.arange(length), gap, mode) for mode in ("symmetric", "wrap"))
        source = jnp.where(wrap, wrapped, mirrored)
        after, before = (jnp.take(frames, part, axis, mode="clip") for part in (source[size:], source[:gap]))
        fade = np.sin(np.pi / 2 * np.clip((np.arange(gap) + 0.5) / max(gap, 1) * 2 - 0.5, 0, 1)) ** 2
        fade = fade.astype(frames.dtype).reshape((gap,) + (1,) * (-1 - axis))
        frames = jnp.concatenate([frames, after + fade * (before - after)], axis)
    return frames

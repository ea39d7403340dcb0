"""The scene beyond the frame."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from phasejax.inputs import Sizes, last_axes
from phasejax.optics.grids import abs2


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


@jax.jit
def find_wraps(frames: Array) -> Array:
    """For each of the last two axes (..., 2), whether its opposite edges join as smoothly as its interior."""
    wraps = []
    for lines in (frames, frames.mT):
        seam = lines[..., np.arange(-8, 8) % lines.shape[-2], :]
        seam /= jnp.abs(seam).max((-2, -1), keepdims=True) + jnp.finfo(seam.dtype).tiny
        # Blur leaves no fourth difference to speak of, except across a seam that is a real jump.
        roughness = abs2(jnp.diff(seam, 4, axis=-2)).mean(-1)
        as_a_jump, beside = 9 * abs2(seam[..., 8, :] - seam[..., 7, :]).mean(-1), roughness[..., np.r_[:4, 8:12]]
        wraps.append(roughness[..., 5:7].mean(-1) <= jnp.maximum(2 * beside.max(-1), as_a_jump / 5))
    return jnp.stack(wraps, -1)

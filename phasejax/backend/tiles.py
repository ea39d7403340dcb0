"""Large frames in overlapping tiles, so that memory grows with the frame and no faster."""

import itertools
from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.backend.batching import map_items
from phasejax.backend.cores import ItemFunction
from phasejax.inputs import is_concrete

TILE = 1024


def needs_tiles(shape: tuple[int, ...]) -> bool:
    """Whether one item, with its shot axis, is a large image."""
    return len(shape) == 3 and shape[1] * shape[2] > 4 * TILE**2


def compiled_unless_tiled(step: Callable[..., Any]) -> Callable[..., Any]:
    """For `step(shared, frames, ...)`. Tiles are compiled one by one, and moved between on the host."""
    whole = jax.jit(step)
    return wraps(step)(
        lambda shared, frames, *rest: (step if needs_tiles(frames.shape) else whole)(shared, frames, *rest)
    )


def map_tiles(function: ItemFunction, shared: Any, frames: Any, margin: int, periodic: bool) -> Array:
    """Apply `function(shared, tile)`, from planes (K, h, w) to planes (P, h, w), over frames (K, H, W).

    Each tile sees `margin` pixels of its neighbours, which are then dropped. Tiles stop at the frame's
    edge, unless it is `periodic`.
    """
    xp = np if is_concrete(frames, shared) else jnp
    frames = xp.asarray(frames)
    row_spans, column_spans = (_spans(n, margin, periodic) for n in frames.shape[1:])
    strips = []
    for rows, kept_rows in row_spans:
        strip = frames[:, rows]
        tiles = xp.stack([strip[:, :, columns] for columns, _ in column_spans])
        done = xp.asarray(map_items(function, shared, tiles, 16 * tiles[0].size))
        parts = [tile[:, kept_rows, kept] for tile, (_, kept) in zip(done, column_spans, strict=True)]
        strips.append(xp.concatenate(parts, 2))
    return xp.concatenate(strips, 1)


def _spans(length: int, margin: int, periodic: bool) -> list[tuple[np.ndarray, slice]]:
    """Each tile's indices along one axis, all equally long, and the part of them that it keeps."""
    cuts = np.linspace(0, length, -(-length // TILE) + 1).astype(int).tolist()
    size = max(np.diff(cuts)) + 2 * margin
    size = size if periodic else min(size, length)
    spans = []
    for low, high in itertools.pairwise(cuts):
        first = low - margin if periodic else min(max(low - margin, 0), length - size)
        spans.append((np.arange(first, first + size) % length, slice(low - first, high - first)))
    return spans

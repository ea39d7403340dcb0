"""Large frames in overlapping tiles, so that memory grows with the frame and no faster."""

import itertools
import math
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phasejax.backend.batching import map_items
from phasejax.backend.cores import CORES, ItemFunction
from phasejax.backend.subsets import is_readable
from phasejax.inputs import array_module

TILE = 1024  # pixels in the side of an image's tile
TILE_VOXELS = 2**22  # in a volume's, which has its full depth; the margin is extra
_NARROWEST = 96  # or the margin would be nearly all of it
_AT_ONCE = min(max(CORES, 2), 8)


def needs_tiles(shape: tuple[int, ...]) -> bool:
    """Whether one item, with its shot axis, is large."""
    return shape[-2] * shape[-1] > 4 * _side(shape) ** 2


def _side(shape: tuple[int, ...]) -> int:
    return TILE if len(shape) == 3 else max(math.isqrt(TILE_VOXELS // shape[1]), _NARROWEST)


def compiled_unless_tiled(step: Callable[..., Any]) -> Callable[..., Any]:
    """For `step(shared, frames, ...)`. Tiles are compiled one by one, and moved between on the host."""
    whole = jax.jit(step)
    return wraps(step)(
        lambda shared, frames, *rest: (step if needs_tiles(frames.shape) else whole)(shared, frames, *rest)
    )


def map_tiles(function: ItemFunction, shared: Any, frames: Any, margin: int, periodic: bool) -> Any:
    """Apply `function(shared, tile)` over frames (K, ..., H, W). The arrays that it returns end in the tile's (h, w).

    Each tile sees `margin` pixels of its neighbours, which are then dropped. Tiles stop at the frame's
    edge, unless it is `periodic`.
    """
    xp = np if is_readable(frames, shared) else jnp
    frames, whole = xp.asarray(frames), None
    places = list(itertools.product(*(_spans(n, _side(frames.shape), margin, periodic) for n in frames.shape[-2:])))
    for first in range(0, len(places), _AT_ONCE):
        group = places[first : first + _AT_ONCE]
        tiles = xp.stack([frames[..., rows.read[:, None], columns.read] for rows, columns in group])
        parts, tree = jax.tree.flatten(map_items(function, shared, tiles, 16 * tiles[0].size))
        whole = whole or [_blank(xp, (*part.shape[1:-2], *frames.shape[-2:]), part.dtype) for part in parts]
        for (index, (rows, columns)), (leaf, part) in itertools.product(enumerate(group), enumerate(parts)):
            values, place = xp.asarray(part)[index, ..., rows.kept, columns.kept], np.s_[..., rows.own, columns.own]
            if xp is np:
                whole[leaf][place] = values
            else:
                whole[leaf] = whole[leaf].at[place].set(values)
    return jax.device_put(jax.tree.unflatten(tree, whole or []))


def stack_results(results: list[Any], batch: tuple[int, ...]) -> Any:
    """Each item's arrays under the batch's axes. A lone item's are not copied."""
    xp = array_module(results)

    def stacked(*leaves: Any) -> Any:
        return (xp.stack(leaves) if len(leaves) > 1 else xp.asarray(leaves[0])).reshape(batch + np.shape(leaves[0]))

    return jax.device_put(jax.tree.map(stacked, *results))


class _Span(NamedTuple):
    """Along one axis: the indices that a tile reads, the part of them that it keeps, and where that lies."""

    read: np.ndarray
    kept: slice
    own: slice


def _spans(length: int, side: int, margin: int, periodic: bool) -> list[_Span]:
    """All tiles are equally long."""
    cuts = np.linspace(0, length, -(-length // side) + 1).astype(int).tolist()
    size = max(np.diff(cuts)) + 2 * margin
    size = size if periodic else min(size, length)
    spans = []
    for low, high in itertools.pairwise(cuts):
        first = low - margin if periodic else min(max(low - margin, 0), length - size)
        spans.append(_Span(np.arange(first, first + size) % length, slice(low - first, high - first), slice(low, high)))
    return spans


def _blank(xp: Any, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    """On the host it starts on a multiple of 64 bytes, where JAX takes it over without a copy."""
    if xp is not np:
        return jnp.zeros(shape, dtype)
    memory = np.empty((size := math.prod(shape) * dtype.itemsize) + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)

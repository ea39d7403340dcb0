"""An accelerator runs many items at once: in chunks that fit its memory, and of few sizes, as each size compiles."""

import math
from functools import cache, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from phasejax.backend.cores import ItemFunction, with_axes, without_axes

_BYTES_PER_PIXEL = 400  # the most that any of our programs has needed
_USABLE = 0.5  # of the memory, since the batch and its results are held too
_IDLE, _FULL = 2**21, 2**25  # pixels up to which more items cost no time, and from which they save none
_FEWEST = 8  # items in a chunk, where they cost no time


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def device_bytes() -> int:
    """The memory that JAX may use on one device, or a modest card's if it does not say."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**33)


def capacity(pixels: int) -> int:
    """How many items of so many pixels to run at once, where the program's own needs are not known."""
    return max(device_bytes() // (_BYTES_PER_PIXEL * pixels), 1)


def map_in_chunks(function: ItemFunction, shared: Any, items: Any, batch: tuple[int, ...], pixels: int) -> Any:
    """`batching.map_batch` for values that can be read."""
    if (count := math.prod(batch)) == 1:
        return with_axes(_compiled(function, False)(shared, without_axes(items, batch)), batch)
    shared, items = jax.device_put(shared), jax.tree.map(lambda a: a.reshape(count, *a.shape[len(batch) :]), items)
    types, tree = jax.tree.flatten(jax.tree.map(jax.typeof, (shared, items)))
    size = _that_fits(function, tree, tuple(types), _chunk_size(count, pixels), _USABLE * device_bytes())
    # The last chunk is filled up with its own items, which take no longer than it does.
    spans = (np.resize(np.arange(first, min(first + size, count)), size) for first in range(0, count, size))
    parts = [_compiled(function, True)(shared, items if size == count else take(items, span)) for span in spans]
    return parts[0] if batch == (size,) else _joined(parts, batch)


def take(items: Any, indices: Any) -> Any:
    """Some of the items, each array on the side where it lies."""
    return jax.tree.map(lambda a: a[indices], items)


def _chunk_size(count: int, pixels: int) -> int:
    """A power of two, with little to fill up."""
    size = min(1 << (count - 1).bit_length(), 1 << (capacity(pixels).bit_length() - 1))
    while size * pixels > _FULL and -count % size > count / 8:
        size //= 2
    return max(size, _FEWEST) if _FEWEST * pixels <= _IDLE else size


@lru_cache(256)
def _that_fits(function: ItemFunction, tree: Any, types: tuple[Any, ...], size: int, limit: float) -> int:
    """That size, or a smaller one if the compiled program says that it needs more than the limit."""
    shared, items = jax.tree.unflatten(
        tree, [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in types]
    )
    chunk = jax.tree.map(lambda a: a.update(shape=(size, *a.shape[1:])), items)
    needs = _compiled(function, True).lower(shared, chunk).compile().memory_analysis()
    excess = (needs.temp_size_in_bytes + needs.output_size_in_bytes) / limit
    if excess <= 1 or size == 1:
        return size
    return _that_fits(function, tree, types, max(size >> math.ceil(math.log2(excess)), 1), limit)


@cache
def _compiled(function: ItemFunction, chunked: bool) -> Any:
    return jax.jit(jax.vmap(function, (None, 0)) if chunked else function)


@partial(jax.jit, static_argnums=1)
def _joined(parts: list[Any], batch: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda *a: jnp.concatenate(a)[: math.prod(batch)].reshape(batch + a[0].shape[1:]), *parts)

"""Run a function of one item over a batch, in bounded memory, on every core or device."""

import math
import os
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from phasejax.backend.accelerators import capacity, map_in_chunks, on_cpu, take
from phasejax.backend.cores import ItemFunction, busy_cores, map_on_cores, sum_on_cores, with_axes, without_axes
from phasejax.inputs import SOLVING_PROCESSES, is_concrete

_WHOLE, _SPLIT = PartitionSpec(), PartitionSpec("batch")


def device_mesh() -> Mesh:
    """Every device of every host, along one axis named "batch"."""
    return Mesh(np.array(jax.devices()), ("batch",))


def map_batch(
    function: ItemFunction,
    shared: Any,
    items: Any,
    batch: tuple[int, ...],
    pixels: int,
    passes: int = 100,
    nested: bool = False,
) -> Any:
    """Stack `function(shared, item)` over the leading axes `batch` of `items`, which may be none.

    `function` must be defined at module level, since its compiled form is cached. `pixels` is the
    size of one item's working set, which bounds how many items an accelerator runs at once, and
    `passes` is roughly how often the function goes over it. A `nested` function maps a batch of its own,
    which gets the cores if there is only one item.
    """
    SOLVING_PROCESSES.add(os.getpid())
    count = math.prod(batch)
    if nested and count == 1:
        return with_axes(function(shared, without_axes(items, batch)), batch)
    traced = is_traced(shared, items)
    spread = not traced and jax.device_count() > 1 and count > 1
    if not traced and not spread and is_concrete(shared, items):
        if on_cpu():
            return map_on_cores(function, shared, items, batch, pixels, passes)
        return map_in_chunks(function, shared, items, batch, pixels)
    chunk = None if on_cpu() or count == 1 else capacity(pixels)
    items = jax.tree.map(lambda a: a.reshape(count, *a.shape[len(batch) :]), items)
    results = (_map_on_devices if spread else _map_in_program)(function, chunk, shared, items)
    return jax.tree.map(lambda a: a.reshape(batch + a.shape[1:]), results)


def map_items(function: ItemFunction, shared: Any, items: Any, pixels: int, passes: int = 100) -> Any:
    """`map_batch` over the first axis."""
    return map_batch(function, shared, items, jax.tree.leaves(items)[0].shape[:1], pixels, passes)


def map_kinds(function: ItemFunction, kinds: tuple[Any, ...], items: Any, pixels: int, passes: int) -> Any:
    """`map_items` where item i gets `kinds[i % len(kinds)]` as its shared value, whose trees may differ."""
    count = len(jax.tree.leaves(items)[0])
    if on_cpu():
        return map_items(_switching(function), kinds, (np.arange(count) % len(kinds), items), pixels, passes)
    # Under `vmap` every item would take every branch.
    groups = [np.arange(first, count, len(kinds)) for first in range(min(len(kinds), count))]
    parts = [map_items(function, kinds[group[0]], take(items, group), pixels, passes) for group in groups]
    return _in_order(parts, np.concatenate(groups).argsort())


@cache
def _switching(function: ItemFunction) -> ItemFunction:
    return lambda kinds, pair: lax.switch(pair[0], [partial(function, kind) for kind in kinds], pair[1])


@jax.jit
def _in_order(parts: list[Any], order: jax.Array) -> Any:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves)[order], *parts)


def share_count(count: int) -> int:
    """Into how many equal shares `sum_shares` cuts so many items: one per device, or per core of a lone CPU."""
    return busy_cores(count) if _on_one_cpu() else jax.device_count()


def sum_shares(function: ItemFunction, shared: Any, items: Any) -> Any:
    """Sum `function(shared, share)` over equal shares of NumPy `items`, whose count `share_count` must divide."""
    if _on_one_cpu():
        return sum_on_cores(function, shared, items)
    return _sum_on_devices(function, shared, jax.device_put(items, NamedSharding(device_mesh(), _SPLIT)))


def on_devices(items: np.ndarray) -> jax.Array:
    """Items placed where `map_items` will use them, so that mapping them many times moves nothing."""
    is_shared = jax.device_count() > 1 and len(items) % jax.device_count() == 0
    return jax.device_put(items, NamedSharding(device_mesh(), _SPLIT) if is_shared else None)


def _on_one_cpu() -> bool:
    return on_cpu() and jax.device_count() == 1


def is_traced(*trees: Any) -> bool:
    # Inside a jit even constant input gives a traced result, which a new array reveals.
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((trees, lax.iota(int, 1))))


@partial(jax.jit, static_argnums=(0, 1))
def _map_in_program(function: ItemFunction, chunk: int | None, shared: Any, items: Any) -> Any:
    return lax.map(partial(function, shared), items, batch_size=chunk)


@partial(jax.jit, static_argnums=(0, 1))
def _sharded(function: ItemFunction, chunk: int | None, shared: Any, items: Any) -> Any:
    return _on_each_device(partial(_map_in_program, function, chunk), _SPLIT)(shared, items)


@partial(jax.jit, static_argnums=0)
def _sum_on_devices(function: ItemFunction, shared: Any, items: Any) -> Any:
    return _on_each_device(lambda *inputs: lax.psum(function(*inputs), "batch"), _WHOLE)(shared, items)


def _on_each_device(function: ItemFunction, output: PartitionSpec) -> ItemFunction:
    # shard_map, so that each device runs its own loops, and stops when its own items are done.
    return jax.shard_map(function, mesh=device_mesh(), in_specs=(_WHOLE, _SPLIT), out_specs=output, check_vma=False)


def _map_on_devices(function: ItemFunction, chunk: int | None, shared: Any, items: Any) -> Any:
    mesh, count = device_mesh(), len(jax.tree.leaves(items)[0])
    if spare := -count % mesh.size:
        items = jax.tree.map(lambda a: a[np.minimum(np.arange(count + spare), count - 1)], items)
    shared = jax.device_put(shared, NamedSharding(mesh, _WHOLE))
    items = jax.device_put(items, NamedSharding(mesh, _SPLIT))
    results = _sharded(function, chunk, shared, items)
    return jax.tree.map(lambda a: a[:count], results) if spare else results


def split_key(key: jax.Array, batch: tuple[int, ...]) -> jax.Array:
    """One raw key per item, as plain integers that can be sliced on the host and sharded."""
    return jnp.reshape(jax.random.key_data(jax.random.split(key, math.prod(batch))), (*batch, -1))

"""Run a function of one item over a batch, in bounded memory, on every core or device."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from phasejax.checks import is_concrete

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
ACCELERATOR_PIXELS = 2**27  # pixels in flight on one accelerator: a few GB of loop state

# XLA's own threading gains little inside one frame's FFT, and costs a third when items compete.
_ONE_THREAD = {"xla_cpu_multi_thread_eigen": False, "xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
_WORTH_THREADS = 2**19  # pixels from which a lone item does gain from it

ItemFunction = Callable[[Any, Any], Any]


def device_mesh() -> Mesh:
    """Every device of every host, along one axis named "batch"."""
    return Mesh(np.array(jax.devices()), ("batch",))


def map_batch(function: ItemFunction, shared: Any, items: Any, batch: tuple[int, ...], pixels: int) -> Any:
    """Like `map_items`, for leaves whose leading axes are `batch` (which may be empty)."""
    flat = jax.tree.map(lambda a: a.reshape(math.prod(batch), *a.shape[len(batch) :]), items)
    return jax.tree.map(lambda a: a.reshape(batch + a.shape[1:]), map_items(function, shared, flat, pixels))


def map_items(function: ItemFunction, shared: Any, items: Any, pixels: int) -> Any:
    """Stack `function(shared, item)` over the first axis of `items`.

    `function` must be defined at module level, since its compiled form is cached. `pixels` is the
    size of one item's working set, which bounds how many items an accelerator runs at once.
    """
    count = len(jax.tree.leaves(items)[0])
    on_cpu = jax.default_backend() == "cpu"
    chunk = None if on_cpu else max(1, ACCELERATOR_PIXELS // pixels)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((shared, items, lax.iota(int, 1)))):
        return _map_in_chunks(function, chunk, shared, items)
    if jax.device_count() > 1 and count > 1:
        return _map_on_devices(function, chunk, shared, items, count)
    if on_cpu and is_concrete(shared, items):
        return _map_on_cores(function, shared, items, count, count > 1 or pixels <= _WORTH_THREADS)
    return _map_in_chunks(function, chunk, shared, items)


@partial(jax.jit, static_argnums=(0, 1))
def _map_in_chunks(function: ItemFunction, chunk: int | None, shared: Any, items: Any) -> Any:
    return lax.map(partial(function, shared), items, batch_size=chunk)


@partial(jax.jit, static_argnums=(0, 1))
def _sharded(function: ItemFunction, chunk: int | None, shared: Any, items: Any) -> Any:
    # shard_map, because a plain jit gathers the whole batch around each FFT before JAX 0.12.
    split = PartitionSpec("batch")
    local = partial(_map_in_chunks, function, chunk)
    return jax.shard_map(
        local, mesh=device_mesh(), in_specs=(PartitionSpec(), split), out_specs=split, check_vma=False
    )(shared, items)


def _map_on_devices(function: ItemFunction, chunk: int | None, shared: Any, items: Any, count: int) -> Any:
    mesh = device_mesh()
    if spare := -count % mesh.size:
        items = jax.tree.map(lambda a: a[np.minimum(np.arange(count + spare), count - 1)], items)
    shared = jax.device_put(shared, NamedSharding(mesh, PartitionSpec()))
    items = jax.device_put(items, NamedSharding(mesh, PartitionSpec("batch")))
    results = _sharded(function, chunk, shared, items)
    return jax.tree.map(lambda a: a[:count], results) if spare else results


@cache
def _compiled(function: ItemFunction, one_thread: bool) -> ItemFunction:
    return jax.jit(function, compiler_options=_ONE_THREAD if one_thread else None)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CORES, thread_name_prefix=f"phasejax-{process}")


def _map_on_cores(function: ItemFunction, shared: Any, items: Any, count: int, one_thread: bool) -> Any:
    """One item per core at a time: it stays in cache, stops on its own, and compiles once for any batch."""
    items = jax.tree.map(np.asarray, items)
    shared = jax.device_put(shared)
    x64 = jax.config.read("jax_enable_x64")
    compiled = _compiled(function, one_thread)

    def run(index: int) -> Any:
        with jax.enable_x64(x64):  # the setting is per thread
            return jax.tree.map(np.asarray, compiled(shared, jax.tree.map(lambda a: a[index], items)))

    results = _pool(os.getpid()).map(run, range(count)) if count > 1 else [run(0)]
    return jax.tree.map(lambda *leaves: jax.device_put(np.stack(leaves)), *results)


def split_key(key: jax.Array, batch: tuple[int, ...]) -> jax.Array:
    """One raw key per item, as plain integers that can be sliced on the host and sharded."""
    return jnp.reshape(jax.random.key_data(jax.random.split(key, math.prod(batch))), (*batch, -1))

"""A CPU's cores, each running a single-threaded program of its own.

An item then stays in one core's cache and stops when it is done, and the size of the batch does not
enter the compiled program.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, reduce
from typing import Any

import jax
import jax.numpy as jnp
import loky
import numpy as np
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint

from phasejax.inputs import require


def _count_cores() -> int:
    """PHASEJAX_CORES, or else as many as the process's affinity and its container's quota allow."""
    text = os.environ.get("PHASEJAX_CORES") or str(loky.cpu_count())
    require(text.isdecimal() and 1 <= int(text) <= 4096, f"PHASEJAX_CORES must be from 1 to 4096, found {text!r}")
    if int(text) != os.cpu_count():
        os.environ.setdefault("PJRT_NPROC", text)  # XLA sizes its own pool from this, if it has not started yet
    return int(text)


CORES = _count_cores()

# XLA's own threading gains little inside one frame's FFT, and costs a third when items compete.
_ONE_THREAD = {"xla_cpu_multi_thread_eigen": False, "xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
_WORTH_THREADS = 2**19  # pixels from which a lone item does gain from it
_WORTH_A_CALL = 2**21  # pixels times passes that dwarf the cost of calling a compiled program

ItemFunction = Callable[[Any, Any], Any]


def map_on_cores(
    function: ItemFunction, shared: Any, items: Any, batch: tuple[int, ...], pixels: int, passes: int
) -> Any:
    """`batching.map_batch` for values in host memory."""
    count, items = math.prod(batch), jax.tree.map(np.asarray, items)
    alone = _compiled(function, count > 1 or pixels <= _WORTH_THREADS)
    if count == 1:
        # Waited for, since the caller may reuse the buffer that it reads.
        return jax.block_until_ready(with_axes(alone(shared, without_axes(items, batch)), batch))
    shared, items = jax.device_put(shared), jax.tree.map(lambda a: a.reshape(count, *a.shape[len(batch) :]), items)
    capacity = min(_WORTH_A_CALL // (pixels * max(passes, 1)), 64) if count > CORES else 1

    def one(index: int) -> Any:
        return jax.tree.map(lambda a: np.asarray(a)[None], alone(shared, jax.tree.map(lambda a: a[index], items)))

    def several(chosen: np.ndarray) -> Any:
        group = jax.tree.map(lambda a: a[np.resize(chosen, capacity)], items)
        results = _compiled_for_groups(function)(shared, group, len(chosen))
        return jax.tree.map(lambda a: np.asarray(a)[: len(chosen)], results)

    if capacity > 1:
        parts = _on_each_core(several, np.array_split(np.arange(count), CORES * math.ceil(count / capacity / CORES)))
    else:
        parts = _on_each_core(one, range(count))
    return jax.device_put(jax.tree.map(lambda *a: np.concatenate(a).reshape(batch + a[0].shape[1:]), *parts))


def busy_cores(count: int) -> int:
    """How many cores so many items can occupy."""
    return min(CORES, count)


def sum_on_cores(function: ItemFunction, shared: Any, items: Any) -> Any:
    """`batching.sum_shares` with one share per core."""
    compiled, shares = _compiled(function, True), busy_cores(len(jax.tree.leaves(items)[0]))

    def one(core: int) -> Any:
        return compiled(shared, jax.tree.map(lambda a: np.split(a, shares)[core], items))

    return _add(*_on_each_core(one, range(shares)))


def without_axes(tree: Any, batch: tuple[int, ...]) -> Any:
    """The one item of a batch."""
    return jax.tree.map(lambda a: a.reshape(a.shape[len(batch) :]), tree)


def with_axes(tree: Any, batch: tuple[int, ...]) -> Any:
    """The inverse of `without_axes`."""
    return _with_axes(tree, batch) if batch else tree


@jax.jit(static_argnums=1)
def _with_axes(tree: Any, batch: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda a: a.reshape(batch + a.shape), tree)


@jax.jit
def _add(*trees: Any) -> Any:
    return jax.tree.map(lambda *leaves: sum(leaves), *trees)


def _on_each_core(task: Callable[[Any], Any], arguments: Iterable[Any]) -> Iterator[Any]:
    """The task's values in order, worked out by a thread per core."""
    x64 = jax.config.read("jax_enable_x64")

    def run(argument: Any) -> Any:
        with jax.enable_x64(x64):  # the setting is per thread
            return jax.block_until_ready(task(argument))

    return _pool(os.getpid()).map(run, arguments)


def stored(array: Array) -> Array:
    """The same array, which a CPU must write to memory: for the places where XLA's fusion is the slower way."""
    row_major = Layout(tuple(range(array.ndim)))
    return lax.platform_dependent(array, cpu=lambda a: with_layout_constraint(a, row_major), default=lambda a: a)


def sum_planes(stack: Array) -> Array:
    """The sum over a short first axis, spelled out: XLA's reduction is tens of times slower on a CPU."""
    return reduce(jnp.add, stack)


def totals(*arrays: Array) -> tuple[Array, ...]:
    """The sum of each of some equal arrays, in one loop that stores none of them."""
    zeros = tuple(jnp.zeros((), array.dtype) for array in arrays)
    return lax.reduce(arrays, zeros, lambda a, b: tuple(map(jnp.add, a, b)), tuple(range(arrays[0].ndim)))


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CORES, thread_name_prefix=f"phasejax-{process}")


@cache
def _compiled(function: ItemFunction, one_thread: bool) -> ItemFunction:
    return jax.jit(function, compiler_options=_ONE_THREAD if one_thread else None)


@cache
def _compiled_for_groups(function: ItemFunction) -> Callable[[Any, Any, int], Any]:
    """Runs the first `count` items of a group, and leaves zeros for the rest."""

    def run(shared: Any, group: Any, count: Array) -> Any:
        one = jax.jit(lambda index: function(shared, jax.tree.map(lambda a: a[index], group)))
        capacity = len(jax.tree.leaves(group)[0])
        blank = jax.tree.map(lambda a: jnp.zeros((capacity, *a.shape), a.dtype), one.eval_shape(count))
        return lax.fori_loop(0, count, lambda i, done: jax.tree.map(lambda a, b: a.at[i].set(b), done, one(i)), blank)

    return jax.jit(run, compiler_options=_ONE_THREAD)

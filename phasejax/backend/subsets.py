"""More work for only some items of a batch. Where values can be read, it is compiled only once an item needs it.

A step is `step(shared, item, state)`, returns the item's new state, and may map a batch of its own.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from phasejax.backend.accelerators import on_cpu, take
from phasejax.backend.batching import is_traced, map_batch
from phasejax.backend.cores import ItemFunction
from phasejax.inputs import is_concrete

Step = Callable[[Any, Any, Any], Any]
_PASSES = 5000  # such work is never brief


def update_where(due: Array | np.ndarray, step: Step, shared: Any, items: Any, states: Any, pixels: int) -> Any:
    """Take one step for the items that are due."""
    if not is_readable(shared, items, states, due):
        return map_batch(_if_due(step), shared, (items, states, due), due.shape, pixels, _PASSES)
    if not (chosen := np.asarray(due)).any():
        return states
    if chosen.all():
        return map_batch(_always(step), shared, (items, states), chosen.shape, pixels, _PASSES, nested=True)
    return _merged(states, chosen, _map_chosen(step, shared, (items, states), chosen, pixels))


def map_either(chosen: Array, special: Step, usual: Step, shared: Any, items: tuple[Any, Any], pixels: int) -> Any:
    """`special(shared, *item)` for the chosen items and `usual` for the others. Both compile themselves."""
    if not is_readable(shared, items, chosen):
        results = map_batch(_always(usual), shared, items, chosen.shape, pixels, _PASSES, nested=True)
        return update_where(chosen, _afresh(special), shared, items, results, pixels)
    if (picked := np.asarray(chosen)).all() or not picked.any():
        step = special if picked.all() else usual
        return map_batch(_always(step), shared, items, picked.shape, pixels, _PASSES, nested=True)
    others = jax.device_get(_map_chosen(usual, shared, items, ~picked, pixels))
    results = take(others, np.maximum((~picked).cumsum().reshape(picked.shape) - 1, 0))
    return _merged(results, picked, _map_chosen(special, shared, items, picked, pixels))


def map_unevenly(
    function: ItemFunction, hurried: Any, shared: Any, items: Any, batch: tuple[int, ...], pixels: int, passes: int
) -> Any:
    """`map_batch` for a function that stops when it is done, and returns its value and whether it was.

    An accelerator's chunk waits for its slowest item. So there all items first get `hurried` in place of `shared`,
    which gives up early, and only the unfinished ones start again.
    """
    if on_cpu() or math.prod(batch) == 1 or not is_readable(shared, items):
        return map_batch(function, shared, items, batch, pixels, passes)[0]
    values, finished = map_batch(function, hurried, items, batch, pixels, passes)
    return update_where(~np.asarray(finished), _from_the_start(function), shared, items, values, pixels)


def repeat_while(step: Step, shared: Any, items: Any, states: Any, pixels: int) -> Any:
    """Take steps for each item while the field `left` of its state is above zero."""
    if not is_readable(shared, items, states):
        return map_batch(_while_left(step), shared, (items, states), states.left.shape, pixels, _PASSES)
    while (due := np.asarray(states.left) > 0).any():
        states = update_where(due, step, shared, items, states, pixels)
    return states


def _map_chosen(step: Step, shared: Any, pairs: tuple[Any, Any], chosen: np.ndarray, pixels: int) -> Any:
    subset = take(jax.device_get(pairs) if on_cpu() else pairs, chosen.nonzero())
    return map_batch(_always(step), shared, subset, (int(chosen.sum()),), pixels, _PASSES, nested=True)


def _merged(states: Any, chosen: np.ndarray, stepped: Any) -> Any:
    states = jax.tree.map(np.array, states)
    for whole, part in zip(jax.tree.leaves(states), jax.tree.leaves(stepped), strict=True):
        whole[chosen] = part
    return jax.device_put(states)


def is_readable(*trees: Any) -> bool:
    """Whether the values can be read now, and so can whatever is computed from them."""
    return not is_traced(*trees) and is_concrete(trees)


@cache
def _always(step: Step) -> ItemFunction:
    return lambda shared, pair: step(shared, *pair)


@cache
def _afresh(step: Step) -> Step:
    return lambda shared, pair, _: step(shared, *pair)


@cache
def _from_the_start(function: ItemFunction) -> Step:
    return jax.jit(lambda shared, item, _: function(shared, item)[0])


@cache
def _while_left(step: Step) -> ItemFunction:
    return lambda shared, pair: lax.while_loop(lambda state: state.left > 0, partial(step, shared, pair[0]), pair[1])


@cache
def _if_due(step: Step) -> ItemFunction:
    """`vmap` runs both branches of a `cond`, and a loop has no reverse-mode gradient: so each serves in its place."""

    def branched(shared: Any, inputs: tuple[Any, Any, Array]) -> Any:
        return lax.cond(inputs[2], step, lambda *arguments: arguments[2], shared, *inputs[:2])

    @jax.custom_jvp
    def looped(shared: Any, inputs: tuple[Any, Any, Array]) -> Any:
        return lax.while_loop(
            lambda loop: loop[1], lambda loop: (step(shared, inputs[0], loop[0]), ~loop[1]), inputs[1:]
        )[0]

    looped.defjvp(partial(jax.jvp, branched))
    return looped

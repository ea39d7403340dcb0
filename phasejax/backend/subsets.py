"""More work for only some items of a batch. Where values can be read, it is compiled only once an item needs it.

A step is `step(shared, item, state)`, returns the item's new state, and may map a batch of its own.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from phasejax.backend.batching import is_traced, map_batch
from phasejax.backend.cores import ItemFunction
from phasejax.inputs import is_concrete

Step = Callable[[Any, Any, Any], Any]
_PASSES = 5000  # such work is never brief


def update_where(due: Array | np.ndarray, step: Step, shared: Any, items: Any, states: Any, pixels: int) -> Any:
    """Take one step for the items that are due."""
    if not _is_readable(shared, items, states, due):
        return map_batch(_if_due(step), shared, (items, states, due), due.shape, pixels, _PASSES)
    if not (chosen := np.asarray(due)).any():
        return states
    if chosen.all():
        return map_batch(_always(step), shared, (items, states), chosen.shape, pixels, _PASSES, nested=True)
    subset, states = jax.tree.map(lambda a: np.asarray(a)[chosen], (items, states)), jax.tree.map(np.array, states)
    stepped = map_batch(_always(step), shared, subset, (int(chosen.sum()),), pixels, _PASSES, nested=True)
    for whole, part in zip(jax.tree.leaves(states), jax.tree.leaves(stepped), strict=True):
        whole[chosen] = part
    return jax.device_put(states)


def map_either(chosen: Array, special: Step, usual: Step, shared: Any, items: tuple[Any, Any], pixels: int) -> Any:
    """`special(shared, *item)` for the chosen items and `usual` for the others. Both compile themselves."""
    if _is_readable(shared, items, chosen) and np.all(chosen):
        return map_batch(_always(special), shared, items, chosen.shape, pixels, _PASSES, nested=True)
    results = map_batch(_always(usual), shared, items, chosen.shape, pixels, _PASSES, nested=True)
    return update_where(chosen, _afresh(special), shared, items, results, pixels)


def repeat_while(step: Step, shared: Any, items: Any, states: Any, pixels: int) -> Any:
    """Take steps for each item while the field `left` of its state is above zero."""
    if not _is_readable(shared, items, states):
        return map_batch(_while_left(step), shared, (items, states), states.left.shape, pixels, _PASSES)
    while (due := np.asarray(states.left) > 0).any():
        states = update_where(due, step, shared, items, states, pixels)
    return states


def _is_readable(*trees: Any) -> bool:
    return not is_traced(*trees) and is_concrete(trees)


@cache
def _always(step: Step) -> ItemFunction:
    return lambda shared, pair: step(shared, *pair)


@cache
def _afresh(step: Step) -> Step:
    return lambda shared, pair, _: step(shared, *pair)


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

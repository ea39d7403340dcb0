"""One update and one validation, with the batch shared among the devices or cores."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from phasejax.backend.accelerators import on_cpu
from phasejax.backend.batching import share_count, sum_shares
from phasejax.generators.base import Generator
from phasejax.metrics import psnr, ssim

_Course = tuple[Generator, Array, Array]  # with every example, and the key of their noise


class _Batch(NamedTuple):
    """Which examples, the serial numbers that seed their noise, and their weights in the mean."""

    chosen: Any
    serials: Any
    weights: Any


def make_step(optimiser: optax.GradientTransformation) -> Callable[..., Any]:
    """One update, from synthesis of the batch to the new weights, state and loss."""

    @jax.jit
    def update(params: Any, state: Any, gradients: Any) -> tuple[Any, Any]:
        updates, state = optimiser.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    def step(
        template: Generator, params: Any, state: Any, examples: Array, key: Any, chosen: np.ndarray, serials: np.ndarray
    ) -> tuple[Any, Any, Array]:
        course = replace(template, params=params), examples, key
        loss, gradients = sum_shares(_gradient, course, _deal(chosen, serials))
        return *update(params, state, gradients), loss

    return step


def validate(generator: Generator, examples: Array, key: Any, held: np.ndarray, batch: int) -> dict[str, float]:
    """Mean scores on the held-out images, with the same noise in every epoch."""
    chunks = np.resize(held, (math.ceil(len(held) / batch), batch))
    scores = np.mean([sum_shares(_scores, (generator, examples, key), _deal(chunk, chunk)) for chunk in chunks], 0)
    return dict(zip(("loss", "psnr", "ssim"), scores.tolist(), strict=True))


def _deal(chosen: np.ndarray, serials: np.ndarray) -> _Batch:
    """A batch that divides into equal shares, filled up with examples of zero weight."""
    spare = (0, -len(chosen) % share_count(len(chosen)))
    weights = np.pad(np.full(len(chosen), 1 / len(chosen), np.float32), spare)
    return _Batch(np.pad(chosen.astype(np.int32), spare, "edge"), np.pad(serials.astype(np.uint32), spare), weights)


def _gradient(course: _Course, batch: _Batch) -> Any:
    generator, examples, key = course

    def loss(params: Any, part: _Batch) -> Array:
        return (_lessons((replace(generator, params=params), examples, key), part)[0] * part.weights).sum()

    return _sum_over_parts(partial(jax.value_and_grad(loss), generator.params), batch)


def _scores(course: _Course, batch: _Batch) -> Array:
    span = None if course[0].system.kind == "coherent" else 1.0

    def scores(part: _Batch) -> Array:
        loss, made, clean = _lessons(course, part)
        each = jnp.stack([loss, psnr(made, clean, span).mean(1), ssim(made, clean, span).mean(1)])
        return (each * part.weights).sum(1)

    return _sum_over_parts(scores, batch)


def _sum_over_parts(function: Callable[[_Batch], Any], batch: _Batch) -> Any:
    """A CPU takes one example at a time, which reuses the same memory; an accelerator takes them all at once."""
    if not on_cpu():
        return function(batch)
    parts, function = jax.tree.map(lambda a: a[:, None], batch), jax.jit(function)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, jax.tree.map(lambda a: a[0], parts)))
    return lax.scan(lambda total, part: (jax.tree.map(jnp.add, total, function(part)), None), zeros, parts)[0]


def _lessons(course: _Course, batch: _Batch) -> Any:
    """Each example's noise depends on its serial number alone, never on the device that draws it."""
    generator, examples, key = course

    def lesson(chosen: Array, serial: Array) -> Any:
        own = jax.random.fold_in(key, serial)
        images = examples[jnp.stack([chosen, jax.random.randint(jax.random.fold_in(own, 0), (), 0, len(examples))])]
        example, other = images.astype(jnp.float32) / 255 if images.dtype == jnp.uint8 else images
        return generator.lesson(example, other, own)

    if len(batch.chosen) == 1:  # `vmap` would take every branch
        return jax.tree.map(lambda a: a[None], lesson(batch.chosen[0], batch.serials[0]))
    return jax.vmap(lesson)(batch.chosen, batch.serials)

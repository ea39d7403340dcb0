"""Contests of inference and training."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import jax
import numpy as np

import phasejax as pj
from benchmarks.speed import floors
from benchmarks.speed.deblurring import photographs
from benchmarks.speed.timing import Contest, Peer
from phasejax.generators.steps import make_step
from phasejax.generators.training import untrained


def _operations(width: int) -> float:
    """The multiplications and additions of one pass through the paper's UNet at 256x256."""
    encoder, decoder = 9 * (1 + 4 * 1.5), 4 * (2 + 4 * 3)
    return 2 * 256**2 * width**2 * (encoder + decoder)


def _pytorch(images: np.ndarray, width: int, training: bool) -> dict[str, Peer]:
    return {"PyTorch": Peer(lambda: import_module("benchmarks.speed.pytorch").unet(images, width, training))}


def inference(width: int, count: int) -> Contest:
    unet, images = (
        untrained(pj.incoherent_system(), pj.Recipe(architecture="unet", width=width))[0],
        photographs(256, count),
    )
    # Untrained, its sigmoid gives about half the frame's peak.
    return Contest(
        count,
        partial(unet.second_shot, jax.device_put(images)),
        lambda shots: abs(shots.mean() / images.max() - 0.5) < 0.1,
        _pytorch(images, width, training=False),
        partial(floors.multiplications, _operations(width)),
    )


def training(kind: str, recipe: pj.Recipe) -> Contest:
    """A step of `pj.train`, with the synthesis of its examples."""
    generator, plan = untrained(getattr(pj, f"{kind}_system")(), recipe)
    optimiser, count = generator.optimiser(plan["learning_rate"], 10), plan["batch"]
    images = photographs(256, count) if kind == "incoherent" else np.resize(pj.sample("garments"), (count, 28, 28))
    step = partial(make_step(optimiser), jax.device_put(replace(generator, params=None)))
    batch = jax.device_put(pj.load_images(images, generator.system.object_shape)), jax.random.PRNGKey(0)
    ours = partial(step, generator.params, optimiser.init(generator.params), *batch, *[np.arange(count)] * 2)

    def learns(outcome: Any) -> bool:
        *state, loss = outcome
        for _ in range(4):
            *state, later = step(*state, *ours.args[-4:])
        return later < loss

    if recipe.architecture != "unet":
        return Contest(count, ours, learns)
    peers = _pytorch(images, plan["width"], training=True) if kind == "incoherent" else {}
    return Contest(
        count, ours, learns, peers, partial(floors.multiplications, 3 * _operations(plan["width"]), recipe.dtype)
    )


def contests() -> Iterator[tuple[str, Any]]:
    width = 16 if jax.default_backend() == "cpu" else 64
    unet, name = pj.Recipe(architecture="unet", width=width), f"the paper's UNet, width {width}"
    for count in (16, 1):
        yield f"{name}, inference, {count} of 256²: image", partial(inference, width, count)
    yield f"{name}, training, 8 of 256²: image", partial(training, "incoherent", unet)
    if width == 64:  # the paper's 50 coherent epochs are 255,000 of these
        yield (
            f"{name}, bfloat16, training, 8 of 256²: image",
            partial(training, "coherent", replace(unet, dtype="bfloat16")),
        )
    for kind in ("coherent", "incoherent"):
        yield f"{kind} generator, training: image", partial(training, kind, pj.Recipe())

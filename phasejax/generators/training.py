"""The training loop: data-parallel over every device, resumable at each epoch."""

import json
import math
import time
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from rich.console import Console
from rich.progress import Progress

from phasejax.backend.batching import device_mesh
from phasejax.generators.base import Generator
from phasejax.generators.checkpoints import (
    GENERATORS,
    MANIFEST,
    digest,
    load_generator,
    plain_name,
    save_generator,
    split_system,
)
from phasejax.generators.sources import Pairs, load_examples
from phasejax.generators.steps import make_step, validate
from phasejax.generators.systems import System
from phasejax.inputs import require


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to train. A setting left at None takes the architecture's default, which for "unet" is the paper's.

    Attributes:
        architecture: "physics" or "unet".
        width: Channels in the network's first level.
        epochs: Validation and a checkpoint follow each.
        passes: How often an epoch goes through the training images.
        batch: Examples per step, over all devices.
        learning_rate: The peak rate.
        noise: The range of training noise: photons per shot for a coherent system (zeros for none),
            or the standard deviation on images in [0, 1] for an incoherent one.
        validation: The fraction of the images held out to choose the best epoch.
        limit: Use only the first so many images.
        seed: Fixes the split, the order, the noise and the first weights.
        dtype: "float32", or "bfloat16" for the network's arithmetic on an accelerator.
    """

    architecture: str = "physics"
    width: int | None = None
    epochs: int | None = None
    passes: int | None = None
    batch: int | None = None
    learning_rate: float | None = None
    noise: tuple[float, float] | None = None
    validation: float = 0.15
    limit: int | None = None
    seed: int = 0
    dtype: str = "float32"

    def __post_init__(self) -> None:
        require(self.architecture in ("physics", "unet"), f"architecture must be physics or unet: {self.architecture}")
        require(self.dtype in ("float32", "bfloat16"), f"dtype must be float32 or bfloat16, found {self.dtype}")
        require(0 < self.validation < 1, f"validation must be between 0 and 1, found {self.validation}")
        for name in ("width", "epochs", "passes", "batch", "learning_rate", "limit"):
            value = getattr(self, name)
            require(value is None or value > 0, f"{name} must be positive, found {value}")
        if self.noise is not None:
            require(0 <= self.noise[0] <= self.noise[1] < math.inf, f"noise must be (low, high), found {self.noise}")


def train(
    data: Any,
    system: System,
    folder: str | Path,
    recipe: Recipe | None = None,
    *,
    start: Generator | None = None,
    progress: bool = True,
) -> Generator:
    """Train a generator, keep the best epoch in `folder`, and return it.

    Calling again with the same arguments resumes an interrupted run, to the same result.

    Args:
        data: Images: an array (N, h, w), an IDX or other array file, a folder, or "tfds:NAME".
            The UNet also takes measured `Pairs`.
        system: The optics, from `coherent_system` or `incoherent_system`.
        folder: A new or empty folder, or that of the run to resume.
        recipe: The settings.
        start: A generator whose weights to start from, such as a shipped one.
        progress: Show a progress bar and each epoch's validation scores.
    """
    import orbax.checkpoint as ocp

    recipe, folder = recipe or Recipe(), Path(folder).absolute()
    require(
        recipe.architecture == "unet" or not isinstance(data, Pairs),
        'measured pairs hold no object for the physics generator to learn from; use architecture "unet"',
    )
    generator, plan = untrained(system, recipe, start)
    examples = load_examples(data, system, recipe.limit)
    order = np.random.default_rng(recipe.seed).permutation(len(examples))
    held, kept = np.split(order, [math.ceil(recipe.validation * len(order))])
    require(len(kept), f"{len(order)} images leave none to train on after the validation split")
    steps = math.ceil(len(kept) * plan["passes"] / plan["batch"])
    optimiser = generator.optimiser(plan["learning_rate"], steps * plan["epochs"])
    settings, optics = split_system(system)
    inputs = {"images": len(examples), "data": digest(examples), "optics": _fingerprint(optics), "settings": settings}
    run = _claim(folder, {"recipe": plan, **inputs, "start": start and digest(start.params)})

    if (folder / MANIFEST).exists() and not any(folder.glob("resume/[0-9]*")):
        done = len((earlier := load_generator(folder)).training["history"])
        require(
            done >= plan["epochs"], f"{folder} holds {done} epochs and no resume/ to go on from; choose another folder"
        )
        return earlier

    everywhere = partial(jax.device_put, device=NamedSharding(device_mesh(), PartitionSpec()))
    state = {"params": generator.params, "optimiser": optimiser.init(generator.params), "best": generator.params}
    state, on_device, template = everywhere((state, examples, replace(generator, params=None)))
    step, key = make_step(optimiser), np.asarray(jax.random.PRNGKey(recipe.seed))
    options = ocp.CheckpointManagerOptions(max_to_keep=1, enable_async_checkpointing=False)
    history: list[dict[str, float]] = []

    def publish() -> Generator:
        record = json.dumps(run | {"history": history})
        best = replace(generator, params=jax.tree.map(np.asarray, state["best"]), record=record, dtype="float32")
        save_generator(best, folder)
        return best

    with (
        plain_name(folder) as alias,
        ocp.CheckpointManager(alias / "resume", options=options) as manager,
        Progress(console=Console(stderr=True, quiet=not progress or jax.process_index() > 0)) as bar,
    ):
        if manager.latest_step() is not None:
            wanted = ocp.args.Composite(state=ocp.args.StandardRestore(state), history=ocp.args.JsonRestore())
            saved = manager.restore(manager.latest_step(), args=wanted)
            state, history = dict(saved["state"]), saved["history"]["epochs"]
        task = bar.add_task("training", total=steps * plan["epochs"], completed=steps * len(history))
        for epoch in range(len(history), plan["epochs"]):
            began, losses = time.monotonic(), []
            shuffle = np.random.default_rng([recipe.seed, epoch])
            queue = np.concatenate([shuffle.permutation(kept) for _ in range(plan["passes"])])
            for index, chosen in enumerate(np.resize(queue, (steps, plan["batch"]))):
                serials = len(order) + (epoch * steps + index) * plan["batch"] + np.arange(plan["batch"])
                state["params"], state["optimiser"], loss = step(
                    template, state["params"], state["optimiser"], on_device, key, chosen, serials
                )
                losses.append(loss)
                losses[max(index - 2, 0)].block_until_ready()  # the bar follows the work, and the device stays fed
                bar.advance(task)
            scores = validate(replace(template, params=state["params"]), on_device, key, held, plan["batch"])
            require(np.isfinite(scores["loss"]), f"training diverged in epoch {epoch + 1}; lower the learning rate")
            if all(scores["loss"] < earlier["loss"] for earlier in history):
                state["best"] = state["params"]
            history.append(scores | {"training_loss": float(np.mean(losses)), "seconds": time.monotonic() - began})
            to_save = ocp.args.Composite(
                state=ocp.args.StandardSave(state), history=ocp.args.JsonSave({"epochs": history})
            )
            manager.save(epoch, args=to_save)
            publish()
            bar.console.print(
                f"epoch {epoch + 1}/{plan['epochs']}: validation loss {scores['loss']:.5f}, "
                f"PSNR {scores['psnr']:.2f} dB, SSIM {scores['ssim']:.4f}"
            )
    return publish()


def untrained(system: System, recipe: Recipe, start: Generator | None = None) -> tuple[Generator, dict[str, Any]]:
    """The generator before its first step, and the recipe with every default filled in."""
    family = GENERATORS[system.kind, recipe.architecture]
    given = {name: value for name, value in asdict(recipe).items() if value is not None}
    plan: dict[str, Any] = family.defaults | given
    if start and recipe.width is None:
        plan["width"] = start.width
    require(
        system.kind == "incoherent" or plan["noise"][0] > 0 or plan["noise"][1] == 0,
        f"noise must be two positive photon counts, or two zeros, found {plan['noise']}",
    )
    generator = family(system, None, plan["width"], tuple(plan["noise"]), recipe.dtype)
    if start is None:
        blank = jnp.zeros((1, 16, 16, generator.channels), jnp.float32)
        # This runs once, and optimising its dozens of random draws would take half a minute.
        initialise = jax.jit(generator.network.init, compiler_options={"xla_backend_optimization_level": 0})
        params = initialise(jax.random.key(recipe.seed), blank)["params"]
        return replace(generator, params=params), plan
    require(
        replace(start, dtype=recipe.dtype).network == generator.network,
        f"cannot start {generator} with {system.generated} generated shots from {start}",
    )
    return replace(generator, params=start.params), plan


def _fingerprint(optics: dict[str, np.ndarray]) -> list[float]:
    """Random projections of the arrays. Unlike a hash, they survive the rounding of another machine's FFT."""
    planes = [np.ravel([a.real, a.imag]).astype(float) for a in optics.values()]
    probes = np.random.default_rng(0)
    return [float(probes.normal(size=p.size) @ p / np.linalg.norm(p)) for p in planes for _ in range(4)]


def _claim(folder: Path, run: dict[str, Any]) -> dict[str, Any]:
    """Mark a folder as this run's, so that no other run or file is ever overwritten."""
    run, mark = json.loads(json.dumps(run)), folder / "run.json"
    if mark.exists():
        earlier = json.loads(mark.read_text())
        if np.shape(earlier["optics"]) == np.shape(run["optics"]) and np.allclose(
            earlier["optics"], run["optics"], atol=1e-4
        ):
            run["optics"] = earlier["optics"]
        changed = ", ".join(name for name in run if run[name] != earlier.get(name))
        require(not changed, f"{folder} holds a run with different {changed}; choose another folder")
    elif jax.process_index() == 0:
        require(not (folder / MANIFEST).exists(), f"{folder} already holds a generator; choose another folder")
        folder.mkdir(parents=True, exist_ok=True)
        mark.with_suffix(".partial").write_text(json.dumps(run))
        mark.with_suffix(".partial").replace(mark)
    return run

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
import optax
from jax.sharding import NamedSharding, PartitionSpec
from rich.console import Console
from rich.progress import Progress

from phasejax.backend.accelerators import on_cpu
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
from phasejax.generators.migration import has_other_lessons, rescored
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
        stages: How often the physics generator runs its network.
        general: Train for any optics, as the shipped generators were, and not for the system's alone. For a
            coherent system this trains the network that finishes a calibration, and leaves the other as it is.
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
    stages: int | None = None
    general: bool = False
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
        for name in ("width", "epochs", "passes", "batch", "stages", "learning_rate", "limit"):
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
            From a list of files and folders, each is drawn equally often. The UNet also takes `Pairs`.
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
    earlier = load_generator(folder) if (folder / MANIFEST).exists() else None
    generator, plan = untrained(system, recipe, start)
    sources = load_examples(data, system, generator.image_shape, recipe.limit)
    examples, (held, kept) = np.concatenate(sources), _split([len(source) for source in sources], recipe)
    steps = math.ceil(len(kept) * plan["passes"] / plan["batch"])
    optimiser = generator.optimiser(plan["learning_rate"], steps * plan["epochs"])
    settings, optics = split_system(system)
    inputs = {"images": len(examples), "data": digest(examples), "optics": _fingerprint(optics), "settings": settings}
    run = _claim(folder, {"recipe": plan, **inputs, "start": start and digest(start.params)})

    if earlier is not None:
        if (done := len(earlier.training["history"])) >= plan["epochs"]:
            return earlier
        require(
            any(folder.glob("resume/[0-9]*")),
            f"{folder} holds {done} epochs and no resume/ to go on from; choose another folder",
        )
        generator = replace(generator, params=earlier.params, stages=earlier.stages)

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
        if earlier is not None and has_other_lessons(folder):
            scores = validate(replace(template, params=state["params"]), on_device, key, held, plan["batch"])
            history = rescored(earlier.training["history"], scores["loss"])
            state["optimiser"] = everywhere(optax.tree.set(state["optimiser"], count=jnp.array(steps * len(history))))
        elif manager.latest_step() is not None:
            wanted = ocp.args.Composite(state=ocp.args.StandardRestore(state), history=ocp.args.JsonRestore())
            saved = manager.restore(manager.latest_step(), args=wanted)
            state, history = dict(saved["state"]), saved["history"]["epochs"]
        task = bar.add_task("training", total=steps * plan["epochs"], completed=steps * len(history))
        for epoch in range(len(history), plan["epochs"]):
            began, losses = time.monotonic(), []
            shuffle = np.random.default_rng([recipe.seed, epoch])
            queue = np.concatenate([shuffle.permutation(kept) for _ in range(plan["passes"])])
            for index, chosen in enumerate(np.resize(queue, (steps, plan["batch"]))):
                serials = len(examples) + (epoch * steps + index) * plan["batch"] + np.arange(plan["batch"])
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
    if start is not None:
        plan |= {name: getattr(start, name) for name in ("width", "stages") if name not in given}
    require(
        recipe.architecture == "physics" or (plan["stages"] == 1 and not recipe.general),
        "stages and general are for the physics generator; the UNet maps one system's shots in one pass",
    )
    require(
        system.kind == "incoherent" or plan["noise"][0] > 0 or plan["noise"][1] == 0,
        f"noise must be two positive photon counts, or two zeros, found {plan['noise']}",
    )
    generator = family(system, None, plan["width"], tuple(plan["noise"]), plan["stages"], recipe.general, recipe.dtype)
    require(
        start is None
        or (replace(start, dtype=recipe.dtype).network, start.stages) == (generator.network, generator.stages),
        f"cannot start {generator} with {system.generated} generated shots from {start}",
    )
    params, key = {} if start is None else start.params, jax.random.key(recipe.seed)
    if start is None or jax.eval_shape(generator.first_params, key).keys() - params.keys():
        # This runs once, and optimising its dozens of random draws would take half a minute.
        quickly = {"xla_backend_optimization_level": 0} if on_cpu() else None
        params = jax.jit(generator.first_params, compiler_options=quickly)(key) | params
    return replace(generator, params=params), plan


def _split(counts: list[int], recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """The indices that are held out, and those to train on, among which each source comes equally often."""
    held, kept, rng = [], [], np.random.default_rng(recipe.seed)
    for first, count in zip(np.cumsum([0, *counts]), counts, strict=False):
        parts = np.split(first + rng.permutation(count), [math.ceil(recipe.validation * count)])
        require(len(parts[1]), f"{count} images leave none to train on after the validation split")
        held.append(parts[0])
        kept.append(parts[1])
    fewest, most = min(map(len, held)), max(map(len, kept))
    return np.concatenate([part[:fewest] for part in held]), np.concatenate([np.resize(part, most) for part in kept])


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
        if "stages" not in earlier["recipe"]:  # format version 1, whose shipped starts are gone
            earlier["recipe"] |= {"stages": run["recipe"]["stages"], "general": False}
            earlier["start"] = run["start"]
        changed = ", ".join(name for name in run if run[name] != earlier.get(name))
        require(not changed, f"{folder} holds a run with different {changed}; choose another folder")
    elif jax.process_index() == 0:
        require(not (folder / MANIFEST).exists(), f"{folder} already holds a generator; choose another folder")
        folder.mkdir(parents=True, exist_ok=True)
        mark.with_suffix(".partial").write_text(json.dumps(run))
        mark.with_suffix(".partial").replace(mark)
    return run

"""Contests of phase retrieval."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import jax
import numpy as np

import phasejax as pj
from benchmarks.speed import floors
from benchmarks.speed.timing import Contest, Peer

PRUNED = (1 + 1 / 2.56) / 2  # the share of a 2-D FFT that is left when the padding's rows are skipped


def scene(size: int, count: int) -> tuple[Any, np.ndarray, jax.Array]:
    """The paper's optics scaled to a detector, with garments and their two shots."""
    system = pj.coherent_system(np.ones((2 * round(size / 5.12),) * 2), (size, size))
    truth = np.asarray(system.object(np.resize(pj.sample("garments"), (count, 28, 28))))
    return system, truth, system.shots(truth)


def _padded(planes: Any, size: int) -> np.ndarray:
    spare = size - np.shape(planes)[-1]
    return np.pad(planes, [(0, 0)] * (np.ndim(planes) - 2) + [(spare // 2, spare - spare // 2)] * 2)


def _solvephase() -> tuple[Any, Any]:
    solvephase = import_module("solvephase")
    return solvephase, "gpu" if solvephase.gpu_available() else "cpu"


def _cdi(patterns: Any, support: Any, schedule: str, starts: int) -> Any:
    (solvephase, device), patterns = _solvephase(), np.asarray(patterns)
    settings = {"intensity": True, "precision": "single", "tol": 0, "seed": 0, "check_every": 100, "device": device}
    inside = _padded(support, patterns.shape[-1])
    return lambda: [solvephase.cdi(y, support=inside, schedule=schedule, starts=starts, **settings) for y in patterns]


def gerchberg_saxton(size: int, count: int, sweeps: int) -> Contest:
    system, truth, shots = scene(size, count)
    masks, start = np.asarray(system.all_masks), truth + 0.3
    ours = partial(pj.retrieve, shots, system.support, masks, method=pj.GS(sweeps), initial=jax.device_put(start))

    def pytorch(pruned: bool) -> Any:
        return import_module("benchmarks.speed.pytorch").gerchberg_saxton(shots, masks, start, sweeps, pruned)

    def agrees(theirs: Any) -> Any:
        return pj.object_error(theirs.cpu().numpy(), ours().object) < 0.01

    return Contest(
        count * sweeps,
        ours,
        lambda result: (
            np.median(pj.object_error(result.object, truth)) < 0.5 * np.median(pj.object_error(start, truth))
        ),
        {"PyTorch": Peer(partial(pytorch, False), agrees), "PyTorch, pruned": Peer(partial(pytorch, True), agrees)},
        partial(floors.transforms, size, 4 * PRUNED),
    )


def hybrid_input_output(size: int, starts: int, steps: int) -> Contest:
    system, _, shots = scene(size, 1)
    pattern, support = shots[0, 0], system.support

    def pytorch() -> Any:
        return import_module("benchmarks.speed.pytorch").hio(pattern, len(support), starts, steps)

    def qoraphase() -> Any:
        qp = import_module("qoraphase")
        problem, recipe = qp.CDI(np.asarray(pattern), support=_padded(support, size)), qp.Recipe(qp.HIO(steps))

        def run() -> Any:
            found = problem.reconstruct(recipe, starts=starts, seed=0)
            return (found.best if starts > 1 else found).object

        return run

    return Contest(
        starts * steps,
        partial(pj.retrieve, pattern, support, method=pj.HIO(steps), starts=starts),
        lambda result: result.residual < 0.2,
        {
            "solvephase": Peer(partial(_cdi, shots[:, 0], support, f"hio:{steps}", starts)),
            "PyTorch": Peer(pytorch),
            "qoraphase": Peer(qoraphase),
        },
        partial(floors.transforms, size, 2 * PRUNED),
    )


def two_shots(count: int) -> Contest:
    system, truth, shots = scene(256, count)

    def is_found(objects: Any, truth: Any = truth) -> Any:
        return pj.object_error(objects, truth) < 0.01

    def wirtinger() -> Any:
        # Of its five methods, RAF at half its usual step finds the most. It is stopped as soon as it is right.
        (solvephase, device), frames = _solvephase(), np.fft.ifftshift(shots, (2, 3))
        masks = np.pad(system.all_masks, ((0, 0), (0, 156), (0, 156)))
        operator = solvephase.CodedDiffractionOperator(masks, backend=solvephase.get_backend(device, "single"))

        def solve(frame: np.ndarray, answer: np.ndarray) -> np.ndarray:
            def crop(x: Any) -> np.ndarray:
                return solvephase.to_numpy(x)[:100, :100]

            def stop(_: int, x: Any, __: float) -> bool:
                return bool(is_found(crop(x), answer))

            return crop(solvephase.wirtinger(operator, frame, method="raf", step=0.5, seed=0, callback=stop).x)

        return lambda: np.stack(list(map(solve, frames, truth)))

    ours = partial(pj.retrieve, shots, system.support, system.all_masks)
    return Contest(count, ours, lambda result: is_found(result.object), {"solvephase": Peer(wirtinger, is_found)})


def one_shot(count: int) -> Contest:
    system, truth, shots = scene(256, count)
    return Contest(
        count,
        partial(pj.load_generator("coherent").reconstruct, shots[:, 0]),
        lambda result: pj.object_error(result.object, truth) < 0.05,
        {"solvephase, HIO 500 + ER 25": Peer(partial(_cdi, shots[:, 0], system.support, "hio:500,er:25", 1))},
    )


def no_support(size: int) -> Contest:
    shape, offset = (size, size), (0.42 * size, 0.6 * size)
    truth = pj.disc(shape, size / 8) + pj.disc(shape, size / 16, offset)
    ours = partial(pj.retrieve, pj.poisson_noise(pj.diffract(truth, shape), 1e8))
    return Contest(1, ours, lambda result: pj.align(result.object, truth).overlap > 0.98)


def holograms(size: int) -> Contest:
    truth, planes = scene(round(2.56 * size), 1)[1][0], pj.Planes([30.0, 80.0, 200.0], 0.5, 1.0)
    shots = pj.diffract(truth, truth.shape, planes)
    ours = partial(pj.retrieve, shots, np.ones(truth.shape), planes)
    return Contest(1, ours, lambda result: result.consistent & (pj.object_error(result.object, truth) < 0.2))


def mask_design(steps: int) -> Contest:
    ours = partial(pj.design_mask, scene(256, 8)[1], (256, 256), 1e7, steps=steps, progress=False)
    return Contest(steps, ours, lambda design: design.history < 0.1)


def contests() -> Iterator[tuple[str, Any]]:
    large = [(256, 1024, 100)] * (jax.default_backend() != "cpu")
    sizes = [(256, 16, 100), (256, 1, 100), (64, 1024, 20), (64, 1, 300), (255, 16, 50), (1024, 4, 20), (2048, 1, 20)]
    for size, count, sweeps in sizes + large:
        yield f"two-plane GS, {count} of {size}²: iteration", partial(gerchberg_saxton, size, count, sweeps)
    for size, starts, steps in [(256, 16, 500), (256, 1, 500), (64, 128, 500), (1024, 1, 100), *large]:
        yield f"HIO, {starts} of {size}²: iteration", partial(hybrid_input_output, size, starts, steps)
    yield "two true shots to error 0.01, 16 of 256²: object", partial(two_shots, 16)
    for count in (16, 1):
        yield f"coherent generator, {count} of 256²: object", partial(one_shot, count)
    for size in (64, 256):
        yield f"no support given, 1 of {size}²: object", partial(no_support, size)
    yield "three holograms, 1 of 100²: object", partial(holograms, 100)
    yield "mask design, 256²: step", partial(mask_design, 50)

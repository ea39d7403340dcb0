"""Time the solvers, training and inference beside their peers, on the CPU and then on a GPU if there is one.

Every timed output is checked. Run it on an idle machine, with JAX's compilation cache off.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import solvephase
from skimage import restoration

import phasejax as pj
from benchmarks import peers
from benchmarks.common import Table, make_parser
from phasejax import plot
from phasejax.batching import map_items
from phasejax.generators import training


class Contest(NamedTuple):
    """`units` is how many of the things named one call does; `transforms` is (detector side, FFTs per unit)."""

    name: str
    units: int
    ours: Callable[[], Any]
    is_right: Callable[[Any], Any]
    peers: dict[str, Callable[[], Any]]
    transforms: tuple[int, int] | None = None


def diffraction(size: int, count: int) -> tuple[Any, np.ndarray, np.ndarray]:
    system = pj.coherent_system(np.ones((2 * round(size / 5.12),) * 2), (size, size))
    truth = np.asarray(system.object(np.resize(pj.sample("garments"), (count, 28, 28))))
    return system, truth, np.asarray(system.shots(truth))


def gerchberg_saxton() -> Iterator[Contest]:
    large = [(256, 1024, 50)] * (jax.default_backend() != "cpu")
    for size, count, sweeps in [(256, 16, 50), (256, 1, 100), (64, 1024, 10), (255, 16, 20), (2048, 1, 3), *large]:
        system, truth, shots = diffraction(size, count)
        masks, start = np.asarray(system.all_masks), truth + 0.3
        theirs = {
            name: peers.gerchberg_saxton(shots, masks, start, sweeps, pruned)
            for name, pruned in (("PyTorch", False), ("PyTorch, pruned", True))
        }
        yield Contest(
            f"two-plane GS, {count} of {size}x{size}: iteration",
            count * sweeps,
            partial(pj.retrieve, shots, system.support, masks, method=pj.GS(sweeps), initial=start),
            lambda result, peer=theirs["PyTorch"]: np.median(pj.object_error(result.object, peer())) < 0.01,
            theirs,
            (size, 4),
        )


def retrieval() -> Iterator[Contest]:
    system, truth, shots = diffraction(256, 16)
    masks, generator = np.asarray(system.all_masks), pj.load_generator("coherent")
    cdi = partial(solvephase.cdi, support=np.pad(system.support, 78), intensity=True, precision="single", tol=0, seed=0)
    yield Contest(
        "HIO, 16 starts: iteration",
        16 * 100,
        partial(pj.retrieve, shots[0, 0], system.support, method=pj.HIO(100), starts=16),
        lambda result: result.residual < 0.1,
        {"solvephase": partial(cdi, shots[0, 0], schedule="hio:100", starts=16, check_every=100)},
        (256, 2),
    )
    yield Contest(
        "two true shots to error 0.01: object",
        16,
        partial(pj.retrieve, shots, system.support, masks),
        lambda result: pj.object_error(result.object, truth) < 0.01,
        {},
    )
    yield Contest(
        "one-shot coherent generator: object",
        16,
        partial(generator.reconstruct, shots[:, 0]),
        lambda result: pj.object_error(result.object, truth) < 0.05,
        {
            "solvephase, HIO 500 + ER 25": lambda: [
                cdi(y, schedule="hio:500,er:25", check_every=100) for y in shots[:, 0]
            ]
        },
    )


def deblurring() -> Iterator[Contest]:
    spread = np.asarray(pj.disc((15, 15), 3) / pj.disc((15, 15), 3).sum())
    for size, count in ((256, 16), (256, 1), (2048, 1)):
        truth = np.tile(pj.sample("photograph"), (count, size // 256, size // 256))
        images = np.asarray(pj.gaussian_noise(pj.blur(truth, spread, "periodic"), 0.01)).clip(0)

        def sharper(result: Any, truth: Any = truth, images: Any = images) -> Any:
            return pj.psnr(result.object, truth, 1) > pj.psnr(images, truth, 1) + 1

        def each(function: Callable, setting: Any, images: Any = images) -> Callable:
            return lambda: [function(image, spread, setting, clip=False) for image in images]

        ours, batch = partial(pj.deblur, images, spread), f"{count} of {size}x{size}"
        wiener = {"scikit-image": each(restoration.wiener, 0.01)}
        yield Contest(
            f"Wiener, periodic, {batch}: image",
            count,
            partial(ours, method=pj.Wiener(), boundary="periodic"),
            sharper,
            wiener,
        )
        for boundary in ("periodic", "unknown"):
            lucy = partial(ours, method=pj.RichardsonLucy(12), boundary=boundary)
            theirs = {"scikit-image": each(restoration.richardson_lucy, 12)}
            yield Contest(f"Richardson-Lucy, {boundary}, {batch}: iteration", 12 * count, lucy, sharper, theirs)
        if count > 1:
            yield Contest(f"TV, the default, {batch}: image", count, ours, sharper, {})


def networks() -> Iterator[Contest]:
    system, images = pj.incoherent_system(), np.tile(pj.sample("photograph"), (8, 1, 1))
    blurred = np.asarray(pj.gaussian_noise(system.shots(images)[:, 0], 0.01))
    yield Contest(
        "one-shot incoherent generator: image",
        8,
        partial(pj.load_generator("incoherent").reconstruct, blurred),
        lambda result: pj.psnr(result.object, images, 1) > 29,
        {},
    )
    width = 16 if jax.default_backend() == "cpu" else 64
    unet = training.untrained(system, pj.Recipe(architecture="unet", width=width))[0]
    inference = {"PyTorch": peers.unet(images, width, training=False)}
    yield Contest(
        f"the paper's UNet, width {width}, inference: image",
        8,
        partial(unet.second_shot, blurred),
        np.isfinite,
        inference,
    )
    steps = {"unet": (unet, {"PyTorch": peers.unet(images, width, training=True)})}
    steps["coherent"] = training.untrained(pj.coherent_system(), pj.Recipe())[0], {}
    for name, (generator, theirs) in steps.items():
        optimiser = generator.optimiser(1e-3, 100)
        state = replace(generator, params=None), generator.params, optimiser.init(generator.params)
        data = jnp.asarray(images), jax.random.PRNGKey(0), *training.deal(np.arange(8), np.arange(8))
        label = f"the paper's UNet, width {width}" if name == "unet" else "coherent generator"
        step = partial(training.make_step(optimiser), *state, *data)
        yield Contest(f"{label}, training: image", 8, step, lambda out: 0 < out[2] < 2, theirs)


def clock(function: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - began


def warm(function: Callable[[], Any]) -> float:
    """The best of up to five calls, or of as many as fit in three seconds."""
    times = [clock(function)]
    while len(times) < 5 and sum(times) < 3:
        times.append(clock(function))
    return min(times)


def peak_growth(function: Callable[[], Any]) -> tuple[Any, float]:
    """The value, and how far the process's resident memory rose in MB."""
    process, finished = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch() -> None:
        while not finished.wait(0.002):
            samples.append(process.memory_info().rss)

    (watcher := threading.Thread(target=watch)).start()
    value = jax.block_until_ready(function())
    finished.set()
    watcher.join()
    return value, (max(samples) - samples[0]) / 1e6


def _bare_transforms(_: None, field: Any) -> Any:
    return jax.lax.fori_loop(0, 10, lambda _, x: jnp.fft.ifft2(jnp.fft.fft2(x)), field)[0, 0]


def fft_floor(size: int) -> float:
    """Seconds per bare 2-D FFT with every core busy, times the share of it that pruning leaves."""
    fields = np.ones((max(2, 2**20 // size**2), size, size), np.complex64)
    run = partial(map_items, _bare_transforms, None, fields, size**2)
    run()
    return warm(run) / (20 * len(fields)) * (1 + 1 / 2.56) / 2


def commands(output: Any) -> None:
    table = Table(output, f"commands-{jax.default_backend()}", "command", "first run, s", "later runs, s")
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/pattern.npy", diffraction(256, 1)[2][0, 0])
        np.save(f"{folder}/image.npy", pj.sample("photograph"))
        for line in (
            "--help",
            "retrieve pattern.npy --support 100 --unit-modulus --phase 0 2.1",
            "retrieve pattern.npy --generator coherent",
            "deblur image.npy --na 1 --wavelength 0.5 --pixel 0.1",
        ):
            command = [
                sys.executable,
                "-m",
                "phasejax",
                *line.split(),
                *["-o", "out.npz", "--overwrite"] * (" " in line),
            ]
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
            run = partial(subprocess.run, command, cwd=folder, env=environment, check=True, capture_output=True)
            table.add(f"`phasejax {line}`", clock(run), warm(run))


def main() -> None:
    groups = {group.__name__: group for group in (gerchberg_saxton, retrieval, deblurring, networks)}
    parser = make_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=[*groups, "commands"], default=[*groups, "commands"])
    options, backend = parser.parse_args(), jax.default_backend()
    if backend != "cpu":
        only_cpu = os.environ | {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
        subprocess.run([sys.executable, "-m", "benchmarks.speed", *sys.argv[1:]], env=only_cpu, check=True)

    columns = "warm, ms", "best peer", "peer, ms", "speed-up", "over the FFT floor", "compile, s", "memory growth, MB"
    table = Table(options.output, f"speed-{backend}", "what: unit", *columns)
    for contest in (contest for name in options.only if name in groups for contest in groups[name]()):
        first = clock(contest.ours)
        value, memory = peak_growth(contest.ours)
        if not np.all(contest.is_right(value)):
            raise SystemExit(f"{contest.name}: the timed output is wrong")
        ours, each = warm(contest.ours), 1e3 / contest.units
        rival: tuple = ("", "", "")
        if contest.peers:
            theirs, name = min((warm(peer), name) for name, peer in contest.peers.items())
            rival = name, theirs * each, theirs / ours
        floor = contest.transforms and fft_floor(contest.transforms[0]) * contest.transforms[1] * contest.units
        table.add(
            contest.name, ours * each, *rival, ours / floor if floor else "", max(first - ours, 0.0), round(memory)
        )

    if raced := [row for row in table.rows if row["speed-up"]]:
        figure, [[axes]] = plot.grid(1, 1)
        figure.set_size_inches(9, 1 + 0.3 * len(raced))
        axes.barh([row["what: unit"] for row in raced[::-1]], [row["speed-up"] for row in raced[::-1]], log=True)
        axes.axvline(1, color="black")
        axes.set(xlabel="speed-up over the best peer")
        figure.savefig(options.output / f"speed-{backend}.png")
    if "commands" in options.only:
        commands(options.output)


if __name__ == "__main__":
    main()

"""Time every feature beside its peers, on the CPU and then on a GPU if there is one.

Every timed output is checked. Run it on an idle Linux machine.
"""

import json
import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

# Contests take turns on a GPU, and share it with the peers. Compile times are those with no cache.
os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)

import jax

from benchmarks.common import Table, make_parser
from benchmarks.speed import commands, deblurring, diversity, networks, optics, retrieval, systems
from benchmarks.speed.timing import Timing, measure
from phasejax import plot

COLUMNS = "what: unit", "warm, ms", "peers, ms", "speed-up", "over the floor", "compile, s", "peak MB"


def cells(timing: Timing) -> tuple[Any, ...]:
    peers = [
        f"{name} {ms:.3g}" + (f" ({solved:.0%} right)" if solved < 1 else "")
        for name, (ms, solved) in timing.peers.items()
    ]
    speed_up = min(ms for ms, _ in timing.peers.values()) / timing.warm if peers else ""
    over_floor = timing.warm / timing.floor if timing.floor else ""
    return timing.warm, "; ".join(peers), speed_up, over_floor, timing.compile_seconds, round(timing.peak_megabytes)


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    raced = [row for row in reversed(rows) if row["speed-up"]]
    figure, [[axes]] = plot.grid(1, 1)
    figure.set_size_inches(10, 1 + 0.22 * len(raced))
    axes.barh([row[COLUMNS[0]] for row in raced], [row["speed-up"] - 1 for row in raced], left=1)
    axes.axvline(1, color="black")
    axes.set(xscale="log", xlabel="speed-up over the best peer", ylim=(-1, len(raced)))
    figure.savefig(path)


def compare_with_cpu(rows: list[dict[str, Any]], output: Path) -> None:
    on_cpu = {row[COLUMNS[0]]: row[COLUMNS[1]] for row in json.loads((output / "speed-cpu.json").read_text())}
    table = Table(output, "cpu-and-gpu", COLUMNS[0], "CPU, ms", "GPU, ms", "ratio")
    for name, milliseconds in ((row[COLUMNS[0]], row[COLUMNS[1]]) for row in rows):
        if name in on_cpu:
            table.add(name, on_cpu[name], milliseconds, on_cpu[name] / milliseconds)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--only", default="", help='a pattern that the rows must match, or "commands" or "stacks"')
    options, backend = parser.parse_args(), jax.default_backend()
    if backend != "cpu":
        only_cpu = os.environ | {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
        subprocess.run([sys.executable, "-m", "benchmarks.speed", *sys.argv[1:]], env=only_cpu, check=True)

    contests = [
        contest
        for module in (retrieval, diversity, deblurring, networks, optics, systems)
        for contest in module.contests()
    ]
    if chosen := [(name, build) for name, build in contests if re.search(options.only, name)]:
        table = Table(options.output, f"speed-{backend}", *COLUMNS)
        for name, build in chosen:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                table.add(name, *cells(process.submit(measure, build).result()))
        draw(table.rows, options.output / f"speed-{backend}.png")
        if backend != "cpu" and (options.output / "speed-cpu.json").exists():  # some rows are for a GPU alone
            compare_with_cpu(table.rows, options.output)
    for name, run in (("commands", commands.time_commands), ("stacks", commands.time_stacks)):
        if re.search(options.only, name):
            run(options.output, backend)


if __name__ == "__main__":
    main()

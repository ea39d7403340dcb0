"""A contest, and how it is measured."""

import re
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

Call = Callable[[], Any]


class Peer(NamedTuple):
    """`prepare` does the untimed set-up and returns the call to time. `solved` says which of its values are right."""

    prepare: Callable[[], Call]
    solved: Callable[[Any], Any] | None = None


class Contest(NamedTuple):
    """One call does `units` of what the row counts. `floor` gives the seconds that a unit's bare arithmetic takes."""

    units: int
    ours: Call
    is_right: Callable[[Any], Any]
    peers: Mapping[str, Peer] = {}
    floor: Callable[[], float] | None = None


class Timing(NamedTuple):
    """Milliseconds are per unit. A peer has its milliseconds, and the share that it got right."""

    warm: float
    compile_seconds: float
    peak_megabytes: float
    floor: float | None
    peers: dict[str, tuple[float, float]]


def clock(function: Call) -> tuple[Any, float]:
    began = time.perf_counter()
    value = jax.block_until_ready(function())
    return value, time.perf_counter() - began


def warm(function: Call) -> tuple[Any, float]:
    """The value, and the best time of up to 30 calls: as many as start within two seconds."""
    value, best = clock(function)
    spent = best
    for _ in range(29):
        if spent > 2:
            break
        value, seconds = clock(function)
        best, spent = min(best, seconds), spent + seconds
    return value, best


def peak_megabytes() -> float:
    """The most that the accelerator has held, or else this process."""
    if on_device := jax.devices()[0].memory_stats():
        return on_device["peak_bytes_in_use"] / 1e6
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3


def measure(build: Callable[[], Contest]) -> Timing:
    """Run this in a new process, so that the compile time and the peak memory are this contest's own."""
    contest = build()
    first = clock(contest.ours)[1]
    value, seconds = warm(contest.ours)
    peak = peak_megabytes()
    if not np.all(contest.is_right(value)):
        raise ValueError(f"the timed output of {build} is wrong")
    each, peers = 1e3 / contest.units, {}
    floor = contest.floor and 1e3 * contest.floor()
    for name, peer in contest.peers.items():
        try:
            call = peer.prepare()
        except ModuleNotFoundError as error:
            print(f"{name} is left out: {error}", file=sys.stderr)
            continue
        value, theirs = clock(call)
        if theirs < 10:  # a longer call holds no warm-up worth the wait
            value, theirs = warm(call)
        peers[name] = theirs * each, float(np.mean(peer.solved(value))) if peer.solved else 1.0
    return Timing(seconds * each, max(first - seconds, 0.0), peak, floor, peers)

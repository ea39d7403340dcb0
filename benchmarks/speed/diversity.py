"""Whole solves of scans, tilted light and holograms. `benchmarks.ptychography` races the peers on measured data."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import phasejax as pj
from benchmarks import holograms
from benchmarks import simulations as sim
from benchmarks.speed.timing import Contest


def scan(count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    corners = 12 + sim.raster(count, size / 9, 0)
    truth = sim.texture((int(corners.max()) + size + 12,) * 2, 0)
    return sim.scan(truth, sim.beam((size, size)), corners, 250 * size**2), corners


def tilted(count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    lamps = (np.indices((count, count)).reshape(2, -1).T - count // 2) * 0.37 + 0.04
    return sim.microscope(sim.texture((6 * size, 6 * size), 0), size, lamps, 0.3, 1e4), 0.1 * lamps


def ptychography(count: int, size: int) -> Contest:
    return Contest(1, partial(pj.ptychography, *scan(count, size)), lambda result: result.consistent)


def fourier_ptychography(count: int, size: int) -> Contest:
    ours = partial(pj.fourier_ptychography, *tilted(count, size), 0.1, 0.5, 1.5)
    return Contest(1, ours, lambda result: sim.pupil_error(result.pupil, 0.3) < 0.02)


def hologram() -> Contest:
    planes = pj.Planes(540.0, holograms.WAVELENGTH, holograms.PIXEL)
    ours = partial(pj.retrieve, holograms.record([500.0], 0)[0][0], masks=planes)
    return Contest(1, ours, lambda result: abs(result.instrument["distances"] - 500) < 5)


def contests() -> Iterator[tuple[str, Any]]:
    for build, sizes in ((ptychography, [(10, 32), (20, 128)]), (fourier_ptychography, [(7, 32), (11, 192)])):
        for count, size in sizes:
            yield f"`{build.__name__}`, {count**2} of {size}²: object", partial(build, count, size)
    yield f"a hologram in a wide wave, {holograms.SIZE}²: object", hologram

"""The commands, each run as a user would: in a new process, from file to file."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import tifffile

import phasejax as pj
from benchmarks.common import Table
from benchmarks.holograms import record
from benchmarks.speed.deblurring import photographs
from benchmarks.speed.diversity import scan, tilted
from benchmarks.speed.retrieval import scene

_OPTICS = "--na 1 --wavelength 0.5 --pixel 0.1"
_LINES = (
    "retrieve pattern.npy --support 100 --unit-modulus --phase 0 2.1",
    "retrieve pattern.npy --generator coherent",
    "retrieve small.npy",
    f"deblur image.npy {_OPTICS}",
    "deblur image.npy --generator incoherent",
    f"wavefront pair.npy {_OPTICS} --defocus 0 --defocus 0.8 --index 1.33",
    "ptychography scan.npy --positions positions.npy",
    "fourier-ptychography tilted.npy --directions lamps.npy --na 0.1 --wavelength 0.5 --pixel 1.5",
    "retrieve hologram.npy --distance 500 --wavelength 0.45 --pixel 1.85",
    "simulate garment.npy --photons 1e7",
)
# The command reports its own peak: what the parent is told includes the parent's memory before the exec.
_RUN = """
import atexit, re, sys
from pathlib import Path
from phasejax.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]))
main()
"""


def _run(line: str, folder: Path) -> tuple[float, float]:
    """Seconds, and the peak memory in MB."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment["JAX_COMPILATION_CACHE_DIR"] = str(folder / "cache")
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _RUN, *line.split()], cwd=folder, env=environment, check=True, capture_output=True
    )
    return time.perf_counter() - began, int(done.stdout.split()[-1]) / 1e3


def time_commands(output: Path, backend: str) -> None:
    table = Table(output, f"commands-{backend}", "command", "first run, s", "later runs, s", "peak MB")
    with tempfile.TemporaryDirectory() as name:
        folder, optics = Path(name), ((256, 256), 1, 0.5, 0.1)
        psfs = pj.psf(pj.microscope_pupil(*optics) * np.exp(1j * pj.defocus_phase(*optics, [0, 0.8], 1.33)))
        pair = pj.gaussian_noise(pj.blur(photographs(256, 1)[0], psfs), 0.01)
        small = pj.poisson_noise(pj.diffract(pj.disc((64, 64), 8) + pj.disc((64, 64), 4, (27, 38)), (64, 64)), 1e7)
        np.save(folder / "garment.npy", pj.sample("garments")[0])
        inputs = {"pattern": scene(256, 1)[2][0, 0], "small": small, "image": pair[0], "pair": pair}
        inputs |= zip(("scan", "positions", "tilted", "lamps"), (*scan(12, 48), *tilted(9, 64)), strict=True)
        for stem, array in (inputs | {"hologram": record([500.0], 0)[0][0]}).items():
            np.save(folder / f"{stem}.npy", array)
        for line in ("--help", *_LINES):
            whole = line + " -o out.npz --overwrite" * (line != "--help")
            first, *later = (_run(whole, folder) for _ in range(3))
            if line != "--help" and not np.load(folder / "out.npz").get("consistent", True):
                raise ValueError(f"the timed output of {line} is not consistent")
            table.add(f"`phasejax {line}`", first[0], min(later)[0], round(min(later)[1]))


def time_stacks(output: Path, backend: str) -> None:
    """Memory should stay flat and time grow linearly."""
    table = Table(output, f"stacks-{backend}", "command, on frames of 128²", "frames", "seconds", "peak MB")
    spread = pj.microscope_psf(1, 0.5, 0.1)
    image = pj.gaussian_noise(pj.blur(photographs(128, 1)[0], spread, "periodic"), 0.01)
    pattern = pj.poisson_noise(scene(128, 1)[2][0, 0], 1e7)
    lines = (
        f"deblur stack.tif {_OPTICS} --method wiener --boundary periodic -o out.tif",
        "retrieve stack.h5 --support 50 --phase 0 2.1 --method ER:10 -o out.cxi",
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for line in lines:
            for count in (40, 1000, 10_000):  # the first run only compiles
                tifffile.imwrite(folder / "stack.tif", np.broadcast_to(image, (count, 128, 128)))
                with h5py.File(folder / "stack.h5", "w") as file:
                    file["data"] = np.broadcast_to(pattern, (count, 128, 128))
                seconds, peak = _run(f"{line} --overwrite", folder)
                target = folder / line.split()[-1]
                objects = pj.read(target, "entry_1/image_1/data" if target.suffix == ".cxi" else None)
                if len(objects) != count or not np.allclose(objects[-1], objects[0], atol=1e-4):
                    raise ValueError(f"the timed output of {line} is wrong")
                if count > 40:
                    table.add(f"`phasejax {line}`", count, seconds, round(peak))

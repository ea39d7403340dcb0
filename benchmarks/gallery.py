"""Run each command on measured data, and write the manual's first page and the README's picture from what comes out."""

import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import Image

import phasejax as pj
from benchmarks.common import make_parser
from phasejax import plot

DOCS = Path(__file__).parents[1] / "docs"
HEAD = """# Gallery

phasejax finds the object behind a diffraction pattern, a hologram or a blurred image. Find the job that looks like
yours: each is one command on measured data, with what it printed and drew. To install, run `pip install ".[all]"`
in a clone.

`residual` is the misfit that is left, and `noise` the part of it that noise explains. A result that
[fails a check](checks.md) says so. [Terms](methods.md#terms) defines the rest, and the
[tutorial](tutorial.md) starts from Python.

<!-- Written by python -m benchmarks.gallery --measured MEASURED -->
"""


class Job(NamedTuple):
    name: str
    title: str
    page: str
    credit: str
    line: str


JOBS = (
    Job("ring", "A diffraction pattern", "measured-patterns", "A laser on a ring, from Hawk (Maia and Ekeberg)",
        "retrieve ring_raw.tif --binning 10 --saturation 60000"),
    Job("star", "A scan of patterns", "ptychography", "X-rays on a Siemens star, from tike (Argonne)",
        "ptychography scan.tif --positions positions.csv"),
    Job("blood", "Images under tilted light", "fourier-ptychography", "A blood smear, from Song and Zheng",
        "fourier-ptychography tilted.tif --directions lamps.csv --na 0.1 --wavelength 0.532 --pixel 1.845 --unit um"),
    Job("hologram", "An in-line hologram", "holograms", "A colloidal sphere, from HoloPy (Manoharan lab)",
        "retrieve hologram.tif --flat background.tif --distance 15 --wavelength 0.496 --pixel 0.0851 --unit um"),
    Job("bragg", "A Bragg peak", "bragg", "A nanocrystal, from cohere (Advanced Photon Source)",
        "bragg rocking.tif --bad bad.tif --flat white.tif --energy 9 --distance 500 --pixel 0.055 --delta 32.174 "
        "--gamma 12.6346 --step 0.005"),
    Job("shake", "A blurred image", "measured-images", "Camera shake and its kernel, from Levin et al. (CVPR 2009)",
        "deblur shaken.tif --psf kernel.tif"),
    Job("nucleus", "A microscope's stack", "stacks", "A nucleus, from deconwolf",
        "deblur nucleus.tif --ndim 3 --na 1.45 --wavelength 0.461 --pixel 0.13 --z-step 0.3 --index 1.512"),
    Job("bead", "A bead through focus", "measured-images", "A bead, from pyotf (Hoffman)",
        "wavefront bead.tif --na 0.85 --wavelength 0.52 --pixel 0.13 --step 0.3 --index 1"),
)  # fmt: skip


def write_inputs(measured: Path, folder: Path) -> dict[str, np.ndarray]:
    names = "star_scan", "blood_leds", "sphere_hologram", "bragg_peak", "levin09", "nucleus_stack", "bead_stack"
    star, blood, sphere, bragg, levin, nucleus, bead = (np.load(measured / f"{name}.npz") for name in names)
    shot = np.flatnonzero(levin["kernel_index"] == 5)[0]
    images = {"ring_raw": pj.read(measured / "ring_raw.tif"), "scan": star["counts"], "tilted": blood["images"]}
    images |= {"hologram": sphere["hologram"], "background": sphere["backgrounds"].mean(0)}
    images |= {"rocking": bragg["counts"], "bad": np.uint8(bragg["dark"] > 1), "white": bragg["white"]}
    images |= {"shaken": levin["blurred"][shot], "kernel": levin["kernel6"]}
    images |= {"nucleus": nucleus["stack"], "bead": bead["stack"]}
    for name, image in images.items():
        tifffile.imwrite(folder / f"{name}.tif", image)
    np.savetxt(folder / "positions.csv", star["positions_px"], delimiter=",")
    np.savetxt(folder / "lamps.csv", blood["spectrum_centre_na_yx"], delimiter=",")
    return images


def section(job: Job, folder: Path) -> str:
    line = f"{job.line} -o {job.name}.npz"
    command = [sys.executable, "-m", "phasejax", *line.split()]
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    Image.open(folder / f"{job.name}.figure.png").convert("RGB").save(DOCS / f"{job.name}.jpg", quality=82)
    typed = " \\\n    ".join(textwrap.wrap(f"$ phasejax {line}", 90, break_on_hyphens=False))
    printed = "\n".join(textwrap.fill(text, 100) for text in (done.stdout + done.stderr).splitlines())
    text = f"## {job.title}\n\n{job.credit}. [How to do it]({job.page}.md).\n\n```text\n{typed}\n{printed}\n```\n"
    return f"{text}\n![{job.credit}]({job.name}.jpg)\n"


def overview(images: dict[str, np.ndarray], folder: Path) -> None:
    star, blood, shake, nucleus = (
        pj.read(folder / f"{n}.npz", "object") for n in ("star", "blood", "shake", "nucleus")
    )
    plane = images["nucleus"].sum((1, 2)).argmax()
    pairs = {
        "X-ray scan": (images["scan"][0] ** 0.25, np.angle(star[70:-70, 70:-70])),
        "tilted light": (images["tilted"][0, 40:88, 40:88], np.abs(blood[120:264, 120:264]) ** 2),
        "camera shake": (images["shaken"], shake.clip(0, images["shaken"].max())),
        "z-stack": (images["nucleus"][plane, 50:151], nucleus[plane, 50:151]),
    }
    figure, axes = plot.grid(2, 4)
    figure.set_size_inches(11.6, 6.3)
    for column, (name, pair) in zip(axes.T, pairs.items(), strict=True):
        for panel, image, title in zip(column, pair, (f"{name}: measured", "found"), strict=True):
            plot.show(panel, image, title, vmin=np.quantile(image, 0.002), vmax=np.quantile(image, 0.999))
    figure.savefig(DOCS / "overview.jpg", pil_kwargs={"quality": 85})


if __name__ == "__main__":
    options = make_parser(__doc__, "measured").parse_args()
    with tempfile.TemporaryDirectory() as name:
        inputs = write_inputs(options.measured, Path(name))
        (DOCS / "index.md").write_text("\n".join([HEAD, *(section(job, Path(name)) for job in JOBS)]))
        overview(inputs, Path(name))

"""Bragg peaks beside cohere, and z-stacks beside scikit-image and RedLionfish. Every peer gets all cores."""

import contextlib
import io
import itertools
import tempfile
from functools import partial
from typing import Any

import numpy as np
from scipy import fft, ndimage, signal
from skimage.restoration import richardson_lucy

import phasejax as pj
from benchmarks.common import Table, make_parser
from benchmarks.speed.timing import clock, peak_megabytes, warm
from phasejax.backend.cores import CORES
from phasejax.detector.response import Response

OPTICS = 1.2, 0.52, (0.2, 0.065, 0.065), 1.33


def _cohere(peak: np.ndarray, backend: str, sequence: str) -> tuple[Any, float]:
    """Its run with shrinkwrap, and the seconds of an iteration."""
    from cohere_core.controller.phasing import Rec

    wrap = {"trigger": [1, 10], "type": "GAUSS", "threshold": 0.1, "gauss_sigma": 1.0}
    settings = {"algorithm_sequence": sequence, "twin_trigger": [2]} | {f"shrink_wrap_{k}": v for k, v in wrap.items()}
    with tempfile.NamedTemporaryFile(suffix=".npy") as file, contextlib.redirect_stdout(io.StringIO()):
        np.save(file.name, np.sqrt(np.nan_to_num(peak)))
        run = Rec(settings, file.name, backend, debug=True)
        run.init_dev(-1)
        run.init_iter_loop()
        seconds = clock(run.iterate)[1]
    return run, seconds / run.iter_no


def _misfit(peak: np.ndarray, result: pj.Result, blurred: bool) -> float:
    """Of the amplitudes, as cohere measures it."""
    light = fft.fftshift(np.abs(fft.fftn(np.asarray(result.object), norm="ortho")) ** 2)
    light = np.roll(light, np.rint(result.instrument["centre"][0]).astype(int) - np.array(peak.shape) // 2, (0, 1, 2))
    if blurred:
        light = Response.ideal(1, 3, np.float32)._replace(blur=result.instrument["blur"] ** 2).record(light[None])[0]
    return float(np.sqrt(np.nansum((np.sqrt(np.maximum(light, 0)) - np.sqrt(peak)) ** 2) / np.nansum(peak)))


def bragg(options: Any) -> None:
    data = np.load(options.measured / "bragg_peak.npz")
    peak = pj.prepare(data["counts"], bad=data["dark"] > 1, flat=data["white"], ndim=3)
    runs = [clock(partial(pj.retrieve, peak, ndim=3, key=seed)) for seed in range(options.seeds)]
    results, times = zip(*runs, strict=True)
    moduli = [np.abs(result.object) for result in results]
    overlaps = [float(pj.align(a, b, 3).overlap) for a, b in itertools.combinations(moduli, 2)]
    print(f"{sum(bool(r.consistent) for r in results)} consistent; moduli overlap by at least {min(overlaps):.3f}")
    print(f"first call {times[0]:.0f} s, later ones {np.median(times[1:]):.0f} s")

    table = Table(options.output, "bragg peak", "solver", "misfit", "support, voxels", "iteration, ms")
    area = int(np.median([result.support.sum() for result in results]))
    for name, blurred in (("the default, with its fitted blur", True), ("the same objects in coherent light", False)):
        table.add(name, float(np.median([_misfit(peak, result, blurred) for result in results])), area, "")
    polished = pj.retrieve(peak, results[0].support, method=pj.ER(40), initial=results[0].object)
    table.add("the first, after `ER(40)`", float(polished.residual), int(results[0].support.sum()), "")
    loop = partial(pj.retrieve, peak, np.ones((32, 48, 64)), method=pj.HIO(150), starts=CORES)
    loop()
    table.add("`HIO(150)` in the crystal's box, a start on each core", "", "", 1e3 * clock(loop)[1] / 150 / CORES)
    for backend, sequence in (("torch", "3*(20*ER+80*HIO)+40*ER"), ("np", "20*HIO")):
        run, seconds = _cohere(peak, backend, sequence)
        found = (run.errs[-1] ** 0.5, int(run.support.sum())) if backend == "torch" else ("", "")
        table.add(f"cohere, {backend}", *found, 1e3 * seconds)


def simulated_stack(shape: tuple[int, ...], psf: np.ndarray, seed: int, cells: bool) -> tuple[np.ndarray, np.ndarray]:
    """Spots and straight fibres, or textured cells, which run past the stack; and the truth on the camera's scale."""
    rng, whole = np.random.default_rng(seed), np.add(shape, psf.shape) - 1
    if cells:
        body, grain = (ndimage.gaussian_filter(rng.normal(size=whole), s) for s in ((4, 12, 12), (1, 2, 2)))
        scene = 200 * np.clip(3 * body / body.std() - 2, 0, 1) * np.exp(0.4 * grain / grain.std())
    else:
        scene = (rng.random(whole) < 2e-4) * rng.uniform(3e3, 3e4, whole)
        for start, end in rng.uniform(0, whole, (whole.prod() // 40_000, 2, 3)):
            np.add.at(scene, tuple(np.linspace(start, end, 300).astype(int).T), 500)
        scene = ndimage.gaussian_filter(scene, 0.7)
    counts = rng.poisson(np.maximum(signal.fftconvolve(scene + 2, psf, "valid"), 0))
    inner = tuple(slice(m // 2, m // 2 + n) for m, n in zip(psf.shape, shape, strict=True))
    return np.rint(2 * counts + rng.normal(100, 3, shape)).astype(np.uint16), 2 * scene[inner] + 104


def _psnr(found: Any, truth: np.ndarray) -> float:
    return 10 * np.log10(np.ptp(truth) ** 2 / np.mean((np.asarray(found) - truth) ** 2))


def stacks(options: Any) -> None:
    from RedLionfishDeconv import doRLDeconvolutionFromNpArrays

    psf = pj.stack_psf(*OPTICS, (31, 33, 33))

    def scikit_image(stack: np.ndarray) -> np.ndarray:
        padded = np.pad(np.maximum(stack.astype(np.float32) - 100, 0), [(n // 2,) * 2 for n in psf.shape], "reflect")
        return richardson_lucy(padded, psf, 30, clip=False)[15:-15, 16:-16, 16:-16] + 100

    def red_lionfish(volumes: np.ndarray) -> list[np.ndarray]:
        return [doRLDeconvolutionFromNpArrays(volume, psf, niter=30, method="cpu") for volume in volumes]

    columns = "over scikit-image: mean, dB", "least", "seconds", "scikit-image's"
    table = Table(options.output, "stacks", "scene", *columns)
    for name, cells in (("spots and fibres", False), ("cells", True)):
        gains, times = [], []
        for stack, truth in (simulated_stack((32, 128, 128), psf, seed, cells) for seed in range(4)):
            (ours, own), (theirs, other) = (
                clock(partial(f, stack)) for f in (partial(pj.deblur, psfs=psf, ndim=3), scikit_image)
            )
            gains.append(_psnr(ours.object, truth) - _psnr(theirs, truth))
            times.append((own, other))
        table.add(name, np.mean(gains), min(gains), *np.median(times, 0))

    table = Table(options.output, "periodic Richardson-Lucy", "stack", "iteration, ms", "RedLionfish's", "speed-up")
    for shape in ((1, 32, 128, 128), (1, 64, 256, 256), (2, 64, 256, 256)):
        stack = np.stack([simulated_stack(shape[1:], psf, 0, False)[0]] * shape[0])
        method = pj.RichardsonLucy(30, accelerate=False)
        calls = (
            partial(pj.deblur, stack, psf, ndim=3, method=method, boundary="periodic"),
            partial(red_lionfish, stack),
        )
        calls[0]()
        ours, theirs = (warm(call)[1] for call in calls)
        table.add("x".join(map(str, shape)), 1e3 * ours / 30, 1e3 * theirs / 30, theirs / ours)


def large(options: Any) -> None:
    """First, since the peak is the process's. Tiles cut two copies of the scene at different places."""
    psf = pj.stack_psf(*OPTICS, (31, 33, 33))
    part = simulated_stack((100, 256, 256), psf, 0, False)[0]
    result, seconds = clock(partial(pj.deblur, np.tile(part, (1, 8, 8)), psf, ndim=3))
    peak, obj = peak_megabytes() / 1e3, np.asarray(result.object)
    seam = np.abs(obj[:, 256:512, 256:512] - obj[:, 768:1024, 1024:1280]).max() / np.ptp(obj[:, 256:512, 256:512])
    table = Table(options.output, "a large stack", "stack", "peak memory, GB", "largest seam", "seconds")
    table.add("100x2048x2048", peak, float(seam), round(seconds))


if __name__ == "__main__":
    parser = make_parser(__doc__, "measured")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", choices=["bragg", "stacks", "large"])
    arguments = parser.parse_args()
    with fft.set_workers(CORES):
        for job in (large, bragg, stacks):
            if arguments.only in (None, job.__name__):
                job(arguments)

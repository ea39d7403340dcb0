"""The default `deblur` and `sense_wavefront` on simulated microscopes, and on a measured bead."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, signal, special
from skimage.restoration import richardson_lucy

import phasejax as pj
from benchmarks.common import Table, make_parser
from benchmarks.measured import seconds
from phasejax.metrics import locate_peak


def _camera(rng: Any, photons: np.ndarray, gain: float = 2.0, offset: float = 100.0) -> np.ndarray:
    return np.rint(gain * rng.poisson(np.maximum(photons, 0)) + offset + rng.normal(0, 3, photons.shape))


def _cell(rng: Any, arcs: int) -> np.ndarray:
    """Spots, and arcs of circles, on two photons of background."""
    scene, (row, column) = np.zeros((288, 288)), np.indices((288, 288))
    scene[*rng.integers(288, size=(2, 100))] = rng.uniform(500, 6000, 100)
    for y, x, radius in rng.uniform([-200, -200, 200], [500, 500, 400], (arcs, 3)):
        scene += 300 * np.maximum(1 - np.abs(np.hypot(row - y, column - x) - radius), 0)
    return ndimage.gaussian_filter(scene, 0.7) + 2


class Frame(NamedTuple):
    """`floor` is the level of the background."""

    image: np.ndarray
    psf: np.ndarray
    truth: np.ndarray
    floor: float


def fluorescent_frame(seed: int, arcs: int) -> Frame:
    rng = np.random.default_rng(seed)
    x = 2 * np.pi * rng.uniform(0.11, 0.17) * np.hypot(*(np.indices((33, 33)) - 16)) + 1e-9
    psf, scene, gain = (special.j1(x) / x) ** 2, _cell(rng, arcs), rng.uniform(0.5, 4)
    psf /= psf.sum()
    image = _camera(rng, signal.fftconvolve(scene, psf, "valid"), gain)
    return Frame(image, psf, gain * scene[16:-16, 16:-16] + 100, 100 + 2 * gain)


def fluorescence(options: Any) -> None:
    table = Table(options.output, "fluorescence", "scene", "over tuned Richardson-Lucy: mean, dB", "least", "seconds")
    for name, arcs in (("spots", 0), ("spots and filaments", 10)):
        gains, times = [], []
        for seed in range(100, 108):
            image, psf, truth, floor = fluorescent_frame(seed, arcs)
            peers = (richardson_lucy(np.maximum(image - floor, 0), psf, n, clip=False) + floor for n in (10, 30, 100))
            result, took = seconds(partial(pj.deblur, image, psf))
            gains.append(float(pj.psnr(result.object, truth) - max(pj.psnr(peer, truth) for peer in peers)))
            times.append(took)
        table.add(name, float(np.mean(gains)), min(gains), float(np.median(times)))


def bead_pairs(options: Any) -> None:
    pupil, modes = np.asarray(pj.disc((128, 128), 25.6)), np.asarray(pj.zernike((128, 128), 25.6, range(4, 22)))
    diversity = np.stack([0 * pupil, 1.8 * modes[0]])
    table = Table(options.output, "bead pairs", "waves RMS", "within 0.02 waves, of 20", "flag right", "seconds")
    for waves in (0.3, 0.5):
        rows = []
        for seed in range(100, 120):
            rng = np.random.default_rng(seed)
            direction = rng.normal(size=len(modes))
            phase = np.tensordot(2 * np.pi * waves * direction / np.linalg.norm(direction), modes, 1)
            fine = np.abs(np.fft.ifft2(pupil * np.exp(1j * (phase + diversity)), (384, 384))) ** 2
            light = np.roll(fine, rng.integers(185, 200, 2), (1, 2)).reshape(2, 128, 3, 128, 3).sum((2, 4))
            frames = _camera(rng, 2e5 * light / light[0].sum() + 3)
            sensed, took = seconds(partial(pj.sense_wavefront, frames, pupil, diversity))
            right = np.std((sensed.phase - phase)[pupil > 0]) < 0.02 * 2 * np.pi
            rows.append((right, right == sensed.consistent, took))
        table.add(waves, *(int(total) for total in np.sum(rows, 0)[:2]), float(np.median(rows, 0)[2]))


def bead_stack(options: Any) -> None:
    """Fitted to the even planes, and scored on the odd ones at the one shift that suits the even ones."""
    stack, optics = np.load(options.measured / "bead_stack.npz")["stack"].astype(float), ((128, 128), 0.85, 0.52, 0.13)
    pupil, defocus = pj.microscope_pupil(*optics), pj.defocus_phase(*optics, 0.3 * np.arange(-12, 13))
    sensed = pj.sense_wavefront(stack[::2], pupil, defocus[::2])
    fitted = sensed.amplitude * np.exp(1j * (sensed.phase + sensed.instrument["stretch"] * defocus))
    table = Table(options.output, "bead stack", "PSF", "correlation with the odd planes")
    for name, pupils in (("ideal", pupil * np.exp(1j * defocus)), ("fitted", fitted)):
        planes = np.asarray(pj.psf(pupils))
        shift = locate_peak((np.fft.fft2(stack[::2] - stack.mean()) * np.fft.fft2(planes[::2]).conj()).sum(0))[0]
        moved = np.fft.ifft2(ndimage.fourier_shift(np.fft.fft2(planes), (0, *np.asarray(shift)))).real
        table.add(name, float(np.corrcoef(moved[1::2].ravel(), stack[1::2].ravel())[0, 1]))


if __name__ == "__main__":
    arguments = make_parser(__doc__, "measured").parse_args()
    for part in (fluorescence, bead_pairs, bead_stack):
        part(arguments)

"""The solvers without a network, with default settings, on laboratory data and on simulations of it."""

import resource
import time
from typing import Any

import jax
import numpy as np
from scipy import ndimage, signal
from skimage.restoration import wiener

import phasejax as pj
from benchmarks.common import Table, make_parser
from phasejax.optics.zernike import zernike_orders


def correlation(first: Any, second: Any) -> float:
    """Normalised, at the best whole-pixel shift."""
    overlaps = np.fft.ifft2(np.fft.fft2(first) * np.fft.fft2(second).conj()).real
    return float(overlaps.max() / np.linalg.norm(first) / np.linalg.norm(second))


def seconds(function: Any) -> tuple[Any, float]:
    began = time.perf_counter()
    return jax.block_until_ready(function()), time.perf_counter() - began


def ring(options: Any) -> None:
    path = options.measured / "ring.h5"
    stored = pj.prepare(pj.read(path, "real")[..., 0], valid=pj.read(path, "mask")[..., 0], amplitude=True, corner=True)
    raw = pj.prepare(pj.read(options.measured / "ring_raw.tif"), binning=10, saturation=60000)
    table = Table(options.output, "ring", "file", "rings in 50 seeds", "correlation", "error", "consistent", "seconds")
    for name, pattern in (("ring.h5", stored), ("ring_raw.tif", raw)):
        radius = np.hypot(*(np.indices(pattern.shape) - len(pattern) // 2))
        runs = [seconds(lambda: pj.retrieve(pattern, key=seed)) for seed in range(50)]  # noqa: B023
        scores = np.array([correlation(np.abs(r.object), 1.0 * ((radius >= 5) & (radius <= 10))) for r, _ in runs])
        errors = [float(result.residual) for result, _ in runs]
        ranges = (f"{min(values):.3f} to {max(values):.3f}" for values in (scores, errors))
        passed = sum(bool(result.consistent) for result, _ in runs)
        table.add(name, int(np.sum(scores > 0.9)), *ranges, passed, float(np.median([t for _, t in runs])))


def compact(options: Any) -> None:
    """Textured blobs a quarter of the frame wide, behind a beamstop and a gap, at 10^7 photons."""
    table = Table(
        options.output, "compact", "frame", "phase RMS, rad", "under 0.1 of 10", "median error", "false passes"
    )
    for size, phase in ((96, 0.0), (96, 0.6), (96, 1.5), (160, 0.3)):
        radius, errors, false = np.hypot(*(np.indices((size, size)) - size // 2)), [], 0
        for seed in range(1000, 1010):
            rng = np.random.default_rng(seed)
            outline, texture, delay = (ndimage.gaussian_filter(rng.normal(size=radius.shape), s) for s in (4, 1.5, 4))
            modulus = (radius < size / 8 + 2.5 * outline / outline.std()) * np.maximum(
                1 + 0.3 * texture / texture.std(), 0.2
            )
            truth = modulus * np.exp(1j * phase * delay / delay.std())
            valid = (radius > 2.5) & (np.abs(np.arange(size) - 0.65 * size) > 1)
            result = pj.retrieve(pj.poisson_noise(pj.diffract(truth, truth.shape), 1e7, seed), valid=valid)
            errors.append(pj.object_error(pj.align(result.object, truth).object, truth))
            false += bool(result.consistent and errors[-1] > 0.1)
        table.add(size, phase, int(np.sum(np.less(errors, 0.1))), float(np.median(errors)), false)


def levin_score(sharp: np.ndarray, found: Any) -> float:
    """The PSNR less a border of 6 pixels, at the best whole-pixel shift."""
    truth = sharp[6:-6, 6:-6] / 255
    views = np.lib.stride_tricks.sliding_window_view(np.clip(np.asarray(found), 0, 1), truth.shape)
    return -10 * np.log10(min(np.mean((view - truth) ** 2) for row in views for view in row))


def levin(options: Any) -> None:
    data = np.load(options.measured / "levin09.npz")
    table = Table(options.output, "levin", "method", "PSNR, dB")
    for method in (None, pj.TV(), pj.Wiener(), pj.RichardsonLucy()):
        scores = [
            levin_score(
                data["sharp"][image], pj.deblur(blurred / 255, data[f"kernel{kernel + 1}"], method=method).object
            )
            for blurred, image, kernel in zip(data["blurred"], data["image_index"], data["kernel_index"], strict=True)
        ]
        table.add(type(method).__name__ if method else "the default", f"{np.mean(scores):.2f}")


def photographs(options: Any) -> None:
    """Each peer's or variant's one setting is tuned against the answer; our default is not."""
    kernel = np.load(options.measured / "levin09.npz")[f"kernel{options.kernel}"]
    scenes, edge = pj.load_images(options.photos / "test", (256, 256)), len(kernel) // 2
    truth, clean = scenes[:, edge:-edge, edge:-edge], signal.fftconvolve(scenes, kernel[None], "valid")

    def score(images: Any) -> float:
        return float(pj.psnr(np.clip(images, 0, 1), truth, 1).mean())

    table = Table(
        options.output, "photographs", "noise", "default", "TV, tuned", "scikit-image's Wiener, padded and tuned"
    )
    for noise in (0.002, 0.01, 0.05):
        images = np.asarray(pj.gaussian_noise(clean, noise))
        default = score(pj.deblur(images, kernel).object)
        tuned = max(score(pj.deblur(images, kernel, method=pj.TV(s)).object) for s in (0.5, 0.7, 1, 1.4, 2))
        padded = np.pad(images, ((0, 0), (32, 32), (32, 32)), "reflect")
        peer = max(
            score([wiener(image, kernel, balance, clip=False)[32:-32, 32:-32] for image in padded])
            for balance in np.geomspace(1e-3, 1, 13)
        )
        table.add(f"{noise:.1%}", *(f"{value:.2f} dB" for value in (default, tuned, peer)))


def beads(options: Any) -> None:
    data = np.load(options.measured / "beads_2.npz")
    na, wavelength, pixel = (float(data[name]) for name in ("na", "wavelength_um", "pixel_um"))
    pupil = np.asarray(pj.microscope_pupil((512, 512), na, wavelength, pixel))
    # The authors' angle leads ours by a quarter turn, which mixes each cosine mode with its sine.
    modes = []
    for index in data["ansi_indices"]:
        m = zernike_orders(index, "ansi")[1]
        own, partner = pj.zernike(
            (512, 512), 512 * na * pixel / wavelength, [index, index - m], order="ansi", normalise=False
        )
        modes.append(np.cos(m * np.pi / 2) * own - np.sin(m * np.pi / 2) * partner)
    diversity, theirs = (
        np.tensordot(data[n], modes, 1) * 2 * np.pi / wavelength for n in ("diversity", "authors_coeffs")
    )
    images, reference = data["images"], data["reference"]
    runs = [seconds(lambda: pj.sense_wavefront(images, pupil, diversity)) for _ in range(3)]
    sensed = runs[0][0]
    distance = np.std((sensed.phase - theirs)[pupil > 0]) * 1e3 * wavelength / (2 * np.pi)
    score = correlation(sensed.object - sensed.object.mean(), reference - reference.mean())
    table = Table(options.output, "beads", "from the authors' wavefront, nm RMS", "object score", "seconds")
    table.add(float(distance), score, min(t for _, t in runs))


def aberrations(options: Any) -> None:
    """Photographs in focus and defocused, with Noll modes 4 to 15 unknown and 1% noise."""
    scenes = pj.load_images(options.photos / "test", (256, 256), 16)
    pupil, modes = np.asarray(pj.disc((256, 256), 50)), np.asarray(pj.zernike((256, 256), 50, range(4, 16)))
    diversity = np.stack([0 * pupil, 1.8 * modes[0]])
    table = Table(options.output, "aberrations", "waves RMS", "median error, waves", "worst", "under 0.01 of 16")
    for waves in (0.1, 0.2):
        errors = []
        for seed, scene in enumerate(scenes):
            coefficients = np.random.default_rng(seed).normal(size=len(modes))
            phase = np.tensordot(coefficients * 2 * np.pi * waves / np.linalg.norm(coefficients), modes, 1)
            images = pj.gaussian_noise(pj.blur(scene, pj.psf(pupil * np.exp(1j * (phase + diversity)))), 0.01, seed)
            errors.append(np.std((pj.sense_wavefront(images, pupil, diversity).phase - phase)[pupil > 0]) / (2 * np.pi))
        table.add(waves, float(np.median(errors)), float(np.max(errors)), int(np.sum(np.less(errors, 0.01))))


def large(options: Any) -> None:
    """It runs first, since the peak is that of the whole process."""
    kernel, scene = np.load(options.measured / "levin09.npz")["kernel5"], pj.sample("photograph")
    image = np.tile(np.asarray(pj.gaussian_noise(pj.blur(scene, kernel, "periodic"), 0.01)), (32, 32))
    result, took = seconds(lambda: pj.deblur(image, kernel))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    # The input repeats every 256 pixels, so away from the frame's edge any other pattern is a seam.
    found = np.asarray(result.object)
    seam = max(
        np.abs(found[top : top + 256, 256:-256] - np.tile(found[256:512, 256:512], 30)).max()
        for top in range(256, 7936, 256)
    )
    table = Table(options.output, "large", "frame", "peak memory, GB", "largest seam", "seconds")
    table.add("8192x8192", peak, float(seam), took)


def main() -> None:
    parts = {part.__name__: part for part in (large, ring, compact, levin, photographs, beads, aberrations)}
    parser = make_parser(__doc__, "measured", "photos")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--kernel", type=int, default=2, help="which of Levin's kernels blurs the photographs")
    options = parser.parse_args()
    for name in options.only:
        parts[name](options)


if __name__ == "__main__":
    main()

"""The shipped generators away from the paper's set-up, and how far `consistent` can be trusted."""

from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import phasejax as pj
from benchmarks.common import Table, garments, make_parser


def coherent(options: Any) -> None:
    generator = pj.load_generator("coherent")
    system, count, split = generator.system, options.count, "t10k" if options.split == "test" else "train"
    images = garments(options.fashion, split, 10000)[-count:]  # past the 6000 that training took
    photos = pj.load_images(options.photos / options.split, (256, 256), min(count, 64))
    ordinary, few = system.object(images), images[:40]
    beamstop, dead = pj.disc(system.shape, 3) == 0, np.random.default_rng(0).random(system.shape) > 0.02
    cases = [
        ("garments", ordinary, photons, None, "") for photons in (None, 1e8, 1e7, 1e6, 1e5)
    ] + [
        ("garments", ordinary, None, beamstop, "beamstop of radius 3"),
        ("garments", ordinary, 1e8, beamstop & dead, "beamstop and 2% dead pixels"),
        ("photographs", system.object(photos), None, None, ""),
        ("photographs", system.object(photos), 1e8, None, ""),
        ("photographs", system.object(photos), 1e8, beamstop, "beamstop of radius 3"),
        ("digits", system.object(load_digits().images[: min(count, 100)] / 16), 1e8, None, ""),
        ("garments that absorb 10%", pj.coherent_system(absorption=0.1).object(few), 1e8, None, ""),
        ("garments that absorb 40%", pj.coherent_system(absorption=0.4).object(few), 1e8, None, ""),
        ("garments, phase up to pi", pj.coherent_system(phase=(0, np.pi)).object(few), 1e8, None, ""),
        ("garments, phase up to 2 pi", pj.coherent_system(phase=(0, 2 * np.pi)).object(few), 1e8, None, ""),
    ]  # fmt: skip
    columns = "count", "photons", "unmeasured", "median error", "under 0.05", "consistent", "consistent, error over 0.1"
    table = Table(options.output, "robustness-coherent", "objects", *columns)
    for name, truth, photons, valid, gaps in cases:
        pattern = pj.diffract(truth, system.shape)
        result = generator.reconstruct(
            pj.poisson_noise(pattern, photons) if photons else pattern, valid=valid, calibrate=False
        )
        error, either = (pj.object_error(result.object, truth, allow_twin=twin) for twin in (name != "garments", True))
        passed = np.asarray(result.consistent)
        shares = (f"{np.mean(share):.1%}" for share in (error < 0.05, passed, passed & (either > 0.1)))
        table.add(
            name, len(truth), f"{photons:.0e}" if photons else "no noise", gaps, f"{np.median(error):.4f}", *shares
        )


def incoherent(options: Any) -> None:
    generator = pj.load_generator("incoherent")
    psf, truth = generator.system.psfs[0], pj.load_images(options.photos / options.split, (256, 256), 64)
    part = np.s_[:, 37:200, 50:231]
    columns = (
        "`deblur`, whole",
        "generator, whole",
        "generator, region of the whole",
        "generator, that region cropped first",
    )
    table = Table(options.output, "robustness-incoherent", "noise", *columns, "consistent")
    for noise in (0.002, 0.01, 0.05):
        image = pj.gaussian_noise(pj.blur(truth, psf), noise)
        whole, crop = generator.reconstruct(image), generator.reconstruct(image[part])
        pairs = (pj.deblur(image, psf).object, truth), (whole.object, truth), (whole.object[part], truth[part])
        scores = (f"{pj.psnr(*pair, 1).mean():.2f} dB" for pair in (*pairs, (crop.object, truth[part])))
        table.add(f"{noise:.1%}", *scores, f"{crop.consistent.mean():.0%}")


def main() -> None:
    parser = make_parser(__doc__, "fashion", "photos")
    parser.add_argument("--count", type=int, default=300, help="garments per row")
    parser.add_argument("--split", choices=["test", "train"], default="test", help="train is for development")
    parser.add_argument("--only", choices=["coherent", "incoherent"])
    options = parser.parse_args()
    for part in (coherent, incoherent):
        if options.only in (None, part.__name__):
            part(options)


if __name__ == "__main__":
    main()

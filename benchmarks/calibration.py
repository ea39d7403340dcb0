"""The default `retrieve` on instruments with faults, beside the plain model."""

from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

import phasejax as pj
from benchmarks.common import Table, garments, make_parser
from benchmarks.measured import seconds
from phasejax.demo.bench import field_error, record

_COLUMNS = "plain model: median", "median", "90th percentile", "consistent", "of those, over 0.1", "seconds"


def _row(solve: Any, cases: list[Any], error: Any) -> list[Any]:
    plain = [error(solve(case, False), case) for case in cases]
    results, times = zip(*(seconds(partial(solve, case, True)) for case in cases), strict=True)
    errors, passed = (
        np.array([error(*pair) for pair in zip(results, cases, strict=True)]),
        np.array([r.consistent for r in results]),
    )
    spread = [float(value) for value in (np.median(plain), *np.quantile(errors, [0.5, 0.9]))]
    return [*spread, f"{passed.sum()} of {len(cases)}", int(np.sum(errors[passed] > 0.1)), float(np.median(times))]


def _blurred(seed: int, garment: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A garment's pattern, blurred by up to a pixel, with 15% of its light in a halo."""
    rng, truth = np.random.default_rng(seed), np.pad(ndimage.zoom(garment, 40 / 28, order=1), 44)
    sharp = np.fft.fftshift(np.abs(np.fft.fft2(truth)) ** 2)
    core, halo = (ndimage.gaussian_filter(sharp, rng.uniform(*span), mode="wrap") for span in ((0.4, 1), (2.5, 6)))
    return rng.poisson((0.85 * core + 0.15 * halo) * 1e8 / sharp.sum()).astype(np.float32), truth


def main() -> None:
    options = make_parser(__doc__, "fashion", "photos", "measured").parse_args()
    clothes = garments(options.fashion, "t10k", 20)
    images = [*clothes[:10], *pj.load_images(options.photos / "test", (256, 256), 10)]
    table, phase_object = Table(options.output, "calibration", "case", *_COLUMNS), pj.Constraint(unit_modulus=True)
    for size, radius in ((160, 30.4), (256, 50.7)):
        cases = [record(image, seed, size, radius) for seed, image in enumerate(images, 100)]
        table.add(
            f"two shots of {size}²",
            *_row(
                lambda c, fit: pj.retrieve(*c[:3], calibrate=fit), cases, lambda r, c: field_error(r.object, c.field)[0]
            ),
        )
        table.add(
            f"the open shot of {size}² alone, twin allowed",
            *_row(
                lambda c, fit: pj.retrieve(c.frames[0], c.support, constraint=phase_object, calibrate=fit),
                cases,
                lambda r, c: field_error(r.object, c.field, twin=True)[0],
            ),
        )
    table.add(
        "no support, a blurred pattern of 128²",
        *_row(
            lambda c, fit: pj.retrieve(c[0], calibrate=fit),
            [_blurred(*pair) for pair in enumerate(clothes)],
            lambda r, c: pj.object_error(pj.align(r.object, c[1]).object, c[1]),
        ),
    )

    slits = pj.prepare(pj.read(options.measured / "slits.tif"), size=256)
    table = Table(
        options.output, "slits", "model", "residual", "consistent of 5", "least overlap of two seeds' moduli", "seconds"
    )
    for name, fit in (("plain", False), ("calibrated", True)):
        runs = [seconds(partial(pj.retrieve, slits, key=seed, calibrate=fit)) for seed in range(5)]
        results, times = zip(*runs, strict=True)
        overlap = min(float(pj.align(np.abs(r.object), np.abs(results[0].object)).overlap) for r in results)
        residual, passed = float(np.median([r.residual for r in results])), sum(bool(r.consistent) for r in results)
        table.add(name, residual, passed, overlap, float(np.median(times)))


if __name__ == "__main__":
    main()

"""The shipped generators on optics that they were not told of in training, beside the solvers with no network."""

from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage, signal

import phasejax as pj
from benchmarks.common import Table, garments, make_parser
from benchmarks.measured import levin_score, seconds
from benchmarks.microscopy import fluorescent_frame
from phasejax.demo.bench import field_error, record


def images(options: Any) -> None:
    generator, data = pj.load_generator("incoherent"), np.load(options.measured / "levin09.npz")
    solvers = pj.deblur, lambda image, psf: generator.reconstruct(image, psf=psf)
    table = Table(options.output, "any PSF", "case", "`deblur`, dB", "generator, dB", "least gain, dB", "seconds")

    def add(name: str, cases: list[tuple[Any, Any, Any]]) -> list[list[Any]]:
        """Each case is an image, its PSF, and the function that scores an object."""
        runs = [[seconds(partial(solve, image, psf)) for image, psf, _ in cases] for solve in solvers]
        objects = [[np.asarray(result.object) for result, _ in run] for run in runs]
        plain, learned = np.array([[case[2](obj) for obj, case in zip(run, cases, strict=True)] for run in objects])
        times = " and ".join(f"{np.median([took for _, took in run]):.2g}" for run in runs)
        table.add(name, f"{plain.mean():.2f}", f"{learned.mean():.2f}", f"{min(learned - plain):.2f}", times)
        return objects

    cases, rng = [], np.random.default_rng(0)
    for index, scene in enumerate(pj.load_images(options.photos / "test", (256, 256))):
        kernel = data[f"kernel{index % 8 + 1}"]
        kernel = np.pad(kernel / kernel.sum(), (27 - len(kernel)) // 2)
        image = rng.normal(signal.fftconvolve(scene, kernel, "valid"), 0.01).astype(np.float32)
        cases.append((image, kernel, partial(pj.psnr, truth=scene[13:-13, 13:-13], data_range=1)))
    add("64 test photographs, each under one of Levin's kernels, 1% noise", cases)

    cases = []
    for blurred, image, index in zip(data["blurred"], data["image_index"], data["kernel_index"], strict=True):
        kernel = data[f"kernel{index + 1}"]
        cases.append(
            (blurred / 255, np.pad(kernel, (27 - len(kernel)) // 2), partial(levin_score, data["sharp"][image]))
        )
    add("Levin's 32 images of real camera shake", cases)

    for name, arcs in (("spots and filaments", 10), ("spots", 0)):
        frames = [fluorescent_frame(seed, arcs) for seed in range(100, 108)]
        objects = add(f"8 frames of {name}", [(f.image, f.psf, partial(pj.psnr, truth=f.truth)) for f in frames])
        flat = [ndimage.binary_erosion(frame.truth < frame.floor + 0.01) for frame in frames]
        plain, learned = ([obj[where].var() for obj, where in zip(run, flat, strict=True)] for run in objects)
        print(f"variance where the truth is flat, over `deblur`'s: at most {max(np.divide(learned, plain)):.2f}")


def patterns(options: Any) -> None:
    generator, count = pj.load_generator("coherent"), options.count
    kinds = garments(options.fashion, "t10k", 2 * count), pj.load_images(options.photos / "test", (256, 256), 2 * count)
    columns = "solver", "median error", "under 0.08", "consistent", "of those, over 0.1", "seconds"
    table = Table(options.output, "any bench", "objects", *columns)
    for name, absorption in (("phase objects", 0), ("with unrelated absorption of up to 50%", 0.5)):
        constraint = pj.Constraint(unit_modulus=True, absorption=absorption)
        cases = [
            record(kinds[i % 2][i], 100 + i, darkening=absorption * kinds[i // 2 % 2][count + i]) for i in range(count)
        ]
        for label, solve in (("`retrieve`", pj.retrieve), ("generator", generator.reconstruct)):
            runs = [seconds(partial(solve, c.frames[0], support=c.support, constraint=constraint)) for c in cases]
            errors = np.array(
                [field_error(r.object, c.field, twin=True)[0] for (r, _), c in zip(runs, cases, strict=True)]
            )
            passed, took = np.array([bool(result.consistent) for result, _ in runs]), [took for _, took in runs]
            counts = (int(np.sum(flags)) for flags in (errors < 0.08, passed, errors[passed] > 0.1))
            table.add(f"{count} {name}", label, float(np.median(errors)), *counts, float(np.median(took)))


if __name__ == "__main__":
    parser = make_parser(__doc__, "fashion", "photos", "measured")
    parser.add_argument("--count", type=int, default=12, help="objects on the bench")
    parser.add_argument("--only", choices=["images", "patterns"])
    arguments = parser.parse_args()
    for part in (images, patterns):
        if arguments.only in (None, part.__name__):
            part(arguments)

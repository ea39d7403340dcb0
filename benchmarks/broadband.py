"""Two shots in light that is 5% wide in colour, from a finer simulation: `retrieve` against `solve` on a chain."""

from functools import partial

import numpy as np

import phasejax as pj
from benchmarks.common import Table, make_parser
from benchmarks.simulations import broadband_bench
from benchmarks.speed.timing import clock

SIZE, RADIUS, GRID, SPACING = 192, 38.3, 120, 0.75


def band(count: int) -> np.ndarray:
    return 0.975 + 0.05 * (np.arange(count) + 0.5) / count


if __name__ == "__main__":
    options = make_parser(__doc__, "photos").parse_args()
    table = Table(options.output, "broadband", "photograph", "retrieve's error", "solve's error", "seconds")
    support, plates = pj.disc((97, 97), 1.17 * RADIUS), np.stack([np.ones((97, 97)), pj.vortex((97, 97))])
    for number, image in enumerate(pj.load_images(options.photos / "test", limit=4)):
        shots, truth = broadband_bench(2.1 * np.asarray(image), band(21), np.ones(21), SIZE, RADIUS)
        sample = pj.Aperture(80.0), pj.Sample(np.zeros((GRID, GRID))), pj.Vortex((0, 1), wavelength=1.0)
        ends = pj.Focus(1.0, 1 / SIZE, SIZE + 8), pj.Camera(1 / SIZE, SIZE)
        bench = pj.chain(pj.Source(band(5), GRID, SPACING, power=1.5 * shots[0].sum()), *sample, *ends)
        start = {name: bench[name] for name in ("sample.path", "aperture.width", "source.power")}
        result, seconds = clock(partial(pj.solve, bench, shots, start, method=pj.LBFGS(300)))
        spectrum = pj.far_field(bench.set(result.object).up_to("sample")().values[2], (SIZE, SIZE), SPACING / SIZE)
        fields = pj.retrieve(shots, support, plates).object, np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(spectrum)))
        padded = (
            np.pad(field, [(SIZE // 2 - n // 2, SIZE // 2 - (n + 1) // 2) for n in field.shape]) for field in fields
        )
        table.add(number, *(float(pj.object_error(field, truth)) for field in padded), seconds)

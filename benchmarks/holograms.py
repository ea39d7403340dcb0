"""In-line holograms: a finer simulation with the distances given 10% off, and a measured sphere."""

from functools import partial

import numpy as np
from scipy import fft

import phasejax as pj
from benchmarks.common import Table, make_parser
from benchmarks.speed.timing import clock

SIZE, WAVELENGTH, PIXEL = 160, 0.45, 1.85


def record(distances: list[float], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Ten elliptical cells that absorb a little, sampled three times finer than the camera, and their image on it."""
    rng, x = np.random.default_rng(seed), (np.arange(6 * SIZE) - 3 * SIZE + 0.5) / 3
    thickness = np.zeros((len(x), len(x)))
    for (row, column), (tall, wide) in zip(rng.uniform(-60, 60, (10, 2)), rng.uniform(3, 7, (10, 2)), strict=True):
        thickness += np.sqrt(np.maximum(1 - ((x[:, None] - row) / tall) ** 2 - ((x - column) / wide) ** 2, 0))
    sample, f = np.exp((1j - 0.3) * thickness), fft.fftfreq(len(x), PIXEL / 3)
    delay = 2 * np.pi * np.sqrt(WAVELENGTH**-2 - f[:, None] ** 2 - f**2)

    def camera(plane: np.ndarray) -> np.ndarray:
        return plane.reshape(2 * SIZE, 3, 2 * SIZE, 3).mean((1, 3))[SIZE // 2 : -SIZE // 2, SIZE // 2 : -SIZE // 2]

    light = [camera(np.abs(fft.ifft2(fft.fft2(sample) * np.exp(1j * z * delay))) ** 2) for z in distances]
    return rng.poisson(2000 * np.array(light)), camera(sample)


if __name__ == "__main__":
    options = make_parser(__doc__, "measured").parse_args()
    columns = "error: median", "worst", "distance off by at most", "consistent of 6", "seconds"
    table = Table(options.output, "holograms", "distances", *columns)
    for distances in ([500.0], [300.0, 500.0, 700.0]):
        rows = []
        for seed in range(6):
            (frames, truth), guess = record(distances, seed), np.multiply(distances, 1 + 0.1 * (-1) ** seed)
            result, seconds = clock(partial(pj.retrieve, frames, masks=pj.Planes(guess, WAVELENGTH, PIXEL)))
            error = pj.object_error(result.object, truth) * np.linalg.norm(truth) / np.linalg.norm(truth - 1)
            rows.append(
                (
                    error,
                    np.abs(result.instrument["distances"] / np.array(distances) - 1).max(),
                    result.consistent,
                    seconds,
                )
            )
        errors, off, passed, times = np.array(rows, float).T
        table.add(
            len(distances), np.median(errors), errors.max(), f"{off.max():.2%}", int(passed.sum()), np.median(times)
        )

    data = np.load(options.measured / "sphere_hologram.npz")
    frame = pj.prepare(data["hologram"], flat=data["backgrounds"].mean(0))
    planes = pj.Planes(15.0, data["wavelength_um"] / data["index"], data["pixel_um"])
    result, seconds = clock(partial(pj.retrieve, frame, masks=planes))
    found = result.instrument["distances"][0]
    print(f"the sphere: {found:.2f} µm, the authors' {data['z_um']}; {seconds:.0f} s; {result.checks}")
    pj.draw(result, frame, unit="um").savefig(options.output / "sphere.png")

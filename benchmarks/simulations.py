"""Instruments in NumPy and SciPy that share no code with the library, for the benchmarks and the tests."""

import numpy as np
from scipy import fft, ndimage, optimize, signal


def texture(shape: tuple[int, int], seed: int) -> np.ndarray:
    """A complex sample with detail at several scales."""
    rng = np.random.default_rng(seed)
    layers = [sum(w * ndimage.gaussian_filter(rng.normal(size=shape), w) for w in (1.2, 3, 6)) for _ in range(2)]
    return (0.75 + 0.2 * np.tanh(layers[0] / layers[0].std())) * np.exp(0.5j * layers[1] / layers[1].std())


def beam(shape: tuple[int, int], defocus: float = 5.0) -> np.ndarray:
    """Two incoherent modes of a lens's beam, half as wide as the window."""
    rows, columns = np.ix_(*((np.arange(n) - n // 2) / (min(shape) / 4) for n in shape))
    first = np.exp(-((rows**2 + columns**2) ** 2) + 1j * defocus * (rows**2 + 1.1 * columns**2) + 0.6j * rows**3)
    return np.stack([first, 0.5 * first * columns])


def raster(count: int, step: float, seed: int) -> np.ndarray:
    grid = np.indices((count, count)).reshape(2, -1).T
    return step * (grid + np.random.default_rng(seed).uniform(-0.25, 0.25, grid.shape))


def scan(obj: np.ndarray, modes: np.ndarray, corners: np.ndarray, photons: float, near: float = 0.0) -> np.ndarray:
    """Counts, with the sample moved by splines. `near` is distance x wavelength / pixel², or 0 for the far field."""
    shape, margin = np.array(modes.shape[1:]), 16 * bool(near)
    splines = ndimage.spline_filter(obj.real, 5) + 1j * ndimage.spline_filter(obj.imag, 5)
    light, grid = np.pad(modes, [(0, 0), (margin, margin), (margin, margin)], "edge"), np.indices(shape + 2 * margin)
    squared = np.add.outer(*(fft.fftfreq(n) ** 2 for n in light.shape[1:]))

    def pattern(corner: np.ndarray) -> np.ndarray:
        patch = ndimage.map_coordinates(splines, grid + (corner - margin)[:, None, None], order=5, prefilter=False)
        fields = fft.fft2(light * patch)
        if not near:
            return fft.fftshift(np.sum(np.abs(fields) ** 2, 0))
        return np.sum(np.abs(fft.ifft2(fields * np.exp(-1j * np.pi * near * squared))) ** 2, 0)[16:-16, 16:-16]

    patterns = np.array([pattern(corner) for corner in corners])
    return np.random.default_rng(0).poisson(patterns * photons / patterns.sum((1, 2)).mean()).astype(np.int32)


def scan_error(found: np.ndarray, positions: np.ndarray, truth: np.ndarray, centres: np.ndarray) -> float:
    """Within the box of the probe's centres, as a share of the variation, at the best shift, scale and tilt."""
    low, high = np.ceil(centres.min(0)).astype(int), centres.max(0).astype(int)
    grid, wanted = np.indices(high - low), truth[low[0] : high[0], low[1] : high[1]]

    def miss(p: np.ndarray) -> np.ndarray:
        moved = ndimage.map_coordinates(found, grid + p[:2, None, None], order=3, mode="nearest")
        moved = moved * np.exp(1j * np.tensordot(p[2:] / (high - low), grid, 1))
        return (moved * np.vdot(moved, wanted) / np.vdot(moved, moved) - wanted).astype(complex).ravel().view(float)

    start = np.r_[low + (positions - centres).mean(0), 0, 0]
    starts = [start + [row - 4, column - 4, 0, 0] for row, column in np.ndindex(9, 9)]
    best = optimize.least_squares(miss, min(starts, key=lambda p: np.linalg.norm(miss(p))), diff_step=1e-4)
    return float(np.linalg.norm(best.fun) / np.linalg.norm(wanted - wanted.mean()))


def aberration(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Radians, at frequencies over the cutoff: defocus, astigmatism and coma."""
    squared = rows**2 + columns**2
    return 1.3 * squared + 0.9 * rows * columns + 0.4 * (3 * squared - 2) * columns


def microscope(obj: np.ndarray, size: int, lamps: np.ndarray, cutoff: float, photons: float) -> np.ndarray:
    """Counts from the middle `size` pixels of a sample that is four times finer than they are, and wider.

    `lamps` are in apertures, and `cutoff` is in cycles per pixel.
    """
    x, f = np.arange(len(obj)) / 4, fft.fftfreq(len(obj), 1 / 4) / cutoff
    pupil = (f[:, None] ** 2 + f**2 <= 1) * np.exp(1j * aberration(f[:, None], f))
    faded = obj * np.outer(*[signal.windows.tukey(len(obj), 0.25)] * 2)
    middle = slice(len(obj) // 2 - 2 * size, len(obj) // 2 + 2 * size, 4)
    tilted = (faded * np.exp(-2j * np.pi * cutoff * (row * x[:, None] + column * x)) for row, column in lamps)
    images = np.array([np.abs(fft.ifft2(fft.fft2(field) * pupil)[middle, middle]) ** 2 for field in tilted])
    return np.random.default_rng(0).poisson(photons * images).astype(np.float32)


def pupil_error(pupil: np.ndarray, cutoff: float) -> float:
    """In waves RMS against `aberration`, less piston and tilt."""
    rows, columns = np.broadcast_arrays(*np.ix_(*(fft.fftshift(fft.fftfreq(n)) / cutoff for n in pupil.shape)))
    inside = np.hypot(rows, columns) < 1
    wrong = (pupil * np.exp(-1j * aberration(rows, columns)))[inside]
    plane, phase = np.c_[np.ones(inside.sum()), rows[inside], columns[inside]], np.angle(wrong * wrong.sum().conj())
    return float(np.std(phase - plane @ np.linalg.lstsq(plane, phase)[0]) / (2 * np.pi))


def broadband_bench(
    image: np.ndarray, colours: np.ndarray, weights: np.ndarray, size: int, radius: float, photons: float = 1e8
) -> tuple[np.ndarray, np.ndarray]:
    """An open and a vortex shot of a phase sample behind a pinhole, and its field as far as the detector resolves it.

    The sample is three times finer than the detector's own grid, and the plate is right only for the colour 1.
    """
    x = np.arange(-3 * int(radius + 2), 3 * int(radius + 2) + 1) / 3
    delay, inside = ndimage.zoom(image, len(x) / len(image), order=1), np.hypot(x[:, None], x) <= radius
    frames, spiral = np.zeros((2, size, size)), np.arctan2(x[:, None], x) * np.arange(2)[:, None, None]

    def far(waves: np.ndarray, colour: float, samples: int) -> np.ndarray:
        places = (np.arange(samples * size) + 0.5) / samples - 0.5 - size // 2
        matrix = np.exp(-2j * np.pi * np.outer(places, x) / size / colour) / colour**0.5
        return matrix @ waves @ matrix.T

    for colour, weight in zip(colours, weights, strict=True):
        light = np.abs(far(inside * np.exp(1j * (delay + spiral) / colour), colour, 3)) ** 2
        frames += weight * light.reshape(2, size, 3, size, 3).sum((2, 4))
    field = fft.fftshift(fft.ifft2(fft.ifftshift(far(inside * np.exp(1j * delay), 1, 1))))
    return np.random.default_rng(0).poisson(frames * photons / frames[0].sum()).astype(np.float32), field

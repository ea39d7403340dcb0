"""An optical bench with ordinary faults. It shares no code with the solvers' models, and samples everything finer."""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, optimize

_FINER = 3  # samples per object pixel, and per detector pixel
_DELAY = 2.1  # radians, where the image is 1


class Recording(NamedTuple):
    """Raw open and vortex frames, what their owner would know, and the true field on the grid of `support`."""

    frames: np.ndarray
    support: np.ndarray
    masks: np.ndarray
    field: np.ndarray


def record(
    image: np.ndarray,
    seed: int = 0,
    size: int = 160,
    radius: float = 30.4,
    photons: float = 1e8,
    darkening: np.ndarray | None = None,
) -> Recording:
    """A phase object in a Gaussian beam behind a pinhole that is a sixth smaller than its owner thinks.

    Each frame is off centre by its own amount and has its own exposure, stray light, read noise and hot pixels.
    `darkening` is an image of the share of the amplitude that the object absorbs.
    """
    rng, grid = np.random.default_rng(seed), 2 * int(1.25 * radius)
    row, column = (np.indices((_FINER * grid,) * 2) - (_FINER * grid - 1) / 2) / _FINER
    squared = (row**2 + column**2) / radius**2

    def filling_pinhole(plane: np.ndarray) -> np.ndarray:
        places = (np.stack([row, column]) / (2 * radius) + 0.5) * (np.array(plane.shape) - 1)[:, None, None]
        return ndimage.map_coordinates(plane, places, order=1, mode="nearest")

    field = (squared <= 1) * np.exp(1j * _DELAY * filling_pinhole(image) - rng.uniform(0.2, 0.5) * squared)
    field *= 1 if darkening is None else 1 - filling_pinhole(darkening)

    frames = []
    for plate, exposure in ((1, 1), (np.exp(1j * np.arctan2(row, column)), rng.uniform(0.5, 2))):
        down, right = rng.uniform(-3, 3, 2)
        spectrum = fft.fft2(
            field * plate * np.exp(2j * np.pi * (down * row + right * column) / size), (_FINER**2 * size,) * 2
        )
        seen = np.arange(_FINER * size) - _FINER * (size // 2) - _FINER // 2
        light = (np.abs(spectrum[np.ix_(seen, seen)]) ** 2).reshape(size, _FINER, size, _FINER).sum((1, 3))
        frames.append(exposure * photons * (light / light.sum() + 0.008 / size**2))
    counts = rng.poisson(frames) + rng.normal(0, 2, (2, size, size))
    counts[:, *rng.integers(size, size=(2, 6))] += photons / 2000

    x = np.arange(grid) - (grid - 1) / 2
    vortex = np.exp(1j * np.arctan2(x[:, None], x))
    # The detector sees no detail finer than the object's pixels.
    band = np.sinc(x[:, None] - column[0]) / _FINER
    known = np.hypot(x[:, None], x) <= 1.2 * radius, np.stack([np.ones_like(vortex), vortex]).astype(np.complex64)
    return Recording(counts.astype(np.float32), *known, band @ field @ band.T)


def field_error(found: np.ndarray, truth: np.ndarray, twin: bool = False) -> tuple[float, np.ndarray]:
    """`object_error`, and the aligned field, after the shift and the tilt that no bench can tell."""
    found, axes = np.asarray(found, complex), np.indices(truth.shape) / np.array(truth.shape)[:, None, None]
    if twin:
        return min((field_error(f, truth) for f in (found, np.flip(found).conj())), key=lambda pair: pair[0])

    def moved(by: np.ndarray) -> np.ndarray:
        field = fft.ifft2(ndimage.fourier_shift(fft.fft2(found), by[:2])) * np.exp(
            2j * np.pi * np.tensordot(by[2:], axes, 1)
        )
        return field * np.vdot(field, truth) / np.vdot(field, field)

    best = optimize.minimize(
        lambda by: np.sum(np.abs(moved(by) - truth) ** 2) / np.vdot(truth, truth).real, np.zeros(4)
    )
    return float(np.sqrt(best.fun)), moved(best.x)

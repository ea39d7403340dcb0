"""First guesses of a probe. They are small, and made on the host."""

import numpy as np
import scipy

from phasejax.optics.grids import frequency_radius

_SPREADS = 1 / 24, 1 / 12, 1 / 7, 1 / 4.5  # of the window: the RMS radii that defocus is tried at
_PINHOLES = 1 / 12, 1 / 7, 1 / 4  # of the window: radii


def defocused(probe: np.ndarray, spreads: tuple[float, ...]) -> np.ndarray:
    """The probe, and then itself out of focus to either side, by as much as would spread a point so far."""
    spectrum, squared = scipy.fft.fft2(probe), frequency_radius(probe.shape) ** 2
    width = np.sqrt(np.average(squared, weights=np.abs(spectrum) ** 2)) + 1e-6
    radii = min(probe.shape) * np.array([0, *np.outer(spreads, [1, -1]).ravel()])
    return scipy.fft.ifft2(spectrum * np.exp(1j * np.pi * radii[:, None, None] / width * squared))


def from_far_field(pattern: np.ndarray) -> np.ndarray:
    """Lenses and pinholes that have this centred mean pattern."""
    focus = scipy.fft.fftshift(scipy.fft.ifft2(scipy.fft.ifftshift(np.sqrt(pattern))))
    radius = np.hypot(*_offsets(pattern.shape))
    peak = np.array([np.average(x, weights=pattern**2) for x in _offsets(pattern.shape)]) / pattern.shape
    tilt = np.exp(2j * np.pi * np.tensordot(peak, _offsets(pattern.shape), 1))
    pinholes = [tilt * np.clip(share * min(pattern.shape) - radius, 0, 1) for share in _PINHOLES]
    return np.concatenate([defocused(focus, _SPREADS), pinholes])


def with_modes(given: np.ndarray, count: int) -> np.ndarray:
    """So many modes: the given ones, and the first times faint polynomials, as a wide source makes them."""
    light, offsets = np.abs(given[0]) ** 2, _offsets(given.shape[1:])
    rows, columns = (x - np.average(x, weights=light) for x in offsets)
    powers = [(degree - n, n) for degree in range(1, count) for n in range(degree + 1)][: max(count - len(given), 0)]
    added = [given[0] * rows**m * columns**n for m, n in powers]
    return np.stack(
        [*given, *(0.2 * mode * np.linalg.norm(given[0]) / (np.linalg.norm(mode) + 1e-30) for mode in added)]
    )


def orthogonal(modes: np.ndarray) -> np.ndarray:
    """The same light as orthogonal modes, the strongest first."""
    _, strengths, shapes = np.linalg.svd(modes.reshape(len(modes), -1), full_matrices=False)
    return (strengths[:, None] * shapes).reshape(modes.shape)


def _offsets(shape: tuple[int, ...]) -> np.ndarray:
    return np.indices(shape) - np.array(shape)[:, None, None] // 2

"""Textbook float64 versions and small scenes, written without the library."""

import numpy as np
from hypothesis import strategies as st
from scipy import ndimage, special

shapes = st.tuples(st.integers(5, 20), st.integers(5, 20))


def random_field(shape, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def smooth_noise(shape, sigma, seed=0):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return (values - values.min()) / np.ptp(values)


def diffract(field, shape):
    return np.fft.fftshift(np.abs(np.fft.fft2(field, shape, norm="ortho")) ** 2, (-2, -1))


def open_and_vortex(size):
    row, column = np.indices((size, size)) - (size - 1) / 2
    return np.stack([np.ones((size, size)), np.exp(1j * np.arctan2(row, column))])


def blob(size=48, seed=0):
    """A compact, textured, real object in the middle of an empty frame."""
    radius = np.hypot(*(np.indices((size, size)) - size // 2))
    return (radius < 3 + 7 * smooth_noise((size, size), 3, seed)) * (0.4 + smooth_noise((size, size), 1, seed + 1))


def shake(size=9):
    """A lopsided streak, like a camera's shake."""
    kernel, time = np.zeros((size, size)), np.linspace(-1, 1, 200)
    np.add.at(kernel, tuple(np.rint(size // 2 * (1 + path)).astype(int) for path in (time**3, np.sin(2 * time))), 1)
    return kernel / kernel.sum()


def slope(function, point, direction, step=1e-6):
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)


def airy(size, radius):
    """The closed-form PSF of a clear pupil of `radius` cycles per pixel."""
    x = 2 * np.pi * radius * np.hypot(*(np.indices((size, size)) - size // 2)) + 1e-9
    return (spread := (special.j1(x) / x) ** 2) / spread.sum()


def camera(photons, seed=0, gain=2.0, offset=100.0):
    rng = np.random.default_rng(seed)
    return np.rint(gain * rng.poisson(np.maximum(photons, 0)) + offset + rng.normal(0, 3, np.shape(photons)))

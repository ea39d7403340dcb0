"""Contests of the forward models, against SciPy and NumPy, which also give the right answers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy import fft

import phasejax as pj
from benchmarks.speed.deblurring import photographs
from benchmarks.speed.timing import Contest, Peer

_fft2, _ifft2, _rfft2, _irfft2 = (partial(f, workers=-1) for f in (fft.fft2, fft.ifft2, fft.rfft2, fft.irfft2))


def _race(count: int, ours: Callable[[], Any], theirs: Callable[[], Any]) -> Contest:
    def agrees(value: Any) -> bool:
        return np.abs(value - theirs()).max() < 1e-3 * np.abs(value).max()

    return Contest(count, ours, agrees, {"SciPy": Peer(lambda: theirs)})


def _fields(size: int, count: int) -> np.ndarray:
    return np.exp(1j * photographs(size, count))


def diffract(size: int, count: int) -> Contest:
    fields = _fields(round(size / 2.56), count)

    def scipy() -> np.ndarray:
        return fft.fftshift(np.abs(_fft2(fields, (size, size), norm="ortho")) ** 2, (1, 2))

    return _race(count, partial(pj.diffract, jax.device_put(fields), (size, size)), scipy)


def psf(size: int, count: int) -> Contest:
    pupils = _fields(size, count) * np.asarray(pj.disc((size, size), size / 5))

    def scipy() -> np.ndarray:
        spread = fft.fftshift(np.abs(_ifft2(pupils)) ** 2, (1, 2))
        return spread / spread.sum((1, 2), keepdims=True)

    return _race(count, partial(pj.psf, jax.device_put(pupils)), scipy)


def blur(size: int, count: int) -> Contest:
    images, spread = photographs(size, count), np.full((15, 15), 1 / 225, np.float32)

    def scipy() -> np.ndarray:
        canvas = (fft.next_fast_len(size + 14, real=True),) * 2
        spectra = _rfft2(np.pad(images, ((0, 0), (7, 7), (7, 7)), "symmetric"), canvas)
        return _irfft2(spectra * _rfft2(spread, canvas), canvas)[:, 14 : 14 + size, 14 : 14 + size]

    return _race(count, partial(pj.blur, jax.device_put(images), spread), scipy)


def propagate(size: int, count: int) -> Contest:
    fields = _fields(size, count)

    def scipy() -> np.ndarray:
        sines = (0.5 * fft.fftfreq(size).astype(np.float32)) ** 2
        return _ifft2(_fft2(fields) * np.exp(2j * np.pi * 20 / 0.5 * (np.sqrt(1 - sines[:, None] - sines) - 1)))

    return _race(count, partial(pj.propagate, jax.device_put(fields), 20.0, 0.5, 1.0, boundary="periodic"), scipy)


def far_field(size: int, count: int) -> Contest:
    fields, offsets = _fields(size, count), np.arange(size, dtype=np.float32) - size // 2

    def numpy() -> np.ndarray:
        matrix = np.exp(-0.5j * np.pi / size * np.outer(offsets, offsets)) / (4 * size) ** 0.5
        return matrix @ fields @ matrix.T

    contest = _race(count, partial(pj.far_field, jax.device_put(fields), (size, size), 0.25 / size), numpy)
    return contest._replace(peers={"NumPy": contest.peers["SciPy"]})


def poisson_noise(size: int, count: int) -> Contest:
    images, photons = photographs(size, count), 30 * size**2
    mean = images * (photons / images[0].sum())

    def is_poisson(noisy: Any) -> bool:
        return abs(np.mean((noisy * (photons / images[0].sum()) - mean) ** 2) / mean.mean() - 1) < 0.1

    ours = partial(pj.poisson_noise, jax.device_put(images), photons)
    return Contest(count, ours, is_poisson, {"NumPy": Peer(lambda: partial(np.random.default_rng(0).poisson, mean))})


def contests() -> Iterator[tuple[str, Any]]:
    for build in (diffract, psf, blur, propagate, far_field, poisson_noise):
        for size, count in ((256, 16), (255, 1), (2048, 1)):
            yield f"`{build.__name__}`, {count} of {size}²: frame", partial(build, size, count)

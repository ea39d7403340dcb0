"""Contests of deblurring and wavefront sensing."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import jax
import numpy as np

import phasejax as pj
from benchmarks.speed import floors
from benchmarks.speed.timing import Contest, Peer

_NOISE = 0.01
_ITERATIONS = 12


def photographs(size: int, count: int) -> np.ndarray:
    rows, columns = ((np.arange(size) + offset) % 256 for offset in (64, 96))
    return np.tile(pj.sample("photograph")[rows[:, None], columns], (count, 1, 1))


def _race(size: int, count: int, boundary: str, peer: tuple | None, **settings: Any) -> Contest:
    """`deblur` against a function of scikit-image, which is named with its third argument."""
    truth, spread = photographs(size, count), np.asarray(pj.disc((15, 15), 3) / pj.disc((15, 15), 3).sum())
    images = pj.gaussian_noise(pj.blur(truth, spread, "periodic"), _NOISE).clip(0)

    def scikit_image() -> Any:
        function, frames = getattr(import_module("skimage.restoration"), peer[0]), np.asarray(images)
        return lambda: [function(frame, spread, peer[1], clip=False) for frame in frames]

    return Contest(
        count,
        partial(pj.deblur, images, spread, boundary=boundary, **settings),
        lambda result: pj.psnr(result.object, truth, 1) > pj.psnr(images, truth, 1) + 1,
        {f"scikit-image's {peer[0]}": Peer(scikit_image)} if peer else {},
    )


def wiener(size: int, count: int, told: bool) -> Contest:
    settings = {"method": pj.Wiener(0.01), "noise": _NOISE} if told else {"method": pj.Wiener()}
    contest = _race(size, count, "periodic", ("wiener", 0.01), **settings)
    return contest._replace(floor=partial(floors.transforms, size, 2, np.float32))


def richardson_lucy(size: int, count: int, boundary: str) -> Contest:
    contest = _race(size, count, boundary, ("richardson_lucy", _ITERATIONS), method=pj.RichardsonLucy(_ITERATIONS))
    return contest._replace(units=count * _ITERATIONS, floor=partial(floors.transforms, size, 4, np.float32))


def default(size: int, count: int) -> Contest:
    return _race(size, count, "unknown", None)


def self_tuned_wiener(size: int, count: int, boundary: str) -> Contest:
    return _race(size, count, boundary, ("unsupervised_wiener", None), method=pj.Wiener())


def generator(size: int, count: int) -> Contest:
    network, truth = pj.load_generator("incoherent"), photographs(size, count)
    images = pj.gaussian_noise(pj.blur(truth, network.system.psfs[0]), _NOISE)
    sharper = pj.psnr(images, truth, 1) + 3
    return Contest(count, partial(network.reconstruct, images), lambda found: pj.psnr(found.object, truth, 1) > sharper)


def wavefront(size: int) -> Contest:
    shape, truth = (size, size), np.random.default_rng(0).normal(0, 0.15, 12)
    pupil, modes = pj.disc(shape, size / 5), np.asarray(pj.zernike(shape, size / 5, range(4, 16)))
    diversity = np.stack([0 * modes[0], 1.8 * modes[0]])
    psfs = pj.psf(pupil * np.exp(1j * (np.tensordot(truth, modes, 1) + diversity)))
    ours = partial(
        pj.sense_wavefront, pj.gaussian_noise(pj.blur(photographs(size, 1)[0], psfs), 0.003), pupil, diversity
    )
    return Contest(1, ours, lambda sensed: np.linalg.norm(sensed.coefficients[:12] - truth) < 0.1)


def contests() -> Iterator[tuple[str, Any]]:
    large = [(256, 1024)] * (jax.default_backend() != "cpu")
    yield "Wiener, periodic, noise and ratio given, 16 of 256²: image", partial(wiener, 256, 16, True)
    sizes = [(256, 16), (256, 1), (64, 1024), (64, 1), (255, 16), (2048, 1), *large]
    for size, count in sizes:
        yield f"Wiener, periodic, {count} of {size}²: image", partial(wiener, size, count, False)
    yield "Wiener, unknown boundary, 16 of 256²: image", partial(self_tuned_wiener, 256, 16, "unknown")
    for boundary, label in (("periodic", "periodic"), ("unknown", "unknown boundary")):
        for size, count in sizes:
            name = f"Richardson-Lucy, {label}, {count} of {size}²: iteration"
            yield name, partial(richardson_lucy, size, count, boundary)
    for size, count in ((256, 16), (2048, 1)):
        yield f"TV, the default, {count} of {size}²: image", partial(default, size, count)
    for size, count in ((256, 16), (1024, 1)):
        yield f"incoherent generator, {count} of {size}²: image", partial(generator, size, count)
    yield "wavefront, 1 of 256²: pair", partial(wavefront, 256)

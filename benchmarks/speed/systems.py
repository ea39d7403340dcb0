"""Contests of optical systems: a broadband PSF against dLux, and a modulator's spots against slmsuite."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

import phasejax as pj
from benchmarks.speed.timing import Call, Contest, Peer

COLOURS = np.linspace(0.9e-6, 1.1e-6, 7)


def broadband(size: int, gradient: bool) -> Contest:
    """A pupil of one metre, and a PSF half as many pixels wide. The gradient is by each sample of the path."""
    pupil, angle, x = np.asarray(pj.disc((size, size), size / 2 - 1)), 2.5e-7, np.linspace(-1, 1, size)
    path = jax.device_put(np.float32(1e-7 * np.cos(5 * x[:, None]) * np.sin(4 * x)))
    weights = np.random.default_rng(0).uniform(size=(size // 2, size // 2)).astype(np.float32)
    ends = pj.Focus(1.0, angle, size // 2), pj.Camera()
    system = pj.chain(pj.Source(COLOURS, size, 1 / size), pj.Mask(pupil), pj.Plate(path, 2.0), *ends)

    def timed(psf: Any) -> Call:
        return partial(jax.jit(jax.grad(lambda p: (psf(p) ** 2 * weights).sum()) if gradient else psf), path)

    def dlux() -> Call:
        import dLux

        layers = [("plate", dLux.layers.Optic(pupil, path))]
        optics = dLux.AngularOpticalSystem(size, 1.0, layers, size // 2, np.degrees(angle) * 3600)
        return timed(lambda p: optics.set("plate.opd", p).propagate(COLOURS))

    def is_right(value: Any) -> bool:
        if gradient:
            return bool(np.isfinite(value).all() and value[pupil == 0].max() == 0 < value.max())
        centre = np.mean([abs(np.mean(pupil * np.exp(2j * np.pi * path / c)) * angle / c) ** 2 for c in COLOURS])
        return abs(value[size // 4, size // 4] / centre - 1) < 1e-3

    return Contest(1, timed(lambda p: system({"plate.height": p})), is_right, {"dLux": Peer(dlux)})


def spots(size: int) -> Contest:
    """100 spots at random, from a Gaussian beam on a modulator half as wide as the target."""
    places = 4 * np.random.default_rng(0).choice(np.indices((30, 30)).reshape(2, -1), 100, False, axis=1) + size - 60
    target, x = np.zeros((2 * size, 2 * size), np.float32), np.linspace(-1, 1, size, dtype=np.float32)
    target[*places], beam = 1, np.exp(-(x[:, None] ** 2) - x**2)

    def is_right(phase: Any) -> bool:
        light = np.abs(np.fft.fftshift(np.fft.fft2(beam * np.exp(1j * phase), target.shape))) ** 2
        lit, one_spot = light[*places], beam.sum() ** 2
        uniformity, efficiency = 1 - np.ptp(lit) / (lit.max() + lit.min()), lit.sum() / one_spot
        print(f"uniformity {uniformity:.4f}, efficiency {efficiency:.3f}")
        return uniformity > 0.99

    def slmsuite() -> Call:
        from slmsuite.holography.algorithms import SpotHologram

        def run() -> Any:
            hologram = SpotHologram(target.shape, places[::-1], "knm", amp=beam, slm_shape=beam.shape)
            hologram.optimize("WGS-Kim", 30, verbose=False)
            return hologram.get_phase()

        return run

    return Contest(1, lambda: pj.design_hologram(target, beam).phase, is_right, {"slmsuite": Peer(slmsuite, is_right)})


def contests() -> Iterator[tuple[str, Any]]:
    for size in (256, 1024):
        yield f"a PSF of 7 colours from {size}²: PSF", partial(broadband, size, False)
        yield f"a PSF of 7 colours from {size}²: gradient", partial(broadband, size, True)
    for size in (128, 512):
        yield f"100 spots from {size}²: hologram", partial(spots, size)

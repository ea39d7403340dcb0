"""What the frames say about themselves: noise, exposure, shift, and the object's power spectrum."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.inputs import Sizes, last_axes
from phasejax.metrics import locate_peak, shift_ramp
from phasejax.optics.grids import PLANE, Aspect, abs2, half_radius, laplacian, taper
from phasejax.optics.imaging import transfer_function

_PATCH = 512  # larger frames are cut into patches, whose spectra are averaged
_SAMPLES = 6000  # frequencies that the fit looks at
_RINGS = 20  # of equally many frequencies
_CAP = 12  # times the fitted power: a lone spectral line counts for no more
_SETTLED = 0.05  # a step of the fit this small is within its statistical error
NOISE_FLOOR = 2e-5  # of the peak: float32 transforms are not cleaner than this


class Statistics(NamedTuple):
    """For frames divided by their peak, `unit`.

    Attributes:
        noise: Each shot's standard deviation (K,).
        exposure: Each shot's brightness relative to the first (K,).
        shift: Each shot's offset from the first, in pixels (K, axes).
        spectrum: The object's log power as a polynomial in log frequency, lowest order first.
        surprise: Minus the log likelihood of the frames' power spectrum under that fit, to compare PSFs by.
        unexplained: By what factor the power exceeds the fit's, in the ring of frequencies where that is worst.
    """

    noise: Array
    exposure: Array
    shift: Array
    spectrum: Array
    unit: Array
    surprise: Array
    unexplained: Array

    @property
    def is_noiseless(self) -> Array:
        """Then the spectrum shows its window's leakage, and the scene is likely a drawn one."""
        return self.noise.max(-1) < 5 * NOISE_FLOOR

    def suits_psf(self, strict: bool = False) -> Array:
        """Too wide a PSF leaves power unexplained or the object blue; too narrow a one gives its spectrum a cliff.

        With the right PSF, nine in ten of the training photographs pass the `strict` limits, and nearly all the others.
        """
        excess, cliff = (1.45, -1.4) if strict else (1.8, -3.0)
        return (
            ((self.unexplained <= excess) | self.is_noiseless)
            & (self.spectrum[..., 1] <= 0.7)
            & (self.spectrum[..., 2] >= cliff)
        )

    def power(self, shape: Sizes, aspect: Aspect = None) -> Array:
        """The object's power on a half spectrum, for a unitary transform."""
        return power_law(self.spectrum, half_radius(shape, aspect))


def _powers(radius: np.ndarray) -> np.ndarray:
    octaves = np.log(np.maximum(radius, 1 / _PATCH) / np.float32(0.1))
    # The quadratic term only bends the high frequencies, where small features and pixels roll off.
    return np.stack([np.ones_like(octaves), octaves, np.maximum(octaves, 0) ** 2])


def power_law(spectrum: Array, radius: np.ndarray) -> Array:
    _, linear, quadratic = _powers(radius)
    return jnp.exp(jnp.clip(spectrum[0] + spectrum[1] * linear + spectrum[2] * quadratic, -40, 20))


@jax.jit(static_argnums=(3, 4, 5))
def survey(
    frames: Array, psfs: Array, noise: Array | None, periodic: bool, register: bool, aspect: Aspect = None
) -> Statistics:
    """Estimate the statistics of shots (K, ...). A given `noise` (K,) is kept."""
    peak = jnp.abs(frames).max()
    unit = jnp.where(peak > 0, peak, 1)
    frames, noise = frames / unit, None if noise is None else noise / unit
    shots, shape, axes = len(frames), frames.shape[1:], last_axes(frames.ndim - 1)
    counts = [max(1, n // max(_PATCH, min(4 * m, 2048))) for n, m in zip(shape, psfs.shape[1:], strict=True)]
    patch = tuple(n // count for n, count in zip(shape, counts, strict=True))
    window = 1.0 if periodic and patch == shape else taper(patch, 0.7)
    transfer, radius = transfer_function(psfs, patch), half_radius(patch)
    rfft, irfft = partial(jnp.fft.rfftn, axes=axes), partial(jnp.fft.irfftn, s=patch, axes=axes)

    def moments(index: Array | int) -> tuple[Array, ...]:
        corner = (index // math.prod(counts[a + 1 :]) % counts[a] * size for a, size in enumerate(patch))
        part = lax.dynamic_slice(frames, (0, *corner), (shots, *patch))
        if np.ndim(window):
            spectra = rfft((part - part.mean(axes, keepdims=True)) * window)
        else:  # the very transform that the solvers take, so it is computed once
            spectra = jnp.where(radius > 0, rfft(part), 0)
        return abs2(spectra) / math.prod(patch), spectra[1:] * spectra[0].conj() / math.prod(patch), part

    sums, count = moments(0), math.prod(counts)
    if count > 1:
        sums = lax.fori_loop(1, count, lambda index, sums: jax.tree.map(jnp.add, sums, moments(index)), sums)
    power, cross, mean_patch = (total / count for total in sums)

    exposure, shift = jnp.ones(shots, frames.dtype), jnp.zeros((shots, len(patch)), frames.dtype)
    if register and shots > 1:
        # Blurring each shot with the other's PSF leaves two copies of one image.
        cross = cross * transfer[0] * transfer[1:].conj()
        whole = jnp.fft.fftn(irfft(cross * jnp.minimum(radius, 0.15) ** 2), axes=axes)
        found = jax.vmap(locate_peak)(whole / (jnp.abs(whole).max() + 1e-30))[0]
        shift = shift.at[1:].set(jnp.where(jnp.abs(whole).max() > 1e-12, found, 0))
        # The copies' means, over the same part of the scene, fix the exposure. Frames with no mean
        # fall back on their coarse contrast.
        ramps = jax.vmap(lambda offset: shift_ramp(patch, -offset)[..., : radius.shape[-1]])(shift[1:])
        raw, region = rfft(mean_patch), np.broadcast_to(window, patch) / np.mean(window)
        copies = jnp.stack([raw[1:] * transfer[0] * ramps, raw[0] * transfer[1:]])
        later, first = (irfft(copies) * region.astype(np.float32)).mean(axes)
        coarse = (radius < 0.03) * np.float32(0.01 / radius.size)
        shared = jnp.abs(later * first) + (coarse * jnp.sqrt(abs2(cross) + 1e-30)).sum(axes)
        own = first**2 + (coarse * power[0] * abs2(transfer[1:])).sum(axes)
        exposure = exposure.at[1:].set((shared + 1e-20) / (own + 1e-20))

    gain = abs2(transfer)
    if np.ndim(window):  # the window fills in the OTF's zeros, which must not be taken for noise
        overlap = np.fft.irfftn(np.abs(np.fft.rfftn(window)) ** 2, patch, axes) / np.size(window)
        gain = jnp.abs(rfft(irfft(gain) * overlap.astype(np.float32)).real)
    spectrum, noise, *quality = _fit_spectrum(power, gain * jnp.expand_dims(exposure, axes) ** 2, patch, aspect, noise)
    return Statistics(noise, exposure, shift, spectrum, unit, *quality)


def _fit_spectrum(power: Array, gain: Array, patch: Sizes, aspect: Aspect, noise: Array | None) -> tuple[Array, ...]:
    """Fit power = gain * object spectrum + noise spectrum by maximum likelihood (Whittle), with Fisher scoring.

    Demosaicing and resampling smooth a camera's noise, so its spectrum may fall towards the Nyquist
    frequency. The level returned is that at low frequencies, where the noise competes with the object.
    """
    shots, radius = len(power), half_radius(patch, aspect)
    # A random subset, denser at low frequencies. The axes hold the streaks of edges and stripes, and are left out.
    chance = np.minimum(1, _SAMPLES / radius.size / np.maximum(3 * radius, 1e-6))
    for axis in range(radius.ndim):
        np.moveaxis(chance, axis, 0)[0] = min(radius.shape) <= 8
    chosen = np.flatnonzero(np.random.default_rng(0).random(radius.shape) < chance)
    basis, radius = _powers(radius.ravel()[chosen]), radius.ravel()[chosen]
    fineness = laplacian(patch).ravel()[chosen] / 4
    power, gain = (a.reshape(shots, -1)[:, chosen] for a in (power, gain))
    power += NOISE_FLOOR**2

    # Parameters: the object's three, the noise's fall, and each shot's log variance. A weak prior,
    # natural scenes in white noise, holds them where the data say nothing.
    expected = jnp.array([0.0, -2.5, -0.1, 0.0] + [0.0] * shots, power.dtype)
    stiffness = jnp.array([0.0, 2.0, 10.0, 10.0] + [0.0] * shots, power.dtype)
    lowest = jnp.array([-np.inf] * 3 + [0.0] + [2 * math.log(NOISE_FLOOR)] * shots, power.dtype)
    highest = jnp.array([np.inf, np.inf, 0.0] + [np.inf] * (1 + shots), power.dtype)
    coarse, fine = radius <= np.quantile(radius, 0.2), radius >= np.quantile(radius, 0.8)
    level = jnp.log((power[0] * (coarse * radius**2.5)).sum() / ((gain[0] * coarse).sum() + 1e-12) * 10**2.5 + 1e-20)
    variance = jnp.log(power.mean(1, where=fine) / 2 if noise is None else jnp.maximum(noise, NOISE_FLOOR) ** 2)

    # How each parameter moves the log of the signal's power, and that of the noise's.
    of_signal, of_noise = np.zeros((2, 4 + shots, shots, len(chosen)), power.dtype)
    of_signal[:3], of_noise[3], of_noise[4:] = basis[:, None], -fineness, np.eye(shots)[..., None]
    of_noise *= noise is None
    stride = 1 + len(chosen) // 1500  # the curvature only sets the step's length, so fewer frequencies serve

    def improve(params: Array, coloured: bool) -> Array:
        signal, floor = gain * power_law(params[:3], radius), jnp.exp(params[4:, None] - params[3] * fineness)
        share = signal / (signal + floor)
        surprise = jnp.minimum(power / (signal + floor), _CAP) - 1  # capped, against lone spectral lines
        free = (np.arange(4 + shots) != 3) | coloured
        base, change = (free[:, None, None] * a for a in (of_noise, of_signal - of_noise))
        pull = _contract(base, surprise) + _contract(change, share * surprise) - stiffness * (params - expected)
        slopes = base[..., ::stride] + change[..., ::stride] * share[:, ::stride]
        step = jnp.linalg.solve(stride * _contract(slopes, slopes) + jnp.diag(stiffness + 1), pull)
        params += jnp.concatenate([step[:4] / jnp.maximum(jnp.abs(step[:4]).max(), 1), jnp.clip(step[4:], -1, 1)])
        return jnp.clip(params, lowest, highest)

    white = _settle(partial(improve, coloured=False), expected.at[0].set(level).at[4:].set(variance), 12)
    coloured = _settle(partial(improve, coloured=True), white, 8)
    # A slight fall is what a sharp scene in white noise also fits, so only a clear one is believed.
    params = white + (coloured - white) * jnp.clip((coloured[3] - 1.0) / 0.4, 0, 1)
    fitted = gain * power_law(params[:3], radius) + jnp.exp(params[4:, None] - params[3] * fineness)
    rings = np.argsort(radius)[: len(radius) // _RINGS * _RINGS].reshape(_RINGS, -1)
    unexplained = jnp.exp(jnp.log(power / fitted)[:, rings].mean((0, 2)).max() + np.euler_gamma)
    surprise = (jnp.log(fitted) + _CAP * jnp.log1p(power / fitted / _CAP)).sum() + (
        stiffness * abs2(params - expected)
    ).sum() / 2
    levels = jnp.maximum(jnp.exp(params[4:] / 2) if noise is None else noise, NOISE_FLOOR)
    return params[:3], levels, surprise, unexplained


def _contract(first: ArrayLike, second: Array) -> Array:
    """The sum of products over shots and frequencies, the last two axes."""
    return jnp.tensordot(first, second, (PLANE, PLANE), precision="highest")


def _settle(improve: Callable[[Array], Array], params: Array, limit: int) -> Array:
    """Iterate until the steps are small. Skipping the rest of a fixed count keeps the gradient."""

    def step(_: int, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        now, before = pair
        return lax.cond(jnp.abs(now - before).max() > _SETTLED, lambda: (improve(now), now), lambda: pair)

    return lax.fori_loop(0, limit, step, (params, params + 1))[0]

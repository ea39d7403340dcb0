"""What the frames say about themselves: noise, exposure, shift, and the object's power spectrum."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.signal.windows import tukey

from phasejax.checks import Shape
from phasejax.metrics import locate_peak, shift_ramp
from phasejax.optics.grids import PLANE, abs2, frequencies
from phasejax.optics.imaging import transfer_function

_PATCH = 512  # larger frames are cut into patches, whose spectra are averaged
_SAMPLES = 6000  # frequencies that the fit looks at
NOISE_FLOOR = 2e-5  # of the peak: float32 transforms are not cleaner than this


class Statistics(NamedTuple):
    """For frames divided by their peak.

    Attributes:
        noise: Each shot's standard deviation (K,).
        exposure: Each shot's brightness relative to the first (K,).
        shift: Each shot's offset from the first, in pixels (K, 2).
        spectrum: The object's log power as a polynomial in log frequency, lowest order first.
    """

    noise: Array
    exposure: Array
    shift: Array
    spectrum: Array

    def power(self, shape: Shape) -> Array:
        """The object's power spectrum on a half-plane, for a unitary transform."""
        return power_law(self.spectrum, half_plane_radius(shape))


def half_plane_radius(shape: Shape) -> np.ndarray:
    """The frequency of each sample of an rfft2, in cycles per pixel."""
    return np.hypot(*frequencies(shape))[:, : shape[1] // 2 + 1].astype(np.float32)


def laplacian(shape: Shape) -> np.ndarray:
    """The squared gain of the finite-difference gradient at each sample of an rfft2."""
    rows, columns = (4 * np.sin(np.pi * f) ** 2 for f in frequencies(shape))
    return (rows + columns[:, : shape[1] // 2 + 1]).astype(np.float32)


def _powers(radius: np.ndarray) -> np.ndarray:
    octaves = np.log(np.maximum(radius, 1 / _PATCH) / np.float32(0.1))
    # The quadratic term only bends the high frequencies, where small features and pixels roll off.
    return np.stack([np.ones_like(octaves), octaves, np.maximum(octaves, 0) ** 2], -1)


def power_law(spectrum: Array, radius: np.ndarray) -> Array:
    return jnp.exp(jnp.clip((_powers(radius) * spectrum).sum(-1), -40, 20))


def taper(shape: Shape, fraction: float) -> np.ndarray:
    """A window that fades `fraction` of each axis to zero, with a mean square of 1."""
    window = np.outer(*(tukey(n + 2, fraction)[1:-1] for n in shape))
    return (window / np.sqrt(np.mean(window**2))).astype(np.float32)


def measure(frames: Array, psfs: Array, periodic: bool, noise: Array | None, register: bool) -> Statistics:
    """Estimate the statistics of shots (K, H, W). A given `noise` (K,) is kept."""
    shots = len(frames)
    counts = [max(1, n // max(_PATCH, min(4 * m, 2048))) for n, m in zip(frames.shape[1:], psfs.shape[1:], strict=True)]
    patch = frames.shape[1] // counts[0], frames.shape[2] // counts[1]
    window = 1.0 if periodic and counts == [1, 1] else taper(patch, 0.7)
    transfer, radius = transfer_function(psfs, patch), half_plane_radius(patch)

    def add_patch(index: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
        part = lax.dynamic_slice(
            frames, (0, index // counts[1] * patch[0], index % counts[1] * patch[1]), (shots, *patch)
        )
        spectra = jnp.fft.rfft2((part - part.mean(PLANE, keepdims=True)) * window, norm="ortho")
        return sums[0] + abs2(spectra), sums[1] + spectra[1:] * spectra[0].conj(), sums[2] + part

    empty = jnp.zeros(transfer.shape, frames.dtype)
    sums = lax.fori_loop(
        0, counts[0] * counts[1], add_patch, (empty, empty[1:] * 1j, jnp.zeros((shots, *patch), frames.dtype))
    )
    power, cross, mean_patch = (total / (counts[0] * counts[1]) for total in sums)

    exposure, shift = jnp.ones(shots, frames.dtype), jnp.zeros((shots, 2), frames.dtype)
    if register and shots > 1:
        # Blurring each shot with the other's PSF leaves two copies of one image.
        cross = cross * transfer[0] * transfer[1:].conj()
        whole = jnp.fft.fft2(jnp.fft.irfft2(cross * jnp.minimum(radius, 0.15) ** 2, patch))
        found = jax.vmap(locate_peak)(whole / (jnp.abs(whole).max() + 1e-30))[0]
        shift = shift.at[1:].set(jnp.where(jnp.abs(whole).max() > 1e-12, found, 0))
        # The copies' means, over the same part of the scene, fix the exposure. Frames with no mean
        # fall back on their coarse contrast.
        ramps = jax.vmap(lambda offset: shift_ramp(patch, -offset)[:, : radius.shape[1]])(shift[1:])
        raw, region = jnp.fft.rfft2(mean_patch), np.broadcast_to(window, patch) / np.mean(window)
        copies = jnp.stack([raw[1:] * transfer[0] * ramps, raw[0] * transfer[1:]])
        later, first = (jnp.fft.irfft2(copies, patch) * region.astype(np.float32)).mean(PLANE)
        coarse = (radius < 0.03) * np.float32(0.01 / radius.size)
        shared = jnp.abs(later * first) + (coarse * jnp.sqrt(abs2(cross) + 1e-30)).sum(PLANE)
        own = first**2 + (coarse * power[0] * abs2(transfer[1:])).sum(PLANE)
        exposure = exposure.at[1:].set((shared + 1e-20) / (own + 1e-20))

    gain = abs2(transfer)
    if np.ndim(window):  # the window fills in the OTF's zeros, which must not be taken for noise
        overlap = np.fft.irfft2(np.abs(np.fft.rfft2(window)) ** 2, patch) / np.size(window)
        gain = jnp.abs(jnp.fft.rfft2(jnp.fft.irfft2(gain, patch) * overlap.astype(np.float32)).real)
    spectrum, noise = _fit_spectrum(power, gain * exposure[:, None, None] ** 2, patch, noise)
    return Statistics(noise, exposure, shift, spectrum)


def _fit_spectrum(power: Array, gain: Array, patch: Shape, noise: Array | None) -> tuple[Array, Array]:
    """Fit power = gain * object spectrum + noise spectrum by maximum likelihood (Whittle), with Fisher scoring.

    Demosaicing and resampling smooth a camera's noise, so its spectrum may fall towards the Nyquist
    frequency. The level returned is that at low frequencies, where the noise competes with the object.
    """
    shots, radius = len(power), half_plane_radius(patch)
    # A random subset, denser at low frequencies. The axes hold the streaks of edges and stripes, and are left out.
    chance = np.minimum(1, _SAMPLES / radius.size / np.maximum(3 * radius, 1e-6))
    chance[0], chance[:, 0] = (0, 0) if min(radius.shape) > 8 else (1, 1)
    chosen = np.flatnonzero(np.random.default_rng(0).random(radius.shape) < chance)
    basis, radius = _powers(radius.ravel()[chosen]), radius.ravel()[chosen]
    fineness = laplacian(patch).ravel()[chosen] / 4
    power, gain = (a.reshape(shots, -1)[:, chosen] for a in (power, gain))
    power += NOISE_FLOOR**2

    # Parameters: the object's three, the noise's fall, and each shot's log variance. A weak prior,
    # natural scenes in white noise, holds them where the data say nothing.
    expected = jnp.array([0.0, -2.5, -0.1, 0.0] + [0.0] * shots, power.dtype)
    stiffness = jnp.array([0.0, 2.0, 10.0, 10.0] + [0.0] * shots, power.dtype)
    coarse, fine = radius <= np.quantile(radius, 0.2), radius >= np.quantile(radius, 0.8)
    level = jnp.log((power[0] * radius**2.5)[coarse].sum() / (gain[0][coarse].sum() + 1e-12) * 10**2.5 + 1e-20)
    variance = jnp.log(power[:, fine].mean(1) / 2 if noise is None else jnp.maximum(noise, NOISE_FLOOR) ** 2)

    def spectra(params: Array) -> tuple[Array, Array]:
        return gain * power_law(params[:3], radius), jnp.exp(params[4:, None] - params[3] * fineness)

    def improve(params: Array, coloured: Array) -> tuple[Array, Array]:
        signal, floor = spectra(params)
        share = (signal / (signal + floor))[..., None]
        rest = (1 - share) * (noise is None)
        slopes = jnp.concatenate(
            [share * basis, -coloured * rest * fineness[:, None], rest * jnp.eye(shots, dtype=power.dtype)[:, None]], -1
        )
        slopes = slopes.reshape(-1, 4 + shots)
        surprise = jnp.minimum(power / (signal + floor), 12).ravel() - 1  # capped, against lone spectral lines
        curvature = jnp.matmul(slopes.T, slopes, precision="highest") + jnp.diag(stiffness + 1)
        pull = (slopes * surprise[:, None]).sum(0) - stiffness * (params - expected)
        step = jnp.linalg.solve(curvature, pull)
        params += jnp.concatenate([step[:4] / jnp.maximum(jnp.abs(step[:4]).max(), 1), jnp.clip(step[4:], -1, 1)])
        params = params.at[2].min(0).at[3].max(0).at[4:].max(2 * math.log(NOISE_FLOOR))
        return params, params

    first = expected.at[0].set(level).at[4:].set(variance)
    last, path = lax.scan(improve, first, (jnp.arange(20) >= 12).astype(power.dtype))
    # A slight fall is what a sharp scene in white noise also fits, so only a clear one is believed.
    params = path[11] + (last - path[11]) * jnp.clip((last[3] - 1.0) / 0.4, 0, 1)
    return params[:3], jnp.maximum(jnp.exp(params[4:] / 2) if noise is None else noise, NOISE_FLOOR)

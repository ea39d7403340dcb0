"""Things under a microscope: spots, filaments and cells."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.generators.synthesis.draws import Draws
from phasejax.inputs import Shape
from phasejax.optics.imaging import smooth

_SPOTS, _FILAMENTS, _BEADS = 40, 6, 160  # at most; a filament is a string of beads, half a pixel apart


def paint(shape: Shape, places: Array, flux: Array, width: Array) -> Array:
    """Gaussian spots at places (N, 2) on a periodic grid."""

    def profiles(centres: Array, n: int) -> Array:
        taps = jnp.exp(-0.5 * (((np.arange(n) - centres[:, None] + n / 2) % n - n / 2) / width) ** 2)
        return taps / taps.sum(1, keepdims=True)

    return profiles(places[:, 0], shape[0]).T @ (flux[:, None] * profiles(places[:, 1], shape[1]))


def clouds(draws: Draws, shape: Shape, size: Array | float) -> Array:
    """Smooth noise of deviation 1, with features about `size` pixels in radius."""
    noise = smooth(draws.normal(*shape), size)
    return (noise - noise.mean()) / (noise.std() + 1e-6)


def cells(draws: Draws, shape: Shape) -> Array:
    """Rounded bodies with nuclei and a grainy inside, from 0 on the empty background to 1."""
    height = clouds(draws, shape, draws.uniform(0.05, 0.14) * min(shape)) - draws.uniform(-0.5, 1.0)
    body = jnp.clip(height / draws.log_uniform(0.05, 1.5), 0, 1) ** draws.uniform(0.5, 1)
    nucleus = draws.uniform() * jnp.clip((height - 0.8) / 0.15, 0, 1)
    grain = draws.uniform(0, 0.35) * clouds(draws, shape, draws.log_uniform(0.7, 4))
    image = body * (1 + nucleus) * jnp.exp(grain)
    return image / jnp.maximum(image.max(), 1)


def fluorescence(draws: Draws, shape: Shape, width: Array, dense: Array) -> Array:
    """Photons from spots and filaments, `width` pixels thin, on a slow background; and from cells if `dense`."""
    side, brightness = max(shape), draws.log_uniform(400, 20000)
    spots = draws.uniform(0, side, (_SPOTS, 2))
    shown = np.arange(_SPOTS) < draws.log_uniform(1.5, _SPOTS) * (side / 64) ** 2
    spot_flux = shown * brightness * jnp.exp(draws.uniform(0.2, 1) * draws.normal(_SPOTS))

    bends, ripples = jnp.cumsum(draws.normal(2, _FILAMENTS, _BEADS), -1)
    heading = draws.uniform(0, 2 * np.pi, (_FILAMENTS, 1)) + draws.log_uniform(0.008, 0.08) * bends
    steps = 0.5 * jnp.stack([jnp.sin(heading), jnp.cos(heading)], -1)
    beads = draws.uniform(0, side, (_FILAMENTS, 1, 2)) + jnp.cumsum(steps, 1)
    shown = np.arange(_FILAMENTS) < draws.uniform(-1.5, _FILAMENTS)
    along = draws.uniform(0, 0.15) * jnp.diff(ripples, prepend=0) + draws.uniform(0, 0.03) * ripples
    each = shown * jnp.exp(draws.uniform(0, 0.6) * draws.normal(_FILAMENTS))
    bead_flux = brightness * draws.log_uniform(0.02, 0.25) * each[:, None] * jnp.exp(along)

    places, flux = jnp.concatenate([spots, beads.reshape(-1, 2)]), jnp.concatenate([spot_flux, bead_flux.ravel()])
    haze = draws.chance(0.4) * draws.uniform(0, 0.2) * clouds(draws, shape, side / 4)
    bodies = dense * brightness * draws.log_uniform(0.02, 1) * cells(draws, shape)
    return paint(shape, places, flux, width) + bodies + draws.log_uniform(0.5, 100) * jnp.exp(haze)

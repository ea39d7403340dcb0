"""First estimates of an instrument, which need no object."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.detector.response import Response
from phasejax.inputs import last_axes
from phasejax.models.bench import Bench
from phasejax.optics.grids import abs2
from phasejax.optics.imaging import smooth

_BACKGROUND_SHARE = 0.8  # of the darkest patch; the rest is the pattern's own tail


def filled(frames: Array) -> Array:
    """Frames (K, ...) whose gaps take the opposite side of the pattern, or else their surroundings."""
    axes = last_axes(frames.ndim - 1)
    opposite = jnp.roll(jnp.flip(frames, axes), [1 - n % 2 for n in frames.shape[1:]], axes)
    frames = jnp.where(jnp.isnan(frames), opposite, frames)
    return jnp.where(jnp.isnan(frames), jnp.nan_to_num(_local_mean(frames, 1.0)), frames)


def first_response(bench: Bench, frames: Array) -> Response:
    """The background from the darkest patch, and the exposures from Parseval's theorem."""
    axes = last_axes(frames.ndim - 1)
    background = _BACKGROUND_SHARE * jnp.nanmin(_local_mean(frames, 3.0), axes)
    light = filled(frames).mean(axes) - background
    exposure = jnp.maximum(light, 1e-3) / (abs2(bench.optics.masks) * bench.support).sum(axes)
    ideal = Response.ideal(len(frames), len(axes), frames.dtype)
    return ideal._replace(log_exposure=jnp.log(exposure / exposure[0]), background=background)


def first_offsets(bench: Bench, frames: Array) -> Array:
    """Each pattern's centroid, less that of a flat object's. It is taken on a circle, where a background cancels."""
    flat = abs2(bench.optics.forward(bench.support.astype(bench.optics.masks.dtype)))
    measured, expected = _resultants(filled(frames)), _resultants(flat)
    turn = jnp.angle(measured * expected.conj()) / (2 * np.pi) * np.array(frames.shape[1:], np.float32)
    return jnp.where(jnp.abs(expected) > 0.5, turn, 0)  # a rough mask's pattern has no middle


def _resultants(frames: Array) -> Array:
    def along(axis: int, n: int) -> Array:
        profile = jnp.moveaxis(frames, axis, 1).reshape(len(frames), n, -1).sum(2)
        return (profile * np.exp(2j * np.pi * np.arange(n) / n).astype(np.complex64)).sum(1) / profile.sum(1)

    return jnp.stack([along(axis, n) for axis, n in enumerate(frames.shape[1:], 1)], 1)


def _local_mean(frames: Array, sigma: float) -> Array:
    """Of the measured pixels; NaN where there are few."""
    total, weight = (jax.vmap(smooth, (0, None))(a, sigma) for a in (jnp.nan_to_num(frames), 1.0 - jnp.isnan(frames)))
    return jnp.where(weight > 0.4, total / weight, jnp.nan).astype(frames.dtype)

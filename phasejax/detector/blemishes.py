"""What spoils a blurred image's statistics: hot and dead pixels, dead lines, gaps, and a few very bright spots."""

from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.detector.camera import Camera
from phasejax.optics.imaging import smooth

_RARE = 5  # standard deviations above the neighbours, which noise does not reach
_SAFETY = 1.5  # on the sharpest peak that the PSF can make
_UNSURE = 0.2  # of a bright place's height: a few spots say little about their own noise
_GLARING = 2.5  # times the frame's range above its top


def sharpness(psf: Array) -> Array:
    """The most by which a point's image towers over its neighbours, in units of their range."""
    psf = lax.stop_gradient(jnp.pad(psf, [(0, 0)] * (psf.ndim - 2) + [(1, 1)] * 2)) / psf.max()
    high, low = _second_extremes(psf)
    return jnp.maximum(((psf - high) / (high - low + 1e-3)).max(), 1)


def find_blemishes(frame: Array, camera: Camera, sharpest: Array) -> Array:
    """Pixels and pairs that no blurred scene could make, and lines that are stuck at one value."""
    high, low = _second_extremes(frame)
    allowed = _SAFETY * sharpest * (high - low) + _RARE * camera.deviation(high)
    allowed += _UNSURE * jnp.maximum(high - camera.middle, 0)
    lone = (frame - high > allowed) | (low - frame > allowed)
    return lone | _stuck_rows(frame) | _stuck_rows(frame.mT).mT


def _second_extremes(frame: Array) -> tuple[Array, Array]:
    """The second highest and second lowest of each pixel's eight neighbours; NaN beside a gap."""
    padded, (rows, columns) = jnp.pad(frame, [(0, 0)] * (frame.ndim - 2) + [(1, 1)] * 2, "reflect"), frame.shape[-2:]
    views = [padded[..., r : r + rows, c : c + columns] for r, c in np.ndindex(3, 3) if (r, c) != (1, 1)]

    def admit(best: tuple[Any, Any], view: Array) -> tuple[Any, Any]:
        return jnp.maximum(best[0], view), jnp.maximum(best[1], jnp.minimum(best[0], view))

    high, low = (reduce(admit, [sign * view for view in views], (-np.inf, -np.inf))[1] for sign in (1, -1))
    return jnp.asarray(high), -jnp.asarray(low)


def _stuck_rows(frame: Array) -> Array:
    """Rows of one value, if a row beside one of them varies and seldom has that value."""
    value = frame[..., :1]
    flat = (frame == value).all(-1, keepdims=True)

    def stuck() -> Array:
        beside = ((jnp.roll(frame, step, -2) != value).mean(-1, keepdims=True) > 0.9 for step in (-1, 1))
        varies = jnp.ptp(frame, -1, keepdims=True) > 1e-4 * jnp.nanmax(jnp.abs(frame))  # by more than rounding
        varied = (jnp.roll(varies, step, -2) for step in (-1, 1))
        found = flat & (next(beside) & next(varied) | next(beside) & next(varied))
        return flat & (found.mT & (value == value.mT)).any(-1, keepdims=True)

    return lax.cond(flat.any(), stuck, lambda: flat)


def fill_gaps(frame: Array) -> Array:
    """NaN replaced by the mean of the nearest measured pixels."""
    seen, values = ~jnp.isnan(frame), jnp.nan_to_num(frame)

    def filled() -> Array:
        def refine(guess: Array, sigma: Array) -> tuple[Array, None]:
            return (smooth(values, sigma) + 0.01 * guess) / (
                jnp.maximum(smooth(seen.astype(frame.dtype), sigma), 0) + 0.01
            ), None

        flat = jnp.full_like(frame, values.sum() / jnp.maximum(seen.sum(), 1))
        return jnp.where(seen, values, lax.scan(refine, flat, jnp.array([10, 3, 0.9], frame.dtype))[0])

    return lax.cond(seen.all(), lambda: values, filled)


def dim_glare(frame: Array, camera: Camera) -> tuple[Array, Array]:
    """The frame with its few very bright spots faded out, so gently that its spectrum keeps its shape; and where."""
    limit = _GLARING * (camera.top - camera.base + _RARE * camera.deviation(camera.top))
    # On an empty background the spots are the scene.
    limit = jnp.where(camera.is_mostly_empty, np.inf, limit)
    excess = lax.stop_gradient(jnp.maximum(frame - camera.top - limit, 0) / limit)

    def dimmed() -> tuple[Array, Array]:
        kept = jnp.exp(-smooth(100 * jnp.minimum(excess, 1), 4.0))
        return camera.middle + (frame - camera.middle) * kept, kept < 0.9

    return lax.cond(excess.any(), dimmed, lambda: (frame, excess > 0))

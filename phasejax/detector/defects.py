"""Hot pixels. A pattern is sampled at least twice per speckle, so no true peak is one pixel wide."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.optics.grids import abs2, safe_sqrt

_SHARPEST = 1.8  # a speckle's amplitude is at most pi / 2 times its brightest neighbour's
_RARE = 6  # standard deviations that noise does not reach in a frame


def hot_pixels(frames: Array, noise: Array) -> Array:
    """Pixels of frames (K, ...) that tower over their neighbours. `noise` is that of the amplitudes."""
    amplitude = safe_sqrt(jnp.where(jnp.isnan(frames), jnp.inf, frames))  # beside a gap, anything may be true
    return jnp.isfinite(amplitude) & (amplitude > _SHARPEST * _brightest_neighbour(amplitude) + _RARE * noise)


def lone_misfits(misfit: Array, quantum: ArrayLike = 0.0) -> Array:
    """Pixels that miss by far more than the frames do, and than their neighbours; a wrong object misses in patches.

    `quantum` is one photon's amplitude, which is no surprise even where all around is dark.
    """
    squares, ndim = abs2(misfit), misfit.ndim - 1
    around = (lax.reduce_window(squares, 0.0, lax.add, (1, *[3] * ndim), (1,) * (ndim + 1), "SAME") - squares) / (
        3**ndim - 1
    )
    return (squares > _surprising(squares, quantum)) & (squares > _RARE * around)


def spoilt_share(misfit: Array, quantum: ArrayLike) -> Array:
    """The share of the squared misfit that `lone_misfits` hold."""
    squares = abs2(misfit)

    def share() -> Array:
        return (squares * lone_misfits(misfit, quantum)).sum() / squares.sum()

    return lax.cond(squares.max() > _surprising(squares, quantum), share, lambda: jnp.zeros((), squares.dtype))


def _surprising(squares: Array, quantum: ArrayLike) -> Array:
    return _RARE**2 * jnp.maximum(squares.mean(), quantum**2 / 4)


def _brightest_neighbour(frames: Array) -> Array:
    shifted = (jnp.roll(frames, step, axis) for axis in range(1, frames.ndim) for step in (-1, 1))
    return jnp.stack(list(shifted)).max(0)

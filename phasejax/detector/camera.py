"""A camera's noise and range, read from a sample of one frame's 3x3 neighbourhoods."""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.backend.cores import sum_planes
from phasejax.optics.grids import abs2

_SAMPLES, _RANKED = 2**14, 2**10  # neighbourhoods for the noise, and of those for the quantiles
_FINEST = (
    np.outer([1, -2, 1], [1, -2, 1]).ravel().astype(np.float32) / 6
)  # keeps white noise, and little of a blurred scene
_CAP = 12  # variances: a larger surprise is an edge or an outlier, and counts for no more
_CLEANEST = 1e-5  # of the peak: float32 is not cleaner than this
_WIDEST = 1e-4  # of the brightest pixel's variance: float32 transforms lose weights that span more
_HASTE = 1.5  # multiplicative steps are stable up to a power of 2
_PLATEAU = 4  # pixels that share a noisy frame's maximum are saturated


class Camera(NamedTuple):
    """The noise's standard deviation is `noise` at `base`, and its variance doubles over `1 / growth` above that.

    Attributes:
        base, middle, top: The levels that 2%, 50% and 98% of the frame lie below.
        typical: The mean level, with the brightest 2% held at `top`.
        ceiling: The level at which it saturates, or infinity.
    """

    growth: Array
    noise: Array
    base: Array
    middle: Array
    top: Array
    typical: Array
    ceiling: Array

    @classmethod
    def of(cls, frame: Array, predicted: Array | None = None) -> Self:
        """From a frame or a volume that is NaN where unmeasured. A fit's prediction makes it more exact."""
        frame, peak = lax.stop_gradient((frame, jnp.nanmax(frame)))
        around = frame.ravel()[_neighbourhoods(frame.shape)]
        signal = around if predicted is None else lax.stop_gradient(predicted).ravel()[_neighbourhoods(frame.shape)]
        # Without its extremes, so that a hot pixel is not taken for a bright and noisy place.
        level = sum_planes(signal) - signal.max(0) - signal.min(0)
        unit = jnp.nanmax(jnp.abs(level)) / 7
        unit = jnp.where(unit > 0, unit, jnp.where(jnp.abs(peak) > 0, jnp.abs(peak), 1))
        level, detail = (
            level / (7 * unit),
            sum_planes((around if predicted is None else around - signal) * _FINEST[:, None]) / unit,
        )
        base, middle, top = jnp.nan_to_num(jnp.nanquantile(level[:_RANKED], jnp.array([0.02, 0.5, 0.98], level.dtype)))
        counts = ~jnp.isnan(detail) & (around.max(0) < peak)
        gain, floor = fit_variance(
            abs2(jnp.nan_to_num(detail)), jnp.nan_to_num(jnp.maximum(level - base, 0)), counts, predicted is None
        )
        noisy, floor = floor + gain * (middle - base) > 100 * _CLEANEST**2, jnp.maximum(floor, _WIDEST * gain)
        saturates = counts.any() & ((frame == peak).sum() >= _PLATEAU) & noisy
        typical, ceiling = jnp.nan_to_num(jnp.nanmean(jnp.clip(level, base, top))), jnp.where(saturates, peak, np.inf)
        return (
            cls(gain / floor, jnp.sqrt(floor), base, middle, top, typical, peak).scaled(unit)._replace(ceiling=ceiling)
        )

    @property
    def is_mostly_empty(self) -> Array:
        """Whether the darker half of the frame is flat, to within its noise or next to the brighter half."""
        return self.middle - self.base <= jnp.maximum(2 * self.deviation(self.middle), 0.05 * (self.top - self.base))

    def deviation(self, level: Array) -> Array:
        return self.noise * jnp.sqrt(self._excess(level))

    def relative(self, level: Array) -> Array:
        """The variance over the frame's typical one."""
        return self._excess(level) / self._excess(self.typical)

    def _excess(self, level: Array) -> Array:
        return 1 + self.growth * jnp.maximum(level - self.base, 0)

    def scaled(self, factor: Array) -> Self:
        """For frames that are multiplied by `factor`."""
        return type(self)(self.growth / factor, *(value * factor for value in self[1:]))


def fit_variance(squares: Array, height: Array, counts: Array, leaks: bool) -> tuple[Array, Array]:
    """The likeliest (gain, floor) of a variance gain * height + floor, from the squares that count.

    Outliers are capped, and a term in the height's square takes up any signal that `leaks` into them.
    """
    terms, squares = jnp.stack([height, jnp.ones_like(height), leaks * height**2]), squares + _CLEANEST**2

    def improve(_: int, sizes: Array) -> Array:
        variance = sum_planes(sizes[:, None] * terms)
        pulls = counts * terms / variance
        return (
            sizes * (((pulls * jnp.minimum(squares / variance, _CAP)).sum(1) + 1e-6) / (pulls.sum(1) + 1e-6)) ** _HASTE
        )

    typical = jnp.exp((counts * jnp.log(squares)).sum() / (counts.sum() + 1e-6) + np.euler_gamma + math.log(2))
    gain, floor, _ = lax.fori_loop(0, 20, improve, typical / (terms.mean(1) * np.array([8, 1, 8], np.float32) + 1e-12))
    return gain, jnp.maximum(floor, jnp.maximum(0.375 * gain**2, _CLEANEST**2))  # a lone photon is no outlier


def _neighbourhoods(shape: tuple[int, ...]) -> np.ndarray:
    """Flat indices (9, N) of squares in the last two axes, at random places."""
    inner = (*shape[:-2], shape[-2] - 2, shape[-1] - 2)
    places = np.random.default_rng(0).choice(math.prod(inner), min(_SAMPLES, math.prod(inner)), replace=False)
    corners = np.ravel_multi_index(np.unravel_index(places, inner), shape)
    return np.add.outer(np.add.outer(np.arange(3) * shape[-1], np.arange(3)).ravel(), corners).astype(np.int32)

"""Finding the support from the object as it emerges."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.core.value import Value
from phasejax.inputs import require
from phasejax.optics.imaging import smooth


class Shrinkwrap(Value, kw_only=True):
    """Redraw the support around the blurred modulus of the object (Marchesini et al., 2003).

    The modulus is taken before the support is applied, so the support can grow as well as shrink.

    Attributes:
        threshold: Keep pixels above this fraction of the blurred maximum.
        area: If given, keep this fraction of the grid's pixels instead.
        growth: The support may reach this multiple of the area it had when the stage began. A support
            that is too loose blurs the object, which loosens it further, so this stops a runaway.
        sigma: The Gaussian blur in pixels at the first and the last update of the stage.
        every: Iterations between updates.
    """

    threshold: float = 0.15
    area: float | None = None
    growth: float = math.inf
    sigma: tuple[float, float] = (2.0, 1.0)
    every: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        threshold, area = self.threshold, self.area
        require((threshold > 0) & (threshold < 1), f"threshold must be between 0 and 1, found {threshold}")
        require(area is None or (area > 0) & (area <= 1), f"area must be a fraction of the grid, found {area}")
        require(self.every >= 1, f"every must be at least 1, found {self.every}")

    def update(self, obj: Array, progress: ArrayLike, first_area: ArrayLike) -> Array:
        """The new support, `progress` of the way (0 to 1) through the stage."""
        sigma = self.sigma[0] + (self.sigma[1] - self.sigma[0]) * progress
        blurred = smooth(jnp.abs(lax.stop_gradient(obj)), sigma)
        if self.area is not None:
            return brightest(blurred, self.area * blurred.size)
        # Past half the grid, the data no longer determine the object.
        largest = jnp.minimum(self.growth * first_area, blurred.size / 2)
        return (blurred >= self.threshold * blurred.max()) & brightest(blurred, largest)


def brightest(image: Array, area: ArrayLike) -> Array:
    """About `area` of the brightest pixels, by bisection, which is far quicker than sorting."""
    peak = image.max()

    def halve(index: Array, level: Array) -> Array:
        higher = level + peak * 0.5 ** (index + 1)
        return jnp.where((image >= higher).sum() >= area, higher, level)

    return image >= lax.fori_loop(0, 14, halve, jnp.zeros((), image.dtype))

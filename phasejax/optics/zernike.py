"""Zernike polynomials in Noll and ANSI order."""

import math
from collections.abc import Iterable

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from phasejax.inputs import Shape, as_shape, require
from phasejax.optics.apertures import Centre
from phasejax.optics.grids import coordinates


def zernike_orders(index: int, order: str = "noll") -> tuple[int, int]:
    """The radial order n and azimuthal order m (negative for sine) of a Noll or ANSI index.

    Examples:
        >>> zernike_orders(4), zernike_orders(3, "ansi")
        ((2, 0), (2, -2))
    """
    require(order in ("noll", "ansi"), f'order must be "noll" or "ansi", found {order!r}')
    position = int(index) - (order == "noll")
    require(position >= 0, f"Noll indices start at 1 and ANSI indices at 0, found {index}")
    n = (math.isqrt(8 * position + 1) - 1) // 2
    place = position - n * (n + 1) // 2
    if order == "ansi":
        return n, 2 * place - n
    m = place + (place + n) % 2
    return n, -m if index % 2 else m


def zernike(
    shape: Shape,
    radius: ArrayLike | tuple[float, float],
    indices: Iterable[int],
    *,
    order: str = "noll",
    normalise: bool = True,
    centre: Centre = None,
) -> Float[Array, "M H W"]:
    """Zernike modes on a disc of `radius` pixels, zero outside it.

    The angle is atan2(row, column): zero along the columns, increasing towards higher rows.

    Args:
        shape: The grid's (rows, columns).
        radius: One number, or (rows, columns) for a pupil on a non-square frequency grid.
        indices: Which modes; Noll's start at 1 and ANSI's at 0.
        order: "noll" or "ansi".
        normalise: True gives each mode unit RMS over the disc, False a peak of 1 at the rim.
        centre: The disc's (row, column) index, by default the origin.
    """
    radii = jnp.broadcast_to(jnp.asarray(radius), (2,))
    require(radii > 0, f"radius must be positive, found {radius}")
    row, column = coordinates(as_shape(shape), centre)
    point = column / radii[1] + 1j * row / radii[0]
    inside = point.real**2 + point.imag**2 <= 1 + 1e-6
    point = jnp.where(inside, point, 0)
    argument = 2 * (point.real**2 + point.imag**2) - 1
    modes = []
    for n, m in (zernike_orders(index, order) for index in indices):
        angular = (point ** abs(m)).imag if m < 0 else (point**m).real
        gain = math.sqrt((n + 1) * (2 if m else 1)) if normalise else 1
        modes.append(gain * angular * _jacobi((n - abs(m)) // 2, abs(m), argument))
    return jnp.stack(modes) * inside


def _jacobi(degree: int, beta: int, x: Array) -> Array:
    """P(0, beta) by recurrence, which stays accurate in float32 where the explicit sum cancels."""
    lower, upper = jnp.ones_like(x), 1 + (beta + 2) * (x - 1) / 2
    for k in range(2, degree + 1):
        c = 2 * k + beta
        step = (c - 1) * (c * (c - 2) * x - beta**2) * upper - 2 * (k - 1) * (k + beta - 1) * c * lower
        lower, upper = upper, step / (2 * k * (k + beta) * (c - 2))
    return upper if degree else lower

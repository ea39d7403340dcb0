"""Free-space propagation over any distance."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Complex

from phasejax.inputs import Shape, array_module, as_frames, as_shape, guarded, is_concrete, require, require_numbers
from phasejax.optics.focusing import matrix_transform
from phasejax.optics.grids import (
    PLANE,
    as_complex,
    coordinates,
    fast_length,
    frequencies,
    phasor,
    resize_canvas,
    safe_sqrt,
    scaled,
)
from phasejax.optics.wavelets import Gap, long_transfer, spot_check, sum_by_axes, sum_directly

_ALLOWED = 2e-3  # the relative error of a sum by axes
_MOST_WAVELETS = 2**31  # in a direct sum: half a minute of a CPU


class Planes(NamedTuple):
    """Shots taken at `distances` behind the object (in-line holography); pass it in place of `masks`.

    All lengths share one unit. A single distance adds no shot axis. `diffract` and named methods take the field
    outside the object's grid to be zero. `retrieve`'s default also knows a wave that is wider than the camera.

    Attributes:
        distances: From the object to the camera, for each shot.
        wavelength: In the medium.
        pixel: The camera's, and the object's too unless there is a `source`.
        source: How far before the object a point source lies, which magnifies it. For one distance only.
        doubt: In a wide wave, the fraction by which each distance may be off. Zero keeps them as given.
    """

    distances: ArrayLike
    wavelength: ArrayLike
    pixel: ArrayLike
    source: ArrayLike | None = None
    doubt: float = 0.2

    def magnification(self, distances: Any) -> Any:
        return 1.0 if self.source is None else 1 + distances / self.source

    def fringe(self) -> Array:
        """The radius in pixels of a point's first fringe in the farthest shot."""
        return jnp.sqrt(jnp.abs(self.in_plane_wave()).max() * self.wavelength) / self.pixel

    def in_plane_wave(self) -> Array:
        """The distances (K,) at which the magnified object gives the same shots, by Fresnel's scaling."""
        require_numbers(*self)
        distances = jnp.asarray(self.distances, float)
        require(distances.ndim <= 1, f"distances must be a number or a list, found shape {distances.shape}")
        if self.source is not None:
            require(distances.size == 1, "a point source magnifies each distance differently; give one")
            require(jnp.asarray(self.source) > 0, f"source must be a positive distance, found {self.source}")
        return (distances * self.magnification(distances)).ravel()


def padded_canvas(source: Shape, target: Shape) -> Shape:
    """A grid three times the farthest that light must move sideways to get from source to target."""
    sums = np.add(source, target)
    least = min(1.5 * sums.max(), 12 * sums.max() ** 0.5)  # a short side must still hold several Fresnel zones
    rows, columns = (fast_length(math.ceil(max(1.5 * n, least))) for n in sums)
    return rows, columns


def free_space(
    canvas: Shape, distance: ArrayLike, wavelength: ArrayLike, pixel: ArrayLike, *, fresnel: bool, limit: bool
) -> Array:
    """Transfer functions (..., P, Q) in FFT order, less the plane wave's phase 2 pi distance / wavelength."""
    _check(distance, wavelength, pixel)
    return _free_space(canvas, distance, wavelength, pixel, fresnel, limit)


def open_space(canvas: Shape, distance: ArrayLike, wavelength: ArrayLike, pixel: ArrayLike, fresnel: bool) -> Array:
    """The same on a `padded_canvas`, and right at any distance: once the spectrum would alias, the wavelet does not."""
    _check(distance, wavelength, pixel)
    return _open_space(canvas, jnp.asarray(distance, float), wavelength, pixel, fresnel)


def _check(distance: ArrayLike, wavelength: ArrayLike, pixel: ArrayLike) -> None:
    require_numbers(distance, wavelength, pixel)
    xp = array_module(distance, wavelength, pixel)
    require(xp.isfinite(xp.asarray(distance)), f"distance must be finite, found {distance}")
    require(xp.minimum(wavelength, pixel) > 0, "wavelength and pixel must be positive")


@jax.jit(static_argnums=(0, 4))
def _open_space(canvas: Shape, distances: Array, wavelength: Array, pixel: Array, fresnel: bool) -> Array:
    def one(distance: Array) -> Array:
        is_long, gap = _gap(canvas, distance, wavelength, pixel, fresnel)
        short = partial(_free_space, canvas, distance, wavelength, pixel, fresnel, True)
        return lax.cond(is_long, partial(long_transfer, gap, canvas), short)

    return lax.map(one, distances) if distances.ndim else one(distances)


def _gap(canvas: Shape, distance: Array, wavelength: Array, pixel: Array, fresnel: bool) -> tuple[Array, Gap]:
    """A short gap is replaced by a long one, since `vmap` takes both branches and their gradients must be finite."""
    gap = Gap(distance / pixel, wavelength / pixel, float(not fresnel))
    is_long = gap.is_long(max(canvas) / 3)
    return is_long, gap._replace(distance=jnp.where(is_long, gap.distance, max(canvas) / gap.wavelength))


@jax.jit(static_argnums=(0, 4, 5))
def _free_space(
    canvas: Shape, distance: ArrayLike, wavelength: ArrayLike, pixel: ArrayLike, fresnel: bool, limit: bool
) -> Array:
    distance = jnp.asarray(distance)[..., None, None]
    sines = [jnp.asarray(f) * jnp.divide(wavelength, pixel) for f in frequencies(canvas)]
    sine2 = sines[0] ** 2 + sines[1] ** 2
    cosine = jnp.ones_like(sine2) if fresnel else safe_sqrt(1 - sine2)
    # cos - 1, written so that float32 does not cancel it away. Evanescent waves decay in both directions.
    delay = -sine2 / 2 if fresnel else -jnp.minimum(sine2, 1) / (1 + cosine)
    decay = 0 if fresnel else safe_sqrt(sine2 - 1)
    radians = 2 * jnp.pi * distance / wavelength
    phase, gain = radians * delay, jnp.exp(-jnp.abs(radians) * decay)
    if limit:
        # Rays that cross a third of the canvas have left the frame, and at two thirds they would wrap
        # back into it. Fading them out in between, rather than cutting, keeps the limit from ringing.
        for sine, size in zip(sines, canvas, strict=True):
            crossed = jnp.abs(sine * distance / pixel) / (size * jnp.maximum(cosine, 1e-6))
            gain *= jnp.where(decay > 0, 1, jnp.sin(jnp.pi / 2 * jnp.clip(2 - 3 * crossed, 0, 1)) ** 2)
    return scaled(phasor(phase), gain)


def propagate(
    field: ArrayLike,
    distance: ArrayLike,
    wavelength: ArrayLike,
    pixel: ArrayLike,
    *,
    method: str = "angular",
    boundary: str = "zero",
    shape: Shape | None = None,
    new_pixel: ArrayLike | None = None,
) -> Complex[Array, "... H W"]:
    """The field after `distance` of free space. All lengths share one unit.

    Short distances go by the angular spectrum, and long ones by Rayleigh and Sommerfeld's wavelets.
    The phase that a plane wave gains, 2 pi distance / wavelength, is left out.

    Args:
        field: Complex amplitudes (..., H, W).
        distance: Negative goes backwards. K distances add a shot axis before the rows.
        wavelength: In the medium.
        pixel: The sample spacing.
        method: "angular" (exact) or "fresnel" (paraxial).
        boundary: "zero" pads and band-limits, so light that leaves the frame is lost and never
            wraps around. "periodic" is for fields that repeat, such as gratings.
        shape: That of the result. Default: the field's.
        new_pixel: The result's spacing. The values stay amplitudes, so a pixel's power goes with its area. Between two
            wide windows at wide angles, "angular" must sum every pair of pixels. Past 2e9 pairs it refuses,
            and inside `jit` or `grad` it gives NaN.
    """
    require(method in ("angular", "fresnel"), f'method must be "angular" or "fresnel", found {method!r}')
    require(boundary in ("zero", "periodic"), f'boundary must be "zero" or "periodic", found {boundary!r}')
    require_numbers(distance, new_pixel)
    require(np.ndim(distance) <= 1, f"distance must be a number or a list, found shape {np.shape(distance)}")
    start = as_complex(as_frames(field, "field"))
    grid = as_shape(start.shape[-2:])
    target, fresnel = grid if shape is None else as_shape(shape), method == "fresnel"
    if boundary == "periodic":
        require(target == grid and new_pixel is None, "a periodic field keeps its shape and its pixel")
        return _filter(start, free_space(grid, distance, wavelength, pixel, fresnel=fresnel, limit=False), grid)
    if new_pixel is None:
        return _filter(start, open_space(padded_canvas(grid, target), distance, wavelength, pixel, fresnel), target)
    _check(distance, wavelength, pixel)
    require(np.ndim(new_pixel) == 0 and jnp.asarray(new_pixel) > 0, f"new_pixel must be positive, found {new_pixel}")
    planes = [
        _land(start, target, z, wavelength, pixel, new_pixel, fresnel)
        for z in jnp.atleast_1d(jnp.asarray(distance, float))
    ]
    return jnp.stack(planes, -3) if np.ndim(distance) else planes[0]


@jax.jit(static_argnums=2)
def _filter(field: Array, transfer: Array, shape: Shape) -> Array:
    spectrum = jnp.fft.fft2(resize_canvas(field[..., None, :, :] if transfer.ndim == 3 else field, transfer.shape[-2:]))
    return resize_canvas(jnp.fft.ifft2(spectrum * transfer.astype(field.dtype)), shape)


def _land(field: Array, shape: Shape, distance: Array, wavelength: Any, pixel: Any, new: Any, fresnel: bool) -> Array:
    found, error = resampled(field, shape, distance, wavelength, pixel, new, fresnel)
    if is_concrete(error) and error > _ALLOWED and field.size * math.prod(shape) <= _MOST_WAVELETS:
        points = (x.ravel() * (new / pixel) for x in jnp.broadcast_arrays(*coordinates(shape)))
        summed = sum_directly(field, Gap(distance / pixel, wavelength / pixel, 1.0), *points)
        return summed.reshape(found.shape).astype(found.dtype)
    advice = 'give a smaller `shape`, or accept the paraxial method="fresnel"'
    return guarded(found, error <= _ALLOWED, f"these grids cannot carry light at such wide angles; {advice}")


@jax.jit(static_argnums=(1, 6))
def resampled(
    field: Array, shape: Shape, distance: Array, wavelength: Array, pixel: Array, new: Array, fresnel: bool
) -> tuple[Array, Array]:
    """The field on other pixels, which run backwards if `new` is negative, and its relative error."""
    canvas = (fast_length(3 * max(field.shape[-2:])),) * 2
    is_long, gap = _gap(canvas, distance, wavelength, pixel, fresnel)
    zoom, exact = jnp.asarray(new / pixel, field.real.dtype), jnp.zeros((), field.real.dtype)

    def short() -> tuple[Array, Array]:
        transfer = _free_space(canvas, distance, wavelength, pixel, fresnel, True).astype(field.dtype)
        spectrum = jnp.fft.fft2(jnp.fft.ifftshift(resize_canvas(field, canvas), PLANE), norm="ortho") * transfer
        found = matrix_transform(jnp.fft.fftshift(spectrum, PLANE), shape, jnp.full(2, -zoom / canvas[0]))
        return found / jnp.abs(zoom), exact

    def long() -> tuple[Array, Array]:
        rows, columns = (zoom * x for x in coordinates(shape))
        found = sum_by_axes(field, gap, (rows, columns)).astype(field.dtype)
        return found, exact if fresnel else spot_check(field, gap, (rows, columns), found).astype(exact.dtype)

    return lax.cond(is_long, long, short)

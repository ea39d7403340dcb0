"""Free-space propagation: the near field, and the focal plane at any sampling."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Complex

from phasejax.inputs import Shape, array_module, as_frames, as_shape, require
from phasejax.optics.grids import as_complex, coordinates, fast_length, frequencies, resize_canvas, safe_sqrt


class Planes(NamedTuple):
    """Shots taken at `distances` behind the object (in-line holography); pass it in place of `masks`.

    All lengths share one unit. A single distance adds no shot axis. `diffract` and named methods take the field
    outside the object's grid to be zero. `retrieve`'s default also knows a wave that is wider than the camera.

    Attributes:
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
        distances = jnp.asarray(self.distances, float)
        require(distances.ndim <= 1, f"distances must be a number or a list, found shape {distances.shape}")
        if self.source is not None:
            require(distances.size == 1, "a point source magnifies each distance differently; give one")
            require(jnp.asarray(self.source) > 0, f"source must be a positive distance, found {self.source}")
        return (distances * self.magnification(distances)).ravel()


def padded_canvas(source: Shape, target: Shape) -> Shape:
    """A grid three times the farthest that light must move sideways to get from source to target."""
    rows, columns = (fast_length(math.ceil(1.5 * (m + n))) for m, n in zip(source, target, strict=True))
    return rows, columns


def free_space(
    canvas: Shape, distance: ArrayLike, wavelength: ArrayLike, pixel: ArrayLike, *, fresnel: bool, limit: bool
) -> Array:
    """Transfer functions (..., P, Q) in FFT order, less the plane wave's phase 2 pi distance / wavelength."""
    xp = array_module(distance, wavelength, pixel)
    require(xp.isfinite(xp.asarray(distance)), f"distance must be finite, found {distance}")
    require(xp.minimum(wavelength, pixel) > 0, "wavelength and pixel must be positive")
    return _free_space(canvas, distance, wavelength, pixel, fresnel, limit)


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
    return lax.complex(gain * jnp.cos(phase), gain * jnp.sin(phase))


def propagate(
    field: ArrayLike,
    distance: ArrayLike,
    wavelength: ArrayLike,
    pixel: ArrayLike,
    *,
    method: str = "angular",
    boundary: str = "zero",
) -> Complex[Array, "... H W"]:
    """The field after `distance` of free space, on the same grid. All lengths share one unit.

    The phase that a plane wave gains, 2 pi distance / wavelength, is left out.

    Args:
        field: Complex amplitudes (..., H, W).
        distance: Negative goes backwards. K distances add a shot axis before the rows.
        wavelength: In the medium.
        pixel: The sample spacing.
        method: "angular" (the exact angular spectrum) or "fresnel" (paraxial).
        boundary: "zero" pads and band-limits, so light that leaves the frame is lost and never
            wraps around. "periodic" is for fields that repeat, such as gratings.
    """
    require(method in ("angular", "fresnel"), f'method must be "angular" or "fresnel", found {method!r}')
    require(boundary in ("zero", "periodic"), f'boundary must be "zero" or "periodic", found {boundary!r}')
    require(np.ndim(distance) <= 1, f"distance must be a number or a list, found shape {np.shape(distance)}")
    start = as_complex(as_frames(field, "field"))
    shape = start.shape[-2], start.shape[-1]
    canvas = padded_canvas(shape, shape) if boundary == "zero" else shape
    transfer = free_space(canvas, distance, wavelength, pixel, fresnel=method == "fresnel", limit=canvas != shape)
    return _filter(start, transfer)


@jax.jit
def _filter(field: Array, transfer: Array) -> Array:
    shape, canvas = as_shape(field.shape[-2:]), as_shape(transfer.shape[-2:])
    spectrum = jnp.fft.fft2(resize_canvas(field[..., None, :, :] if transfer.ndim == 3 else field, canvas))
    return resize_canvas(jnp.fft.ifft2(spectrum * transfer.astype(field.dtype)), shape)


def far_field(field: ArrayLike, shape: Shape, step: ArrayLike) -> Complex[Array, "... H W"]:
    """The centred Fourier transform of a field at any sampling, as two matrix products.

    `step` is the output's spacing in cycles per input pixel: one number or (rows, columns). Behind a
    lens it is input_pixel * output_pixel / (wavelength * focal_length). A step of 1 / n on n samples
    is the unitary FFT. Samples beyond half a cycle per pixel would only repeat the pattern, and are zero.
    """
    start = as_complex(as_frames(field, "field"))
    steps = jnp.broadcast_to(jnp.asarray(step, start.real.dtype), (2,))
    require(steps > 0, f"step must be positive, found {step}")
    return _matrix_transform(start, as_shape(shape), steps)


@jax.jit(static_argnums=1)
def _matrix_transform(field: Array, shape: Shape, steps: Array) -> Array:
    inputs, outputs = coordinates((field.shape[-2], field.shape[-1])), coordinates(shape)
    parts = field.real, field.imag  # real products are twice as quick on a CPU
    for x, k, spacing in zip(inputs, outputs, steps, strict=True):
        angle = 2 * jnp.pi * spacing * jnp.outer(x, k)
        gain = jnp.sqrt(spacing) * (jnp.abs(k.ravel() * spacing) <= 0.5 + 1e-6)
        cosine, sine = gain * jnp.cos(angle), gain * jnp.sin(angle)
        real, imaginary = (part.mT for part in parts)
        parts = _times(real, cosine) + _times(imaginary, sine), _times(imaginary, cosine) - _times(real, sine)
    return lax.complex(*parts)


def _times(rows: Array, matrix: Array) -> Array:
    # A GPU's default TF32 products are too coarse for the dynamic range of a diffraction pattern.
    return jnp.matmul(rows, matrix, precision=lax.Precision.HIGHEST)

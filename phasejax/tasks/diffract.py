"""Coherent imaging: the intensity that an object throws on a detector."""

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from phasejax.inputs import Shape, Sizes, as_frames, as_shape, as_stack, require
from phasejax.models.diffraction import Diffraction, FarField, NearField
from phasejax.optics.grids import abs2, as_complex
from phasejax.optics.propagation import Planes, open_space, padded_canvas

Optics = ArrayLike | Planes | None


def make_model(masks: Optics, grid: Sizes, detector: Sizes) -> tuple[Diffraction, int, bool]:
    """The model that `masks` stands for, its number of shots, and whether frames have a shot axis."""
    if isinstance(masks, Planes):
        distances = masks.in_plane_wave()
        canvas = padded_canvas(as_shape(grid, "a hologram's grid"), as_shape(detector))
        transfer = open_space(canvas, distances, masks.wavelength, masks.pixel, fresnel=False)
        return NearField(transfer, grid, detector), distances.size, np.ndim(masks.distances) == 1
    require(
        all(m <= n for m, n in zip(grid, detector, strict=True)),
        f"the object's grid {grid} is larger than the detector {detector}; "
        "use a detector about twice the object's size",
    )
    stack, has_axis = as_stack(np.ones(grid, np.float32) if masks is None else masks, "masks", ndim=len(grid))
    require(stack.shape[1:] == grid, f"masks have shape {stack.shape[1:]}, but the object's grid is {grid}")
    return FarField(stack, detector), len(stack), has_axis


def diffract(field: ArrayLike, shape: Shape, masks: Optics = None) -> Float[Array, "... H W"]:
    """The centred far-field intensity of `field` (..., h, w) on a detector of `shape`.

    The transform is unitary, so each pattern sums to the power of its masked field.

    Args:
        field: The object's complex amplitude.
        shape: The detector's (rows, columns), at least the field's.
        masks: Complex transmissions applied to the field: (h, w), or (K, h, w), which adds a shot
            axis before the rows. `Planes` gives near-field shots instead.

    Examples:
        >>> print(f"{diffract(np.ones((4, 4)), (8, 8)).sum():.1f}")
        16.0
    """
    frames = as_frames(field, "field")
    model, _, has_axis = make_model(masks, frames.shape[-2:], as_shape(shape))
    shots = intensities(model, frames)
    return shots if has_axis else shots[..., 0, :, :]


@jax.jit
def intensities(model: Diffraction, objects: Array) -> Array:
    """Centred frames (..., K, H, W) of objects (..., h, w)."""
    return model.restore(abs2(model.forward(as_complex(objects)[..., None, :, :])))

"""The optics that a generator is trained for. The defaults are the paper's."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from phasejax.core.problem import Problem
from phasejax.detector.amplitudes import Amplitudes
from phasejax.detector.frames import check_patterns, mark_unmeasured
from phasejax.inputs import Shape, as_frames, as_shape, as_stack, require
from phasejax.optics.apertures import disc, vortex
from phasejax.optics.imaging import as_psfs, blur
from phasejax.optics.imaging import psf as psf_of
from phasejax.priors.constraints import Constraint, Support
from phasejax.tasks.diffract import diffract, make_model


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CoherentSystem:
    """Far-field diffraction from a phase object; build one with `coherent_system`."""

    kind: ClassVar[str] = "coherent"
    support: Array
    masks: Array
    shape: Shape = field(metadata={"static": True})
    phase: tuple[float, float] = field(metadata={"static": True})
    absorption: float = field(metadata={"static": True})

    @property
    def generated(self) -> int:
        """How many shots are generated."""
        return len(self.masks)

    @property
    def object_shape(self) -> Shape:
        return self.support.shape[0], self.support.shape[1]

    @property
    def constraint(self) -> Constraint:
        return Constraint(unit_modulus=True, absorption=self.absorption, phase=self.phase)

    @property
    def all_masks(self) -> Array:
        """The open illumination of the measured shot, then the masks of the generated ones."""
        return jnp.concatenate([jnp.ones_like(self.masks[:1]), self.masks])

    def adapted(
        self, frames: tuple[int, ...], support: ArrayLike | None, constraint: Constraint | None
    ) -> tuple["CoherentSystem", list[tuple[int, int]]]:
        """For frames of this shape and what the user knows; and the empty margins that were cut from the support."""
        system, margins = self, [(0, 0), (0, 0)]
        if constraint is not None:
            require(
                isinstance(constraint, Constraint) and constraint.unit_modulus,
                "the generator knows phase objects: give Constraint(unit_modulus=True) with any absorption and phase, "
                "or use retrieve for other objects",
            )
            system = replace(system, phase=constraint.phase or (-math.pi, math.pi), absorption=constraint.absorption)
        if support is not None:
            inside = np.asarray(as_frames(support, "support")) != 0
            require(inside.ndim == 2 and inside.any(), f"support must be 2-D and not empty, found shape {inside.shape}")
            box = tuple(slice(indices.min(), indices.max() + 1) for indices in inside.nonzero())
            margins = [(int(part.start), int(n - part.stop)) for part, n in zip(box, inside.shape, strict=True)]
            detector = as_shape(frames[-2:], "y1's frame")
            system = coherent_system(inside[box], detector, phase=system.phase, absorption=system.absorption)
        return system, margins

    def measured(self, y1: ArrayLike, valid: ArrayLike | None = None) -> Any:
        """Checked patterns (..., H, W) from this system's detector, NaN where unmeasured."""
        frames = mark_unmeasured(y1, valid)
        require(
            frames.shape[-2:] == self.shape,
            f"the frame is {frames.shape[-2:]}, but this generator's optics have a {self.shape} detector; "
            "give the support in your object's pixels, or crop or bin the frame to match",
        )
        check_patterns(frames, centred=True)
        return frames

    def problem(self, pattern: Array) -> tuple[Problem, Array]:
        """The retrieval problem that one measured pattern poses, and the scale of its object."""
        model, (amplitude, scale) = make_model(None, self.object_shape, self.shape)[0], Amplitudes.scale(pattern[None])
        return Problem(model, Amplitudes(amplitude), Support(self.support, self.constraint)), scale

    def object(self, images: ArrayLike) -> Array:
        """The field of images (..., h, w) in [0, 1]: brighter pixels delay more, and absorb more."""
        thickness = jnp.asarray(images)
        thickness = jax.image.resize(thickness, thickness.shape[:-2] + self.object_shape, "bilinear")
        phase = self.phase[0] + (self.phase[1] - self.phase[0]) * thickness
        return self.support * (1 - self.absorption * thickness) * jnp.exp(1j * phase)

    def shots(self, obj: ArrayLike) -> Array:
        """The noiseless measured and generated shots of objects, (..., 1 + generated, H, W)."""
        return diffract(obj, self.shape, self.all_masks)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class IncoherentSystem:
    """Imaging through known PSFs, the measured shot's first; build one with `incoherent_system`."""

    kind: ClassVar[str] = "incoherent"
    psfs: Array
    shape: Shape = field(metadata={"static": True})

    @property
    def generated(self) -> int:
        """How many shots are generated."""
        return len(self.psfs) - 1

    @property
    def object_shape(self) -> Shape:
        return self.shape

    def object(self, images: ArrayLike) -> Array:
        """Images (..., h, w) resized to the system's frame."""
        scenes = jnp.asarray(images)
        return jax.image.resize(scenes, scenes.shape[:-2] + self.shape, "bilinear")

    def shots(self, obj: ArrayLike) -> Array:
        """The noiseless measured and generated shots of periodic scenes, (..., 1 + generated, H, W)."""
        return blur(obj, self.psfs, "periodic")


System = CoherentSystem | IncoherentSystem


def coherent_system(
    support: ArrayLike | None = None,
    detector: Shape = (256, 256),
    masks: ArrayLike | None = None,
    *,
    phase: tuple[float, float] = (0.0, 2 * math.pi / 3),
    absorption: float = 0.0,
) -> CoherentSystem:
    """Describe a diffraction set-up.

    Args:
        support: Non-zero where the object is, on its own grid. Default: a 100x100 square.
        detector: The pattern's (rows, columns).
        masks: The complex illumination of each generated shot, (h, w) or (G, h, w). Default: a
            charge-1 vortex about the grid's geometric centre.
        phase: The phase in radians of a black and of a white pixel of a training image.
        absorption: The fraction of the amplitude that a white pixel absorbs.
    """
    inside = np.ones((100, 100), bool) if support is None else np.asarray(as_frames(support, "support")) != 0
    require(inside.ndim == 2 and inside.any(), f"support must be 2-D and not empty, found shape {inside.shape}")
    grid, detector = as_shape(inside.shape), as_shape(detector, "detector")
    if masks is None:
        masks = vortex(grid, centre=((grid[0] - 1) / 2, (grid[1] - 1) / 2))
    stack = jnp.asarray(as_stack(masks, "masks")[0], jnp.complex64)
    make_model(stack, grid, detector)
    require(
        2 * inside.sum() <= math.prod(detector),
        f"a support of {inside.sum()} pixels is too large for the sampling of a {detector} detector",
    )
    limits = Constraint(unit_modulus=True, absorption=absorption, phase=phase).phase
    require(limits is not None, "phase must be (lowest, highest) in radians")
    return CoherentSystem(jnp.asarray(inside), stack, detector, limits or phase, float(absorption))


def incoherent_system(
    psfs: ArrayLike | None = None, *, pupil: ArrayLike | None = None, shape: Shape = (256, 256)
) -> IncoherentSystem:
    """Describe an imaging set-up by its PSFs or by its pupil. Default: a disc of radius 50 in 256x256.

    Args:
        psfs: (1 + G, h, w): the measured shot's PSF, then that of each shot to generate. A lone
            PSF says nothing about the pupil, so the shot generated for it is the sharp scene itself.
        pupil: A complex pupil (H, W), for which a charge-1 vortex shot is generated.
        shape: The size to which training images are brought.
    """
    require(psfs is None or pupil is None, "give psfs or pupil, not both")
    if psfs is None:
        opening = disc((256, 256), 50) if pupil is None else as_frames(pupil, "pupil")
        require(opening.ndim == 2, f"pupil must be 2-D, found shape {opening.shape}")
        psfs = psf_of(jnp.stack([opening, opening * vortex(as_shape(opening.shape))]))
    stack = jnp.asarray(as_psfs(psfs)[0], jnp.float32)
    if len(stack) == 1:
        stack = jnp.concatenate([stack, disc(as_shape(stack.shape[1:]), 0)[None].astype(stack.dtype)])
    return IncoherentSystem(stack, as_shape(shape))

"""`measure_crystal`: from the object behind a Bragg peak to a shape and a strain. This runs on the host."""

from typing import NamedTuple

import numpy as np
import scipy
from jax.typing import ArrayLike

from phasejax.inputs import as_frames, require
from phasejax.optics.diffractometer import Diffractometer
from phasejax.optics.unwrapping import unwrap_phase

SURFACE = 0.4  # of the typical density
_FAINT, _MARGIN = 0.05, 3  # the grid reaches this many voxels past what is brighter than this
_MAX_VOXELS = 2**26


class Crystal(NamedTuple):
    """Arrays are indexed (z, y, x) in the laboratory's frame, at the middle of the scan.

    Attributes:
        density: That of the diffracting lattice, about 1 inside.
        displacement: Along the scattering vector in nanometres, less its mean and mean slope; NaN outside.
        strain: Its slope along that vector, which is positive where the lattice is stretched; NaN outside.
        voxel: The grid's step in nanometres.
        scattering: The scattering vector (x, y, z) in radians per nanometre.
    """

    density: np.ndarray
    displacement: np.ndarray
    strain: np.ndarray
    voxel: np.ndarray
    scattering: np.ndarray


def measure_crystal(obj: ArrayLike, diffractometer: Diffractometer, voxel: float | None = None) -> Crystal:
    """Resample the object of `retrieve` onto an orthogonal grid, and take its phase for a displacement.

    One peak cannot tell a crystal from its twin, which is the same shape and strain inverted through a point.

    Args:
        obj: One volume, on the grid of the whole peak.
        diffractometer: The geometry of the scan.
        voxel: The step in nanometres. Default: the finest that the data have in any direction.
    """
    field = np.asarray(as_frames(obj, "obj", ndim=3), complex)
    require(field.ndim == 3 and field.any(), f"obj must be one volume that is not all zero, found {field.shape}")
    cell, vector = diffractometer.cell(field.shape), diffractometer.scattering
    voxel = float(1 / np.linalg.norm(np.linalg.inv(cell), axis=0).max()) if voxel is None else voxel
    require(0 < voxel < np.inf, f"voxel must be a positive length in nanometres, found {voxel}")
    field = _resampled(_without_ramp(field / np.abs(field).max()), cell[:, ::-1] / voxel)
    density = np.abs(field) / np.sqrt(np.sum(np.abs(field) ** 4) / np.sum(np.abs(field) ** 2))
    inside, length = density > SURFACE, np.linalg.norm(vector)

    # The phase is minus the scattering vector times the displacement.
    phase = np.where(inside, unwrap_phase(field, 3), np.nan)
    slope = sum(_slopes(field * inside, axis) * part for axis, part in enumerate(vector[::-1] / length))
    fields = density, (np.nanmean(phase) - phase) / length, np.where(inside, -slope / voxel / length, np.nan)
    return Crystal(*(values.astype(np.float32) for values in fields), np.array(voxel), vector)  # type: ignore[call-arg]


def _steps(field: np.ndarray, axis: int) -> np.ndarray:
    return np.roll(field, -1, axis) * field.conj()


def _slopes(field: np.ndarray, axis: int) -> np.ndarray:
    """Of the phase, from the neighbours that are lit."""
    steps = _steps(field, axis)
    return np.angle(steps + np.roll(steps, 1, axis))


def _without_ramp(field: np.ndarray) -> np.ndarray:
    """A ramp says only that the peak was off centre."""
    for axis, index in enumerate(np.ix_(*map(np.arange, field.shape))):
        steps = _steps(field, axis)
        coarse = np.angle(steps.sum())
        field = field * np.exp(
            -1j * index * (coarse + np.average(np.angle(steps / np.exp(1j * coarse)), weights=np.abs(steps)))
        )
    return field


def _resampled(field: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """`cell` holds each axis's step in voxels of the new grid."""
    places = np.argwhere(np.abs(field) > _FAINT) @ cell
    low, shape = places.min(0) - _MARGIN, np.ceil(np.ptp(places, axis=0)).astype(int) + 2 * _MARGIN + 1
    require(shape.prod(dtype=float) <= _MAX_VOXELS, f"a grid of {shape.tolist()} is too large; give a larger voxel")
    back = np.linalg.inv(cell).T
    return scipy.ndimage.affine_transform(field, back, back @ low, tuple(shape))

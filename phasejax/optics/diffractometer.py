"""Where the voxels of a rocking scan lie in reciprocal space, and those of its object in real space.

In the laboratory's frame z is along the beam, y is up, and x completes a right-handed set.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from phasejax.inputs import Sizes, require, require_numbers

_KEV_NANOMETRES = 1.239841984  # Planck's constant times the speed of light


@dataclass(frozen=True, kw_only=True)
class Diffractometer:
    """With both angles at zero, the detector's rows run downwards and its columns along x.

    Attributes:
        energy: The photons', in keV.
        distance, pixel: The detector's, in one unit. The pixel is that after any binning.
        delta: The detector's angle from the beam towards x, in degrees.
        gamma: Its angle upwards, on the arm that `delta` turns.
        step: The sample's turn from frame to frame in degrees, right-handed about `axis`.
        axis: The rocking axis (x, y, z).
        mirrored: The columns run against x.
    """

    energy: float
    distance: float
    pixel: float
    delta: float
    gamma: float
    step: float
    axis: tuple[float, float, float] = (0.0, 1.0, 0.0)
    mirrored: bool = False

    def __post_init__(self) -> None:
        require_numbers(vars(self))
        require(0.1 <= self.energy <= 500, f"energy must be in keV, from 0.1 to 500, found {self.energy}")
        require(
            0 < 1e-7 * self.distance < self.pixel < 1e-2 * self.distance,
            f"distance {self.distance} and pixel {self.pixel} must be positive, and in one unit",
        )
        require(np.shape(self.axis) == (3,) and np.any(self.axis), f"axis must be a direction, found {self.axis}")
        steps = self.steps
        require(
            abs(np.linalg.det(steps)) > 1e-3 * np.linalg.norm(steps, axis=1).prod(),
            "this rocking does not move the peak through the detector's plane; check step, axis, delta and gamma",
        )

    @property
    def scattering(self) -> np.ndarray:
        """The scattering vector (x, y, z) at the detector's middle, in radians per nanometre."""
        return self._wave_number * (self._arm.apply([0, 0, 1]) - [0, 0, 1])

    @property
    def steps(self) -> np.ndarray:
        """Its change in the crystal's frame from one frame, row and column to the next, one vector per line."""
        turn = np.radians(self.step) * np.divide(self.axis, np.linalg.norm(self.axis))
        along = self._arm.apply([[0, -1, 0], [-1 if self.mirrored else 1, 0, 0]])
        return np.vstack([np.cross(self.scattering, turn), self._wave_number * self.pixel / self.distance * along])

    def cell(self, shape: Sizes) -> np.ndarray:
        """The edges in nanometres of one voxel of the object behind a peak of this shape, one vector per line."""
        return 2 * np.pi * np.linalg.inv(self.steps * np.array(shape)[:, None]).T

    @property
    def _wave_number(self) -> float:
        return 2 * np.pi * self.energy / _KEV_NANOMETRES

    @property
    def _arm(self) -> "scipy.spatial.transform.Rotation":
        return scipy.spatial.transform.Rotation.from_euler("YX", [self.delta, -self.gamma], degrees=True)

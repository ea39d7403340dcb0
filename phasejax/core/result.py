"""What every solver returns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from phasejax.core.verdict import Checks, Fit
from phasejax.optics.unwrapping import unwrap_phase


class Result(NamedTuple):
    """A reconstruction. Every array has the batch's leading axes; a field that does not apply is None.

    Attributes:
        object: The complex field or the sharp image, on the scale of the input; from `solve`, like `initial`.
        residual: Relative misfit to the measured shots (amplitudes for diffraction), never to a generated one.
        consistent: Every one of `checks` passed. It cannot tell an object from its twin.
        noise: The part of `residual` that noise in the data accounts for, on the same relative scale.
        history: The residual after each iteration, if asked for; NaN after an early stop.
        support: The support that was found, where none was given.
        agreement: Normalised overlap, 0 to 1, of the best start with its runners-up.
        prtf: Phase retrieval transfer function of the starts per ring of one frequency sample, 0 for random phases.
        frc: Fourier ring correlation between two halves of the starts, or of a scan, on the same rings.
        instrument: What was fitted besides the object, by name.
        checks: Each test behind `consistent` by name. Print it to see what failed, and what to try.
        resolution: The finest period, in the object's pixels, up to which the PRTF stays above 1/e; else infinity.
            For a scan, up to which `frc` stays above the half-bit threshold.
        pixel_size: The side of the object's pixels along each axis, where the geometry was given.
        misfit_map: Where on the detector the misfit lies: its squares in at most 48 blocks a side, with a mean of 1.
    """

    object: Any
    residual: Array
    consistent: Array
    noise: Array
    history: Array | None = None
    support: Array | None = None
    agreement: Array | None = None
    prtf: Array | None = None
    frc: Array | None = None
    instrument: dict[str, Array] | None = None
    checks: Checks | None = None
    resolution: Array | None = None
    pixel_size: Array | None = None
    misfit_map: Array | None = None

    @classmethod
    def of(cls, obj: Any, fit: Fit, checks: Checks, **extras: Any) -> "Result":
        return cls(obj, fit.residual, checks.passed, fit.noise, checks=checks, **extras)

    @property
    def probe(self) -> Array:
        """The modes (M, h, w) of a scan's probe, orthogonal and the strongest first."""
        return self._fitted("probe")

    @property
    def positions(self) -> Array:
        """The (row, column) in `object` of the probe's centre, for each pattern of a scan."""
        return self._fitted("positions")

    @property
    def pupil(self) -> Array:
        """The objective's complex pupil from Fourier ptychography, on the images' centred frequency grid."""
        return self._fitted("pupil")

    def _fitted(self, name: str) -> Array:
        if self.instrument is None or name not in self.instrument:
            raise AttributeError(f"this result has no {name}")
        return self.instrument[name]

    def unwrapped_phase(self) -> np.ndarray:
        """The object's phase in radians with no jumps of 2 pi, and NaN where there is no light."""
        return unwrap_phase(self.object, np.ndim(self.object) - np.ndim(self.residual))


def map_misfit(squares: Array) -> Array:
    """`Result.misfit_map` from squared misfits (..., H, W)."""
    sizes = [-(-n // 48) for n in squares.shape[-2:]]
    rows, columns = (n // size for n, size in zip(squares.shape[-2:], sizes, strict=True))
    blocks = squares[..., : rows * sizes[0], : columns * sizes[1]].reshape(-1, rows, sizes[0], columns, sizes[1])
    means = blocks.sum(2).sum((0, 3))
    return means / (means.mean() + 1e-30)


def describe(instrument: Mapping[str, Any]) -> str:
    """One item's instrument in a line: its few numbers, and how many pixels each of its masks holds."""

    def text(values: np.ndarray) -> str:
        if values.dtype == bool:
            return str(values.sum()) if values.ndim else "yes"
        return f"({', '.join(map(text, values))})" if values.ndim else f"{float(f'{values:.4g}'):g}"

    arrays = {name: np.asarray(values) for name, values in instrument.items()}
    shown = {name: a for name, a in arrays.items() if a.any() and (a.dtype == bool or a.size <= 40)}
    return "; ".join(f"{name.replace('_', ' ')} {text(values)}" for name, values in shown.items())

"""The many frames of a scan. They are read a few at a time, so that only their amplitudes are ever held whole."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from phasejax.detector.amplitudes import Amplitudes
from phasejax.detector.frames import mark_unmeasured, unmeasured_as_nan
from phasejax.inputs import as_shape, is_concrete, require

_SAMPLE = 64  # frames that stand for all
_CHUNK = 2**19  # pixels
_LARGEST, _MOST = 2048, 2**32  # pixels a side, and in all


class Patterns(Amplitudes):
    """Amplitudes (lanes, places, h, w), and the places that are `used`."""

    used: Array


class Frames:
    """Intensities (N, h, w), and what a sample of them shows. `arrange` puts frames in the model's layout.

    Attributes:
        sample: Some frames as they were given, NaN where unmeasured.
        unit: Their mean.
        pedestal: Added before the root is taken: Anscombe's 3/8 of a photon, or enough to lift the noise above zero.
            Without it the fit shrinks the faint fringes that hold the finest detail.
        lit: For each frame that has been read, whether it has any light. A blank one is left out.
    """

    def __init__(self, values: Any, valid: ArrayLike | None, name: str, arrange: Callable[[Any], Any]) -> None:
        require(is_concrete(values), f"{name} are traced, and ptychography cannot run inside jit, vmap or grad")
        self.values, self.arrange = np.asanyarray(values), arrange
        shape = self.values.shape
        require(
            len(shape) == 3 and shape[0] >= 4, f"{name} must have shape (N, rows, columns) with N >= 4, found {shape}"
        )
        require(
            16 <= min(shape[1:]) <= max(shape[1:]) <= _LARGEST and self.values.size <= _MOST,
            f"{name} must be 16 to {_LARGEST} pixels a side and {_MOST:.1e} in all, found {shape}; crop or bin them",
        )
        if valid is not None and np.shape(valid) != shape:
            unmeasured_as_nan(self.values[:1], valid, name)
        self.valid = None if valid is None else np.broadcast_to(valid, shape)
        self.shape, self.lit = as_shape(shape[1:]), np.ones(shape[0], bool)
        self.sampled = np.unique(np.linspace(0, shape[0] - 1, _SAMPLE).astype(int))
        self.sample = self.read(self.sampled)
        measured = self.sample[np.isfinite(self.sample)]
        require(measured.size and measured.max() > 0, f"{name} are all zero, negative or unmeasured")
        self.unit, negative = float(np.maximum(measured, 0).mean(dtype=float)), measured[measured < 0]
        photon = measured.min(initial=np.inf, where=measured > 0) * (measured == 0).any()
        self.pedestal = float(max(0.375 * photon, 4 * np.abs(negative).mean() if negative.size else 0))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def mean(self) -> np.ndarray:
        """The sample's mean frame over `unit`; zero where unmeasured."""
        return np.nansum(np.maximum(self.sample / self.unit, 0), 0) / np.maximum(np.isfinite(self.sample).sum(0), 1)

    def read(self, chosen: np.ndarray) -> np.ndarray:
        return mark_unmeasured(self.values[chosen], None if self.valid is None else self.valid[chosen])

    def amplitudes(self, chosen: np.ndarray) -> np.ndarray:
        """As `Amplitudes` holds them, for indices of any shape. An index of -1 gives an unmeasured frame."""
        amplitudes = np.empty((chosen.size, *self.shape), jax.dtypes.canonicalize_dtype(float))
        for places in np.array_split(np.arange(chosen.size), min(amplitudes.size // _CHUNK + 1, chosen.size)):
            frames = self.read(indices := chosen.ravel()[places])
            self.lit[indices] = np.fmax.reduce(frames, (1, 2)) > 0
            roots = np.fmax(np.sqrt(np.maximum((frames + self.pedestal) / self.unit, 0)), -1)
            roots[(indices < 0) | ~self.lit[indices]] = -1
            amplitudes[places] = self.arrange(roots)
        return amplitudes.reshape(*chosen.shape, *self.shape)

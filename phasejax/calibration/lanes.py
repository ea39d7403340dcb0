"""Dealing a scan's patterns into lanes, one for each core or device."""

from functools import partial
from typing import Any

import jax
import numpy as np

from phasejax.backend.batching import on_devices, share_count
from phasejax.core.problem import Problem
from phasejax.detector.scans import Frames, Patterns
from phasejax.inputs import array_module, as_shape
from phasejax.models.scan import Scan, Scanned
from phasejax.optics.grids import fast_length
from phasejax.optics.shifting import REACH

_FEWEST = 100  # patterns in a lane, below which its probe learns too little in a pass


def deal(positions: np.ndarray) -> np.ndarray:
    """Indices (lanes, places) of neighbouring patterns, and -1 in the places that are left over."""

    def split(members: np.ndarray, count: int) -> list[np.ndarray]:
        if count == 1:
            return [members]
        ranked = members[np.argsort(positions[members, np.ptp(positions[members], axis=0).argmax()])]
        cut = len(members) * (count // 2) // count
        return split(ranked[:cut], count // 2) + split(ranked[cut:], count - count // 2)

    groups = split(np.arange(len(positions)), min(share_count(max(len(positions) // _FEWEST, 1)), len(positions)))
    return np.stack([np.pad(group, (0, max(map(len, groups)) - len(group)), constant_values=-1) for group in groups])


def pose(frames: Frames, dealt: np.ndarray, corners: np.ndarray, obj: np.ndarray, optics: partial[Scan]) -> Problem:
    """The probe's `corners` (lanes, places, 2) must leave a `margin` on the object."""
    amplitudes, canvas = frames.amplitudes(dealt), np.array(obj.shape)
    nominal, spare = corners.astype(amplitudes.dtype), margin(optics.keywords["leeway"])
    first, last = np.floor(nominal.min(1)) - spare, np.ceil(nominal.max(1)) + frames.shape + spare
    part = np.minimum(rounded_up((last - first).max(0)), canvas)
    origins = np.clip(first, 0, canvas - part).astype(np.int32)
    model = optics(nominal, origins, as_shape(part), pedestal=frames.pedestal / frames.unit)
    used = (dealt >= 0) & frames.lit[dealt]
    return Problem(jax.device_put(model), Patterns(on_devices(amplitudes), jax.device_put(used)))


def first_guess(model: Scan, obj: Any, probe: Any, exposure: Any) -> Scanned:
    frame = jax.eval_shape(model.modes, probe).shape[1:]
    background = array_module(model).full(frame, model.pedestal, exposure.dtype)
    return Scanned(obj, probe, model.nominal, exposure, 0 * exposure, background)


def rounded_up(lengths: np.ndarray) -> np.ndarray:
    """Lengths that transform quickly, and that similar scans share with their compiled programs."""
    return np.array([32 * fast_length(int(np.ceil(n / 32))) for n in lengths])


def margin(leeway: float) -> int:
    return int(np.ceil(leeway)) + REACH + 1


def in_order(values: Any, dealt: np.ndarray) -> np.ndarray:
    """One value per pattern, from one per place."""
    return np.asarray(values)[dealt >= 0][dealt[dealt >= 0].argsort()]

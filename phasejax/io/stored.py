"""An array in a file, and what the file says about it."""

import importlib
import math
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np

MAX_BYTES = 8 * 2**30  # read at once; the commands stream larger stacks frame by frame
METRES = {
    "m": 1.0,
    "cm": 1e-2,
    "mm": 1e-3,
    "µm": 1e-6,
    "um": 1e-6,
    "micron": 1e-6,
    "nm": 1e-9,
    "Å": 1e-10,
    "angstrom": 1e-10,
}


class Step(NamedTuple):
    """From one sample to the next along an axis."""

    size: float
    unit: str


@dataclass(frozen=True)
class Description:
    """Whatever is left at its default, the file does not say.

    Attributes:
        axes: A letter for each: Time, Z, Channel, K for shots, Y, X, S for colour, and Q for any other.
        kind: "imagej", "ome" or "fits", for an output of the same kind, which gets `header`.
        shown: From the values as stored to intensities, for one frame with any colours last.
        bad: The bad pixels of the frame at the given leading indices.
        layout: Arguments of `prepare`: whether it is stored from the corner or as amplitudes, and its centre.
        geometry: The wavelength, and the detector's distance and pixel, in metres.
        positions: Of a scan: the (row, column) of the probe on the sample, in metres.
        stamp: Of a file that phasejax wrote: the versions, the settings and the sources.
        companions: The names of the other files that the array spans.
        default: It is the file's main array.
        missing: The name of a file that holds its values and is not there.
    """

    axes: str = ""
    steps: Mapping[str, Step] = field(default_factory=dict)
    kind: str = ""
    header: Any = None
    shown: Callable[[np.ndarray], np.ndarray] = np.asarray
    bad: Callable[[tuple[int, ...]], np.ndarray] | None = None
    layout: Mapping[str, Any] = field(default_factory=dict)
    geometry: Mapping[str, float] = field(default_factory=dict)
    positions: np.ndarray | None = field(default=None, compare=False)
    stamp: Mapping[str, Any] = field(default_factory=dict)
    companions: frozenset[str] = frozenset()
    default: bool = False
    missing: str = ""


@dataclass(frozen=True)
class Stored:
    """An array in an open file, whose values are fetched only when indexed."""

    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Callable[[tuple[int, ...]], Any]
    about: Description = Description()

    def __getitem__(self, index: tuple[int, ...]) -> np.ndarray:
        """The part at the given leading indices; () is everything."""
        size = math.prod(self.shape[len(index) :]) * self.dtype.itemsize
        if size > MAX_BYTES:
            raise ValueError(f"{size / 2**30:.0f} GiB is past the limit of {MAX_BYTES >> 30} GiB read at once")
        values = np.asarray(self.fetch(index))
        return np.require(values, values.dtype.newbyteorder("="), ["C", "W", "O"])

    def described(self, **facts: Any) -> Self:
        return replace(self, about=replace(self.about, **facts))


Datasets = Generator[Mapping[str, Stored]]  # yields once, while the file is open


def require_extra(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'{module} is needed for this: run pip install ".[{extra}]" in a clone of phasejax ({error})'
        ) from error


def indexable(array: Any) -> Stored:
    return Stored(tuple(array.shape), np.dtype(array.dtype), lambda index: array[index or ...])


def mapped(open_map: Callable[[], Any]) -> Stored:
    """Map the file anew for each part, so that the parts already read do not stay in memory."""
    array = open_map()
    return Stored(array.shape, array.dtype, lambda index: open_map()[index or ...])


def whole(shape: tuple[int, ...], dtype: Any, load: Callable[[], Any]) -> Stored:
    """For formats that can only be decoded in one piece."""
    loaded: list[np.ndarray] = []

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        if not loaded:
            loaded.append(Stored(shape, np.dtype(dtype), lambda _: load())[()])
        return loaded[0][index]

    return Stored(shape, np.dtype(dtype), fetch)


def upright(frame: np.ndarray, orientation: int) -> np.ndarray:
    """By the orientation tag of TIFF and EXIF, 1 to 8."""
    frame = frame.swapaxes(0, 1) if orientation > 4 else frame
    return frame[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]

"""A result as the named arrays that a file holds, and back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from phasejax.core.result import Result
from phasejax.core.verdict import Checks
from phasejax.inputs import require
from phasejax.io.formats.hdf5 import result_arrays
from phasejax.io.formats.tiff import SCORES
from phasejax.io.reading import blame, choose, open_datasets
from phasejax.io.stored import Step, Stored

FORMAT_VERSION = 2


class Saved(NamedTuple):
    """A file that phasejax wrote.

    Attributes:
        result: None if it holds no result, as after `simulate`.
        arrays: Every array by name, such as "second_shot" and "instrument/exposure".
        settings: The command's options, or those that were given to `write`.
        sources: For each item of the batch in order, the file and the frame that it came from.
        steps: The (size, unit) along each axis that has them, by its letter.
    """

    result: Result | None
    arrays: dict[str, np.ndarray]
    settings: dict[str, Any]
    sources: list[str]
    steps: dict[str, Step]


def load(path: str | Path) -> Saved:
    """All that `write` or a command saved, in any of their formats and format versions."""
    with open_datasets(path := Path(path)) as datasets:
        main = choose(path, datasets, None)
        stamp = main.about.stamp
        require(bool(stamp), f"{path}: was not written by phasejax; use read for its values")
        require(stamp["format_version"] <= FORMAT_VERSION, f"{path}: is of a later format version; upgrade phasejax")
        others = result_arrays(datasets) if path.suffix.lower() == ".cxi" else datasets
        others = {name: s for name, s in others.items() if s.dtype.kind in "biufc" and not s.about.default}
        with blame(path):
            arrays = _from_fits(stamp, main, others) if "arrays" in stamp else _from_planes(stamp, main, others)
    sources = [frame_name(name, index) for name, batch in stamp.get("sources", []) for index in np.ndindex(*batch)]
    steps = {axis: Step(*step) for axis, step in stamp.get("steps", {}).items()}
    result = as_result(arrays) if {"object", "residual", "consistent", "noise"} <= set(arrays) else None
    return Saved(result, arrays, stamp["settings"], sources, steps)


def frame_name(source: str | Path, index: tuple[int, ...]) -> str:
    return f"{source} frame {','.join(map(str, index))}" if index else str(source)


def from_polar(planes: np.ndarray) -> np.ndarray:
    """From modulus and phase along the axis before the rows."""
    modulus, phase = np.moveaxis(planes, max(planes.ndim - 3, 0), 0)
    return modulus * np.exp(1j * phase)


def _from_planes(stamp: Mapping[str, Any], main: Stored, others: Mapping[str, Stored]) -> dict[str, np.ndarray]:
    values, planes = main[()], stamp.get("planes")
    values = from_polar(values) if planes == "polar" else np.moveaxis(values, -3, -1) if planes == "colour" else values
    values = values.swapaxes(-4, -3) if planes == "deep" else values
    # A TIFF file of version 1 has its scores only in the stamp.
    scores = {name: np.array(stamp[name]) for name in SCORES if name in stamp}
    return (
        {stamp["dataset"]: values.reshape(stamp.get("shape", values.shape))}
        | scores
        | {n: s[()] for n, s in others.items()}
    )


def _from_fits(stamp: Mapping[str, Any], main: Stored, others: Mapping[str, Stored]) -> dict[str, np.ndarray]:
    def restored(name: str, shape: list[int], dtype: str) -> np.ndarray:
        values = (main if name == stamp["dataset"] else others[name.upper()])[()]
        return (from_polar(values) if "complex" in dtype else values).reshape(shape).astype(dtype)

    return {name: restored(name, **layout) for name, layout in stamp["arrays"].items()}


def named_arrays(data: Any) -> dict[str, Any]:
    """The fields that apply, with those of `instrument` and `checks` under names such as "checks/misfit"."""
    named = data._asdict() if hasattr(data, "_asdict") else data if isinstance(data, Mapping) else {"data": data}
    arrays: dict[str, Any] = {}
    for name, value in named.items():
        if isinstance(value, Mapping):
            arrays |= {f"{name}/{inner}": part for inner, part in named_arrays(value).items()}
        elif value is not None:
            arrays[name] = value
    return arrays


def group(arrays: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {key.removeprefix(f"{name}/"): value for key, value in arrays.items() if key.startswith(f"{name}/")}


def as_result(arrays: Mapping[str, Any]) -> Result:
    fields = {name: value for name, value in arrays.items() if name in Result._fields}
    return Result(
        **fields, instrument=group(arrays, "instrument") or None, checks=Checks(group(arrays, "checks")) or None
    )

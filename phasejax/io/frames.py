"""A stored array as the frames that it shows: upright intensities under named axes, with NaN for bad pixels."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from phasejax.inputs import is_colour, require
from phasejax.io.reading import blame, open_array
from phasejax.io.results import from_polar
from phasejax.io.stored import Description, Stored


class Frames(NamedTuple):
    """`about.axes` names the axes of `batch`. `fetch` gives the frame (H, W) or (H, W, colours) at an index of it."""

    batch: tuple[int, ...]
    about: Description
    fetch: Any


def as_shown(path: Path, stored: Stored, given: str | None = None) -> Frames:
    about, shape = stored.about, stored.shape
    axes = _axes(path, stored, given)
    polar = about.stamp.get("planes") == "polar" and not given
    inner = [axes.index(letter) for letter in "YXS" if letter in axes] + [len(axes) - 3] * polar
    outer = [axis for axis in range(len(axes)) if axis not in inner]
    require(min(shape[axis] for axis in inner[:2]) > 1 and min(shape) > 0, f"{path}: shape {shape} holds no 2-D frame")
    lead = min(inner)  # the axes before the frame's first are indexed in the file

    @cache
    def everything() -> np.ndarray:
        return stored[()]

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        with blame(path):
            block = stored[index[:lead]] if lead else everything()
            frame = block.transpose([axis - lead for axis in outer[lead:] + inner])[index[lead:]]
            if polar:
                return from_polar(np.moveaxis(frame, -1, 0))
            frame = about.shown(frame[..., 0] if frame.ndim == 3 and frame.shape[-1] < 3 else frame)  # less any alpha
            bad = about.bad and about.bad(index)
        return frame if bad is None or not bad.any() else np.where(bad, np.float32(np.nan), frame)

    return Frames(tuple(shape[axis] for axis in outer), replace(about, axes="".join(axes[a] for a in outer)), fetch)


def _axes(path: Path, stored: Stored, given: str | None) -> str:
    shape, axes = stored.shape, stored.about.axes
    require(len(shape) >= 2, f"{path}: shape {shape} holds no 2-D frame")
    if given:
        named = given.upper().replace("Q", "")
        fits = re.fullmatch("[TZCKYXS]*", named) and len(set(named)) == len(named) and {"Y", "X"} <= set(named)
        require(
            bool(fits) and len(given) == len(shape),
            f"{path}: --axes must name each axis of shape {shape}, with Y, X and any of T, Z, C, K, S or Q",
        )
        return given.upper()
    if "S" in axes[:-1] and stored.dtype != np.uint8 and stored.dtype != np.uint16:
        return axes.replace("S", "Q")  # tifffile stores any three or four planes as the colours of one picture
    if len(axes) == len(shape) and "Y" in axes and "X" in axes and (axes[-1] != "X" or shape[-1] > 4):
        return axes
    return ("YXS" if is_colour(shape) or (len(shape) > 2 and shape[-1] == 1) else "YX").rjust(len(shape), "Q")


def read_shown(path: str | Path, dataset: str | None = None) -> np.ndarray:
    """All of a file's frames, or what it holds as it is if that is no image."""
    with open_array(path, dataset) as stored:
        if sum(n > 1 for n in stored.shape) < 2:
            return stored[()]
        frames = as_shown(Path(path), stored)
        values = np.stack([frames.fetch(index) for index in np.ndindex(frames.batch)])
    return values.reshape(frames.batch + values.shape[1:])

"""Files, stacks and folders as one sequence of items that are read only when needed."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phasejax.inputs import is_colour, require
from phasejax.io.reading import Stored, blame, list_files, open_array


class Item(NamedTuple):
    """A frame, or the shots of one object. Call `load` before taking the next item."""

    label: str
    load: Callable[[], np.ndarray]


class Items(NamedTuple):
    """`shape` is that of the batch: empty for a single item."""

    shape: tuple[int, ...]
    iterate: Callable[[], Iterator[Item]]


def open_items(sources: Sequence[Path], dataset: str | None, shots: int) -> Items:
    """Items of (H, W) or, for several `shots`, (shots, H, W); a colour axis stays last.

    As many sources as shots are taken as one source per shot. Otherwise each file holds whole items.
    """
    if shots > 1 and len(sources) == 1 and sources[0].is_dir():
        files = list_files(sources[0])
        if len(files) == shots and all(open_items([path], dataset, 1).shape == () for path in files):
            sources = files
    if shots > 1 and len(sources) == shots:
        return _one_source_per_shot([open_items([source], dataset, 1) for source in sources], sources)
    files = [path for source in sources for path in (list_files(source) if source.is_dir() else [source])]
    if len(files) == 1:
        with open_array(files[0], dataset) as stored:
            return Items(_batch_shape(files[0], stored, shots), partial(_file_items, files[0], dataset, shots))
    count = sum(1 for path in files for _ in _file_items(path, dataset, shots))
    return Items((count,), lambda: (item for path in files for item in _file_items(path, dataset, shots)))


def count_planes(sources: Sequence[Path], dataset: str | None) -> int:
    """The length of the stack that several sources, a folder, or a file's last leading axis make."""
    return len(sources) if len(sources) > 1 else (open_items(sources, dataset, 1).shape or (1,))[-1]


def _one_source_per_shot(each: list[Items], sources: Sequence[Path]) -> Items:
    counts = {str(source): math.prod(items.shape) for source, items in zip(sources, each, strict=True)}
    require(len(set(counts.values())) == 1, f"each shot must have as many frames as the others, found {counts}")

    def load(group: tuple[Item, ...]) -> np.ndarray:
        frames = [item.load() for item in group]
        require(len({f.shape for f in frames}) == 1, f"{group[0].label}: its shots differ in shape")
        return np.stack(frames)

    def iterate() -> Iterator[Item]:
        for group in zip(*(items.iterate() for items in each), strict=True):
            yield Item(group[0].label, partial(load, group))

    return Items(each[0].shape, iterate)


def _batch_shape(path: Path, stored: Stored, shots: int) -> tuple[int, ...]:
    shape = stored.shape[:-1] if is_colour(stored.shape) or _has_empty_channel(stored) else stored.shape
    require(
        len(shape) >= 2 and min(shape[-2:]) > 1 and min(shape) > 0, f"{path}: shape {stored.shape} holds no 2-D frame"
    )
    if shots == 1:
        return shape[:-2]
    require(
        shape[-3:-2] == (shots,),
        f"{path}: shape {stored.shape} does not hold the {shots} shots that the optics describe",
    )
    return shape[:-3]


def _has_empty_channel(stored: Stored) -> bool:
    return len(stored.shape) > 2 and stored.shape[-1] == 1


def _file_items(path: Path, dataset: str | None, shots: int) -> Iterator[Item]:
    def load(index: tuple[int, ...]) -> np.ndarray:
        with blame(path):
            return stored[index][..., 0] if _has_empty_channel(stored) else stored[index]

    def fail(error: ValueError) -> np.ndarray:
        raise error

    with ExitStack() as opened:
        try:
            stored = opened.enter_context(open_array(path, dataset))
            batch = _batch_shape(path, stored, shots)
        except ValueError as error:  # one unreadable file among many is one failed item
            yield Item(str(path), partial(fail, error))
            return
        for index in np.ndindex(batch):
            yield Item(f"{path} frame {','.join(map(str, index))}" if index else str(path), partial(load, index))

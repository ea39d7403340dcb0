"""What the writers take: arrays, or stacks that are waiting on disk."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np


class Spool:
    """A stack that grows on disk, one item at a time, so that results larger than memory can be saved."""

    def __init__(self, path: Path, leading: tuple[int, ...], like: np.ndarray) -> None:
        self.path, self.leading, self.item_shape, self.dtype = path, leading, like.shape, like.dtype
        self.shape = leading + like.shape

    def append(self, item: np.ndarray) -> None:
        with self.path.open("ab") as file:
            np.ascontiguousarray(np.broadcast_to(item, self.item_shape), self.dtype).tofile(file)


Arrays = Mapping[str, np.ndarray | Spool]


def parts(array: np.ndarray | Spool) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """Leading indices, and the values there."""
    if isinstance(array, np.ndarray):
        yield (), array
        return
    with array.path.open("rb") as file:
        for index in np.ndindex(array.leading):
            yield index, np.fromfile(file, array.dtype, math.prod(array.item_shape)).reshape(array.item_shape)


def plane(array: np.ndarray | Spool, index: tuple[int, ...]) -> np.ndarray:
    """The last two axes at one index of all the others."""
    return np.array(
        (array if isinstance(array, np.ndarray) else np.memmap(array.path, array.dtype, "r", 0, array.shape))[index]
    )

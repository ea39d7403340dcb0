"""Files, stacks and folders as one sequence of items that are read only when needed."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phasejax.inputs import require
from phasejax.io.frames import Frames, as_shown
from phasejax.io.reading import in_order, list_files, open_array
from phasejax.io.results import frame_name
from phasejax.io.stored import MAX_BYTES, Description

MAX_FRAMES = 10**7


class Item(NamedTuple):
    """A frame, or the shots of one object. Call `load` before taking the next item."""

    label: str
    load: Callable[[], np.ndarray]
    channel: int = 0
    about: Description = Description()


class Items(NamedTuple):
    """`shape` is that of the batch: empty for a single item. `sources` holds each file's name and share of it."""

    shape: tuple[int, ...]
    about: Description
    sources: list[tuple[str, tuple[int, ...]]]
    iterate: Callable[[], Iterator[Item]]


@dataclass(frozen=True)
class Reading:
    """How a command takes its files.

    Attributes:
        shots: Per item. They lie along the axis K, or else the last one before the rows if it is in `shot_axes`.
        product: The name of the command's own main array. A folder's files that hold one are left out.
        ndim: 3 for volumes. Their planes lie along the axis Z, or else the last unnamed one, or in files of one each.
        whole: All the frames are one volume, in the order in which they are stored.
    """

    dataset: str | None = None
    axes: str | None = None
    shots: int = 1
    shot_axes: str = "QTZC"
    product: str = "object"
    ndim: int = 2
    whole: bool = False

    def files(self, source: Path) -> list[Path]:
        """Those of a folder, with an array that spans several counted once."""
        if not source.is_dir():
            return [source]
        inputs, ours, seen = list[Path](), list[Path](), set[str]()
        for path in list_files(source):
            about = self.describe(path) if path.name not in seen else None
            if about is not None:
                (ours if about.stamp.get("dataset") == self.product else inputs).append(path)
                seen |= about.companions
        return in_order(inputs or ours)

    def describe(self, path: Path) -> Description:
        """Blank for a file that cannot be read, which fails once its turn comes."""
        with suppress(ValueError), open_array(path, self.dataset) as stored:
            return stored.about
        return Description()

    def open(self, sources: Sequence[Path]) -> Items:
        """Items of one frame or volume, with any shots before it; a colour axis stays last.

        As many sources as shots are one source per shot, unless each holds that many itself.
        """
        if self.whole:
            return _one_volume(replace(self, ndim=2, whole=False).open(sources), str(sources[0]))
        files = [path for source in sources for path in self.files(source)]
        if each := self._each_shot(sources, files):
            return _one_source_per_shot(each)
        spanned = self.describe(files[0]).companions if len(sources) > 1 else frozenset()
        files = files[:1] + [path for path in files[1:] if path.name not in spanned]
        if len(files) == 1:
            with self._frames(files[0]) as frames:
                return Items(
                    frames.batch, frames.about, [(str(files[0]), frames.batch)], partial(self._items, files[0])
                )
        if self.ndim == 3 and not replace(self, ndim=2, shots=1)._share(files[0]):
            return _one_volume(replace(self, ndim=2).open(files), str(sources[0]))
        shares = [(str(path), self._share(path)) for path in files]
        about = replace(self.describe(files[0]), axes="Q")
        count = sum(math.prod(batch) for _, batch in shares)
        return Items((count,), about, shares, lambda: (item for path in files for item in self._items(path)))

    def length(self, source: Path, axis: str) -> int:
        """That of the first file's axis of this letter; 0 if it has none."""
        with suppress(ValueError), self._frames(self.files(source)[0]) as frames:
            return frames.batch[frames.about.axes.index(axis)]
        return 0

    def _each_shot(self, sources: Sequence[Path], files: list[Path]) -> list[Items] | None:
        """The items of each shot, if every shot has a source of its own or is one file of a folder."""
        parts = sources if len(sources) > 1 else files
        if self.shots == 1 or len(parts) != self.shots or "K" in (self.axes or "").upper():
            return None
        each = [replace(self, shots=1).open([part]) for part in parts]
        if len(sources) == 1:
            return None if any(items.shape for items in each) else each
        hold_all = all(items.sources[0][1][-1:] == (self.shots,) for items in each)
        return None if hold_all and not self.axes else each

    def _share(self, path: Path) -> tuple[int, ...]:
        with suppress(ValueError), self._frames(path) as frames:
            return frames.batch
        return ()

    @contextmanager
    def _frames(self, path: Path) -> Iterator[Frames]:
        with open_array(path, self.dataset) as stored:
            planar = "S" in stored.about.axes[:-1] and self.shots > 1  # three or four shots, as tifffile stores them
            frames = as_shown(
                path, stored.described(axes=stored.about.axes.replace("S", "Q")) if planar else stored, self.axes
            )
            count = math.prod(frames.batch)
            require(count <= MAX_FRAMES, f"{path}: {count} frames are past the limit of {MAX_FRAMES}")
            frames = frames if self.ndim == 2 else _with_depth(path, frames)
            yield frames if self.shots == 1 else self._with_shots(path, frames)

    def _with_shots(self, path: Path, frames: Frames) -> Frames:
        axes, batch = frames.about.axes, frames.batch
        at = axes.index("K") if "K" in axes else len(axes) - 1
        require(
            batch[at:][:1] == (self.shots,) and axes[at] in self.shot_axes + "K",
            f"{path}: frames {axes} {batch} do not hold the {self.shots} shots that the optics describe; "
            "if an axis is the shots, call it K in --axes",
        )
        return _gathered(frames, at)

    def _items(self, path: Path) -> Iterator[Item]:
        def fail(error: ValueError) -> np.ndarray:
            raise error

        with ExitStack() as opened:
            try:
                frames = opened.enter_context(self._frames(path))
            except ValueError as error:  # one unreadable file among many is one failed item
                yield Item(str(path), partial(fail, error))
                return
            for index in np.ndindex(frames.batch):
                channel = index[frames.about.axes.index("C")] if "C" in frames.about.axes else 0
                yield Item(frame_name(path, index), partial(frames.fetch, index), channel, frames.about)


def _with_depth(path: Path, frames: Frames) -> Frames:
    axes = frames.about.axes
    at = axes.index("Z") if "Z" in axes else axes.rfind("Q")
    require(
        at >= 0, f"{path}: frames {axes} {frames.batch} hold no volume; if an axis is the depth, call it Z in --axes"
    )
    return _gathered(frames, at)


def _gathered(frames: Frames, at: int) -> Frames:
    """With one axis of the batch moved into each item."""
    axes, batch = frames.about.axes, frames.batch

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        return _stacked((frames.fetch((*index[:at], i, *index[at:])) for i in range(batch[at])), batch[at])

    return Frames(batch[:at] + batch[at + 1 :], replace(frames.about, axes=axes[:at] + axes[at + 1 :]), fetch)


def _one_volume(planes: Items, label: str) -> Items:
    about = replace(planes.about, axes="")
    count = math.prod(planes.shape)
    volume = Item(label, lambda: _stacked((item.load() for item in planes.iterate()), count), 0, about)
    return Items((), about, [(label, ())], lambda: iter([volume]))


def _stacked(parts: Iterator[np.ndarray], count: int) -> np.ndarray:
    first = next(parts)
    require(
        count * first.nbytes <= MAX_BYTES,
        f"{count} frames of {first.shape} are past the limit of {MAX_BYTES >> 30} GiB",
    )
    planes = [first, *parts]
    require(len({plane.shape for plane in planes}) == 1, "the frames of one volume differ in shape")
    return np.stack(planes)


def _one_source_per_shot(each: list[Items]) -> Items:
    counts = {items.sources[0][0]: math.prod(items.shape) for items in each}
    require(len(set(counts.values())) == 1, f"each shot must have as many frames as the others, found {counts}")

    def load(group: tuple[Item, ...]) -> np.ndarray:
        frames = [item.load() for item in group]
        require(len({f.shape for f in frames}) == 1, f"{group[0].label}: its shots differ in shape")
        return np.stack(frames)

    def iterate() -> Iterator[Item]:
        for group in zip(*(items.iterate() for items in each), strict=True):
            yield group[0]._replace(load=partial(load, group))

    names = [" + ".join(name for name, _ in shots) for shots in zip(*(items.sources for items in each), strict=False)]
    sources = [(name, batch) for name, (_, batch) in zip(names, each[0].sources, strict=False)]
    return each[0]._replace(sources=sources, iterate=iterate)

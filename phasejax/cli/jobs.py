"""How every command treats files: stream the frames through a library call, and save what comes out."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import typer
from rich.console import Console
from rich.progress import track

from phasejax.backend.accelerators import on_cpu
from phasejax.cli.arguments import complain, split_source
from phasejax.cli.tally import Tally
from phasejax.io.results import as_result, group, named_arrays
from phasejax.io.stacks import Item, Reading
from phasejax.io.stored import Description
from phasejax.io.writing import atomic, check_target, save, scratch_folder, writer_for
from phasejax.tasks.crystal import Crystal

_CHUNK_PIXELS = 2**21
Outcome = tuple[str, Any]  # a label, and either (frame, named arrays) or the message of a failure


class Place(NamedTuple):
    """Where some frames come from. `serial` counts through all the command's files, and sets what is random."""

    serial: int
    channel: int
    about: Description


class _Waiting(NamedTuple):
    label: str
    frame: np.ndarray
    place: Place


def draw_result(frame: Any, arrays: dict[str, Any], title: str, about: Description) -> Any:
    from phasejax.plot.results import draw

    pixel, unit = about.steps.get("X", (None, ""))
    crystal = Crystal(**fields) if (fields := group(arrays, "crystal")) else None
    return draw(as_result(arrays), frame, pixel=pixel, unit=unit, title=title, crystal=crystal)


@dataclass(frozen=True)
class Job:
    """`solve` takes a batch of items and their place, and returns named arrays with that batch axis.

    `prepare` runs on each item first. `describe` gives the output's axes and scale from the input's and
    from one item's arrays. `draw` takes a prepared item, its arrays, a title and that description.
    """

    solve: Callable[[np.ndarray, Place], dict[str, Any]]
    reading: Reading
    prepare: Callable[[np.ndarray, Description], Any] = lambda frame, about: frame
    draw: Callable[[Any, Any, str, Description], Any] = draw_result
    describe: Callable[[Description, dict[str, Any]], Description] = lambda about, arrays: about
    folder_format: str = ".npz"
    summary: Callable[[dict[str, Any]], str] | None = None

    def run(self, options: dict[str, Any]) -> None:
        """Process the command's `inputs` into its `output`; exit with 3 if some frames failed."""
        inputs, output = [Path(p) for p in options["inputs"]], Path(options["output"])
        texts = [
            v for k, value in options.items() if k != "output" for v in np.ravel([value]) if isinstance(v, str | Path)
        ]
        sources = [split_source(str(text))[0] for text in texts]
        sources += [path for folder in inputs if folder.is_dir() for path in self.reading.files(folder)]
        if len(inputs) == 1 and inputs[0].is_dir() and (output.is_dir() or not output.suffix):
            failures = self._run_each_file(inputs[0], output, options, sources)
        else:
            failures = self._run_one(inputs, output, options, sources, itertools.count())
        if failures:
            raise typer.Exit(3)

    def _run_each_file(self, folder: Path, output: Path, options: dict[str, Any], sources: list[Path]) -> int:
        files, serials, failures, skipped = self.reading.files(folder), itertools.count(), 0, 0
        unique = len({path.stem for path in files}) == len(files)
        output.mkdir(exist_ok=True)
        for path in files:
            fits = self.folder_format == ".tif" and self.reading.describe(path).kind == "fits"
            try:
                target = output / ((path.stem if unique else path.name) + (".fits" if fits else self.folder_format))
                failures += self._run_one([path], target, options, sources, serials)
            except ValueError as error:
                complain(f"skipped: {error}")
                skipped += 1
        if skipped == len(files):
            raise ValueError(f"{folder}: nothing was written")
        return failures + skipped

    def _run_one(
        self, inputs: list[Path], output: Path, options: dict[str, Any], sources: list[Path], serials: Iterator[int]
    ) -> int:
        picture = output.with_suffix(f".figure.{options['figure_format']}") if options["figure"] else None
        writer_for(output)
        for target in filter(None, (output, picture)):
            check_target(target, options["overwrite"], sources)
        items = self.reading.open(inputs)
        count, console = math.prod(items.shape), Console(stderr=True)
        outcomes: Iterable[Outcome] = self._outcomes(items.iterate(), serials)
        outcomes = track(outcomes, "solving", count, console=console, transient=True, disable=not console.is_terminal)
        with scratch_folder(output) as scratch:
            tally = Tally(scratch, items.shape)
            for label, outcome in outcomes:
                tally.add(label, outcome)
            if tally.first is None:
                raise ValueError(tally.errors[0])
            label, frame, arrays = tally.first
            about = self.describe(replace(items.about, axes=items.about.axes + "ZYX"[-self.reading.ndim :]), arrays)
            save(output, tally.spools, {"settings": options, "sources": items.sources}, about, options["overwrite"])
        tally.report(output)
        if self.summary and not items.shape:
            typer.echo(self.summary(arrays))
        try:
            if picture:
                with atomic(picture, options["overwrite"]) as draft:
                    self.draw(frame, arrays, Path(label).name, about).savefig(draft)
        except Exception as error:  # the result is safe, whatever Matplotlib makes of it
            complain(f"no figure was drawn: {error}")
        return len(tally.errors)

    def _outcomes(self, items: Iterable[Item], serials: Iterator[int]) -> Iterator[Outcome]:
        """Each item's outcome in order, solved in chunks of frames that are alike."""
        chunk: list[_Waiting] = []
        for item in items:
            place = Place(next(serials), item.channel, item.about)
            try:
                frame = _labelled(item.label, self.prepare, item.load(), item.about)
            except ValueError as error:
                yield from self._solve_chunk(chunk)
                yield item.label, str(error)
                continue
            waiting = _Waiting(item.label, frame, place)
            if chunk and _kind(waiting) != _kind(chunk[0]):
                yield from self._solve_chunk(chunk)
            chunk.append(waiting)
            if self.reading.ndim == 3 or _is_full(chunk):  # one volume may be most of the memory
                yield from self._solve_chunk(chunk)
        yield from self._solve_chunk(chunk)

    def _solve_chunk(self, waiting: list[_Waiting]) -> Iterator[Outcome]:
        """Solve and empty the waiting list. If the chunk is refused, find out which of its frames are at fault."""
        chunk, waiting[:] = waiting[:], []
        if not chunk:
            return
        frames = np.stack([entry.frame for entry in chunk]) if len(chunk) > 1 else chunk[0].frame[None]
        try:
            solved = _labelled(chunk[0].label, self.solve, frames, chunk[0].place)
        except ValueError as error:
            if len(chunk) == 1:
                yield chunk[0].label, str(error)
            else:
                yield from (outcome for entry in chunk for outcome in self._solve_chunk([entry]))
            return
        arrays = {name: np.asarray(value) for name, value in named_arrays(solved).items()}
        for index, entry in enumerate(chunk):
            yield entry.label, (entry.frame, {name: value[index] for name, value in arrays.items()})


def _kind(waiting: _Waiting) -> tuple[Any, ...]:
    return waiting.frame.shape, waiting.frame.dtype, waiting.place.channel, waiting.place.about.geometry


def _is_full(chunk: list[_Waiting]) -> bool:
    scale = 1 if on_cpu() else 16
    return len(chunk) >= 32 * scale or len(chunk) * chunk[0].frame.size >= _CHUNK_PIXELS * scale


def _labelled(label: str, function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except ValueError as error:
        raise ValueError(f"{label}: {error}") from error

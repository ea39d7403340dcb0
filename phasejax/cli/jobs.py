"""How every command treats files: stream the frames through a library call, and save what comes out."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import typer
from rich.console import Console
from rich.progress import track

from phasejax.cli.arguments import complain, split_source
from phasejax.core.result import describe
from phasejax.core.verdict import Checks
from phasejax.io.reading import list_files
from phasejax.io.results import group, named_arrays
from phasejax.io.stacks import Item, open_items
from phasejax.io.writing import Spool, atomic, check_target, scratch_folder, write, writer_for

_CHUNK_PIXELS = 2**21
Outcome = tuple[str, Any]  # a label, and either (frame, named arrays) or the message of a failure


@dataclass(frozen=True)
class Job:
    """`solve` takes a batch of items and its serial number, and returns named arrays with that batch axis.

    `prepare` runs on each item first. `draw` takes one prepared item, its arrays and a title.
    """

    solve: Callable[[np.ndarray, int], dict[str, Any]]
    shots: int = 1
    prepare: Callable[[np.ndarray], Any] = np.asarray
    draw: Callable[[Any, Any, str], Any] | None = None
    folder_format: str = ".npz"
    summary: Callable[[dict[str, Any]], str] | None = None

    def run(self, options: dict[str, Any]) -> None:
        """Process the command's `inputs` into its `output`; exit with 3 if some frames failed."""
        inputs, output = [Path(p) for p in options["inputs"]], Path(options["output"])
        texts = [
            v for k, value in options.items() if k != "output" for v in np.ravel([value]) if isinstance(v, str | Path)
        ]
        sources = [split_source(str(text))[0] for text in texts]
        sources += [path for folder in inputs if folder.is_dir() for path in list_files(folder)]
        if len(inputs) == 1 and inputs[0].is_dir() and (output.is_dir() or not output.suffix):
            failures = self._run_each_file(inputs[0], output, options, sources)
        else:
            failures = self._run_one(inputs, output, options, sources)
        if failures:
            raise typer.Exit(3)

    def _run_each_file(self, folder: Path, output: Path, options: dict[str, Any], sources: list[Path]) -> int:
        files = list_files(folder)
        unique = len({path.stem for path in files}) == len(files)
        output.mkdir(exist_ok=True)
        failures = 0
        for path in files:
            try:
                target = output / ((path.stem if unique else path.name) + self.folder_format)
                failures += self._run_one([path], target, options, sources)
            except ValueError as error:
                complain(f"skipped: {error}")
                failures += 1
        return failures

    def _run_one(self, inputs: list[Path], output: Path, options: dict[str, Any], sources: list[Path]) -> int:
        picture = output.with_suffix(".figure.png") if self.draw and options["figure"] else None
        writer_for(output)
        for target in filter(None, (output, picture)):
            check_target(target, options["overwrite"], sources)
        items = open_items(inputs, options["dataset"], self.shots)
        count, console = math.prod(items.shape), Console(stderr=True)
        outcomes: Iterable[Outcome] = self._outcomes(items.iterate())
        outcomes = track(outcomes, "solving", count, console=console, transient=True, disable=not console.is_terminal)
        with scratch_folder(output) as scratch:
            tally = _Tally(scratch, items.shape)
            for label, outcome in outcomes:
                tally.add(label, outcome)
            if tally.first is None:
                raise ValueError(tally.errors[0])
            write(output, tally.spools, options, overwrite=options["overwrite"])
        tally.report(output)
        if self.summary and not items.shape:
            typer.echo(self.summary(tally.first[2]))
        if picture and self.draw:
            label, frame, arrays = tally.first
            with atomic(picture, options["overwrite"]) as draft:
                self.draw(frame, arrays, Path(label).name).savefig(draft)
        return len(tally.errors)

    def _outcomes(self, items: Iterable[Item]) -> Iterator[Outcome]:
        """Each item's outcome in order, solved in chunks of frames that are alike."""
        chunk: list[tuple[str, np.ndarray]] = []
        for serial, item in enumerate(items):
            try:
                frame = _labelled(item.label, self.prepare, item.load())
            except ValueError as error:
                yield from self._solve_chunk(chunk, serial)
                yield item.label, str(error)
                continue
            if chunk and ((frame.shape, frame.dtype) != (chunk[0][1].shape, chunk[0][1].dtype) or _is_full(chunk)):
                yield from self._solve_chunk(chunk, serial)
            chunk.append((item.label, frame))
        yield from self._solve_chunk(chunk, 0)

    def _solve_chunk(self, waiting: list[tuple[str, np.ndarray]], serial: int) -> Iterator[Outcome]:
        """Solve and empty the waiting list. If the chunk is refused, find out which of its frames are at fault."""
        chunk, waiting[:] = waiting[:], []
        if not chunk:
            return
        try:
            solved = _labelled(chunk[0][0], self.solve, np.stack([frame for _, frame in chunk]), serial)
        except ValueError as error:
            if len(chunk) == 1:
                yield chunk[0][0], str(error)
            else:
                yield from (outcome for entry in chunk for outcome in self._solve_chunk([entry], serial))
            return
        arrays = {name: np.asarray(value) for name, value in named_arrays(solved).items()}
        for index, (label, frame) in enumerate(chunk):
            yield label, (frame, {name: value[index] for name, value in arrays.items()})


def _is_full(chunk: list[tuple[str, np.ndarray]]) -> bool:
    scale = 1 if jax.default_backend() == "cpu" else 16
    return len(chunk) >= 32 * scale or len(chunk) * chunk[0][1].size >= _CHUNK_PIXELS * scale


def _labelled(label: str, function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except ValueError as error:
        raise ValueError(f"{label}: {error}") from error


class _Tally:
    """Outcomes on their way to disk. A failed item is NaN, and is flagged in `failed`."""

    def __init__(self, scratch: Path, batch: tuple[int, ...]) -> None:
        self.scratch, self.batch = scratch, batch
        self.spools: dict[str, Spool] = {}
        self.first: tuple[str, Any, dict[str, np.ndarray]] | None = None
        self.errors: list[str] = []
        self.doubtful: list[str] = []
        self.advice: dict[str, str] = {}

    def add(self, label: str, outcome: Any) -> None:
        if isinstance(outcome, str):
            return self._fail(outcome)
        frame, arrays = outcome
        if self.batch:
            arrays["failed"] = np.array(False)
        if self.first is None:
            self.first, earlier, self.errors = (label, frame, arrays), self.errors, []
            self.spools = {
                name: Spool(self.scratch / str(i), self.batch, arrays[name]) for i, name in enumerate(arrays)
            }
            for message in earlier:
                self._fail(message)
        if any(arrays[name].shape != spool.item_shape for name, spool in self.spools.items()):
            return self._fail(f"{label}: its shape {frame.shape} differs from the first frame's; write to a folder")
        for name, spool in self.spools.items():
            spool.append(arrays[name])
        if not arrays.get("consistent", True):
            self.doubtful.append(label)
            self.advice |= Checks(group(arrays, "checks")).advice

    def _fail(self, message: str) -> None:
        self.errors.append(message)
        if self.spools:  # until something succeeds, the first failure may be the command's one error
            complain(f"skipped: {message}")
        for name, spool in self.spools.items():
            spool.append(np.array(np.nan if spool.dtype.kind in "fc" else name == "failed"))

    def report(self, output: Path) -> None:
        count = math.prod(self.batch)
        summary = f"{count - len(self.errors)} of {count} frames" if self.batch else "done"
        if self.first and not self.batch and "residual" in (arrays := self.first[2]):
            summary = f"residual {arrays['residual']:.3g}, noise {arrays['noise']:.3g}"
        typer.echo(f"{summary}: wrote {str(output)!r}")
        if self.first and not self.batch and (fitted := describe(group(self.first[2], "instrument"))):
            typer.echo(f"fitted {fitted}")
        if self.doubtful:
            reasons = " ".join(f"Failed {name}: {text}." for name, text in self.advice.items())
            complain(f"NOT CONSISTENT: {len(self.doubtful)} of {count} ({'; '.join(self.doubtful[:5])}). {reasons}")

"""A command's outcomes on their way to disk, and its report of them."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import typer

from phasejax.cli.arguments import complain
from phasejax.core.result import describe
from phasejax.core.verdict import Checks
from phasejax.io.results import group
from phasejax.io.spool import Spool


class Tally:
    """A failed item is NaN, and is flagged in `failed`."""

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
        # What was fitted may differ from one channel's PSF to another's.
        arrays = {name: np.zeros(s.item_shape) for name, s in self.spools.items()} | arrays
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

"""Data, timing and tables."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import phasejax as pj
from phasejax.backend.cores import CORES


def make_parser(description: str | None, *folders: str) -> argparse.ArgumentParser:
    """A parser with the data folders that a script needs."""
    helps = {
        "fashion": "the folder of Fashion-MNIST's IDX files",
        "photos": "a folder with train/ and test/ of grey photographs",
        "measured": "the folder with the measured data that docs/figures.md lists",
    }
    parser = argparse.ArgumentParser(description=description)
    for name in folders:
        parser.add_argument(f"--{name}", type=Path, required=True, help=helps[name])
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results"))
    return parser


def garments(folder: Path, split: str, count: int) -> np.ndarray:
    return pj.load_images(folder / f"{split}-images-idx3-ubyte.gz", limit=count)


def timed(function: Callable[[Any], Any], batch: Any) -> tuple[Any, float]:
    """The function's value on a batch, and its warm time per item in milliseconds."""
    jax.block_until_ready(function(batch[: CORES + 1]))  # enough to compile what a large batch runs
    began = time.perf_counter()
    value = jax.block_until_ready(function(batch))
    return value, 1e3 * (time.perf_counter() - began) / len(batch)


def spread(values: Any, digits: int) -> str:
    return f"{np.mean(values):.{digits}f} ± {np.std(values):.{digits}f}"


def quartiles(values: Any) -> str:
    low, middle, high = np.percentile(values, [25, 50, 75])
    return f"{middle:.4f} ({low:.4f} to {high:.4f})"


class Table:
    """Rows that are printed when they come, and kept as Markdown and JSON."""

    def __init__(self, folder: Path, name: str, *columns: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path, self.columns = folder / f"{name}.json", columns
        self.rows: list[dict[str, Any]] = []
        self.text = ""
        self._show(f"\n{name}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")

    def add(self, *cells: Any) -> None:
        self.rows.append(dict(zip(self.columns, cells, strict=True)))
        self.path.write_text(json.dumps(self.rows, indent=1))
        self._show(f"| {' | '.join(f'{c:.3g}' if isinstance(c, float) else str(c) for c in cells)} |")

    def _show(self, line: str) -> None:
        self.text += f"{line}\n"
        self.path.with_suffix(".md").write_text(self.text)
        print(line, flush=True)

"""Positions and directions from a text table, as a spreadsheet or a motor's log saves it."""

import csv
import re
from pathlib import Path

import charset_normalizer
import numpy as np

from phasejax.inputs import require

TABLES = ".csv", ".tsv", ".txt", ".dat"
_LARGEST = 2**28  # bytes
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_NAMES = r"(?<![a-z])(k?y|rows?)(?![a-z])", r"(?<![a-z])(k?x|col|columns?)(?![a-z])"


def read_points(path: Path) -> np.ndarray:
    """(row, column) pairs: the columns that a header calls y and x, or else the only two."""
    require(path.stat().st_size <= _LARGEST, f"{path}: the table is past the limit of {_LARGEST >> 20} MiB")
    lines = str(charset_normalizer.from_path(path).best() or "").replace("\N{MINUS SIGN}", "-").splitlines()
    table = max((_split(lines, delimiter) for delimiter in "\t; ,"), key=lambda rows: sum(map(_is_data, rows)))
    first = next((index for index, cells in enumerate(table) if _is_data(cells)), -1)
    require(first >= 0, f"{path}: no line holds two numbers")
    header = next((cells for cells in reversed(table[:first]) if any(cells)), [])
    rows = {n: cells for n, cells in enumerate(table, 1) if n > first and any(cells) and lines[n - 1][0] != "#"}
    columns = _columns(path, header, table[first])
    values = {n: [cells[c] if c < len(cells) else "" for c in columns] for n, cells in rows.items()}
    for n, pair in values.items():
        require(all(map(_NUMBER.fullmatch, pair)), f"{path}: line {n} should hold two plain numbers: {lines[n - 1]!r}")
    _check_commas(path, [text for pair in values.values() for text in pair])
    return np.char.replace(list(values.values()), ",", ".").astype(float)


def _split(lines: list[str], delimiter: str) -> list[list[str]]:
    if delimiter == " ":
        return [re.sub(r"^\s*#\s*(?=\D)|\s[(\[].*?[)\]]", "", line).split() for line in lines]
    rows = (next(csv.reader([line[:4096]], delimiter=delimiter, skipinitialspace=True), []) for line in lines)
    return [[cell.strip() for cell in cells] for cells in rows]


def _is_data(cells: list[str]) -> bool:
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell) and cell[-1] != ","]
    return len(numbers) >= 2 and cells[0][:1] != "#"


def _columns(path: Path, header: list[str], cells: list[str]) -> list[int]:
    named = [[index for index, name in enumerate(header) if re.search(pattern, name.lower())] for pattern in _NAMES]
    if all(len(indices) == 1 for indices in named) and named[0] != named[1]:
        return [indices[0] for indices in named]
    filled = [index for index, cell in enumerate(cells) if cell]
    require(len(filled) == 2, f"{path}: has {len(filled)} columns; keep two, or call one x and one y in a header")
    return filled


def _check_commas(path: Path, texts: list[str]) -> None:
    commas, others = [t for t in texts if "," in t], [t for t in texts if "," not in t]
    grouped = all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text) for text in commas) and set(others) - {"0"}
    require(
        not commas or not (grouped or any("." in text for text in others)),
        f"{path}: the comma in {commas[:1]} may mark decimals or thousands; save the numbers without separators",
    )

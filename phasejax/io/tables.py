"""Positions and directions from a text table, as a spreadsheet or a motor's log saves it."""

import csv
import re
import unicodedata
from pathlib import Path

import charset_normalizer
import numpy as np

from phasejax.inputs import require

TABLES = ".csv", ".tsv", ".txt", ".dat"
_LARGEST = 2**28  # bytes
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_COMMENT = re.compile(r"\s*#(?![A-Z/0]{3,}[!?,;\t])")  # a spreadsheet's errors begin so too
_NAMES = r"(?<![a-z])(k?y|rows?)(?![a-z])", r"(?<![a-z])(k?x|col|columns?)(?![a-z])"


def read_points(path: Path) -> np.ndarray:
    """(row, column) pairs: the columns that a header calls y and x, or else the only two."""
    require(path.stat().st_size <= _LARGEST, f"{path}: the table is past the limit of {_LARGEST >> 20} MiB")
    text = str(charset_normalizer.from_path(path, cp_isolation=["ascii", "utf_8", "utf_16", "cp1252"]).best() or "")
    lines = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").splitlines()
    table = max((_split(lines, delimiter) for delimiter in "\t; ,"), key=lambda rows: sum(map(_is_data, rows)))
    first = next((index for index, cells in enumerate(table) if _is_data(cells)), -1)
    require(first >= 0, f"{path}: no line holds two numbers")
    columns, start = _columns(path, table, first)
    rows = {
        n: cells for n, cells in enumerate(table, 1) if n > start and any(cells) and not _COMMENT.match(lines[n - 1])
    }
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
    return len(numbers) >= 2 and not _COMMENT.match(cells[0])


def _columns(path: Path, table: list[list[str]], first: int) -> tuple[list[int], int]:
    """The two columns, and the lines before the values. A damaged line just before the `first` good one is a value."""
    above = table[first - 1] if first else []
    start = first - (len(above) == len(table[first]) and any(map(_NUMBER.fullmatch, above)))
    for header in reversed(table[:first]):
        named = [[index for index, name in enumerate(header) if re.search(word, name.lower())] for word in _NAMES]
        if all(len(indices) == 1 for indices in named) and named[0] != named[1]:
            return [indices[0] for indices in named], start
    filled = [index for index, cell in enumerate(table[first]) if cell]
    require(len(filled) == 2, f"{path}: has {len(filled)} columns; keep two, or call one x and one y in a header")
    return filled, start


def _check_commas(path: Path, texts: list[str]) -> None:
    commas, others = [t for t in texts if "," in t], [t for t in texts if "," not in t]
    grouped = all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text) for text in commas) and set(others) - {"0"}
    require(
        not commas or not (grouped or any("." in text for text in others)),
        f"{path}: the comma in {commas[:1]} may mark decimals or thousands; save the numbers without separators",
    )

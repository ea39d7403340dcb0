"""FITS, also gzipped or tile-compressed. A result's other arrays are extensions."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from phasejax.io.formats.archives import parse_stamp
from phasejax.io.spool import Arrays, parts
from phasejax.io.stored import Datasets, Description, Step, indexable, require_extra

_OF_THE_VALUES = "BLANK|CHECKSUM|DATASUM|DATAMIN|DATAMAX|EXTNAME|EXTVER|INHERIT"
_OF_THE_GRID = r"(CRPIX|CRVAL|CDELT|CTYPE|CUNIT|CROTA|CD|PC|PV|[AB]P?_)[\d_].*|[AB]P?_ORDER|WCSAXES|BUNIT"


def read_fits(path: Path) -> Datasets:
    with require_extra("astropy.io.fits", "formats").open(path, memmap=False) as units:
        images = [(number, unit) for number, unit in enumerate(units) if unit.is_image and unit.shape]
        names = [unit.name for _, unit in images]
        stamp = parse_stamp(units["SETTINGS"].data.tobytes().decode("latin-1"), "") if "SETTINGS" in names else {}
        found = {}
        for number, unit in images:
            header = unit.header.copy(strip=True)
            if number and not stamp:  # an extension shares the observation's cards
                header.extend(units[0].header, unique=True)
            steps = {
                a: Step(abs(header[f"CDELT{n}"]), header.get(f"CUNIT{n}", "deg"))
                for n, a in ((1, "X"), (2, "Y"))
                if header.get(f"CDELT{n}")
            }
            default = not number if stamp else unit.name == "SCI" and names.count("SCI") == 1
            stored = indexable(unit.section).described(
                kind="fits", header=header, steps=steps, stamp=stamp, default=default
            )
            found[unit.name if unit.name and names.count(unit.name) == 1 else str(number)] = stored
        yield found


def write_fits(path: Path, arrays: Arrays, stamp: Mapping[str, Any], like: Description | None) -> None:
    """A complex array becomes planes of modulus and phase."""
    fits = require_extra("astropy.io.fits", "formats")
    layouts = {name: {"shape": a.shape, "dtype": a.dtype.name} for name, a in arrays.items()}
    settings = np.frombuffer(json.dumps({**stamp, "arrays": layouts}).encode(), np.uint8)
    for number, (name, array) in enumerate({**arrays, "settings": settings}.items()):
        polar = array.dtype.kind == "c"
        plain = np.zeros((), array.dtype).real.dtype
        plain = plain if plain.kind == "f" else np.dtype(np.uint8 if plain in (bool, np.uint8) else np.int64)
        shape = (*array.shape[:-2], 2, *array.shape[-2:]) if polar else array.shape or (1,)
        unit = fits.ImageHDU if number else fits.PrimaryHDU
        header = unit(np.broadcast_to(np.zeros((), plain), shape)).header
        header.extend([("EXTNAME", name.upper())] if number else _cards(like), strip=False, unique=False)
        with fits.StreamingHDU(str(path), header) as stream:
            for _, part in parts(array):
                values = np.stack([np.abs(part), np.angle(part)], max(part.ndim - 2, 0)) if polar else part
                stream.write(np.ascontiguousarray(np.atleast_1d(values), plain))


def _cards(like: Description | None) -> list[Any]:
    """The input's, less those that no longer hold. An output on another grid has no axes Y and X."""
    if like is None or like.kind != "fits":
        return []
    stale = _OF_THE_VALUES if "Y" in like.axes else f"{_OF_THE_VALUES}|{_OF_THE_GRID}"
    return [
        *(card for card in like.header.cards if not re.fullmatch(stale, card.keyword)),
        ("HISTORY", "Processed by phasejax"),
    ]

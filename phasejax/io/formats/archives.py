"""NumPy's files."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from phasejax.io.spool import Arrays, parts
from phasejax.io.stored import Datasets, Description, Stored, mapped, whole


def read_npy(path: Path) -> Datasets:
    yield {"array": mapped(lambda: np.lib.format.open_memmap(path, "r"))}


def read_npz(path: Path) -> Datasets:
    with zipfile.ZipFile(path) as archive:
        found, stamp = members(archive)
        yield {
            name: stored.described(stamp=stamp, default=bool(stamp) and not index)
            for index, (name, stored) in enumerate(found.items())
        }


def members(archive: zipfile.ZipFile) -> tuple[dict[str, Stored], dict[str, Any]]:
    """The arrays, and our stamp if there is one."""

    def stored(name: str) -> Stored:
        with archive.open(name) as member:
            old = np.lib.format.read_magic(member) == (1, 0)
            shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
                member
            )
        return whole(shape, dtype, lambda: np.lib.format.read_array(archive.open(name), allow_pickle=False))

    found = {name.removesuffix(".npy"): stored(name) for name in archive.namelist()}
    text = str(found["settings"][()]) if "settings" in found and found["settings"].dtype.kind == "U" else ""
    return found, parse_stamp(text, next(iter(found), ""))


def parse_stamp(text: str, first: str) -> dict[str, Any]:
    """`first` names the main array of a file whose stamp does not."""
    return {"dataset": first} | json.loads(text) if text.startswith('{"phasejax":') else {}


def write_npz(path: Path, arrays: Arrays, stamp: Mapping[str, Any], like: Description | None = None) -> None:
    """An archive is found from its end, so it can follow whatever the file already holds."""
    with zipfile.ZipFile(path, "a") as archive:
        for name, array in {**arrays, "settings": np.array(json.dumps(stamp))}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(member, header)
                member.writelines(part.tobytes() for _, part in parts(array))

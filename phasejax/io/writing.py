"""Writing results, with the settings and the version that made them. A file appears whole or not at all."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import phasejax
from phasejax.inputs import require
from phasejax.io.formats.archives import write_npz
from phasejax.io.formats.fits import write_fits
from phasejax.io.formats.hdf5 import write_cxi
from phasejax.io.formats.tiff import write_tiff
from phasejax.io.results import FORMAT_VERSION, named_arrays
from phasejax.io.spool import Arrays, Spool
from phasejax.io.stored import Description

Writer = Callable[[Path, Arrays, Mapping[str, Any], Description | None], None]
_WRITERS: dict[str, Writer] = {
    ".npz": write_npz,
    ".tif": write_tiff,
    ".tiff": write_tiff,
    ".cxi": write_cxi,
    ".fits": write_fits,
}


def check_target(path: str | Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse a path that cannot be written, or whose writing would destroy something."""
    path = Path(path)
    if not path.parent.is_dir():
        raise ValueError(f"{path}: the folder {path.parent} does not exist")
    if path.is_dir():
        raise ValueError(f"{path}: is a folder; give a file name")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise ValueError(f"{path}: is an input of this command; choose another output")
    if os.path.lexists(path) and not overwrite:
        raise ValueError(f"{path}: exists already; choose another name, or ask to overwrite it")


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """A temporary folder on the same disk as the target, so that moving out of it is atomic."""
    with tempfile.TemporaryDirectory(prefix=".phasejax-", dir=beside.parent) as folder:
        yield Path(folder)


@contextmanager
def atomic(path: str | Path, overwrite: bool) -> Iterator[Path]:
    """Yield a draft to write to, which takes the place of `path` if nothing goes wrong."""
    path = Path(path)
    check_target(path, overwrite)
    with scratch_folder(path) as folder:
        yield (draft := folder / path.name)
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        check_target(path, overwrite)
        if not overwrite:
            try:
                path.touch(exist_ok=False)  # of two that race for a name, only one creates it
            except FileExistsError:
                check_target(path, overwrite)
        elif path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


def writer_for(path: str | Path) -> Writer:
    """The writer that the path's extension calls for."""
    if (suffix := Path(path).suffix.lower()) not in _WRITERS:
        raise ValueError(f"{path}: cannot write this format; use .npz, .tif, .cxi or .fits")
    return _WRITERS[suffix]


def write(path: str | Path, data: Any, settings: Mapping[str, Any] | None = None, *, overwrite: bool = False) -> None:
    """Save a result, named arrays or one array as NPZ, TIFF, CXI or FITS. `load` gives all of it back.

    Args:
        path: The file; its extension chooses the format.
        data: What to save. The first array is the one that viewers show.
        settings: Stored as JSON, with the version of phasejax.
        overwrite: Replace an existing file.
    """
    save(Path(path), data, {"settings": dict(settings or {})}, None, overwrite)


def save(path: Path, data: Any, notes: Mapping[str, Any], like: Description | None, overwrite: bool) -> None:
    """`write`, with the axes, units and header of `like`."""
    writer = writer_for(path)
    arrays = {name: a if isinstance(a, Spool) else np.asarray(a) for name, a in named_arrays(data).items()}
    require(
        bool(arrays) and "settings" not in arrays and all(a.dtype.kind in "biufc" for a in arrays.values()),
        f'{path}: data must be one or more arrays of numbers, none of them named "settings"',
    )
    stamp = {"phasejax": phasejax.__version__, "format_version": FORMAT_VERSION, "dataset": next(iter(arrays)), **notes}
    stamp |= {"steps": like.steps} if like else {}
    with atomic(path, overwrite) as draft:
        # Through JSON and back, so that paths become text, and NaN, which JSON lacks, becomes null.
        writer(draft, arrays, json.loads(json.dumps(stamp, default=str), parse_constant=lambda _: None), like)

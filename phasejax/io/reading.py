"""Reading arrays from laboratory files. Each format goes to its own library, and nothing is ever unpickled."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from phasejax.io.formats import archives, fits, hdf5, others, tiff
from phasejax.io.stored import Datasets, Stored

MAX_FRAME_PIXELS = 12288**2

_READERS: dict[str, Callable[[Path], Datasets]] = {
    r"\.tiff?": tiff.read_tiff,
    r"\.(png|jpe?g|bmp)": others.read_picture,
    r"\.npy": archives.read_npy,
    r"\.npz": archives.read_npz,
    r"\.(h5|hdf5?|cxi|nxs?)": hdf5.read_hdf5,
    r"\.mat": others.read_mat,
    r"\.(fits?|fts)(\.gz|\.fz)?|\.fz": fits.read_fits,
    r"\.(mrcs?|map)(\.gz)?": others.read_mrc,
    r"\.(edf|cbf)(\.gz)?": others.read_with_fabio,
    r"(\.idx|idx\d-ubyte)(\.gz)?": others.read_idx,
}


def _reader_for(path: Path) -> Callable[[Path], Datasets] | None:
    return next((reader for end, reader in _READERS.items() if re.search(f"({end})$", path.name.lower())), None)


def list_files(folder: str | Path) -> list[Path]:
    """A folder's readable files in the order of their numbers, without hidden ones and our figures."""
    files = [
        p
        for p in Path(folder).iterdir()
        if p.is_file() and not re.match(r"\.|.*\.figure\.png$", p.name) and _reader_for(p)
    ]
    if not files:
        raise ValueError(f"{folder}: the folder holds no file of a known format")
    return in_order(files)


def in_order(files: list[Path]) -> list[Path]:
    """2 comes before 10, and z-0.5 before z0. A hyphen that all names share, as in shot-1, is no minus sign."""
    shared = len(os.path.commonprefix([p.name for p in files]).rstrip("0123456789."))

    def key(path: Path) -> list[str | float]:
        pieces = re.split(r"((?:(?<![^_ =])-)?\d+(?:\.\d+)?)", path.name[shared:])
        return [float(piece) if index % 2 else piece for index, piece in enumerate(pieces)]

    return sorted(sorted(files), key=key)


@contextmanager
def blame(path: str | Path) -> Iterator[None]:
    """Turn whatever a format's library raises into a `ValueError` that names the file."""
    try:
        yield
    except ImportError as error:
        raise ValueError(f"{path}: {error}") from error
    except Exception as error:
        raise ValueError(f"{path}: cannot be read, it may be cut off or damaged ({error})") from error


@contextmanager
def open_datasets(path: Path) -> Iterator[Mapping[str, Stored]]:
    """Open a file without reading its values."""
    reader = _reader_for(path)
    if not path.is_file():
        raise ValueError(f"{path}: {'is a folder, not a file' if path.is_dir() else 'no such file'}")
    if reader is None:
        formats = "TIFF, PNG, JPEG, BMP, NPY, NPZ, HDF5, CXI, MAT, FITS, MRC, EDF, CBF or IDX"
        raise ValueError(f"{path}: unknown format; use {formats}")
    if not path.stat().st_size:
        raise ValueError(f"{path}: the file is empty")
    with closing(reader(path)) as opened:
        with blame(path):
            datasets = next(opened)
        yield datasets


@contextmanager
def open_array(path: str | Path, dataset: str | None = None) -> Iterator[Stored]:
    """Open one dataset of a file without reading its values."""
    with open_datasets(Path(path)) as datasets:
        stored = choose(Path(path), datasets, dataset)
        if stored.about.missing:
            raise ValueError(f"{path}: its data are in {stored.about.missing}, which is missing")
        if math.prod([n for n in stored.shape if n > 4][-2:]) > MAX_FRAME_PIXELS:
            raise ValueError(f"{path}: frames of shape {stored.shape} are past the limit of 12288x12288 pixels")
        yield stored


def choose(path: Path, datasets: Mapping[str, Stored], dataset: str | None) -> Stored:
    numeric = {name: stored for name, stored in datasets.items() if stored.dtype.kind in "biufc"}
    images = {name: stored for name, stored in numeric.items() if sum(n > 1 for n in stored.shape) >= 2} or numeric
    distinct = {id(stored): f"{name} {stored.shape}" for name, stored in reversed(images.items())}  # links count once
    listing = ", ".join(sorted(distinct.values())[:40])
    if not numeric:
        raise ValueError(f"{path}: holds no array of numbers (Python objects are never unpickled)")
    if dataset is not None:
        if (name := str(dataset).strip("/")) not in numeric:
            raise ValueError(f"{path}: has no numeric dataset {dataset!r}; it holds {listing}")
        return numeric[name]
    if main := [stored for stored in numeric.values() if stored.about.default]:
        return main[0]
    if len(distinct) > 1:
        raise ValueError(f"{path}: holds several datasets, so choose one as dataset: {listing}")
    return next(iter(images.values()))


def read(path: str | Path, dataset: str | None = None) -> np.ndarray:
    """The array in a file, with its values as stored, in native byte order.

    Reads TIFF, PNG, JPEG, BMP, NPY, NPZ, HDF5, CXI, MAT, FITS, MRC, EDF, CBF and IDX, by extension in any case.

    Args:
        path: The file.
        dataset: The array's name, needed where the file holds several images and no main one.
    """
    with open_array(path, dataset) as stored, blame(path):
        return stored[()]

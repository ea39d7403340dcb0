"""Writing results, with the settings and the version that made them. A file appears whole or not at all."""

import json
import math
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import phasejax
from phasejax.inputs import is_colour, require
from phasejax.io.results import named_arrays

FORMAT_VERSION = 1
_SCORES = "residual", "consistent", "noise", "coefficients", "failed"


class Spool:
    """A stack that grows on disk, one item at a time, so that results larger than memory can be saved."""

    def __init__(self, path: Path, leading: tuple[int, ...], like: np.ndarray) -> None:
        self.path, self.leading, self.item_shape, self.dtype = path, leading, like.shape, like.dtype
        self.shape = leading + like.shape

    def append(self, item: np.ndarray) -> None:
        with self.path.open("ab") as file:
            file.write(np.broadcast_to(item, self.item_shape).astype(self.dtype).tobytes())


Arrays = Mapping[str, np.ndarray | Spool]


def _parts(array: np.ndarray | Spool) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """Leading indices, and the values there."""
    if isinstance(array, np.ndarray):
        yield (), array
        return
    with array.path.open("rb") as file:
        for index in np.ndindex(array.leading):
            yield index, np.fromfile(file, array.dtype, math.prod(array.item_shape)).reshape(array.item_shape)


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
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


def _npz(path: Path, arrays: Arrays, description: str) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in {**arrays, "settings": np.array(description)}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(member, header)
                member.writelines(part.tobytes() for _, part in _parts(array))


def _tiff(path: Path, arrays: Arrays, description: str) -> None:
    import tifffile

    (name, image), *rest = arrays.items()
    # Viewers expect one image, so only the per-frame scores go along, in the description.
    scores = {key: np.reshape([p for _, p in _parts(a)], a.shape).tolist() for key, a in rest if key in _SCORES}
    colour = is_colour(image.shape)
    tifffile.imwrite(
        path,
        (page for _, part in _parts(image) for page in part.reshape(-1, *image.shape[-2 - colour :])),
        shape=image.shape,
        dtype=image.dtype,
        bigtiff=math.prod(image.shape) * image.dtype.itemsize > 2**31,
        photometric="rgb" if colour else "minisblack",
        metadata=json.loads(description) | {"dataset": name, **scores},
    )


def _cxi(path: Path, arrays: Arrays, description: str) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file["cxi_version"] = 160
        image = file.create_group("entry_1/image_1")
        for index, (name, array) in enumerate(arrays.items()):
            dataset = image.create_dataset(name if index else "data", array.shape, array.dtype)
            for place, part in _parts(array):
                dataset[place] = part
        image["data_space"] = "diffraction" if next(iter(arrays)) == "intensity" else "real"
        image["process_1/program"], image["process_1/version"] = "phasejax", phasejax.__version__
        image["process_1/note_1/data"] = description
        file["entry_1/data_1/data"] = h5py.SoftLink("/entry_1/image_1/data")


_WRITERS = {".npz": _npz, ".tif": _tiff, ".tiff": _tiff, ".cxi": _cxi}


def writer_for(path: str | Path) -> Callable[[Path, Arrays, str], None]:
    """The writer that the path's extension calls for."""
    if (suffix := Path(path).suffix.lower()) not in _WRITERS:
        raise ValueError(f"{path}: cannot write this format; use .npz, .tif or .cxi")
    return _WRITERS[suffix]


def write(
    path: str | Path,
    data: Any,
    settings: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Save a result, named arrays or one array as NPZ, TIFF or CXI.

    NPZ and CXI hold every array. TIFF holds the first, the object, and the scores in its description.

    Args:
        path: The file; its extension chooses the format.
        data: What to save.
        settings: Stored as JSON, with the version of phasejax.
        overwrite: Replace an existing file.
    """
    writer = writer_for(path)
    arrays = {name: a if isinstance(a, Spool) else np.asarray(a) for name, a in named_arrays(data).items()}
    require(
        bool(arrays) and "settings" not in arrays and all(a.dtype.kind in "biufc" for a in arrays.values()),
        f'{path}: data must be one or more arrays of numbers, none of them named "settings"',
    )
    stamp = {"phasejax": phasejax.__version__, "format_version": FORMAT_VERSION, "settings": dict(settings or {})}
    with atomic(path, overwrite) as draft:
        writer(draft, arrays, json.dumps(stamp, default=str))

"""Reading arrays from laboratory files. Each format goes to its own library, and nothing is ever unpickled."""

import gzip
import importlib
import logging
import math
import re
import zipfile
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

MAX_FRAME_PIXELS = 12288**2
MAX_BYTES = 8 * 2**30  # read at once; the commands stream larger stacks frame by frame


@dataclass(frozen=True)
class Stored:
    """An array in an open file, whose values are fetched only when indexed."""

    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Callable[[tuple[int, ...]], Any]

    def __getitem__(self, index: tuple[int, ...]) -> np.ndarray:
        """The part at the given leading indices; () is everything."""
        size = math.prod(self.shape[len(index) :]) * self.dtype.itemsize
        if size > MAX_BYTES:
            raise ValueError(f"{size / 2**30:.0f} GiB is past the limit of {MAX_BYTES >> 30} GiB read at once")
        values = np.asarray(self.fetch(index))
        return np.require(values, values.dtype.newbyteorder("="), ["C", "W", "O"])


Datasets = Generator[Mapping[str, Stored], None, None]  # yields once, while the file is open


def require_extra(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'{module} is needed for this: run pip install ".[{extra}]" in a clone of phasejax ({error})'
        ) from error


def _indexable(array: Any) -> Stored:
    return Stored(tuple(array.shape), np.dtype(array.dtype), lambda index: array[index or ...])


def _mapped(open_map: Callable[[], Any]) -> Stored:
    """Map the file anew for each part, so that the parts already read do not stay in memory."""
    array = open_map()
    return Stored(array.shape, array.dtype, lambda index: open_map()[index or ...])


def _whole(shape: tuple[int, ...], dtype: Any, load: Callable[[], Any]) -> Stored:
    """For formats that can only be decoded in one piece."""
    loaded: list[np.ndarray] = []

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        if not loaded:
            loaded.append(Stored(shape, np.dtype(dtype), lambda _: load())[()])
        return loaded[0][index]

    return Stored(shape, np.dtype(dtype), fetch)


def _tiff(path: Path) -> Datasets:
    import tifffile

    def stored(series: Any) -> Stored:
        paged = series.shape[: series.ndim - series.keyframe.ndim]
        if series.dataoffset is not None:  # one contiguous block, as in ImageJ's largest stacks
            dtype = file.byteorder + series.dtype.char
            return _mapped(lambda: np.memmap(path, dtype, "r", series.dataoffset, series.shape))

        def fetch(index: tuple[int, ...]) -> np.ndarray:
            pages = np.arange(math.prod(paged)).reshape(paged)[index[: len(paged)]]
            values = file.asarray(key=np.ravel(pages).tolist(), series=series)
            return values.reshape(np.shape(pages) + series.keyframe.shape)[index[len(paged) :]]

        return Stored(series.shape, series.dtype, fetch)

    def refuse_damage(record: logging.LogRecord) -> bool:
        # tifffile only logs a broken chain of pages, and goes on with the pages that it found.
        if record.levelno >= logging.ERROR or re.search("corrupt|invalid (page )?offset|missing", record.getMessage()):
            raise ValueError(record.getMessage())
        return False

    with ExitStack() as opened:
        tifffile.logger().addFilter(refuse_damage)
        opened.callback(tifffile.logger().removeFilter, refuse_damage)
        file = opened.enter_context(tifffile.TiffFile(path))
        parts = [stored(series) for series in file.series]
        if len(parts) > 1 and len({(part.shape, part.dtype) for part in parts}) == 1:  # pages appended one by one
            shape = (len(parts), *parts[0].shape)
            yield {"0": Stored(shape, parts[0].dtype, lambda i: parts[i[0]][i[1:]] if i else [p[()] for p in parts])}
        else:
            yield {str(number): part for number, part in enumerate(parts)}


def _picture(path: Path) -> Datasets:
    from PIL import Image

    with Image.open(path, formats=("PNG", "JPEG", "BMP")) as image:
        # A palette's indices are not intensities, and grey with alpha is still grey.
        mode = {"P": "RGB", "PA": "RGB", "CMYK": "RGB", "LA": "L"}.get(image.mode, image.mode)
        pixel = np.asarray(Image.new(mode, (1, 1)))
        shape = (image.height, image.width, *pixel.shape[2:])
        yield {"image": _whole(shape, pixel.dtype, lambda: image.convert(mode))}


def _npy(path: Path) -> Datasets:
    yield {"array": _mapped(lambda: np.lib.format.open_memmap(path, "r"))}


def _npz(path: Path) -> Datasets:
    def stored(name: str) -> Stored:
        with archive.open(name) as member:
            old = np.lib.format.read_magic(member) == (1, 0)
            shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
                member
            )
        return _whole(shape, dtype, lambda: np.lib.format.read_array(archive.open(name), allow_pickle=False))

    with zipfile.ZipFile(path) as archive:
        yield {name.removesuffix(".npy"): stored(name) for name in archive.namelist()}


def _hdf5(path: Path) -> Datasets:
    import h5py

    found: dict[str, Stored] = {}
    by_identity: dict[Any, Stored] = {}

    def visit(name: str, link: Any) -> None:
        node = file.get(name)
        if isinstance(node, h5py.Dataset) and node.shape is not None:
            found[name] = by_identity.setdefault(node, _indexable(node))

    with h5py.File(path, "r") as file:
        file.visititems_links(visit)  # CXI reaches its data through links
        yield found


def _mat(path: Path) -> Datasets:
    def leaves(name: str, node: Any) -> Iterator[tuple[str, Stored]]:
        if isinstance(node, dict | list):
            for key, child in node.items() if isinstance(node, dict) else enumerate(node):
                yield from leaves(f"{name}/{key}".lstrip("/"), child)
        elif isinstance(node, np.ndarray | float | int):
            yield name, _indexable(np.asarray(node))

    yield dict(leaves("", require_extra("pymatreader", "formats").read_mat(path)))


def _fits(path: Path) -> Datasets:
    with require_extra("astropy.io.fits", "formats").open(path, memmap=False) as units:
        images = [(number, unit) for number, unit in enumerate(units) if unit.is_image and unit.shape]
        names = [unit.name for _, unit in images]
        yield {u.name if u.name and names.count(u.name) == 1 else str(n): _indexable(u.section) for n, u in images}


def _mrc(path: Path) -> Datasets:
    with require_extra("mrcfile", "formats").mmap(path, "r") as file:
        yield {"data": _indexable(file.data)}


def _idx(path: Path) -> Datasets:
    import idx2numpy

    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        yield {"images": _indexable(idx2numpy.convert_from_file(stream))}


_READERS: dict[str, Callable[[Path], Datasets]] = {
    r"\.tiff?": _tiff,
    r"\.(png|jpe?g|bmp)": _picture,
    r"\.npy": _npy,
    r"\.npz": _npz,
    r"\.(h5|hdf5?|cxi|nxs)": _hdf5,
    r"\.mat": _mat,
    r"\.(fits?|fts)": _fits,
    r"\.(mrcs?|map)": _mrc,
    r"(\.idx|idx\d-ubyte)(\.gz)?": _idx,
}


def _reader_for(path: Path) -> Callable[[Path], Datasets] | None:
    return next((reader for end, reader in _READERS.items() if re.search(end + "$", path.name.lower())), None)


def list_files(folder: str | Path) -> list[Path]:
    """A folder's readable files in natural order (2 before 10), without hidden ones."""
    files = [p for p in Path(folder).iterdir() if p.is_file() and not p.name.startswith(".") and _reader_for(p)]
    if not files:
        raise ValueError(f"{folder}: the folder holds no file of a known format")
    return sorted(files, key=lambda p: re.sub(r"\d+", lambda digits: digits[0].zfill(20), p.name))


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
def open_array(path: str | Path, dataset: str | None = None) -> Iterator[Stored]:
    """Open one dataset of a file without reading its values."""
    path = Path(path)
    reader = _reader_for(path)
    if not path.is_file():
        raise ValueError(f"{path}: {'is a folder, not a file' if path.is_dir() else 'no such file'}")
    if reader is None:
        raise ValueError(
            f"{path}: unknown format; use TIFF, PNG, JPEG, BMP, NPY, NPZ, HDF5, CXI, MAT, FITS, MRC or IDX"
        )
    if not path.stat().st_size:
        raise ValueError(f"{path}: the file is empty")
    opened = reader(path)
    try:
        with blame(path):
            datasets = next(opened)
        stored = _choose(path, datasets, dataset)
        if math.prod([n for n in stored.shape if n > 4][-2:]) > MAX_FRAME_PIXELS:
            raise ValueError(f"{path}: frames of shape {stored.shape} are past the limit of 12288x12288 pixels")
        yield stored
    finally:
        opened.close()


def _is_image(name: str, stored: Stored) -> bool:
    return sum(n > 1 for n in stored.shape) >= 2 and not {"instrument", "checks"} & set(name.split("/")[:-1])


def _choose(path: Path, datasets: Mapping[str, Stored], dataset: str | None) -> Stored:
    numeric = {name: stored for name, stored in datasets.items() if stored.dtype.kind in "biufc"}
    images = {name: stored for name, stored in numeric.items() if _is_image(name, stored)} or numeric
    distinct = {id(stored): f"{name} {stored.shape}" for name, stored in reversed(images.items())}  # links count once
    listing = ", ".join(sorted(distinct.values())[:40])
    if not numeric:
        raise ValueError(f"{path}: holds no array of numbers (Python objects are never unpickled)")
    if dataset is not None:
        if (name := str(dataset).strip("/")) not in numeric:
            raise ValueError(f"{path}: has no numeric dataset {dataset!r}; it holds {listing}")
        return numeric[name]
    if len(distinct) > 1:
        raise ValueError(f"{path}: holds several datasets, so choose one as dataset: {listing}")
    return next(iter(images.values()))


def read(path: str | Path, dataset: str | None = None) -> np.ndarray:
    """The array in a file, with its values as stored, in native byte order.

    Reads TIFF, PNG, JPEG, BMP, NPY, NPZ, HDF5, CXI, MAT, FITS, MRC and IDX, by extension in any case.

    Args:
        path: The file.
        dataset: The array's name, needed where the file holds several images; the error lists them.
    """
    with open_array(path, dataset) as stored, blame(path):
        return stored[()]

"""HDF5, with the conventions of CXI 1.6 and NeXus."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from phasejax.io.formats.archives import parse_stamp
from phasejax.io.formats.conventions import Members, main_name, text_of
from phasejax.io.spool import Arrays, parts
from phasejax.io.stored import Datasets, Description, Stored, indexable

_IMAGE = "entry_1/image_1"


def read_hdf5(path: Path) -> Datasets:
    import h5py
    import hdf5plugin  # noqa: F401  (it registers the detectors' compression filters)

    with h5py.File(path, "r") as file:
        by_identity: dict[Any, Stored] = {}  # links count once
        nodes = _walk(file, "", ())
        found = {name: by_identity.setdefault(getattr(node, "id", name), _stored(node)) for name, node in nodes}
        # A detector's master file links to one file for each run of frames.
        runs = [stored for name, stored in found.items() if re.fullmatch(r"entry/data/data_\d+", name)]
        if runs and "entry/data/data" not in found:
            found["entry/data/data"] = _joined(runs)
        main, stamp = main_name(file, found), _stamp(file)
        # The conventions describe the main array, and any that is called "data". All its names share that.
        names = [name for name in found if name.endswith("/data") and len(found[name].shape) > 1] + [main] * bool(main)
        described = {
            id(found[name]): Members(file, name).describe(found[name]).described(default=name == main, stamp=stamp)
            for name in names
        }
        yield {name: described.get(id(stored), stored) for name, stored in found.items()}


def _walk(group: Any, prefix: str, parents: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """Each dataset, or broken link to another file, through links to groups too."""
    import h5py

    for name in group:
        node = group.get(name)
        if isinstance(node, h5py.Group) and node not in (group, *parents):
            yield from _walk(node, f"{prefix}{name}/", (group, *parents))
        elif isinstance(node, h5py.Dataset) and node.shape is not None:
            yield prefix + name, node
        elif node is None and isinstance(link := group.get(name, getlink=True), h5py.ExternalLink):
            yield prefix + name, link


def _stored(node: Any) -> Stored:
    """HDF5 would read a virtual dataset's missing files as zeros."""
    if not hasattr(node, "shape"):
        return _missing(node.filename)
    sources = (source.file_name for source in node.virtual_sources()) if node.is_virtual else ()
    folder = Path(node.file.filename).parent
    absent = [
        name for name in sources if name != "." and not any((folder / n).exists() for n in (name, Path(name).name))
    ]
    return _missing(absent[0]) if absent else indexable(node)


def _missing(name: str) -> Stored:
    return indexable(np.zeros((2, 2))).described(missing=name)


def _joined(runs: list[Stored]) -> Stored:
    if broken := [run for run in runs if len(run.shape) < 3]:
        return broken[0]
    ends = np.cumsum([0, *(run.shape[0] for run in runs)])

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        if not index:
            return np.concatenate([run[()] for run in runs])
        number = int(np.searchsorted(ends, index[0], "right")) - 1
        return runs[number][index[0] - ends[number], *index[1:]]

    return Stored((int(ends[-1]), *runs[0].shape[1:]), runs[0].dtype, fetch)


def _stamp(file: Any) -> dict[str, Any]:
    if (note := file.get(f"{_IMAGE}/process_1/note_1/data")) is None:
        return {}
    real = Members(file, f"{_IMAGE}/data").text("data_space") == "real"
    return parse_stamp(text_of(note[()]), "object" if real else "intensity")


def result_arrays(found: Mapping[str, Stored]) -> dict[str, Stored]:
    """Of a CXI file that phasejax wrote: those beside the main one, by their own names."""
    names = {name.removeprefix(f"{_IMAGE}/"): stored for name, stored in found.items() if name.startswith(f"{_IMAGE}/")}
    return {name: stored for name, stored in names.items() if name != "data"}


@contextmanager
def _created(path: Path) -> Iterator[Any]:
    """Through a file object, since HDF5's own driver crashes on a full disk."""
    import h5py

    try:
        with path.open("w+b") as stream, h5py.File(stream, "w") as file:
            yield file
    except SystemError as error:  # h5py goes on writing as it closes, and so buries the disk's error
        raise error.__cause__ or error from None


def write_cxi(path: Path, arrays: Arrays, stamp: Mapping[str, Any], like: Description | None) -> None:
    import h5py

    with _created(path) as file:
        file["cxi_version"] = 160
        image = file.create_group(_IMAGE)
        for index, (name, array) in enumerate(arrays.items()):
            dataset = image.create_dataset(name if index else "data", array.shape, array.dtype)
            for place, part in parts(array):
                dataset[place] = part
        image["data_space"] = "diffraction" if stamp["dataset"] == "intensity" else "real"
        image["data_type"] = "amplitude" if image["data"].dtype.kind == "c" else "intensity"
        image["process_1/program"], image["process_1/version"] = "phasejax", stamp["phasejax"]
        image["process_1/note_1/data"] = json.dumps(stamp)
        file["entry_1/data_1/data"] = h5py.SoftLink(f"/{_IMAGE}/data")

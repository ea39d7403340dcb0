"""HDF5, with the conventions of CXI 1.6 and NeXus."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from phasejax.io.formats.archives import parse_stamp
from phasejax.io.spool import Arrays, parts
from phasejax.io.stored import METRES, Datasets, Description, Refusal, Stored, indexable

_IMAGE = "entry_1/image_1"
_CXI_BAD, _NEXUS_BAD = 0x1F, 0xFFFF  # the bits of a mask that rule a pixel out
_PLANCK_TIMES_C = 1.98644586e-25  # joule metres


def read_hdf5(path: Path) -> Datasets:
    import h5py
    import hdf5plugin  # noqa: F401  (it registers the detectors' compression filters)

    with h5py.File(path, "r") as file:
        by_identity: dict[Any, Stored] = {}  # links count once
        found = {
            name: by_identity.setdefault(getattr(node, "id", name), _stored(path, node))
            for name, node in _walk(file, "", ())
        }
        # A detector's master file links to one file for each run of frames.
        runs = [name for name in found if re.fullmatch(r"entry/data/data_\d+", name)]
        if runs and "entry/data/data" not in found:
            found["entry/data/data"] = _joined([found[name] for name in runs])
        main = _main_name(file, found)
        described = {
            id(found[name]): _described(file, name, found[name], name == main)
            for name in reversed(found)
            if len(found[name].shape) > 1 and (name == main or name.endswith("/data"))
        }
        described |= {id(found[main]): _described(file, main, found[main], True)} if main else {}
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


def _stored(path: Path, node: Any) -> Stored:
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
    def refuse(index: tuple[int, ...]) -> None:
        raise Refusal(f"its data are in {name}, which is missing")

    return Stored((2, 2), np.dtype(np.uint8), refuse)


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


def _text(value: Any) -> str:
    value = np.ravel(value)[0]
    return value.decode() if isinstance(value, bytes) else str(value)


def _main_name(file: Any, found: Mapping[str, Stored]) -> str | None:
    """NeXus's chain of defaults to a signal, or the one data group of CXI or NeXus."""
    names, node = [], file
    while (step := node.attrs.get("default", node.attrs.get("signal"))) is not None and _text(step) in getattr(
        node, "keys", list
    )():
        names.append(_text(step))
        if (node := node.get(names[-1])) is None or hasattr(node, "shape") or len(names) > 8:
            break
    groups = {posixpath.dirname(name) for name in found} - {""}
    signals = {f"{group}/{_text(file[group].attrs['signal'])}" for group in groups if "signal" in file[group].attrs}
    standard = [name for name in found if name in signals or re.fullmatch(r"entry(_\d+)?/data(_\d+)?/data", name)]
    return "/".join(names) if "/".join(names) in found else standard[0] if len(standard) == 1 else None


def _described(file: Any, name: str, stored: Stored, default: bool) -> Stored:
    entry, cxi = name.partition("/")[0], "cxi_version" in file
    target = getattr(file.get(name, getlink=True), "path", name)
    homes = [
        posixpath.dirname(name),
        posixpath.dirname(posixpath.join(posixpath.dirname(name), target) if target != name else name),
    ]
    homes += (
        [f"{homes[-1]}/detector_1", f"{entry}/instrument_1/source_1"]
        if cxi
        else [f"{entry}/instrument/{part}" for part in ("detector", "beam", "detector/detectorSpecific")]
    )

    def member(key: str) -> Any:
        return next((node for home in homes if hasattr(node := file.get(f"{home}/{key}"), "shape")), None)

    def metres(key: str) -> float | None:
        node = member(key)
        unit = (
            None if node is None or node.size != 1 else METRES.get(_text(node.attrs.get("units", "m" if cxi else "")))
        )
        return unit and unit * float(np.ravel(node)[0])

    mask, facts = member("mask" if cxi else "pixel_mask"), {}
    if mask is not None and mask.shape in (stored.shape, stored.shape[-2:]):
        bits = _CXI_BAD if cxi else _NEXUS_BAD
        facts["bad"] = lambda index: mask[index[: mask.ndim - 2] or ...].astype(np.uint32) & bits != 0
    energy = member("energy") if cxi else None
    joules = energy is not None and energy.size == 1 and "units" not in energy.attrs and float(np.ravel(energy)[0])
    lengths = {
        "wavelength": _PLANCK_TIMES_C / joules if joules else metres("incident_wavelength"),
        "distance": metres("distance") or metres("detector_distance"),
        "pixel": metres("x_pixel_size"),
    }
    note = file.get(f"{_IMAGE}/process_1/note_1/data")
    stamp = parse_stamp(_text(note[()]), "object" if _is(member("data_space"), "real") else "intensity") if note else {}
    geometry = lengths if all(lengths.values()) else {}
    return stored.described(
        default=default, geometry=geometry, layout=_layout(member) if cxi else {}, stamp=stamp, **facts
    )


def _is(node: Any, *values: str) -> bool:
    return node is not None and _text(node[()]) in values


def _layout(member: Any) -> dict[str, Any]:
    layout: dict[str, Any] = {
        "corner": _is(member("is_fft_shifted"), "1", "True"),
        "amplitude": _is(member("data_type"), "unphased amplitude"),
    }
    if (centre := member("image_center")) is not None and not layout["corner"]:
        layout["centre"] = float(centre[1]) - 0.5, float(centre[0]) - 0.5  # (x, y) from the first pixel's corner
    return layout


def result_arrays(found: Mapping[str, Stored]) -> dict[str, Stored]:
    """Of a CXI file that phasejax wrote: those beside the main one, by their own names."""
    names = {name.removeprefix(f"{_IMAGE}/"): stored for name, stored in found.items() if name.startswith(f"{_IMAGE}/")}
    return {name: stored for name, stored in names.items() if name != "data"}


def write_cxi(path: Path, arrays: Arrays, stamp: Mapping[str, Any], like: Description | None) -> None:
    import h5py

    # Through a file object, since HDF5's own driver crashes on a full disk.
    with path.open("w+b", buffering=0) as stream:
        stream.truncate(sum(int(np.prod(a.shape)) * a.dtype.itemsize + 4096 for a in arrays.values()))
        stream.truncate(0)
        with h5py.File(stream, "w") as file:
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

"""TIFF: plain, ImageJ and OME.

Viewers expect one image. So a result's other arrays follow it in the same file as a ZIP archive, which they ignore.
"""

import json
import logging
import math
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from phasejax.inputs import is_colour
from phasejax.io.formats.archives import members, write_npz
from phasejax.io.spool import Arrays, parts, plane
from phasejax.io.stored import METRES, Datasets, Description, Step, Stored, mapped, upright

_SOFTWARE = "phasejax"
# Also in the description, where viewers show them.
SCORES = "residual", "consistent", "noise", "coefficients", "failed"
_OME_STEPS = {"X": "PhysicalSizeX", "Y": "PhysicalSizeY", "Z": "PhysicalSizeZ", "T": "TimeIncrement"}
_WHITE_IS_ZERO, _PALETTE, _CENTIMETRE = 0, 3, 3


def read_tiff(path: Path) -> Datasets:
    import tifffile

    def refuse_damage(record: logging.LogRecord) -> bool:
        # tifffile only logs a broken chain of pages, and goes on with the pages that it found.
        if record.levelno >= logging.ERROR or re.search(
            "corrupt|invalid (page )?offset|missing|out of range|failed to read", record.getMessage()
        ):
            raise ValueError(record.getMessage())
        return False

    with ExitStack() as opened:
        tifffile.logger().addFilter(refuse_damage)
        opened.callback(tifffile.logger().removeFilter, refuse_damage)
        file = opened.enter_context(tifffile.TiffFile(path))
        found = [_stored(path, file, number) for number in range(len(file.series))]
        if file.pages.first.software == _SOFTWARE:
            others, stamp = members(opened.enter_context(zipfile.ZipFile(path)))
            yield {"0": found[0].described(stamp=stamp, default=True), **others}
        elif len(found) > 1 and len({(part.shape, part.dtype) for part in found}) == 1:  # pages appended one by one
            first = found[0]
            fetch = lambda i: found[i[0]][i[1:]] if i else [part[()] for part in found]  # noqa: E731
            yield {
                "0": Stored((len(found), *first.shape), first.dtype, fetch, first.about).described(
                    axes="Q" + first.about.axes
                )
            }
        else:
            yield {str(number): part for number, part in enumerate(found)}


def _stored(path: Path, file: Any, number: int) -> Stored:
    series = file.series[number]
    paged = series.shape[: series.ndim - series.keyframe.ndim]

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        pages = np.arange(math.prod(paged)).reshape(paged)[index[: len(paged)]]
        values = file.asarray(key=np.ravel(pages).tolist(), series=series)
        return values.reshape(np.shape(pages) + series.keyframe.shape)[index[len(paged) :]]

    stored = Stored(series.shape, series.dtype, fetch)
    if series.dataoffset is not None and not series.is_multifile:  # one block, as in ImageJ's largest stacks
        stored = mapped(
            lambda: np.memmap(path, file.byteorder + series.dtype.char, "r", series.dataoffset, series.shape)
        )
    facts = _ome(file, number) if series.kind == "ome" else _imagej(file) if series.kind == "imagej" else _plain(file)
    shown = partial(_intensities, series.keyframe, series.kind == "imagej")
    return stored.described(axes=re.sub("[^TZCYXS]", "Q", series.axes), shown=shown, **facts)


def _intensities(page: Any, imagej: bool, frame: np.ndarray) -> np.ndarray:
    if page.photometric == _PALETTE and not imagej:  # ImageJ's palette only tints its values
        colours = np.moveaxis(page.colormap[:, frame] >> (8 * (page.colormap.max() > 255)), 0, -1).astype(np.uint8)
        frame = colours[..., 0] if (page.colormap == page.colormap[0]).all() else colours
    elif page.photometric == _WHITE_IS_ZERO and not imagej and frame.dtype.kind in "bu":
        frame = ~frame if frame.dtype == bool else 2**page.bitspersample - 1 - frame
    return upright(frame, int(page.tags.valueof("Orientation", 1)))


def _pixel(file: Any, unit: str) -> dict[str, Step]:
    return {
        axis: Step(1 / density, unit)
        for axis, density in zip("XY", file.pages.first.resolution, strict=True)
        if density
    }


def _plain(file: Any) -> dict[str, Any]:
    notes = (file.shaped_metadata or [{}])[0]
    # Inches are a printer's setting, not a measurement.
    steps = _pixel(file, "cm") if file.pages.first.resolutionunit == _CENTIMETRE else {}
    return {"steps": steps, "stamp": notes if "phasejax" in notes else {}}


def _imagej(file: Any) -> dict[str, Any]:
    notes = file.imagej_metadata
    unit = str(notes.get("unit", "")).replace("\\u00B5", "µ")
    steps = _pixel(file, unit) if unit else {}
    for axis, name, own in (("Z", "spacing", notes.get("zunit", unit)), ("T", "finterval", notes.get("tunit", "s"))):
        steps |= {axis: Step(notes[name], own)} if name in notes else {}
    return {
        "kind": "imagej",
        "steps": steps,
        "header": {name: notes[name] for name in ("Info", "Labels", "LUTs", "mode") if name in notes},
    }


def _ome(file: Any, number: int) -> dict[str, Any]:
    import tifffile

    def listed(node: Any) -> list[Any]:
        return node if isinstance(node, list) else [node]

    image = listed(tifffile.xml2dict(file.ome_metadata)["OME"]["Image"])[number]
    pixels = image["Pixels"]
    units = {axis: pixels.get(f"{name}Unit", "s" if axis == "T" else "µm") for axis, name in _OME_STEPS.items()}
    steps = {axis: Step(pixels[name], units[axis]) for axis, name in _OME_STEPS.items() if name in pixels}
    channels = listed(pixels.get("Channel", {}))
    shared = set.intersection(*map(set, channels)) & {"Name", "Color", "EmissionWavelength", "ExcitationWavelength"}
    header = {"Name": str(image.get("Name", "")), "Channel": {name: [c[name] for c in channels] for name in shared}}
    files = frozenset(re.findall(r'FileName="([^"]+)"', file.ome_metadata))
    return {"kind": "ome", "steps": steps, "header": header, "companions": files}


def write_tiff(path: Path, arrays: Arrays, stamp: Mapping[str, Any], like: Description | None) -> None:
    """With a description, as from a command, a complex image is stored as modulus and phase."""
    import tifffile

    (_, image), *rest = arrays.items()
    polar, colour, like = like is not None and image.dtype.kind == "c", is_colour(image.shape), like or Description()
    leading, dtype = image.shape[: -2 - colour], image.dtype if not polar else np.finfo(image.dtype).dtype
    kind = like.kind if like.kind in ("imagej", "ome") else "imagej" if polar or like.steps else ""
    planar = polar or (colour and kind == "imagej")  # whose colours have 8 bits
    axes = _viewers_axes(like.axes.removesuffix("YX").ljust(len(leading), "Q") + "C" * planar, kind)
    deep = (
        kind == "imagej" and like.axes.endswith("CZYX") and not polar
    )  # ImageJ wants the channels of each plane together
    axes = _viewers_axes(like.axes[:-4] + "ZC", kind) if deep else axes
    kind = kind if axes is not None and (kind == "ome" or dtype == np.float32) else ""
    planar = polar or (colour and kind == "imagej")
    shape = (*leading, 2 if polar else image.shape[-1], *image.shape[len(leading) :][:2]) if planar else image.shape

    if deep := deep and kind == "imagej":
        shape = (*shape[:-4], shape[-3], shape[-4], *shape[-2:])

    def pages() -> Iterator[np.ndarray]:
        if deep:
            yield from (plane(image, (*i[:-2], i[-1], i[-2])) for i in np.ndindex(shape[:-2]))
            return
        for frame in (page for _, part in parts(image) for page in part.reshape(-1, *image.shape[len(leading) :])):
            yield from (np.abs(frame), np.angle(frame)) if polar else np.moveaxis(frame, -1, 0) if planar else [frame]

    stamp = {
        **stamp,
        "shape": image.shape,
        "planes": "polar" if polar else "colour" if planar else "deep" if deep else None,
    }
    scores = {name: _without_nan(np.reshape([p for _, p in parts(a)], a.shape)) for name, a in rest if name in SCORES}
    notes = {name: value for name, value in stamp.items() if name != "shape"} | scores
    options = _options(kind, f"{axes}YX{'S' * (colour and not planar)}", like, notes, polar)
    large = kind != "imagej" and math.prod(shape) * dtype.itemsize > 2**31
    photometric = "rgb" if colour and not planar else "minisblack"
    tifffile.imwrite(
        path, pages(), shape=shape, dtype=dtype, bigtiff=large, photometric=photometric, software=_SOFTWARE, **options
    )
    write_npz(path, dict(rest), stamp)


def _without_nan(values: np.ndarray) -> Any:
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()


def _viewers_axes(axes: str, kind: str) -> str | None:
    """With the unnamed ones called time or depth, if they then suit the kind of file."""
    for spare in (letter for letter in "TZ" if letter not in axes):
        axes = re.sub("[QK]", spare, axes, count=1)
    fits = re.fullmatch("T?Z?C?", axes) if kind == "imagej" else set(axes) <= set("TZC") and len(set(axes)) == len(axes)
    return axes if fits else None


def _options(kind: str, axes: str, like: Description, notes: dict[str, Any], polar: bool) -> dict[str, Any]:
    steps, header = like.steps, dict(like.header or {}) if like.kind == kind and not polar else {}
    if kind == "ome":
        sizes = {
            _OME_STEPS[axis] + end: value
            for axis, step in steps.items()
            if step.unit
            for end, value in zip(("", "Unit"), step, strict=True)
        }
        header |= {"Channel": {"Name": ["modulus", "phase"]}} if polar else {}
        return {"ome": True, "metadata": {"axes": axes, "Description": json.dumps(notes), **header, **sizes}}
    if kind != "imagej":
        return {"ome": False, "metadata": notes}
    options: dict[str, Any] = {}
    if "X" in steps and steps["X"].unit:
        # Its description is ASCII, and its fractions cannot hold a nanometre in metres.
        unit = steps["X"].unit if steps["X"].unit not in ("m", "cm", "µm", "Å") else "um"
        factor = 1 if unit == steps["X"].unit else METRES[steps["X"].unit] / 1e-6
        options["resolution"] = tuple(1 / (factor * steps.get(axis, steps["X"]).size) for axis in "XY")
        header |= {"unit": unit} | ({"spacing": factor * steps["Z"].size} if "Z" in steps else {})
    header |= {"finterval": steps["T"].size, "tunit": steps["T"].unit} if "T" in steps else {}
    info = "\n".join(filter(None, (header.get("Info"), json.dumps(notes))))
    return options | {"imagej": True, "metadata": header | {"axes": axes, "Info": info}}

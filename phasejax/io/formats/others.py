"""Formats that are only read."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from phasejax.inputs import is_colour
from phasejax.io.stored import Datasets, Step, Stored, indexable, require_extra, upright, whole

_ORIENTATION = 0x0112  # EXIF's tag


def read_picture(path: Path) -> Datasets:
    import imagecodecs
    from PIL import Image

    with Image.open(path, formats=("PNG", "JPEG", "BMP")) as image:
        # A palette's indices are not intensities, and grey with alpha is still grey.
        mode = {"P": "RGB", "PA": "RGB", "CMYK": "RGB", "LA": "L"}.get(image.mode, image.mode)
        pixel = np.asarray(Image.new(mode, (1, 1)))
        shape = (image.height, image.width, *pixel.shape[2:])
        if image.format == "PNG" and (packing := image.tile[0].args) in (
            "RGB;16B",
            "RGBA;16B",
            "LA;16B",
        ):  # Pillow keeps 8 bits
            kept = 0 if packing == "LA;16B" else slice(len(mode))
            stored = whole(
                shape[: 2 + (kept != 0)], np.uint16, lambda: imagecodecs.png_decode(path.read_bytes())[..., kept]
            )
        else:
            stored = whole(shape, pixel.dtype, lambda: image.convert(mode))
        shown = lambda frame: upright(frame, image.getexif().get(_ORIENTATION, 1))  # noqa: E731
        yield {"image": stored.described(axes="YXS"[: len(stored.shape)], shown=shown)}


def read_mat(path: Path) -> Datasets:
    def leaves(name: str, node: Any) -> Iterator[tuple[str, Stored]]:
        if isinstance(node, dict | list):
            for key, child in node.items() if isinstance(node, dict) else enumerate(node):
                yield from leaves(f"{name}/{key}".lstrip("/"), child)
        elif isinstance(node, np.ndarray | float | int):
            shape = np.shape(node)
            # MATLAB keeps frames last, but no frame has four rows or fewer.
            last = len(shape) > 2 and shape[0] > 4 and not (len(shape) == 3 and is_colour(shape))
            yield name, indexable(np.asarray(node)).described(axes="YX".ljust(len(shape), "Q") * last)

    yield dict(leaves("", require_extra("pymatreader", "formats").read_mat(path)))


def read_mrc(path: Path) -> Datasets:
    mrcfile = require_extra("mrcfile", "formats")
    with (mrcfile.open if path.suffix.lower() == ".gz" else mrcfile.mmap)(path, "r") as file:
        steps = {axis: Step(size, "Å") for axis in "XYZ" if (size := float(file.voxel_size[axis.lower()])) > 0}
        yield {"data": indexable(file.data).described(steps=steps)}


def read_with_fabio(path: Path) -> Datasets:
    """EDF and CBF."""
    with require_extra("fabio", "formats").open(str(path)) as file:
        if getattr(file, "incomplete_data", False) or getattr(file, "incomplete_file", False):
            raise ValueError("it ends early")
        first, count = file.data, file.nframes

        def fetch(index: tuple[int, ...]) -> Any:
            return file.getframe(index[0]).data[index[1:]] if index else [file.getframe(i).data for i in range(count)]

        yield {"data": indexable(first) if count == 1 else Stored((count, *first.shape), first.dtype, fetch)}


def read_idx(path: Path) -> Datasets:
    import idx2numpy

    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        yield {"images": indexable(idx2numpy.convert_from_file(stream))}

"""Training images, from wherever they are kept."""

import itertools
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from phasejax.generators.systems import System
from phasejax.inputs import Shape, as_frames, is_colour, require
from phasejax.io.frames import read_shown
from phasejax.io.reading import list_files
from phasejax.io.stored import require_extra

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Pairs(NamedTuple):
    """Measured shots for the UNet: two arrays (N, H, W), or two folders whose files match by name."""

    first: Any
    second: Any


def load_images(source: Any, shape: Shape | None = None, limit: int | None = None) -> np.ndarray:
    """Grey images (N, h, w) as float32 in [0, 1].

    Args:
        source: An array, a file that holds a stack (IDX included), a folder of images, or
            "tfds:NAME" or "tfds:NAME:SPLIT" for a tensorflow-datasets data set.
        shape: Images of a folder or a data set are resized to this if their sizes differ.
        limit: Take only the first so many.
    """
    if isinstance(source, str) and source.startswith("tfds:"):
        return _stack([_to_unit(image, source)[0] for image in _tfds_images(source, limit)], shape)
    if not isinstance(source, str | Path):
        return _to_unit(np.asarray(source)[:limit], "images")
    if Path(source).is_dir():
        images = (image for path in list_files(source) for image in _to_unit(read_shown(path), str(path)))
        # Shrunk as they come, so that memory does not grow with their size.
        images = (_resized(image, shape) if shape and image.size > math.prod(shape) else image for image in images)
        return _stack(list(itertools.islice(images, limit)), shape)
    return _to_unit(read_shown(source), str(source), limit)


def load_examples(data: Any, system: System, shape: Shape, limit: int | None) -> list[np.ndarray]:
    """For each source, images (N, h, w) of at most about `shape`, or measured shots (N, 2, H, W) in their own unit."""
    if isinstance(data, Pairs):
        return [_load_pairs(data, system, limit)]
    if not (isinstance(data, list | tuple) and all(isinstance(source, str | Path) for source in data)):
        return [load_images(data, shape, limit)]
    require(len(data), "data is an empty list; give a folder or a stack of images")
    if len(data) == 1:
        return [load_images(data[0], shape, limit)]
    return [
        np.stack(
            [np.rint(255 * _resized(image, shape)).astype(np.uint8) for image in load_images(source, shape, limit)]
        )
        for source in data
    ]


def _load_pairs(data: Pairs, system: System, limit: int | None) -> np.ndarray:
    require(system.generated == 1, f"pairs hold one second shot, but the system generates {system.generated}")
    first, second = data
    if isinstance(first, str | Path):
        files = [{path.stem: path for path in list_files(folder)} for folder in data]
        lonely = sorted(files[0].keys() ^ files[1].keys())
        require(not lonely, f"the folders' files must match by name, but {lonely[:3]} have no partner")
        first, second = ([read_shown(side[name]) for name in sorted(files[0])[:limit]] for side in files)
    shapes = {np.shape(frame) for frame in (*first, *second)}
    require(len(first) == len(second), f"there are {len(first)} first shots and {len(second)} second ones")
    require(
        shapes == {system.shape} or system.kind == "incoherent" and [len(shape) for shape in shapes] == [2],
        f"measured shots must be grey frames of one size that fits the system's {system.shape}, found {shapes}",
    )
    return as_frames(np.stack([first[:limit], second[:limit]], 1), "pairs", real=True).astype(np.float32)


def _to_unit(array: np.ndarray, name: str, limit: int | None = None) -> np.ndarray:
    """8-bit images are divided by 255, and others by their maximum if it is above 1."""
    colour = is_colour(array.shape) or array.ndim == 4 and array.shape[-1] == 1
    require(array.ndim - colour in (2, 3), f"{name} must hold images (N, h, w), found shape {array.shape}")
    images = as_frames((array if array.ndim - colour == 3 else array[None])[:limit], name, real=True)
    if colour:
        images = images[..., 0] if images.shape[-1] == 1 else images[..., :3] @ _LUMA
    require(images.min() >= 0, f"{name} has negative values; they must be in [0, 1] or in counts")
    return (images / (255 if array.dtype == np.uint8 else max(1, images.max()))).astype(np.float32)


def _stack(images: list[np.ndarray], shape: Shape | None) -> np.ndarray:
    sizes = {image.shape for image in images}
    if len(sizes) == 1 and (shape is None or images[0].size <= shape[0] * shape[1]):
        return np.stack(images)
    if shape is None:
        raise ValueError(f"the images differ in size ({sorted(sizes)[:3]}); give the shape to resize them to")
    return np.stack([_resized(image, shape) for image in images])


def _resized(image: np.ndarray, shape: Shape) -> np.ndarray:
    return np.asarray(Image.fromarray(image).resize(shape[::-1], Image.Resampling.BILINEAR))


def _tfds_images(source: str, limit: int | None) -> list[np.ndarray]:
    tfds = require_extra("tensorflow_datasets", "tfds")
    name, _, split = source.removeprefix("tfds:").partition(":")
    try:
        builder = tfds.builder(name, file_format="array_record")
        records = tfds.data_source(name, split=split or "train", download=not builder.is_prepared())
    except ModuleNotFoundError as error:
        raise ImportError(
            f"preparing {name} needs {error.name}: install it, or give the data set's own files"
        ) from error
    require("image" in builder.info.features, f"{name} has no feature called image")
    return [np.asarray(records[index]["image"])[None] for index in range(len(records))[:limit]]

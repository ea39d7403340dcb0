"""Whether `deblur` has been given a volume, and then its voxel and its PSFs."""

from itertools import zip_longest
from pathlib import Path
from typing import Any

import phasejax as pj
from phasejax.cli import arguments as args

_FEW = 4  # so many planes of one PSF file are shots; more may be a volume


def choose_ndim(
    given: int | None, reading: Any, inputs: list[Path], psf: list[str] | None, index: float | None, generator: Any
) -> int:
    if given is not None:
        return given
    deep, shapes = reading.length(inputs[0], "Z") > 1, [args.array(text).shape for text in psf or []]
    planes = shapes[0][0] if shapes and len(shapes[0]) > 2 else 1
    are_shots = planes > 1 and (
        "K" in (reading.axes or "").upper() or planes in (len(inputs), reading.length(inputs[0], "C"))
    )
    if not deep and planes > _FEW and not are_shots:
        raise ValueError(
            f"the PSF has {planes} planes, but {inputs[0]} names no depth axis; "
            "say --ndim 3 for a volume, or --ndim 2 if each plane is a shot of its own"
        )
    model = "the generator is for planes" if generator else "a stack's PSF needs --index" if index is None else None
    flat_psf = "the PSF has none" if planes == 1 or (are_shots and planes <= _FEW) else None
    return args.choose_ndim(given, inputs[0], deep, flat_psf if psf and not generator else model)


def voxel_of(steps: Any, z_step: float | None, pixel: float | None) -> tuple[float, float, float] | None:
    """In the unit of `pixel`, or else of the file."""
    from phasejax.io.stored import METRES

    if z_step is not None:
        if pixel is None:
            raise ValueError("--z-step needs --pixel")
        return z_step, pixel, pixel
    if not {"Z", "Y", "X"} <= set(steps):
        return None
    z, y, x = (steps[axis].size * METRES.get(steps[axis].unit, METRES.get(steps["X"].unit, 1.0)) for axis in "ZYX")
    pixel = pixel or steps["X"].size
    return pixel * z / x, pixel * y / x, pixel  # type: ignore[return-value]


def model_psfs(
    na: float, colours: list[float], voxel: Any, index: float | None, lasers: list[float] | None, stack: dict[str, Any]
) -> Any:
    if voxel is None or index is None:
        raise ValueError("a stack's PSF needs --index, and --z-step unless the file gives it")
    if len(lasers or colours) != len(colours) or (stack["pinhole"] and not lasers):
        raise ValueError("a confocal PSF needs one --excitation for each --wavelength")
    given = {name: value for name, value in stack.items() if value is not None}
    pairs = zip_longest(colours, lasers or [])
    return args.planes([pj.stack_psf(na, c, voxel, index, excitation=laser, **given) for c, laser in pairs], "psfs", 3)

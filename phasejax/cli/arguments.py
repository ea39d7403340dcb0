"""Options that several commands share, and the small languages that their values use."""

import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import phasejax as pj

Inputs = Annotated[list[Path], Argument(help="A file, a stack or a folder; or one of them per shot.")]
Output = Annotated[
    Path, Option("--output", "-o", help="A .npz, .tif, .cxi or .fits file; for a folder, also a folder.")
]
Dataset = Annotated[str | None, Option(help="The array to read, where a file holds several.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing outputs.")]
Figure = Annotated[bool, Option(help="Draw the first frame's result to OUTPUT.figure.png.")]
FigureFormat = Annotated[Literal["png", "pdf", "svg"], Option(help="The figure's.")]
Axes = Annotated[str | None, Option(help="The input's, such as TKYX: Time, Z, Channel, K (shot), Y, X, S (colour), Q.")]
GeneratorName = Annotated[str | None, Option("--generator", help='"coherent", "incoherent" or a training folder.')]
Support = Annotated[str | None, Option(help="A rectangle such as 100x100, a disc such as disc:50, or an ARRAY.")]
Masks = Annotated[list[str] | None, Option("--mask", "--masks", help='Per shot: "open", "vortex" or a complex ARRAY.')]
Psfs = Annotated[list[str] | None, Option("--psf", help="An ARRAY of one PSF or several; repeat it for more shots.")]
Pupil = Annotated[str | None, Option(help="An ARRAY on the centred frequency grid.")]
Phase = Annotated[tuple[float, float] | None, Option(help="The object's lowest and highest phase in radians.")]
Absorption = Annotated[float, Option(help="The largest fraction of the amplitude that the object absorbs.")]
Detector = Annotated[str, Option(help="The detector's size, such as 256 or 256x320.")]
Aperture = Annotated[float | None, Option("--na", help="The numerical aperture.")]
Wavelength = Annotated[float | None, Option(help="In the same unit as --pixel.")]
Pixel = Annotated[float | None, Option(help="The pixel's size at the sample.")]
Ndim = Annotated[
    int | None, Option(help="3 for volumes, 2 for single frames. Default: by the file's axes.", min=2, max=3)
]
Valid = Annotated[str | None, Option(help="An ARRAY that is zero where a pixel is unmeasured.")]
Bad = Annotated[str | None, Option(help="An ARRAY that is not zero where a pixel is bad.")]
Dark = Annotated[str | None, Option(help="A level or an ARRAY to subtract.")]
Flat = Annotated[str | None, Option(help="An ARRAY of each pixel's response to even light.")]
Saturation = Annotated[float | None, Option(help="Values from this level up are unmeasured.")]
Binning = Annotated[int, Option("--binning", "--bin", help="Sum squares of this many pixels a side.")]
Size = Annotated[str | None, Option(help="Crop or pad to this size after binning.")]
Index = Annotated[float | None, Option(help="The immersion medium's refractive index: 1 for air.")]
Seed = Annotated[int, Option(help="Fixes everything random.", min=0, max=2**30)]


def complain(message: str) -> None:
    """One line on stderr, in which a file's name cannot act on the terminal."""
    print("phasejax: " + "".join(c if c.isprintable() else " " for c in message), file=sys.stderr)


def exclusive(chosen: str, **others: Any) -> None:
    """Refuse options that would have no effect beside another."""
    given = [f"--{name.replace('_', '-')}" for name, value in others.items() if value]
    if given:
        raise ValueError(f"{', '.join(given)} cannot be used with {chosen}")


def split_source(text: str) -> tuple[Path, str | None]:
    """An ARRAY is FILE or FILE:DATASET."""
    path, _, dataset = text.rpartition(":")
    return (Path(path), dataset) if not Path(text).exists() and Path(path).is_file() else (Path(text), None)


def array(text: str | None) -> Any:
    if text is None:
        return None
    from phasejax.io.frames import read_shown

    values = read_shown(*split_source(text))
    return grey(values[0] if values.ndim > 2 and len(values) == 1 else values)


def points(text: str) -> Any:
    """Pairs (N, 2) from a text table or an ARRAY."""
    from phasejax.io.tables import TABLES, read_points

    values = read_points(Path(text)) if Path(text).suffix.lower() in TABLES else pj.read(*split_source(text))
    if values.ndim != 2 or 2 not in values.shape:
        raise ValueError(f"{text}: must hold a pair of numbers for each frame, found shape {values.shape}")
    return values if values.shape[1] == 2 else values.T


def grey(values: Any) -> Any:
    """One channel of a grey picture that was saved as colour; anything else as it is."""
    from phasejax.inputs import is_colour

    return values[..., 0] if is_colour(values.shape) and (values[..., 1:3] == values[..., :1]).all() else values


def size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d{1,4})(?:x(\d{1,4}))?", text)):
        raise ValueError(f"a size is written 256 or 256x320, with at most 9999 a side, found {text!r}")
    return int(match[1]), int(match[2] or match[1])


def sizes(text: str | None, ndim: int) -> Any:
    if not text or ndim == 2:
        return text and size(text)
    if not re.fullmatch(r"\d{1,4}((x\d{1,4}){2})?", text):
        raise ValueError(f"a volume's size is written 128 or 64x128x128, found {text!r}")
    return tuple(map(int, text.split("x"))) if "x" in text else int(text)


def numbers(text: str, count: int, usage: str) -> Any:
    """So many, with commas between."""
    with suppress(ValueError):
        if len(values := tuple(map(float, text.split(",")))) == count:
            return values
    raise ValueError(f"{usage}, found {text!r}")


def centre(text: str | None, ndim: int) -> Any:
    return (
        text
        if text in (None, "auto")
        else numbers(str(text), ndim, f'--centre takes {"FRAME," * (ndim - 2)}ROW,COLUMN or "auto"')
    )


def dark(text: str | None) -> Any:
    try:
        return None if text is None else float(text)
    except ValueError:
        return array(text)


def choose_ndim(given: int | None, source: Path, deep: bool, flat_option: str | None) -> int:
    """A file with a depth axis is a volume. If an option says otherwise, the user must decide."""
    if given is None and deep and flat_option:
        raise ValueError(
            f"{source} has a depth axis, but {flat_option}; say --ndim 2 to take each plane by itself, or --ndim 3"
        )
    return given or 2 + deep


def support(text: str | None) -> Any:
    import numpy as np

    if text is not None and re.fullmatch(r"(disc:)?[\dx]+", text):
        rows, columns = size(text.removeprefix("disc:"))
        centre = (rows - 1) / 2, (columns - 1) / 2
        return pj.disc((rows, columns), rows / 2, centre) if "disc" in text else np.ones((rows, columns))
    return array(text)


def planes(arrays: list[Any], name: str, ndim: int = 2) -> Any:
    """One plane, or volume, as it is; otherwise all of them as one stack, centred on the largest."""
    import numpy as np

    from phasejax.inputs import as_stack
    from phasejax.optics.grids import resize_canvas

    stacks = [as_stack(values, name, ndim=ndim)[0] for values in arrays]
    shape = tuple(np.max([stack.shape[1:] for stack in stacks], 0).tolist())
    if name == "masks" and len({stack.shape[1:] for stack in stacks}) > 1:
        raise ValueError(f"masks differ in shape: {[stack.shape[1:] for stack in stacks]}")
    stack = np.concatenate([s if s.shape[1:] == shape else resize_canvas(s, shape) for s in stacks])
    return stack[0] if len(stack) == 1 else stack


def masks(texts: list[str] | None, inside: Any) -> Any:
    def one(text: str) -> Any:
        if text not in ("open", "vortex"):
            return array(text)
        if inside is None:
            raise ValueError(f"--mask {text} needs --support, which sets the object's grid")
        rows, columns = inside.shape
        return pj.vortex((rows, columns), int(text == "vortex"), ((rows - 1) / 2, (columns - 1) / 2))

    return planes([one(text) for text in texts], "masks") if texts else None


def psfs(texts: list[str] | None, ndim: int = 2) -> Any:
    arrays = [array(text) for text in texts or []]
    for text, values in zip(texts or [], arrays, strict=True):
        if ndim == 3 and values.ndim != 3:
            raise ValueError(f"{text}: a volume needs a PSF of three axes, found shape {values.shape}")
    return planes(arrays, "psfs", ndim) if arrays else None


def generator(name: str, kind: str) -> Any:
    loaded = pj.load_generator(name)
    if loaded.system.kind != kind:
        raise ValueError(f"the generator {name} is {loaded.system.kind}, but this command needs a {kind} one")
    return loaded

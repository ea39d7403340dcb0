"""The commands that make one object from all of their frames."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

from typer import Context, Option

import phasejax as pj
from phasejax.cli import arguments as args

Passes = Annotated[int | None, Option(help="At most so many, and no resolution. Default: until it settles.", min=1)]
Unit = Annotated[str, Option(help="That of the lengths, such as um.")]


def ptychography(
    context: Context,
    inputs: args.Inputs,
    output: args.Output,
    positions: Annotated[str | None, Option(help="A text table or an ARRAY. Default: a CXI file's own.")] = None,
    probe: Annotated[str | None, Option(help="An ARRAY with a guess. Default: from the patterns.")] = None,
    modes: Annotated[int, Option(help="How many incoherent modes the probe has.")] = 3,
    distance: Annotated[float | None, Option(help="From the sample to the detector.")] = None,
    wavelength: args.Wavelength = None,
    pixel: Annotated[float | None, Option(help="The size of the detector's pixel, before binning.")] = None,
    unit: Annotated[str, Option(help="That of the positions and these lengths, such as um.")] = "",
    near: Annotated[bool, Option("--near", help="The detector is in the near field.")] = False,
    source: Annotated[float | None, Option(help="In the near field: from a point source to the sample.")] = None,
    passes: Passes = None,
    dataset: args.Dataset = None,
    axes: args.Axes = None,
    dark: args.Dark = None,
    flat: args.Flat = None,
    valid: args.Valid = None,
    bad: args.Bad = None,
    saturation: args.Saturation = None,
    corner: Annotated[bool, Option("--corner", help="Zero frequency is stored at the corner.")] = False,
    centre: Annotated[str | None, Option(help='ROW,COLUMN of zero frequency, or "auto".')] = None,
    binning: args.Binning = 1,
    size: args.Size = None,
    figure: args.Figure = True,
    figure_format: args.FigureFormat = "png",
    overwrite: args.Overwrite = False,
) -> None:
    """From a scan's patterns to the object, the probe and the positions. An ARRAY is FILE or FILE:DATASET.

    With no lengths and no unit, the positions are in the object's pixels.
    """
    import numpy as np

    points, guess = positions and args.points(positions), args.array(probe)
    if near:
        args.exclusive("--near", corner=corner, centre=centre, binning=binning > 1, size=size)
    elif source is not None:
        raise ValueError("--source needs --near")
    detector = {"dark": args.dark(dark), "flat": args.array(flat), "valid": args.array(valid), "bad": args.array(bad)}
    detector |= {"saturation": saturation}
    stated = {"wavelength": wavelength, "distance": distance, "pixel": pixel}
    output_unit = unit or "m" * (not positions)

    def prepare(frames: Any, about: Any) -> Any:
        layout: dict[str, Any] = {**about.layout} | ({"corner": True} if corner else {})
        stored = layout.pop("centre", "auto" if binning > 1 or size else None)
        middle = args.centre(centre, 2) or stored
        if middle == "auto":  # one for all, since each pattern's own offset is the object's slope
            some = pj.prepare(frames[:: len(frames) // 64 + 1], **detector, **layout)
            middle = pj.find_centre(some.mean(0))
        framing = {} if near else {"centre": middle, "binning": binning, "size": args.sizes(size, 2)}
        return pj.prepare(frames, **detector, **layout | framing)

    def solve(frames: Any, about: Any) -> Any:
        if not positions and about.positions is None:
            raise ValueError("the file holds no translations, so give --positions")
        lengths = _lengths(stated, about.geometry, output_unit, needed=near)
        planes = pj.Planes(lengths["distance"], lengths["wavelength"], lengths["pixel"], source) if near else None
        sides: Any = 1.0
        if planes is not None:
            sides = np.full(2, lengths["pixel"] / planes.magnification(lengths["distance"]))
        elif lengths:
            sides = (
                lengths["wavelength"] * lengths["distance"] / lengths["pixel"] / binning / np.array(frames.shape[1:])
            )
        places = points if positions else about.positions / _metres(output_unit)
        result = pj.ptychography(frames, places / sides, guess, near=planes, modes=modes, method=_method(passes))
        return result._replace(pixel_size=sides if lengths else None)

    _run(context, prepare, solve, output_unit)


def fourier_ptychography(
    context: Context,
    inputs: args.Inputs,
    output: args.Output,
    directions: Annotated[str, Option(help="A text table or an ARRAY: the sines of each lamp's angles.")],
    na: Annotated[float, Option("--na", help="The objective's numerical aperture.")],
    wavelength: Annotated[float, Option(help="In the same unit as --pixel.")],
    pixel: Annotated[float, Option(help="The pixel's size at the sample.")],
    height: Annotated[float | None, Option(help="The table holds the places of lamps this far below.")] = None,
    unit: Unit = "",
    passes: Passes = None,
    dataset: args.Dataset = None,
    axes: args.Axes = None,
    dark: args.Dark = None,
    flat: args.Flat = None,
    valid: args.Valid = None,
    bad: args.Bad = None,
    saturation: args.Saturation = None,
    figure: args.Figure = True,
    figure_format: args.FigureFormat = "png",
    overwrite: args.Overwrite = False,
) -> None:
    """From images under tilted light to a sharper object, its phase and the pupil. An ARRAY is FILE or FILE:DATASET."""
    import numpy as np

    sines = args.points(directions)
    if height is not None:
        sines = sines / np.sqrt(np.sum(sines**2, 1, keepdims=True) + height**2)
    detector = {"dark": args.dark(dark), "flat": args.array(flat), "valid": args.array(valid), "bad": args.array(bad)}

    def prepare(frames: Any, about: Any) -> Any:
        return pj.prepare(args.grey(frames), saturation=saturation, **detector)

    def solve(images: Any, about: Any) -> Any:
        return pj.fourier_ptychography(images, sines, na, wavelength, pixel, method=_method(passes))

    _run(context, prepare, solve, unit)


def _method(passes: int | None) -> Any:
    return None if passes is None else pj.PIE(passes)


def _metres(unit: str) -> float:
    from phasejax.io.stored import METRES

    if unit not in METRES:
        raise ValueError(f"--unit must be one of {', '.join(METRES)}, found {unit!r}")
    return METRES[unit]


def _lengths(stated: dict[str, float | None], stored: Any, unit: str, needed: bool) -> dict[str, float]:
    """The options' over the file's, in the unit of the positions. Empty if these are in pixels."""
    lengths = {name: metres / _metres(unit) for name, metres in stored.items() if unit}
    lengths |= {name: value for name, value in stated.items() if value is not None}
    if (lengths or unit or needed) and (missing := [f"--{name}" for name in stated if not lengths.get(name, 0) > 0]):
        hint = ", or --unit to use the file's" if stored and not unit else ""
        raise ValueError(f"positions that are lengths need a positive {', '.join(missing)}{hint}")
    return lengths


def _run(context: Context, prepare: Callable[..., Any], solve: Callable[..., Any], unit: str) -> None:
    import jax

    from phasejax.cli.jobs import Job
    from phasejax.io.stacks import Reading
    from phasejax.io.stored import Step

    def solve_one(frames: Any, place: Any) -> dict[str, Any]:
        return jax.tree.map(lambda values: values[None], solve(frames[0], place.about))._asdict()

    def describe(about: Any, arrays: dict[str, Any]) -> Any:
        sides = zip("YX", arrays.get("pixel_size", ()), strict=False)
        return replace(about, axes="", steps={axis: Step(float(side), unit) for axis, side in sides})

    reading = Reading(context.params["dataset"], context.params["axes"], ndim=3, whole=True)
    Job(solve_one, reading, prepare, describe=describe, summary=_summary).run(context.params)


def _summary(arrays: dict[str, Any]) -> str:
    import numpy as np

    parts = [f"{len(arrays['history'])} passes"]
    if "resolution" in arrays:
        parts.append(f"resolution {arrays['resolution']:.2g} pixels")
    if "instrument/probe" in arrays:
        light = np.sum(np.abs(arrays["instrument/probe"]) ** 2, (1, 2))
        parts.append(f"modes {', '.join(f'{share:.0%}' for share in light / light.sum())}")
        parts.append(f"positions moved {arrays['instrument/corrections'].std():.2g} pixels RMS")
    return "; ".join(parts)

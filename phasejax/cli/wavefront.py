import math
from typing import Annotated, Any

from typer import Context, Option

import phasejax as pj
from phasejax.cli import arguments as args
from phasejax.cli.deblur import not_blank

_DIRECTION = (
    "It grows as the objective moves towards the sample; if yours does the opposite, the even modes change sign."
)


def wavefront(
    context: Context,
    inputs: args.Inputs,
    output: args.Output,
    dataset: args.Dataset = None,
    axes: args.Axes = None,
    pupil: args.Pupil = None,
    na: args.Aperture = None,
    wavelength: args.Wavelength = None,
    pixel: args.Pixel = None,
    diversity: Annotated[str | None, Option(help="An ARRAY (K, H, W) of known phases in radians.")] = None,
    defocus: Annotated[list[float] | None, Option(help=f"Per shot, in the unit of --pixel. {_DIRECTION}")] = None,
    step: Annotated[
        float | None, Option("--step", "--z-step", help="The change of --defocus from plane to plane of a stack.")
    ] = None,
    index: args.Index = None,
    last_mode: Annotated[int, Option(help="Fit Noll indices from 4 up to this one.")] = 21,
    figure: args.Figure = True,
    figure_format: args.FigureFormat = "png",
    overwrite: args.Overwrite = False,
) -> None:
    """Find the aberration and the object from shots with known diversity. An ARRAY is FILE or FILE:DATASET."""
    from phasejax.cli.jobs import Job
    from phasejax.io.stacks import Reading

    optics: Any = na, wavelength, pixel
    if None in optics and (pupil is None or not diversity):
        raise ValueError("give --na, --wavelength and --pixel, or else --pupil and --diversity")
    if sum(map(bool, (diversity, defocus, step))) != 1:
        raise ValueError("give one of --diversity, --step, or --defocus once for each shot")
    if index is None and not diversity:
        raise ValueError("give --index, on which the defocus depends: 1 for air, 1.33 for water or 1.515 for oil")
    if step:
        planes = len(inputs) if len(inputs) > 1 else (Reading(dataset, axes).open(inputs).shape or (1,))[-1]
        defocus = [step * (plane - (planes - 1) / 2) for plane in range(planes)]
    amplitude, phases = args.array(pupil), args.array(diversity)
    shots = len(defocus) if defocus else len(phases) if phases.ndim == 3 else 1
    if shots < 2:
        raise ValueError("phase diversity needs at least two shots, and a known phase or defocus for each")

    def solve(frames: Any, place: Any) -> dict[str, Any]:
        shape = frames.shape[-2:]
        opening = pj.microscope_pupil(shape, *optics) if amplitude is None else amplitude
        known = pj.defocus_phase(shape, *optics, defocus, index) if defocus else phases  # type: ignore[call-arg, arg-type]
        return pj.sense_wavefront(frames, opening, known, modes=range(4, last_mode + 1))._asdict()

    def draw(frames: Any, arrays: dict[str, Any], title: str, about: Any) -> Any:
        from phasejax.io.results import group

        named: dict[str, Any] = {name: group(arrays, name) or arrays[name] for name in pj.Wavefront._fields}
        named["checks"], (size, unit) = pj.Checks(named["checks"]), about.steps.get("X", (pixel, ""))
        return pj.draw(pj.Wavefront(**named), frames, pixel=size, unit=unit, title=title)

    def prepare(frames: Any, about: Any) -> Any:
        return not_blank(args.grey(frames), about)

    Job(solve, Reading(dataset, axes, shots), prepare, draw, summary=_coefficients).run(context.params)


def _coefficients(arrays: dict[str, Any]) -> str:
    rows = (f"{mode:4d} {value:+8.3f} {value / math.tau:+8.4f}" for mode, value in enumerate(arrays["coefficients"], 4))
    return "\n".join(["Noll  rad RMS    waves", *rows])

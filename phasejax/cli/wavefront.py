from typing import Annotated, Any

from typer import Context, Option

import phasejax as pj
from phasejax.cli import arguments as args
from phasejax.cli.deblur import draw, not_blank


def wavefront(
    context: Context,
    inputs: args.Inputs,
    output: args.Output,
    dataset: args.Dataset = None,
    pupil: args.Pupil = None,
    na: args.Aperture = None,
    wavelength: args.Wavelength = None,
    pixel: args.Pixel = None,
    diversity: Annotated[str | None, Option(help="An ARRAY (K, H, W) of known phases in radians.")] = None,
    defocus: Annotated[list[float] | None, Option(help="Per shot: its focus offset, in the unit of --pixel.")] = None,
    index: Annotated[float, Option(help="For --defocus: the immersion medium's refractive index.")] = 1.0,
    last_mode: Annotated[int, Option(help="Fit Noll indices from 4 up to this one.")] = 21,
    figure: args.Figure = True,
    overwrite: args.Overwrite = False,
) -> None:
    """Find the aberration and the object from shots with known diversity. An ARRAY is FILE or FILE:DATASET."""
    from phasejax.cli.jobs import Job

    optics: Any = na, wavelength, pixel
    if None in optics and (pupil is None or defocus):
        raise ValueError("give --na, --wavelength and --pixel, or else --pupil and --diversity")
    if bool(diversity) == bool(defocus):
        raise ValueError("give either --diversity, or --defocus once for each shot")
    amplitude, phases = args.array(pupil), args.array(diversity)
    shots = len(defocus) if defocus else len(phases) if phases.ndim == 3 else 1
    if shots < 2:
        raise ValueError("phase diversity needs at least two shots, and a known phase or defocus for each")

    def solve(frames: Any, serial: int) -> dict[str, Any]:
        shape = frames.shape[-2:]
        opening = pj.microscope_pupil(shape, *optics) if amplitude is None else amplitude
        known = pj.defocus_phase(shape, *optics, defocus, index) if defocus else phases  # type: ignore[call-arg, arg-type]
        return pj.sense_wavefront(frames, opening, known, modes=range(4, last_mode + 1))._asdict()

    Job(solve, shots, lambda frame: not_blank(args.grey(frame)), draw).run(context.params)

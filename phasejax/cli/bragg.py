from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

import phasejax as pj
from phasejax.cli import arguments as args


def bragg(
    context: Context,
    inputs: args.Inputs,
    output: args.Output,
    dataset: args.Dataset = None,
    axes: args.Axes = None,
    dark: args.Dark = None,
    flat: args.Flat = None,
    valid: args.Valid = None,
    bad: args.Bad = None,
    saturation: args.Saturation = None,
    centre: Annotated[str, Option(help='FRAME,ROW,COLUMN of the peak, or "auto".')] = "auto",
    binning: args.Binning = 1,
    size: args.Size = None,
    energy: Annotated[float | None, Option(help="The photons', in keV.")] = None,
    distance: Annotated[float | None, Option(help="The detector's, in the unit of --pixel.")] = None,
    pixel: Annotated[float | None, Option(help="The size of the detector's pixel, before binning.")] = None,
    delta: Annotated[float | None, Option(help="The detector's angle sideways, in degrees.")] = None,
    gamma: Annotated[float | None, Option(help="Its angle upwards, in degrees.")] = None,
    step: Annotated[float | None, Option(help="The sample's turn from frame to frame, in degrees.")] = None,
    rocking_axis: Annotated[str, Option(help="X,Y,Z, with y up and z along the beam.")] = "0,1,0",
    mirrored: Annotated[bool, Option("--mirrored", help="The detector's columns run against x.")] = False,
    export: Annotated[Path | None, Option(help="Also write a .vti for ParaView or an .mrc for ChimeraX.")] = None,
    seed: args.Seed = 0,
    figure: args.Figure = True,
    figure_format: args.FigureFormat = "png",
    overwrite: args.Overwrite = False,
) -> None:
    """From the raw frames of a rocking scan to the crystal and its strain. An ARRAY is FILE or FILE:DATASET."""
    from phasejax.cli.jobs import Job
    from phasejax.io.results import group
    from phasejax.io.stacks import Reading
    from phasejax.io.viewers import check_export

    geometry: dict[str, Any] = {"energy": energy, "distance": distance, "pixel": pixel and pixel * binning}
    geometry |= {"delta": delta, "gamma": gamma, "step": step}
    missing, instrument = [f"--{name}" for name, value in geometry.items() if value is None], None
    if missing and (export or len(missing) < len(geometry)):
        raise ValueError(f"the crystal's shape in nanometres also needs {', '.join(missing)}")
    if not missing:
        axis = args.numbers(rocking_axis, 3, "--rocking-axis takes X,Y,Z")
        instrument = pj.Diffractometer(**geometry, axis=axis, mirrored=mirrored)
    reading = Reading(dataset, axes, ndim=3)
    if export:
        check_export(export, overwrite)
        if reading.open(inputs).shape or not output.suffix:
            raise ValueError("--export takes one scan, and an output that is a file")
    detector = {"dark": args.dark(dark), "flat": args.array(flat), "valid": args.array(valid), "bad": args.array(bad)}
    layout = {"centre": args.centre(centre, 3), "binning": binning, "size": args.sizes(size, 3)}

    def prepare(frames: Any, about: Any) -> Any:
        return pj.prepare(frames, ndim=3, saturation=saturation, **detector, **layout)

    def solve(peaks: Any, place: Any) -> dict[str, Any]:
        result = pj.retrieve(peaks, ndim=3, key=seed + place.serial)
        if instrument is None:
            return result._asdict()
        crystal = pj.measure_crystal(result.object[0], instrument)
        return result._asdict() | {"crystal": {name: values[None] for name, values in crystal._asdict().items()}}

    def describe(about: Any, arrays: dict[str, Any]) -> Any:
        return replace(about, axes=about.axes[:-2], steps={})

    Job(solve, reading, prepare, describe=describe, summary=_summary).run(context.params)
    if export:
        pj.export(export, pj.Crystal(**group(pj.load(output).arrays, "crystal")), overwrite=overwrite)


def _summary(arrays: dict[str, Any]) -> str:
    import numpy as np

    found = f"agreement {arrays['agreement']:.3f}, resolution {arrays['resolution']:.2g} voxels"
    if "crystal/strain" not in arrays:
        return found
    strain, voxel = arrays["crystal/strain"], arrays["crystal/voxel"]
    sides = " x ".join(f"{(np.ptp(indices) + 1) * voxel:.0f}" for indices in np.nonzero(np.isfinite(strain))[::-1])
    return f"{found}\ncrystal {sides} nm on a grid of {voxel:.3g} nm; strain {np.nanstd(strain):.1e} RMS"

from dataclasses import replace
from typing import Annotated, Any

from typer import Context, Option

import phasejax as pj
from phasejax.cli import arguments as args

_METHODS = "ER", "GS", "HIO", "RAAR", "DifferenceMap", "FastER", "Poisson", "Search"


def retrieve(
    context: Context,
    inputs: args.Inputs,
    output: args.Output,
    dataset: args.Dataset = None,
    axes: args.Axes = None,
    ndim: args.Ndim = None,
    generator: args.GeneratorName = None,
    support: args.Support = None,
    mask: args.Masks = None,
    distance: Annotated[list[float] | None, Option(help="Per shot: the distance of an in-line hologram.")] = None,
    distance_range: Annotated[tuple[float, float] | None, Option(help="Where to look for one hologram's.")] = None,
    source: Annotated[float | None, Option(help="The distance from a hologram's point source to the sample.")] = None,
    detector_distance: Annotated[float | None, Option(help="Of a far-field pattern, for the object's pixel.")] = None,
    wavelength: args.Wavelength = None,
    pixel: Annotated[float | None, Option(help="The size of the detector's pixel, before binning.")] = None,
    unit: Annotated[str, Option(help="That of these lengths, such as um, for the output's scale.")] = "",
    method: Annotated[str | None, Option(help="Stages such as HIO:500,ER:25.")] = None,
    starts: Annotated[int | None, Option(help="How many starts to rank and average.")] = None,
    calibrate: Annotated[bool, Option(help="Fit the instrument too, where the data show it to be off.")] = True,
    nonnegative: Annotated[bool, Option("--nonnegative", help="The object is real and not negative.")] = False,
    unit_modulus: Annotated[bool, Option("--unit-modulus", help="The object is a pure phase object.")] = False,
    absorption: args.Absorption = 0.0,
    phase: args.Phase = None,
    valid: args.Valid = None,
    bad: args.Bad = None,
    gamma: Annotated[float, Option(help="The camera's gamma, such as 2.2.")] = 1.0,
    flat: args.Flat = None,
    exposure: Annotated[list[float] | None, Option(help="Per frame of a shot: its time. They are merged.")] = None,
    dark: args.Dark = None,
    saturation: args.Saturation = None,
    amplitude: Annotated[bool, Option("--amplitude", help="The file holds amplitudes.")] = False,
    corner: Annotated[bool, Option("--corner", help="Zero frequency is stored at the corner.")] = False,
    centre: Annotated[str | None, Option(help='ROW,COLUMN of zero frequency, or "auto".')] = None,
    binning: args.Binning = 1,
    size: args.Size = None,
    unwrap: Annotated[bool, Option("--unwrap", help="Also save the unwrapped phase.")] = False,
    seed: args.Seed = 0,
    figure: args.Figure = True,
    figure_format: args.FigureFormat = "png",
    overwrite: args.Overwrite = False,
) -> None:
    """Recover the object behind diffraction patterns. An ARRAY is FILE or FILE:DATASET."""
    from phasejax.cli.jobs import Job
    from phasejax.io.stacks import Reading

    detector = {"valid": args.array(valid), "dark": args.dark(dark), "saturation": saturation, "amplitude": amplitude}
    detector |= {"bad": args.array(bad), "gamma": gamma, "flat": args.array(flat), "exposures": exposure or None}
    inside, doubt = args.support(support), {}
    if distance_range:
        args.exclusive("--distance-range", distance=distance)
        low, high = sorted(distance_range)
        if low <= 0:
            raise ValueError(f"--distance-range takes two positive distances, found {distance_range}")
        distance, doubt = [(low + high) / 2], {"doubt": (high - low) / (high + low)}
    if source is not None and not distance:
        raise ValueError("--source needs --distance")
    solid = inside is not None and inside.ndim == 3
    planar: dict[str, Any] = {
        "support": support and not solid,
        "mask": mask,
        "distance": distance,
        "generator": generator,
    }
    planar |= {"exposure": exposure, "detector_distance": detector_distance}
    flat_option = next((f"--{name.replace('_', '-')} is for planes" for name, value in planar.items() if value), None)
    deep = solid or Reading(dataset, axes).length(inputs[0], "Z") > 1
    ndim = args.choose_ndim(ndim, inputs[0], deep, flat_option)
    if ndim == 3:
        args.exclusive("--ndim 3", **planar)
    elif solid:
        raise ValueError(f"--support {support} is a volume, which cannot be used with --ndim 2")
    layout = {"corner": corner, "centre": args.centre(centre, ndim), "binning": binning, "size": args.sizes(size, ndim)}
    optics = args.masks(mask, inside)
    shots = 1 if optics is None or optics.ndim == 2 else len(optics)
    if distance:
        args.exclusive("--distance", mask=mask, detector_distance=detector_distance)
        if wavelength is None or pixel is None:
            raise ValueError("--distance needs --wavelength and --pixel")
        shots = len(distance)
        optics = pj.Planes(distance if shots > 1 else distance[0], wavelength, pixel, source, **doubt)  # type: ignore[arg-type]
        if binning > 1 or size:
            raise ValueError("--binning and --size centre a far-field pattern, and cannot be used with --distance")
    geometry = {} if distance else _geometry(wavelength, detector_distance, pixel and pixel * binning)

    unit_modulus = unit_modulus or absorption > 0 or bool(generator and phase)
    constraint = pj.Constraint(nonnegative=nonnegative, unit_modulus=unit_modulus, absorption=absorption, phase=phase)
    if generator:
        unused: dict[str, Any] = {"detector_distance": detector_distance, "nonnegative": nonnegative, "starts": starts}
        args.exclusive("--generator", mask=mask, distance=distance, method=method, **unused)
        network = args.generator(generator, "coherent")
        known = {"support": inside, "constraint": constraint if unit_modulus else None}
        known |= {} if calibrate else {"calibrate": False}
    stages = method and [_stage(text) for text in method.split(",")] or None

    settings = {"method": stages, "constraint": constraint, "starts": starts, "calibrate": calibrate, "ndim": ndim}
    settings["history"] = 10 * figure  # every residual would cost as much as the solve

    def prepare(frames: Any, about: Any) -> Any:
        frames, stated = (
            args.grey(frames),
            {name: value for name, value in (detector | layout).items() if value is not None and value is not False},
        )
        if exposure:
            frames = frames.reshape(*[shots] * (shots > 1), len(exposure), *frames.shape[-2:])
        return pj.prepare(frames, ndim=ndim, **{**about.layout, **stated})

    def solve(frames: Any, place: Any) -> dict[str, Any]:
        second_shot, key, own = None, seed + place.serial, place.about.geometry
        if generator:
            result, second_shot = network.solve(frames, key=key, **known)
        else:
            lengths = geometry or (
                own | {"pixel": own["pixel"] * binning} if own and not distance and ndim == 2 else {}
            )
            result = pj.retrieve(frames, inside, optics, key=key, **settings, **lengths)  # type: ignore[arg-type]
        return result._asdict() | {"second_shot": second_shot, "phase": result.unwrapped_phase() if unwrap else None}

    def describe(about: Any, arrays: dict[str, Any]) -> Any:
        """The object has a grid of its own."""
        from phasejax.io.stored import Step

        sizes = zip("YX", arrays.get("pixel_size", ()), strict=False)
        steps = {axis: Step(float(size), unit if geometry or distance else "m") for axis, size in sizes}
        return replace(
            about, axes=about.axes[:-2], steps={a: s for a, s in about.steps.items() if a not in "ZYX"[-ndim:]} | steps
        )

    Job(solve, Reading(dataset, axes, shots * len(exposure or [1]), ndim=ndim), prepare, describe=describe).run(
        context.params
    )


def _geometry(wavelength: float | None, distance: float | None, pixel: float | None) -> dict[str, float | None]:
    lengths = {"wavelength": wavelength, "distance": distance, "pixel": pixel}
    if distance is not None and None in lengths.values():
        raise ValueError("--detector-distance needs --wavelength and --pixel")
    return {} if distance is None else lengths


def _stage(text: str) -> Any:
    name, _, count = text.strip().partition(":")
    names = {known.lower(): known for known in _METHODS}
    if name.lower() not in names or not count.isdecimal():
        raise ValueError(f"--method takes NAME:ITERATIONS with a name from {', '.join(_METHODS)}; found {text!r}")
    return getattr(pj, names[name.lower()])(int(count))

from dataclasses import replace
from typing import Annotated, Any, Literal

from typer import Context, Option

import phasejax as pj
from phasejax.cli import arguments as args
from phasejax.cli import stacks


def deblur(
    context: Context,
    inputs: args.Inputs,
    output: args.Output,
    dataset: args.Dataset = None,
    axes: args.Axes = None,
    ndim: args.Ndim = None,
    generator: args.GeneratorName = None,
    psf: args.Psfs = None,
    na: args.Aperture = None,
    wavelength: Annotated[list[float] | None, Option(help="In the unit of --pixel; or one per channel.")] = None,
    pixel: args.Pixel = None,
    z_step: Annotated[float | None, Option(help="Between a stack's planes. Default: the file's, by --pixel.")] = None,
    index: args.Index = None,
    sample_index: Annotated[float | None, Option(help="The specimen's refractive index, if it differs.")] = None,
    depth: Annotated[float | None, Option(help="How far past the coverslip the specimen lies.")] = None,
    excitation: Annotated[list[float] | None, Option(help="A confocal's laser, for each --wavelength.")] = None,
    pinhole: Annotated[float | None, Option(help="A confocal's, in Airy units. Default: 1.")] = None,
    method: Annotated[
        Literal["tv", "sparse", "wiener", "cascaded", "rl"] | None, Option(help="Default: tv or sparse.")
    ] = None,
    iterations: Annotated[int | None, Option(help="For tv, sparse and rl.")] = None,
    strength: Annotated[float | None, Option(help="For tv: a factor on the regularisation.")] = None,
    nonnegative: Annotated[bool, Option("--nonnegative", help="For tv: keep the object at or above zero.")] = False,
    background: Annotated[float | None, Option(help="For rl: a level added after the blur.")] = None,
    noise: Annotated[float | None, Option(help="The noise's standard deviation. Default: estimated.")] = None,
    boundary: Annotated[Literal["unknown", "periodic"], Option(help="The scene beyond the frame.")] = "unknown",
    valid: args.Valid = None,
    calibrate: Annotated[bool, Option(help="Without --method: fit the camera, the PSF and the prior.")] = True,
    figure: args.Figure = True,
    figure_format: args.FigureFormat = "png",
    overwrite: args.Overwrite = False,
) -> None:
    """Sharpen images or stacks, given a PSF, the optics' numbers or a generator. An ARRAY is FILE or FILE:DATASET."""
    from phasejax.cli.jobs import Job
    from phasejax.io.stacks import Reading

    settings = {"iterations": iterations, "strength": strength, "nonnegative": nonnegative, "background": background}
    psfs, network = None, args.generator(generator, "incoherent") if generator else None
    if generator:
        args.exclusive("--generator", method=method, no_calibrate=not calibrate, **settings)
    reading = Reading(dataset, axes, shot_axes="Q")
    stack = {"sample_index": sample_index, "depth": depth, "pinhole": pinhole}
    ndim, voxel = stacks.choose_ndim(ndim, reading, inputs, psf, index, generator), None
    if ndim == 3:
        args.exclusive("a volume", generator=generator)
        reading = replace(reading, ndim=3)
        voxel = stacks.voxel_of(reading.describe(reading.files(inputs[0])[0]).steps, z_step, pixel)
    else:
        args.exclusive("single frames; say --ndim 3", z_step=z_step, index=index, excitation=excitation, **stack)
    if psf:
        args.exclusive("--psf", na=na, wavelength=wavelength, pixel=pixel and not z_step)
        args.exclusive("--psf", index=index, excitation=excitation, **stack)
        psfs = args.psfs(psf, ndim)
    elif na is not None and wavelength and pixel is not None and ndim == 3:
        psfs = stacks.model_psfs(na, wavelength, voxel, index, excitation, stack)
    elif na is not None and wavelength and pixel is not None:
        psfs = args.planes([pj.microscope_psf(na, colour, pixel) for colour in wavelength], "psfs")
    elif not generator or na or wavelength or pixel:
        raise ValueError("give --psf, or --na with --wavelength and --pixel, or --generator")
    given = {name: value for name, value in settings.items() if value is not None and value is not False}
    options: dict[str, Any] = {"boundary": boundary, "noise": noise, "valid": args.array(valid)}
    solver = _method(method or "tv", given) if method or given else None

    count = 1 if psfs is None or psfs.ndim == ndim else len(psfs)
    by_channel = count > 1 and (bool(wavelength) or (len(inputs) != count and reading.length(inputs[0], "C") == count))
    if by_channel and reading.length(inputs[0], "C") != count:
        raise ValueError(f"{inputs[0]} does not have {count} channels, one for each wavelength; call them C in --axes")

    def solve(frames: Any, place: Any) -> dict[str, Any]:
        own: Any = psfs[place.channel] if psfs is not None and by_channel else psfs
        if network is None:
            return pj.deblur(
                frames, own, method=solver, calibrate=calibrate, ndim=ndim, voxel=voxel, **options
            )._asdict()
        if na and wavelength and pixel:
            colour = wavelength[place.channel if by_channel else 0]
            own = args.planes([own, pj.microscope_psf(na, colour, pixel, own.shape, charge=1)], "psfs")
        result, second_shot = network.solve(frames, psf=own, **options)
        return result._asdict() | {"second_shot": second_shot}

    shots = 1 if by_channel or generator else count
    Job(solve, replace(reading, shots=shots), not_blank, folder_format=".tif").run(context.params)


def not_blank(frame: Any, about: Any) -> Any:
    if not frame.any():
        raise ValueError("the frame is all zero, so there is nothing to restore")
    return frame


def _method(name: str, settings: dict[str, Any]) -> Any:
    family = {
        "tv": pj.TV,
        "sparse": pj.Sparse,
        "wiener": pj.Wiener,
        "cascaded": pj.CascadedWiener,
        "rl": pj.RichardsonLucy,
    }[name]
    args.exclusive(f"--method {name}", **{key: True for key in settings if not hasattr(family, key)})
    return family(**settings)

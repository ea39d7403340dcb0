from dataclasses import replace
from typing import Annotated, Any, Literal

from typer import Context, Option

import phasejax as pj
from phasejax.cli import arguments as args


def simulate(
    context: Context,
    inputs: args.Inputs,
    output: args.Output,
    dataset: args.Dataset = None,
    axes: args.Axes = None,
    kind: Annotated[Literal["coherent", "incoherent"] | None, Option(help="Default: coherent, or as implied.")] = None,
    generator: args.GeneratorName = None,
    support: args.Support = None,
    detector: args.Detector = "256",
    mask: args.Masks = None,
    phase: args.Phase = None,
    absorption: args.Absorption = 0.0,
    photons: Annotated[float | None, Option(help="Poisson noise: the expected count per shot.")] = None,
    psf: args.Psfs = None,
    noise: Annotated[float, Option(help="Gaussian noise: its standard deviation.")] = 0.0,
    seed: args.Seed = 0,
    figure: args.Figure = True,
    figure_format: args.FigureFormat = "png",
    overwrite: args.Overwrite = False,
) -> None:
    """Simulate the shots of images, by default through the paper's optics or a generator's.

    For diffraction an image becomes a phase object, and a complex array is the field itself.
    """
    import jax
    import numpy as np

    from phasejax.cli.jobs import Job
    from phasejax.cli.train import make_system
    from phasejax.io.stacks import Reading

    system: Any
    if generator:
        args.exclusive("--generator", kind=kind, support=support, phase=phase, absorption=absorption, psf=psf)
        system = pj.load_generator(generator).system
    else:
        system = make_system(
            kind or ("incoherent" if psf else "coherent"), support, detector, None, phase, absorption, psf, None
        )
    if system.kind == "coherent":
        masks = args.masks(mask, system.support)
    else:
        args.exclusive("incoherent imaging", mask=mask)
        psfs = args.psfs(psf) if psf else system.psfs[0]

    def prepare(frame: Any, about: Any) -> Any:
        if system.kind == "incoherent":
            return frame
        return frame if np.iscomplexobj(frame) else np.asarray(system.object(pj.load_images(frame)[0]))

    def solve(objects: Any, place: Any) -> dict[str, Any]:
        shots = pj.diffract(objects, system.shape, masks) if system.kind == "coherent" else pj.blur(objects, psfs)
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), place.serial))
        shots = shots if photons is None else pj.poisson_noise(shots, photons, keys[0])
        return {"intensity": pj.gaussian_noise(shots, noise, keys[1]) if noise else shots}

    def draw(obj: Any, arrays: dict[str, Any], title: str, about: Any) -> Any:
        from phasejax.plot.results import simulation_figure

        return simulation_figure(obj, arrays["intensity"], title)

    def describe(about: Any, arrays: dict[str, Any]) -> Any:
        return about if system.kind == "incoherent" else replace(about, axes=about.axes[:-2], steps={})

    Job(solve, Reading(dataset, axes, product="intensity"), prepare, draw, describe, ".tif").run(context.params)

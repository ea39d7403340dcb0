from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import phasejax as pj
from phasejax.cli import arguments as args


def train(
    kind: Annotated[Literal["coherent", "incoherent"], Argument(help="Diffraction patterns or blurred images.")],
    data: Annotated[list[str], Option(help="A folder of images, an IDX or other stack, or tfds:NAME; or several.")],
    output: Annotated[Path, Option("--output", "-o", help="The run's folder. Repeat the command to resume.")],
    second_shots: Annotated[Path | None, Option(help="Measured second shots, matching --data by name.")] = None,
    start: Annotated[str | None, Option(help='Start from "coherent", "incoherent" or a training folder.')] = None,
    support: args.Support = None,
    detector: args.Detector = "256",
    mask: args.Masks = None,
    phase: args.Phase = None,
    absorption: args.Absorption = 0.0,
    psf: args.Psfs = None,
    pupil: args.Pupil = None,
    architecture: Annotated[Literal["physics", "unet"], Option(help="unet is the paper's.")] = "physics",
    width: Annotated[int | None, Option(help="Channels in the network's first level.")] = None,
    stages: Annotated[int | None, Option(help="How often the physics generator runs its network.")] = None,
    general: Annotated[bool, Option("--general", help="Train for any optics, as the shipped ones were.")] = False,
    epochs: Annotated[int | None, Option(help="Validation and a checkpoint follow each.")] = None,
    passes: Annotated[int | None, Option(help="Passes through the images per epoch.")] = None,
    batch: Annotated[int | None, Option(help="Examples per step, over all devices.")] = None,
    learning_rate: Annotated[float | None, Option(help="The peak rate.")] = None,
    noise: Annotated[tuple[float, float] | None, Option(help="The range of photons, or of the deviation.")] = None,
    limit: Annotated[int | None, Option(help="Use only the first so many images.")] = None,
    dtype: Annotated[Literal["float32", "bfloat16"], Option(help="The network's arithmetic.")] = "float32",
    distributed: Annotated[bool, Option("--distributed", help="Join the other hosts of a Slurm or MPI job.")] = False,
    seed: args.Seed = 0,
) -> None:
    """Train a generator for the paper's optics or your own. --mask gives the shots to generate."""
    if distributed:
        import jax

        jax.distributed.initialize()
    system = make_system(kind, support, detector, mask, phase, absorption, psf, pupil)
    schedule: dict[str, Any] = {"epochs": epochs, "passes": passes, "batch": batch, "learning_rate": learning_rate}
    schedule |= {"stages": stages, "general": general}
    recipe = pj.Recipe(
        architecture=architecture, width=width, noise=noise, limit=limit, seed=seed, dtype=dtype, **schedule
    )
    args.exclusive("several --data", second_shots=len(data) > 1 and second_shots)
    source = data if second_shots is None else pj.Pairs(data[0], second_shots)
    pj.train(source, system, output, recipe, start=args.generator(start, kind) if start else None)
    print(f"the best epoch is in {str(output)!r}")


def make_system(
    kind: str,
    support: str | None,
    detector: str,
    mask: list[str] | None,
    phase: tuple[float, float] | None,
    absorption: float,
    psf: list[str] | None,
    pupil: str | None,
) -> Any:
    if kind == "incoherent":
        args.exclusive("incoherent imaging", support=support, mask=mask, phase=phase, absorption=absorption)
        return pj.incoherent_system(args.psfs(psf), pupil=args.array(pupil), shape=args.size(detector))
    args.exclusive("coherent imaging", psf=psf, pupil=pupil)
    inside = args.support(support or "100")
    values: dict[str, Any] = {"phase": phase} if phase else {}
    return pj.coherent_system(inside, args.size(detector), args.masks(mask, inside), absorption=absorption, **values)

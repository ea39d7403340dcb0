from pathlib import Path
from typing import Annotated

from typer import Option

from phasejax.cli import arguments as args


def demo(
    output: Annotated[Path | None, Option("--output", "-o", help="Default: a new phasejax-demo.png here.")] = None,
    overwrite: args.Overwrite = False,
) -> None:
    """Solve a faulty bench and both kinds of imaging on the shipped samples, print the scores and save a figure."""
    from phasejax.demo.showcase import run
    from phasejax.io.writing import atomic

    target, number = output or Path("phasejax-demo.png"), 1
    while output is None and not overwrite and target.exists():
        target = Path(f"phasejax-demo-{(number := number + 1)}.png")
    with atomic(target, overwrite) as draft:
        scores, figure = run()
        figure.savefig(draft)
    for what, value in scores:
        print(f"{what:<48}{value}")
    print(f"The figure is in {str(target)!r}.")

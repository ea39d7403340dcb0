"""The `phasejax` command: arguments, progress and exit codes. JAX loads only once a command runs."""

import atexit
import gc
import os
import re
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

import platformdirs
import typer

from phasejax.cli import bragg, deblur, demo, retrieve, scans, simulate, train, wavefront
from phasejax.cli.arguments import complain

app = typer.Typer(
    help="From one diffraction pattern or blurred image to the object.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_SOLVERS = (
    retrieve.retrieve,
    bragg.bragg,
    scans.ptychography,
    scans.fourier_ptychography,
    deblur.deblur,
    wavefront.wavefront,
)
for command in (demo.demo, simulate.simulate, train.train, *_SOLVERS):
    app.command()(command)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    """JAX never replaces a compiled program that was cut off on its way to the cache, so that is deleted here."""
    broken = re.match(r"Error reading persistent compilation cache entry for '(\w+)'", str(message))
    if broken is None:
        return complain(f"warning: {message}")
    for entry in Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob(f"{broken[1]}-*-cache"):
        entry.unlink(missing_ok=True)


def main() -> None:
    # With compiled programs kept on disk, only the first run of a command pays for compiling.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", platformdirs.user_cache_dir("phasejax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # Importing and tracing make millions of long-lived objects, which the collector would keep scanning.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Readers also warn of the damage that they raise; one line of ours says it.
    warnings.filterwarnings("ignore", module="astropy|mrcfile|PIL")
    warnings.filterwarnings("ignore", ".*reading array from closed file")  # tifffile reopens those of an OME set
    warnings.showwarning = _show_warning
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that drafts are cleaned up
    try:
        app()
    except (ValueError, OverflowError, OSError, ImportError) as error:
        complain(f"error: {error}")
        sys.exit(1)

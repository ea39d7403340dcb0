import gc
import os
import sys
from pathlib import Path

os.environ.setdefault("JAX_PLATFORMS", "cpu")
# The tests are small, so compiling is most of their time, and unoptimised code compiles many times faster.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0" if os.environ["JAX_PLATFORMS"] == "cpu" else "--xla_gpu_autotune_level=0",
)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the workers share a GPU

import jax
import pytest
from hypothesis import settings

import phasejax as pj
from phasejax.cli import main

settings.register_profile("quick", max_examples=12, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
MAPS = Path("/proc/self/maps")


@pytest.fixture(autouse=True)
def room_to_compile():
    """Each compiled kernel takes memory maps. Linux allows a process 65,530, and XLA crashes at that limit."""
    if MAPS.exists() and MAPS.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder; return its exit code and the lines on stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / ".cache"))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["phasejax", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().err.splitlines()

    return run


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def coherent():
    return pj.load_generator("coherent")


@pytest.fixture(scope="session")
def incoherent():
    return pj.load_generator("incoherent")

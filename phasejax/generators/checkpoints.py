"""Generators on disk: `generator.json` describes one, and an Orbax folder beside it holds its arrays."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import phasejax
from phasejax.generators.base import Generator
from phasejax.generators.coherent import CoherentGenerator
from phasejax.generators.incoherent import IncoherentGenerator
from phasejax.generators.migration import from_version_1
from phasejax.generators.paper import CoherentUNet, IncoherentUNet
from phasejax.generators.systems import CoherentSystem, IncoherentSystem, System
from phasejax.inputs import require

FORMAT_VERSION = 2
MANIFEST = "generator.json"
SHIPPED = Path(__file__).parent / "weights"
GENERATORS: dict[tuple[str, str], type[Generator]] = {
    ("coherent", "physics"): CoherentGenerator,
    ("incoherent", "physics"): IncoherentGenerator,
    ("coherent", "unet"): CoherentUNet,
    ("incoherent", "unet"): IncoherentUNet,
}


def digest(tree: Any) -> str:
    """A SHA-256 of a tree's names, shapes and values."""
    total = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(tree):
        total.update(f"{jax.tree_util.keystr(path)} {np.shape(leaf)}".encode())
        total.update(np.ascontiguousarray(leaf).data)
    return total.hexdigest()


def split_system(system: System) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A system's plain settings, and its arrays."""
    values = {f.name: (f.metadata.get("static"), getattr(system, f.name)) for f in fields(system)}
    return (
        {name: value for name, (static, value) in values.items() if static},
        {name: np.asarray(value) for name, (static, value) in values.items() if not static},
    )


@contextmanager
def plain_name(folder: Path) -> Iterator[Path]:
    """A name for the folder that Orbax, which searches its own path as a pattern, takes literally."""
    if not set(str(folder)) & set("[*?"):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        (alias := Path(scratch, "folder")).symlink_to(folder, target_is_directory=True)
        yield alias


def save_generator(generator: Generator, folder: str | Path) -> None:
    """Write a generator into `folder`, replacing the one there. A kill at any moment leaves one of the two."""
    import orbax.checkpoint as ocp

    folder = Path(folder).absolute()
    settings, optics = split_system(generator.system)
    arrays = {"params": jax.tree.map(np.asarray, generator.params), "optics": optics}
    sha256 = digest(arrays)
    target = _arrays_folder(folder, sha256)
    if not target.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as checkpointer, plain_name(folder) as alias:
            checkpointer.save(alias / target.name, arrays)
    if jax.process_index():
        return
    # Orbax notes the folder's absolute path here, which should not travel with a shared generator.
    for marker in target.glob("commit_success.txt"):
        marker.write_text("")
    manifest = {
        "format_version": FORMAT_VERSION,
        "phasejax": phasejax.__version__,
        "kind": generator.system.kind,
        "optics": settings,
        "architecture": {"name": generator.architecture, "width": generator.width, "stages": generator.stages},
        "noise": generator.noise,
        "sha256": sha256,
        "training": generator.training,
    }
    draft = folder / f"{MANIFEST}.partial"
    draft.write_text(json.dumps(manifest, indent=1) + "\n")
    draft.replace(folder / MANIFEST)
    for old in set(folder.glob("arrays-" + "[0-9a-f]" * 12)) - {target}:
        shutil.rmtree(old)


def load_generator(source: str | Path) -> Generator:
    """Open a shipped generator, "coherent" or "incoherent", or the folder of a trained one."""
    import orbax.checkpoint as ocp

    name = source.removeprefix("shipped:") if isinstance(source, str) else None
    folder = (SHIPPED / name if name in ("coherent", "incoherent") else Path(source)).absolute()
    require(
        source not in ("coherent", "incoherent") or not Path(source, MANIFEST).exists(),
        f'{source} is both a shipped generator and a folder here; say "shipped:{source}" or "./{source}"',
    )
    require(
        (folder / MANIFEST).is_file(),
        f'{source} is not a generator: it has no {MANIFEST}; give "coherent", "incoherent" or a training folder',
    )
    try:
        manifest = json.loads((folder / MANIFEST).read_text())
        if (version := manifest["format_version"]) in (1, FORMAT_VERSION):
            with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as checkpointer, plain_name(folder) as alias:
                arrays = checkpointer.restore(_arrays_folder(alias, manifest["sha256"]))
            require(digest(arrays) == manifest["sha256"], "its arrays do not match their checksum")
            return _assemble(manifest, arrays)
    except Exception as error:  # Orbax reports damage with many types, plain Exception among them
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        raise ValueError(f"the checkpoint {source} is damaged ({cause}); restore it or train again") from error
    raise ValueError(
        f"the checkpoint {source} has format version {version}, past this phasejax's {FORMAT_VERSION}; upgrade it"
    )


def _arrays_folder(folder: Path, sha256: str) -> Path:
    return folder / f"arrays-{sha256[:12]}"


def _assemble(manifest: dict[str, Any], arrays: dict[str, Any]) -> Generator:
    optics = jax.tree.map(jnp.asarray, arrays["optics"])
    settings: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in manifest["optics"].items()}
    system = (CoherentSystem if manifest["kind"] == "coherent" else IncoherentSystem)(**settings, **optics)
    architecture, params = manifest["architecture"], arrays["params"]
    stages, params = (
        from_version_1(manifest, params) if manifest["format_version"] == 1 else (architecture["stages"], params)
    )
    return GENERATORS[manifest["kind"], architecture["name"]](
        system,
        jax.tree.map(jnp.asarray, params),
        architecture["width"],
        tuple(manifest["noise"]),
        stages,
        manifest["training"].get("recipe", {}).get("general", False),
        record=json.dumps(manifest["training"]),
    )

"""A crystal in the formats of three-dimensional viewers."""

from pathlib import Path
from typing import Any

import numpy as np

from phasejax.inputs import require
from phasejax.io.stored import require_extra
from phasejax.io.writing import atomic, check_target


def check_export(path: Path, overwrite: bool) -> None:
    require(path.suffix in (".vti", ".mrc"), f"{path}: use .vti for ParaView or .mrc for ChimeraX")
    check_target(path, overwrite)


def export(path: str | Path, crystal: Any, *, overwrite: bool = False) -> None:
    """Write a `Crystal` for a viewer: all of it as .vti in nanometres, or its density as .mrc in ångströms."""
    from pyevtk.hl import imageToVTK

    check_export(path := Path(path), overwrite)
    with atomic(path, overwrite) as draft:
        if path.suffix == ".mrc":
            require_extra("mrcfile", "formats").write(draft, crystal.density, voxel_size=10 * float(crystal.voxel))
        else:
            fields = {
                name: np.asfortranarray(getattr(crystal, name).T) for name in ("density", "displacement", "strain")
            }
            imageToVTK(str(draft.with_suffix("")), spacing=(float(crystal.voxel),) * 3, pointData=fields)

"""Generators and training folders of format version 1, in today's terms."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from phasejax.generators.learned import RATIOS, Learned

_PIXELS = 4  # in a patch


def from_version_1(manifest: dict[str, Any], params: dict[str, Any]) -> tuple[int, dict[str, Any]]:
    """The number of stages, and the weights."""
    if manifest["architecture"]["name"] == "unet":
        return 1, params
    if manifest["kind"] == "coherent":
        return 4, params
    # Its six inputs as mixes of today's: the middle filter's estimate, the other two less that, the noise, the wraps.
    mixes = np.zeros((Learned.inputs, 6), np.float32)
    mixes[[2, 1, 2, 3, 2, 4, 8, 9], [0, 1, 1, 2, 2, 3, 4, 5]] = 0.2, 1, -1, 1, -1, 1, 1, 1
    first, last = (np.asarray(params[name]["kernel"]) for name in ("Dense_0", "Dense_5"))
    first = (mixes @ first.reshape(_PIXELS, 6, -1)).reshape(_PIXELS * Learned.inputs, -1)
    last = np.pad(last[..., None], ((0, 0), (0, 0), (0, Learned.outputs - 1))).reshape(len(last), -1)
    # Its filters took the noise over the error to be (15, 100, 600) * level^2 * frequency^2.4.
    sizes = np.log(np.array([15, 100, 600]) / 20 / 4**2.4) - RATIOS
    filters = np.concatenate([sizes, np.ones(3), np.full(3, 1.9)], dtype=np.float32)
    return 1, params | {"Dense_0": {"kernel": first}, "Dense_5": {"kernel": last}, "filters": filters}


def has_other_lessons(folder: Path) -> bool:
    """Whether a run's checkpoint is from before today's lessons. It then goes on from its best weights."""
    manifest = json.loads((folder / "generator.json").read_text())
    return manifest["format_version"] == 1 and manifest["architecture"]["name"] == "physics"


def rescored(history: list[dict[str, float]], best: float) -> list[dict[str, float]]:
    """With its losses on the scale on which the lowest is `best`."""
    factor = best / min(epoch["loss"] for epoch in history)
    return [epoch | {"loss": factor * epoch["loss"]} for epoch in history]

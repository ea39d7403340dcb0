"""The real images that ship with the package; see `samples/README.md` for their sources."""

from pathlib import Path

import numpy as np

from phasejax.io.reading import read


def sample(name: str) -> np.ndarray:
    """Grey values in [0, 1]: "garments", eight Fashion-MNIST test images (8, 28, 28), or "photograph" (256, 256)."""
    if name not in ("garments", "photograph"):
        raise ValueError(f'name must be "garments" or "photograph", found {name!r}')
    image = read(Path(__file__).parents[1] / "samples" / f"{name}.png") / np.float32(255)
    return image.reshape(-1, 28, 28) if name == "garments" else image

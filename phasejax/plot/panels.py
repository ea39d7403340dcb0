"""The pieces of a figure."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from phasejax.io.stored import METRES

Panel = Callable[[Axes], Any]
_LARGEST = 1024  # pixels a side that a panel can show


def grid(rows: int, columns: int, title: str | None = None) -> tuple[Figure, Any]:
    """A figure of equal panels, and its axes (rows, columns)."""
    figure = Figure(figsize=(2.9 * columns, 3.75 * rows + 0.2), layout="constrained")
    if title:
        figure.suptitle(title, parse_math=False)
    return figure, figure.subplots(rows, columns, squeeze=False)


def show(axes: Axes, image: Any, title: str, **style: Any) -> Any:
    """Draw a grey or colour image."""
    values = np.asarray(image)
    step = -(-max(values.shape[:2]) // _LARGEST)
    values = values[::step, ::step]
    if values.ndim == 3:
        values = np.clip(values[..., :3] / (style.pop("vmax", None) or np.nanmax(values[..., :3]) or 1), 0, 1)
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, fontsize=10, parse_math=False)
    style.setdefault("cmap", "gray")
    style.setdefault("extent", (0, np.shape(image)[1], np.shape(image)[0], 0))
    return axes.imshow(values, **style)


def show_pattern(axes: Axes, intensity: Any, title: str) -> None:
    """Draw a diffraction pattern as magnitude^0.1, with unmeasured pixels left blank."""
    show(axes, np.maximum(np.asarray(intensity), 0) ** 0.05, title, cmap="magma")


def phase_of(obj: Any, reference: Any = 1.0) -> np.ndarray:
    """The phase, with the global phase that best matches a reference, and NaN where there is no light."""
    field = np.asarray(obj)
    turned = field * np.exp(-1j * np.angle((field * np.conj(reference)).sum()))
    return np.where(np.abs(field) > 0.05 * np.abs(field).max(), np.angle(turned), np.nan)


def show_with_bar(axes: Axes, image: Any, title: str, **style: Any) -> None:
    """`show`, with a colour bar if the image is grey."""
    drawn = show(axes, image, title, **style)
    if np.ndim(image) == 2:
        ticks = MaxNLocator(2 if len(image) > 1.4 * np.shape(image)[1] else 4)  # a tall panel has a short bar
        axes.figure.colorbar(drawn, cax=axes.inset_axes((0, -0.08, 1, 0.05)), orientation="horizontal", ticks=ticks)


def scale_bar(axes: Axes, pixel: float | None, unit: str) -> None:
    """A round length of about a fifth of the panel's width, in the handiest unit."""
    (left, right), pixel, unit = axes.get_xlim(), pixel or 1.0, unit if pixel else "pixels"
    length = (right - left) / 4 * pixel
    if unit in METRES:
        handy = next((name for name in ("m", "mm", "µm") if length * METRES[unit] >= METRES[name]), "nm")
        length, pixel, unit = length * METRES[unit] / METRES[handy], pixel * METRES[unit] / METRES[handy], handy
    decade = 10 ** math.floor(math.log10(length))
    length = max(factor * decade for factor in (1, 2, 5) if factor * decade <= length * 1.001)
    axes.plot([0.05, 0.05 + length / pixel / (right - left)], [0.05, 0.05], "C1", linewidth=3, transform=axes.transAxes)
    axes.text(0.05, 0.08, f"{length:g} {unit}", color="C1", transform=axes.transAxes, parse_math=False)

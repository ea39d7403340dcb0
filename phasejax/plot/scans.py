"""Panels of what ptychography finds besides the object."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from phasejax.plot.panels import Panel, phase_of, show_with_bar


def instrument_panels(fitted: dict[str, Any]) -> list[Panel]:
    """None, unless the result is of a scan or of tilted light."""

    def corrections(axes: Axes) -> None:
        (rows, columns), (down, right) = fitted["positions"].T, fitted["corrections"].T
        axes.quiver(columns, rows, right, down, angles="xy", scale_units="xy", scale=0.2)
        _as_image(axes, "positions' corrections, times 5")

    def lamps(axes: Axes) -> None:
        rows, columns = fitted["directions"].T
        axes.scatter(columns, rows, s=15 * fitted["brightness"])
        _as_image(axes, "lamps: sines and brightness")

    if "probe" in fitted:
        light = np.sum(np.abs(fitted["probe"]) ** 2, 0)
        return [partial(show_with_bar, image=np.sqrt(light), title="probe", cmap="magma"), corrections]
    if "pupil" in fitted:
        return [partial(show_with_bar, image=phase_of(fitted["pupil"]), title="pupil (rad)", cmap="RdBu_r"), lamps]
    return []


def _as_image(axes: Axes, title: str) -> None:
    axes.set(aspect="equal", yinverted=True)
    axes.set_title(title, fontsize=10)

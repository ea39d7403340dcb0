"""Panels of volumes: sections through them, and the surface of a crystal."""

from functools import partial
from typing import Any

import matplotlib
import numpy as np
import scipy
from matplotlib.axes import Axes

from phasejax.optics.unwrapping import unwrap_phase
from phasejax.plot.panels import Panel, scale_bar, show, show_with_bar
from phasejax.tasks.crystal import SURFACE

_VIEW = 160  # samples along each side of the cube in which a surface is looked at


def solid_panels(obj: np.ndarray, crystal: Any) -> tuple[list[Panel], list[Panel]]:
    """Sections of the density and the surface, and sections of the strain or else the phase."""
    if crystal is None:
        places = np.argwhere(np.abs(obj) > 0.05 * np.abs(obj).max())
        obj = obj[tuple(map(slice, np.maximum(places.min(0) - 3, 0), places.max(0) + 4))]
        density = np.abs(obj) / np.quantile(np.abs(obj)[np.abs(obj) > 0.2 * np.abs(obj).max()], 0.75)
        shade = np.where(density > SURFACE, unwrap_phase(obj, 3), np.nan)
        shade, name, voxel, planes = shade - np.nanmean(shade), "phase (rad)", None, ("axis 0", "axis 1", "axis 2")
    else:
        density, shade, name = crystal.density, 1e4 * crystal.strain, "strain (1e-4)"
        voxel, planes = float(crystal.voxel), ("z", "y", "x")
    middle = np.rint(scipy.ndimage.center_of_mass(density**2)).astype(int)
    reach, side = np.nanquantile(np.abs(shade), 0.98) + 1e-9, max(density.shape)

    def section(axes: Axes, values: np.ndarray, axis: int, title: str, **style: Any) -> None:
        plane = np.take(values, middle[axis], axis)
        widths = [((side - n) // 2, (side - n + 1) // 2) for n in plane.shape]
        plane = np.pad(plane, widths, constant_values=plane[0, 0])[:: 1 if crystal is None else -1]
        show_with_bar(axes, plane, f"{title} across {planes[axis]}", **style)
        scale_bar(axes, voxel, "nm")

    style = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
    return (
        [partial(section, values=density, axis=axis, title="density", vmin=0, vmax=1.3) for axis in range(3)]
        + [lambda axes: show(axes, _surface(density, np.nan_to_num(shade) / reach), f"surface, by {name.split()[0]}")],
        [partial(section, values=shade, axis=axis, title=name, **style) for axis in range(3)],
    )


def _surface(density: np.ndarray, shade: np.ndarray) -> np.ndarray:
    """A colour picture of where the density first passes the surface's, seen from above one corner."""
    turn = scipy.spatial.transform.Rotation.from_euler("yz", [35, -30], degrees=True).as_matrix()
    turn *= [1, -1, -1] * np.array(1.2 * max(density.shape) / _VIEW)  # rows run downwards, and we look along the beam
    offset = np.array(density.shape) / 2 - turn @ np.full(3, _VIEW / 2)
    solid, colour = (scipy.ndimage.affine_transform(a, turn, offset, (_VIEW,) * 3, order=1) for a in (density, shade))
    solid = scipy.ndimage.gaussian_filter(solid, 1.5)
    hit = ((solid > SURFACE).argmax(0), *np.indices((_VIEW, _VIEW)))
    normals = np.stack([slope[hit] for slope in np.gradient(solid)], -1)
    light = np.clip(normals @ [0.8, 0.5, 0.33] / (np.linalg.norm(normals, axis=-1) + 1e-9), 0, 1)
    picture = matplotlib.colormaps["RdBu_r"](colour[np.minimum(hit[0] + 3, _VIEW - 1), *hit[1:]] / 2 + 0.5)[..., :3]
    return np.where((solid > SURFACE).any(0)[..., None], picture * (0.2 + 0.75 * light[..., None]), 1)


def stack_panels(
    obj: np.ndarray, name: str, place: tuple[int, int], stretch: float, pixel: Any, unit: str
) -> list[Panel]:
    """The plane and the row at `place`, and the brightest value along the depth."""
    views = {
        f"plane {place[0]}": obj[place[0]],
        f"row {place[1]} in depth": obj[:, place[1]],
        "projection": np.fmax.reduce(obj),
    }
    low, high = np.nanquantile(obj[place[0]], 0.001), np.nanquantile(views["projection"], 0.998)

    def panel(axes: Axes, image: np.ndarray, title: str) -> None:
        show_with_bar(axes, image, f"{name}, {title}", vmin=low, vmax=high, aspect=stretch if "row" in title else 1)
        scale_bar(axes, pixel, unit)

    return [partial(panel, image=image, title=title) for title, image in views.items()]

"""A figure of any result, on which a failure looks like one."""

from functools import partial
from typing import Any

import numpy as np
import scipy
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from phasejax.core.result import describe
from phasejax.inputs import is_colour, require
from phasejax.optics.unwrapping import unwrap_phase
from phasejax.plot.panels import Panel, grid, phase_of, scale_bar, show, show_pattern, show_with_bar
from phasejax.plot.scans import instrument_panels
from phasejax.plot.volumes import solid_panels, stack_panels


def draw(
    result: Any,
    measured: Any = None,
    *,
    pixel: float | None = None,
    unit: str = "",
    title: str = "",
    crystal: Any = None,
) -> Figure:
    """A figure of a result, or of a batch's first item; `savefig` writes it as PNG, PDF or SVG.

    Args:
        result: From any solver, or from `load`. A volume is shown in sections.
        measured: The frames that it came from, to show beside it.
        pixel: The size of the object's pixel, for the scale bar. Default: `result.pixel_size`, or else pixels.
        unit: That of the pixel's size, such as "um".
        title: Goes before the verdict.
        crystal: From `measure_crystal`, to show in place of the object.
    """
    import jax

    first = (0,) * np.ndim(result.residual)
    result = jax.tree.map(lambda values: np.asarray(values)[first], result)
    measured = None if measured is None else np.asarray(measured)[first]
    images = [leaf for leaf in jax.tree.leaves(result.object) if np.ndim(leaf) >= 2]
    require(bool(images), "the result holds no image to draw")
    obj, known = images[0], getattr(result, "pixel_size", None)
    pixel = pixel or (None if known is None else float(known[-1]))
    if obj.ndim == 3 and np.iscomplexobj(obj):
        solid, shaded = solid_panels(obj, crystal)
        return _laid_out(solid + shaded + _evidence(result)[-1:], result, title)
    if obj.ndim == 3 and not is_colour(obj.shape):
        return _stack_figure(measured, result._replace(object=obj), title, pixel, unit)
    figure = retrieval_figure if np.iscomplexobj(obj) else deblurring_figure
    return figure(measured, result._replace(object=obj), title, pixel, unit)


def _laid_out(panels: list[Panel], result: Any, title: str) -> Figure:
    rows = 1 + (len(panels) > 4)
    figure, axes = grid(rows, -(-len(panels) // rows), ": ".join(filter(None, (title, verdict(result)))))
    for panel, place in zip([*panels, Axes.set_axis_off], axes.flat, strict=False):
        panel(place)
    figure.supxlabel(describe(result.instrument or {}), fontsize=9, wrap=True)
    return figure


def verdict(result: Any) -> str:
    """One line on how well a single result fits its data."""
    failed = ", ".join(result.checks.advice) if result.checks else "misfit"
    check = "consistent" if result.consistent else f"NOT CONSISTENT ({failed})"
    return f"residual {float(result.residual):.3g}, noise {float(result.noise):.3g}: {check}"


def retrieval_figure(measured: Any, result: Any, title: str, pixel: float | None = None, unit: str = "") -> Figure:
    """One item's pattern, modulus and phase."""
    obj = np.asarray(result.object)
    if result.support is not None and result.support.shape == obj.shape:  # zoom in on what was found
        spans = [np.flatnonzero(np.any(result.support, axis)) for axis in (1, 0)]
        obj = obj[tuple(slice(max(span[0] - 4, 0), span[-1] + 5) for span in spans)]
    phase = unwrap_phase(obj)
    lit = np.sort(phase[np.abs(obj) >= 0.3 * np.abs(obj).max()])  # the dim rim's phase is noise
    spared = min(len(lit) // 500, 20)  # few, since a hologram's sample may be a speck in its frame
    low, high = lit[spared], lit[-1 - spared]

    def modulus(axes: Axes) -> None:
        show_with_bar(axes, np.abs(obj), "modulus", vmin=0)
        scale_bar(axes, pixel, unit)

    shots: Any = [] if measured is None else np.reshape(measured, (-1, *np.shape(measured)[-2:]))
    shots = shots[[np.nansum(shots, (1, 2)).argmax()]] if len(shots) > 8 else shots[:1]  # of a scan, the brightest
    patterns: list[Panel] = [partial(show_pattern, intensity=shot, title="pattern") for shot in shots]
    delay = partial(show_with_bar, image=phase, title="phase (rad)", cmap="viridis", vmin=low, vmax=high)
    fitted, evidence = instrument_panels(result.instrument or {}), _evidence(result)
    return _laid_out([*patterns, modulus, delay, *fitted, *evidence], result, title)


def deblurring_figure(measured: Any, result: Any, title: str, pixel: float | None = None, unit: str = "") -> Figure:
    """One item before and after on one scale, whole and around its busiest place."""
    obj = np.asarray(result.object)
    has_shot = measured is not None and np.shape(measured)[-obj.ndim :] == obj.shape
    views = ({"measured": np.reshape(measured, (-1, *obj.shape))[0]} if has_shot else {}) | {"object": obj}
    low, high = np.nanquantile(obj[:: 1 + len(obj) // 1024], [0.001, 0.999])
    zoom = _busiest_square(obj)

    def panel(axes: Axes, image: np.ndarray, title: str) -> None:
        show_with_bar(axes, image, title, vmin=low, vmax=high)
        scale_bar(axes, pixel, unit)

    whole: list[Panel] = [partial(panel, image=image, title=name) for name, image in views.items()]
    zoomed: list[Panel] = [partial(panel, image=image[zoom], title=f"{name}, zoomed") for name, image in views.items()]
    evidence = _evidence(result)
    return _laid_out(whole + evidence[:1] + zoomed + evidence[1:], result, title)


def _busiest_square(image: np.ndarray) -> tuple[slice, ...]:
    """Around the most edges. Two box filters make a peak, where one would leave a lone spot anywhere in the square."""
    side = max(min(image.shape[:2]) // 4, 4) if min(image.shape[:2]) < 400 else 100
    edges = np.abs(np.diff(image, axis=0)).reshape(len(image) - 1, image.shape[1], -1).sum(2)
    nearby = scipy.ndimage.uniform_filter(scipy.ndimage.uniform_filter(np.nan_to_num(edges), side // 2), side // 2)
    centre = np.array(np.unravel_index(nearby.argmax(), nearby.shape))
    corner = np.maximum(np.minimum(centre - side // 2, np.array(image.shape[:2]) - side), 0)
    return tuple(slice(first, first + side) for first in corner)


def _stack_figure(measured: Any, result: Any, title: str, pixel: float | None, unit: str) -> Figure:
    """Before and after, through a bright plane away from the ends, and its brightest row."""
    obj, sides = result.object, result.pixel_size
    place = (
        (depth := int((obj.sum((1, 2)) * np.hanning(len(obj) + 2)[1:-1] ** 0.1).argmax())),
        int(obj[depth].sum(1).argmax()),
    )
    views = {} if measured is None else {"measured": np.reshape(measured, (-1, *obj.shape))[0]}
    stretch = 1.0 if sides is None else float(sides[0] / sides[2])
    rows = (stack_panels(stack, name, place, stretch, pixel, unit) for name, stack in (views | {"object": obj}).items())
    return _laid_out([panel for row in rows for panel in row], result, title)


def _evidence(result: Any) -> list[Panel]:
    def misfit(axes: Axes) -> None:
        level = np.sqrt(result.misfit_map) * result.residual / np.hypot(result.noise, 1e-3)
        show_with_bar(axes, level, "misfit over noise", cmap="inferno", vmin=0, vmax=4)

    def aberration(axes: Axes) -> None:
        phase = np.where(result.phase != 0, result.phase, np.nan)
        phase, reach = phase[np.ix_(*(np.isfinite(phase).any(axis) for axis in (1, 0)))], np.abs(result.phase).max()
        show_with_bar(axes, phase, "aberration (rad)", cmap="RdBu_r", vmin=-reach, vmax=reach)

    def convergence(axes: Axes) -> None:
        axes.semilogy(result.history[np.isfinite(result.history)])
        axes.yaxis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter())  # mathtext loads slowly
        axes.set(title="convergence", xlabel="iteration", ylabel="residual")

    def agreement(axes: Axes) -> None:
        for name in ("prtf", "frc"):
            if (curve := getattr(result, name)) is not None:
                axes.plot(np.linspace(0, 0.5, len(curve)), curve, label=name.upper())
        axes.legend()
        figures = {"agreement {:.3f}": result.agreement, "resolution {:.3g} px": result.resolution}
        axes.set_title(", ".join(text.format(v) for text, v in figures.items() if v is not None), fontsize=10)
        axes.set(xlabel="cycles per pixel", ylim=(0, 1.05))

    panels = {"misfit_map": misfit, "phase": aberration, "history": convergence, "frc": agreement}
    return [panel for name, panel in panels.items() if getattr(result, name, None) is not None]


def simulation_figure(obj: Any, shots: Any, title: str) -> Figure:
    """An object and its first few shots."""
    coherent = np.iscomplexobj(obj)
    shots = np.reshape(shots, (-1, *(np.shape(shots)[-2:] if coherent else np.shape(obj))))[:4]
    figure, [axes] = grid(1, 1 + len(shots), title)
    show(axes[0], phase_of(obj) if coherent else obj, "object's phase" if coherent else "object")
    for number, shot in enumerate(shots, 1):
        (show_pattern if coherent else show)(axes[number], shot, f"shot {number}")
    return figure

"""Figures. Each function returns a Matplotlib figure and touches no global state."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from phasejax.core.result import describe
from phasejax.optics.unwrapping import unwrap_phase

_LARGEST = 1024  # pixels a side that a panel can show


def grid(rows: int, columns: int, title: str | None = None) -> tuple[Figure, Any]:
    """A figure of equal panels, and its axes (rows, columns)."""
    figure = Figure(figsize=(2.9 * columns, 3.35 * rows + 0.2), layout="constrained")
    if title:
        figure.suptitle(title, parse_math=False)
    return figure, figure.subplots(rows, columns, squeeze=False)


def show(axes: Axes, image: Any, title: str, **style: Any) -> Any:
    """Draw a grey or colour image."""
    values = np.asarray(image)
    step = -(-max(values.shape[:2]) // _LARGEST)
    values = values[::step, ::step]
    if values.ndim == 3:
        values = np.clip(values[..., :3] / (values[..., :3].max() or 1), 0, 1)
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, fontsize=10, parse_math=False)
    style.setdefault("cmap", "gray")
    return axes.imshow(values, **style)


def show_pattern(axes: Axes, intensity: Any, title: str) -> None:
    """Draw a diffraction pattern as magnitude^0.1, with unmeasured pixels left blank."""
    show(axes, np.maximum(np.asarray(intensity), 0) ** 0.05, title, cmap="magma")


def phase_of(obj: Any, reference: Any = 1.0) -> np.ndarray:
    """The phase, with the global phase that best matches a reference, and NaN where there is no light."""
    field = np.asarray(obj)
    turned = field * np.exp(-1j * np.angle((field * np.conj(reference)).sum()))
    return np.where(np.abs(field) > 0.05 * np.abs(field).max(), np.angle(turned), np.nan)


def verdict(result: Any) -> str:
    """One line on how well a single result fits its data."""
    check = "consistent" if result.consistent else f"NOT CONSISTENT ({', '.join(result.checks.advice)})"
    return f"residual {float(result.residual):.3g}, noise {float(result.noise):.3g}: {check}"


def retrieval_figure(intensity: Any, result: Any, title: str) -> Figure:
    """One item's pattern, modulus and phase, and its convergence and PRTF where they were recorded."""
    curves = [name for name in ("history", "prtf") if getattr(result, name) is not None]
    figure, [axes] = grid(1, 3 + len(curves), f"{title}: {verdict(result)}")
    obj = np.asarray(result.object)
    if result.support is not None:  # zoom in on what was found
        spans = [np.flatnonzero(np.any(result.support, axis)) for axis in (1, 0)]
        obj = obj[tuple(slice(max(span[0] - 4, 0), span[-1] + 5) for span in spans)]
    figure.supxlabel(describe(result.instrument or {}), fontsize=9, wrap=True)
    show_pattern(axes[0], np.reshape(intensity, (-1, *np.shape(intensity)[-2:]))[0], "pattern")
    show(axes[1], np.abs(obj), "modulus", vmin=0)
    figure.colorbar(show(axes[2], unwrap_phase(obj), "phase (rad)", cmap="viridis"), shrink=0.7)
    for panel, name in zip(axes[3:], curves, strict=True):
        if name == "history":
            panel.semilogy(result.history)
            panel.yaxis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter())  # mathtext loads slowly
            panel.set(title="convergence", xlabel="iteration", ylabel="residual")
        else:
            frequency = np.linspace(0, 0.5, len(result.prtf))
            panel.plot(frequency, result.prtf, frequency, result.frc)
            panel.legend(["PRTF", "FRC"])
            panel.set(title=f"agreement {float(result.agreement):.3f}", xlabel="cycles per pixel", ylim=(0, 1.05))
    return figure


def deblurring_figure(shots: Any, result: Any, title: str, phase: Any = None) -> Figure:
    """One item's first two shots, its object, and its wavefront if one was sensed."""
    shots = np.reshape(shots, (-1, *np.shape(result.object)))[:2]
    sensed = phase is not None
    figure, [axes] = grid(1, len(shots) + 1 + sensed, f"{title}: {verdict(result)}")
    for number, shot in enumerate(shots):
        show(axes[number], shot, f"shot {number + 1}")
    show(axes[len(shots)], result.object, "object")
    if sensed:
        phase = np.where(phase != 0, phase, np.nan)
        phase = phase[np.ix_(*(np.isfinite(phase).any(axis) for axis in (1, 0)))]
        figure.colorbar(show(axes[-1], phase, "aberration (rad)", cmap="RdBu_r"), shrink=0.7)
    return figure


def simulation_figure(obj: Any, shots: Any, title: str) -> Figure:
    """An object and its first few shots."""
    coherent = np.iscomplexobj(obj)
    shots = np.reshape(shots, (-1, *(np.shape(shots)[-2:] if coherent else np.shape(obj))))[:4]
    figure, [axes] = grid(1, 1 + len(shots), title)
    show(axes[0], phase_of(obj) if coherent else obj, "object's phase" if coherent else "object")
    for number, shot in enumerate(shots, 1):
        (show_pattern if coherent else show)(axes[number], shot, f"shot {number}")
    return figure

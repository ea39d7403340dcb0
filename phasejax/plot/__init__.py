"""Figures. Each function returns a Matplotlib figure and touches no global state."""

from phasejax.plot.panels import grid, phase_of, scale_bar, show, show_pattern, show_with_bar
from phasejax.plot.results import deblurring_figure, retrieval_figure, verdict

__all__ = [
    "deblurring_figure",
    "grid",
    "phase_of",
    "retrieval_figure",
    "scale_bar",
    "show",
    "show_pattern",
    "show_with_bar",
    "verdict",
]

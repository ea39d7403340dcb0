"""What CXI 1.6 and NeXus say about the arrays of an HDF5 file."""

import math
import posixpath
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from phasejax.io.stored import METRES, Stored

_CXI_BAD, _NEXUS_BAD = 0x1F, 0xFFFF  # the bits of a mask that rule a pixel out
_PLANCK_TIMES_C = 1.98644586e-25  # joule metres


def text_of(value: Any) -> str:
    value = np.ravel(value)[0]
    return value.decode() if isinstance(value, bytes) else str(value)


def _default_of(node: Any, depth: int = 8) -> str:
    """The path down NeXus's chain of defaults, to a signal if the chain is whole."""
    step = node.attrs.get("default", node.attrs.get("signal"))
    child = node.get(text_of(step)) if depth and step is not None and hasattr(node, "keys") else None
    return "" if child is None else posixpath.join(text_of(step), _default_of(child, depth - 1)).rstrip("/")


def main_name(file: Any, found: Mapping[str, Stored]) -> str:
    """The file's default, or else its one data group of CXI or NeXus; empty if there is none."""
    if (default := _default_of(file)) in found:
        return default
    groups = {posixpath.dirname(name) for name in found} - {""}
    signals = {f"{group}/{text_of(file[group].attrs['signal'])}" for group in groups if "signal" in file[group].attrs}
    standard = [name for name in found if name in signals or re.fullmatch(r"entry(_\d+)?/data(_\d+)?/data", name)]
    return standard[0] if len(standard) == 1 else ""


class Members:
    """The datasets that describe one array: beside it, beside what it links to, and in its instrument."""

    def __init__(self, file: Any, name: str) -> None:
        self.file, self.cxi = file, "cxi_version" in file
        group, entry, link = posixpath.dirname(name), name.partition("/")[0], file.get(name, getlink=True)
        home = posixpath.dirname(posixpath.join(group, link.path)) if hasattr(link, "path") else group
        of_cxi = f"{home}/detector_1", f"{entry}/instrument_1/source_1", f"{entry}/sample_1/geometry_1"
        of_nexus = f"{entry}/instrument/detector", f"{entry}/instrument/beam"
        self.groups = group, home, *(of_cxi if self.cxi else of_nexus)

    def get(self, key: str) -> Any:
        return next((node for group in self.groups if hasattr(node := self.file.get(f"{group}/{key}"), "shape")), None)

    def text(self, key: str) -> str:
        return "" if (node := self.get(key)) is None else text_of(node[()])

    def quantity(self, key: str, units: Mapping[str, float], default: str) -> float:
        """Zero unless it is one number in a known unit. Only CXI has default units."""
        if (node := self.get(key)) is None or node.size != 1:
            return 0.0
        return float(np.ravel(node)[0]) * units.get(text_of(node.attrs.get("units", default * self.cxi)), 0.0)

    def describe(self, stored: Stored) -> Stored:
        mask, bits = (self.get("mask"), _CXI_BAD) if self.cxi else (self.get("pixel_mask"), _NEXUS_BAD)
        if mask is not None and mask.shape in (stored.shape, stored.shape[-2:]):
            stored = stored.described(bad=lambda at: mask[at[: mask.ndim - 2] or ...].astype(np.uint32) & bits != 0)
        if self.cxi:
            stored = stored.described(layout=self._layout(), positions=self._positions(math.prod(stored.shape[:-2])))
        return stored.described(geometry=self._geometry())

    def _positions(self, count: int) -> np.ndarray | None:
        """A translation (x, y, z) moves the sample, and the detector's rows and columns run against y and x."""
        node = self.get("translation")
        if node is None or node.shape not in ((count, 3), (3, count)):
            return None
        table = node[()] if node.shape[1] == 3 else node[()].T
        return table[:, [1, 0]] * METRES.get(text_of(node.attrs.get("units", "m")), np.nan)

    def _geometry(self) -> dict[str, float]:
        energy = self.quantity("energy", {"J": 1.0, "eV": 1.602176634e-19, "keV": 1.602176634e-16}, "J")
        lengths = {
            "wavelength": _PLANCK_TIMES_C / energy if energy else self.quantity("incident_wavelength", METRES, "m"),
            "distance": self.quantity("distance", METRES, "m") or self.quantity("detector_distance", METRES, "m"),
            "pixel": self.quantity("x_pixel_size", METRES, "m"),
        }
        return lengths if min(lengths.values()) > 0 else {}

    def _layout(self) -> dict[str, Any]:
        corner, centre = self.text("is_fft_shifted") in ("1", "True"), self.get("image_center")
        layout: dict[str, Any] = {"corner": corner, "amplitude": self.text("data_type") == "unphased amplitude"}
        if centre is not None and not corner:
            layout["centre"] = float(centre[1]) - 0.5, float(centre[0]) - 0.5  # (x, y) from the first pixel's corner
        return layout

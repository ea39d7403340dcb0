"""Ptychography: the object, the probe and the positions from a scan of overlapping diffraction patterns."""

from functools import partial
from typing import Any

import numpy as np
import scipy
from jax.typing import ArrayLike

from phasejax.calibration import probes
from phasejax.calibration.lanes import margin, rounded_up
from phasejax.calibration.scan_checks import area_each, redundancy, with_resolution
from phasejax.calibration.scans import Setting, as_points, solve_scan
from phasejax.calibration.trials import AXES, FEW
from phasejax.core.result import Result, map_misfit
from phasejax.detector.frames import check_patterns
from phasejax.detector.scans import Frames
from phasejax.inputs import Shape, as_stack, require
from phasejax.methods.pie import PIE
from phasejax.models.scan import Scan
from phasejax.optics.propagation import Planes, free_space

_WIDEST = 16384  # pixels a side of the object


def ptychography(
    patterns: ArrayLike,
    positions: ArrayLike,
    probe: ArrayLike | None = None,
    *,
    valid: ArrayLike | None = None,
    near: Planes | None = None,
    modes: int = 3,
    method: PIE | list[PIE] | None = None,
) -> Result:
    """Recover an object from a scan, with the probe, the positions, the exposures and the stray light.

    The order and signs of the positions' axes are tried. The result's `object` has a mean modulus of 1 and no mean
    tilt within its `support`, the part that was well lit. Its `probe` has the patterns' counts.

    Args:
        patterns: Intensities (N, h, w). In the far field, zero frequency is at index n // 2.
        positions: The (row, column) of the probe on the object, (N, 2), in the object's pixels and from any origin.
        probe: A guess (h, w), or of several modes (M, h, w), centred and on any scale. Default: from the patterns.
        valid: False where a pixel is unmeasured: (h, w) or (N, h, w). NaN and a detector's flags also mark them.
        near: The camera's one distance, for the near field. Default: the far field.
        modes: How many incoherent modes the probe has, at least.
        method: Such as `PIE(50, positions=False)`. Naming one also skips the halves that give `resolution`.
    """
    frames = Frames(patterns, valid, "patterns", partial(np.fft.ifftshift, axes=(1, 2)) if near is None else np.asarray)
    points, shape = as_points(positions, "positions", len(frames)), frames.shape
    require(isinstance(modes, int | np.integer) and 1 <= modes <= 16, f"modes must be from 1 to 16, found {modes!r}")
    check_patterns(frames.mean, centred=near is None)
    transfer = None if near is None else _near_field(near, frames)
    given: Any = None if probe is None else _as_probe(probe, shape)
    _check_steps(points, shape, given)

    power = frames.mean.mean() * (1 if near is None else shape[0] * shape[1])
    if given is not None:
        given = given * np.sqrt(power) / np.linalg.norm(given)
        first = probes.defocused(given[0], (1 / 24,) * (near is None))
    elif transfer is None:
        first = probes.from_far_field(frames.mean)
    else:
        first = scipy.fft.ifft2(scipy.fft.fft2(_filled(frames)) * transfer.conj())[None]
    first *= np.sqrt(power) / np.linalg.norm(first, axis=(1, 2), keepdims=True)
    leeway = max(min(shape) / 8, 8)

    def lay(layouts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        corners = layouts - layouts.min(1, keepdims=True) + margin(leeway)
        return np.ones(rounded_up(corners.max((0, 1)) + shape + margin(leeway) + 1), np.complex64), corners

    def complete(best: np.ndarray) -> np.ndarray:
        keeps = given is not None and (len(given) > 1 or not np.ravel([method or PIE()])[0].probe)
        return probes.with_modes(given if keeps else best, modes)

    # With no guess, the far field cannot tell negated positions from the twins of object and probe.
    layouts = points @ AXES[: 4 if given is None and near is None else 8].mT
    optics = partial(Scan, leeway=leeway, transfer=transfer)
    setting = Setting(layouts, lay, _neighbours(frames, points), first[:, None], complete, optics, np.ones(len(frames)))
    found, result, _, halves = solve_scan(frames, setting, method)

    support = _well_lit(found)
    if method is None:
        inner = _box(found.positions + np.array(shape) // 2)
        smooth = (
            np.exp(1j * np.angle(scipy.ndimage.gaussian_filter(found.object, 6))) * np.abs(found.object[support]).mean()
        )
        result = with_resolution(result, *(half[inner] for half in halves(smooth)))
    moved = found.positions - points @ result.instrument.get("axes", AXES[0]).T
    return _presented(result, found, (moved - moved.mean(0)).astype(found.positions.dtype), support, frames, near)


def _as_probe(probe: ArrayLike, shape: Shape) -> np.ndarray:
    modes = np.asarray(as_stack(probe, "probe")[0], complex)
    require(modes.shape[1:] == shape, f"probe has shape {np.shape(probe)}, but the patterns are {shape}")
    require(len(modes) <= 16 and modes[0].any(), "probe must have at most 16 modes, and light in the first")
    return modes


def _check_steps(points: np.ndarray, shape: Shape, probe: np.ndarray | None) -> None:
    span, step, unit = np.ptp(points, axis=0).max(), np.sqrt(area_each(points)), "; are they in the object's pixels?"
    require(span >= 2, f"the positions span only {span:.3g} pixels{unit}")
    require(
        step < max(shape) / 2 and (probe is None or redundancy(points, probe) >= 0.5),
        f"too little overlap: the positions are about {step:.3g} pixels apart, more than the probe is wide{unit}",
    )
    require(span <= _WIDEST, f"the positions span {span:.3g} pixels, and the limit is {_WIDEST}; split the scan")


def _near_field(near: Planes, frames: Frames) -> Any:
    """The transfer function. Where the beam is wider than the camera, the rim that it cannot predict is left out."""
    require(
        isinstance(near, Planes) and np.size(near.distances) == 1, f"near must be Planes of one distance, found {near}"
    )
    [distance] = np.asarray(near.in_plane_wave())
    transfer = np.asarray(free_space(frames.shape, distance, near.wavelength, near.pixel, fresnel=False, limit=False))
    reach = float(near.fringe()) ** 2 / 2
    require(
        reach <= min(frames.shape),
        f"the distance is too long for the near field: the finest detail spreads {reach:.0f} pixels, beyond frames of "
        f"{frames.shape}; check the units, or leave out `near` for the far field",
    )
    mean = frames.mean
    if np.mean([mean[[0, -1]].mean(), mean[:, [0, -1]].mean()]) > 0.1 * mean.mean():
        rim = int(min(np.ceil(reach), min(frames.shape) / 6))
        inner = np.pad(np.ones(np.array(frames.shape) - 2 * rim, bool), rim)
        frames.valid = (
            np.broadcast_to(inner, frames.values.shape) if frames.valid is None else (frames.valid != 0) & inner
        )
    return transfer


def _filled(frames: Frames) -> np.ndarray:
    measured = np.isfinite(frames.sample).any(0)
    return np.sqrt(np.where(measured, frames.mean, frames.mean[measured].mean()))


def _neighbours(frames: Frames, points: np.ndarray) -> np.ndarray:
    """A few patterns that lie together, about as far apart along both axes, where the object has contrast."""
    pitch = max(np.sqrt(area_each(points)) * 0.7, min(frames.shape) / 32)
    thinned = np.unique(np.rint(points / pitch), axis=0, return_index=True)[1]
    thinned = thinned if len(thinned) >= FEW else np.arange(len(points))
    roots = np.sqrt(np.fmax(frames.sample / frames.unit, 0)).reshape(len(frames.sample), -1)
    roots /= np.linalg.norm(roots, axis=1, keepdims=True) + 1e-30
    contrast, places = roots.any(1) * (1 - roots @ roots.mean(0)), points[frames.sampled]
    around = scipy.spatial.KDTree(places).query(places, 4)[1]
    middle = places[around[np.median(contrast[around], 1).argmax()]].mean(0)
    return thinned[np.argsort(np.hypot(*(points[thinned] - middle).T))[:FEW]]


def _well_lit(found: Any) -> np.ndarray:
    visits = np.zeros(found.object.shape, np.float32)
    np.add.at(visits, tuple(np.rint(found.positions).astype(int).T), 1)
    light = scipy.signal.fftconvolve(visits, np.sum(np.abs(found.probe) ** 2, 0))[: len(visits), : visits.shape[1]]
    return light > 0.2 * np.average(light, weights=np.abs(light))


def _box(centres: np.ndarray) -> tuple[slice, ...]:
    """The box of the probe's centres, at least 16 pixels wide."""
    middle, reach = (centres.min(0) + centres.max(0)) / 2, np.maximum(np.ptp(centres, axis=0) / 2, 8)
    return tuple(map(slice, (middle - reach).astype(int), (middle + reach).astype(int)))


def _presented(
    result: Any, found: Any, corrections: np.ndarray, support: np.ndarray, frames: Frames, near: Planes | None
) -> Result:
    """The object with the scale, phase and tilt that the data leave free taken out of it, and given to the probe."""
    lit, shape = found.object * support, np.array(frames.shape)
    tilt = np.angle([np.vdot(lit[:-1], lit[1:]), np.vdot(lit[:, :-1], lit[:, 1:])])

    def ramp(shape: Any) -> np.ndarray:
        return np.outer(*(np.exp(1j * slope * np.arange(n)) for slope, n in zip(tilt, shape, strict=True)))

    obj = found.object / ramp(lit.shape)
    scale = np.abs(obj[support]).mean() * np.exp(1j * np.angle(obj[support].sum()))
    probe = (
        probes.orthogonal(found.probe)
        * ramp(shape)
        * scale
        * np.sqrt(frames.unit * (shape.prod() if near is None else 1))
    )
    first = np.floor(found.positions.min(0)).astype(int)
    box = tuple(map(slice, first, np.ceil(found.positions.max(0)).astype(int) + shape))
    centred: Any = np.fft.fftshift if near is None else np.asarray
    instrument = {
        "probe": probe.astype(lit.dtype),
        "positions": (found.positions - first + shape // 2).astype(found.positions.dtype),
        "corrections": corrections,
        "exposure": found.exposure**2,
        "background": centred(np.maximum(found.background * frames.unit - frames.pedestal, 0)),
    }
    return result._replace(
        object=(obj / scale)[box].astype(lit.dtype),
        support=support[box],
        instrument=(result.instrument or {}) | instrument,
        misfit_map=map_misfit(centred(result.misfit_map)),
        pixel_size=None
        if near is None
        else np.full(2, near.pixel / np.ravel(near.magnification(np.ravel(near.distances)))[0]),
    )

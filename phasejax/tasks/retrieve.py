"""`retrieve`: check the input, choose a plan, and run it on every item and start."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from phasejax.backend.batching import split_key
from phasejax.backend.subsets import is_readable
from phasejax.calibration.holograms import retrieve_in_wave
from phasejax.calibration.levels import retrieve_in_levels
from phasejax.calibration.retrieval import Item, Job, retrieve_items
from phasejax.calibration.schedules import choose_schedule
from phasejax.core.method import Method
from phasejax.core.result import Result
from phasejax.detector.frames import check_patterns, is_lit_beyond, mark_unmeasured
from phasejax.inputs import (
    Sizes,
    as_frames,
    as_key,
    as_ndim,
    is_concrete,
    last_axes,
    require,
    require_numbers,
    with_shot_axis,
)
from phasejax.methods.plans import choose_plan
from phasejax.optics.propagation import Planes
from phasejax.priors.constraints import Constraint, Support
from phasejax.tasks.diffract import Optics, make_model

MAX_STARTS = 4096
MAX_VOXELS = 512**3
_EDGE_SHOWS = 2.5  # pixels of fringe. With less, the light beyond a hologram neither shows nor matters


def retrieve(
    intensity: ArrayLike,
    support: ArrayLike | None = None,
    masks: Optics = None,
    *,
    valid: ArrayLike | None = None,
    method: Method | Sequence[Method] | None = None,
    key: Array | int | None = None,
    constraint: Constraint | None = None,
    starts: int | None = None,
    initial: ArrayLike | None = None,
    history: bool | int = False,
    ndim: int = 2,
    calibrate: bool = True,
    wavelength: float | None = None,
    distance: float | None = None,
    pixel: float | None = None,
) -> Result:
    """Recover a complex object from the intensity of one or several diffraction patterns.

    Args:
        intensity: Centred frames (..., H, W) in any unit, or (..., K, H, W) for K masks or planes.
        support: Non-zero where the object may be, on the object's own grid. Without it the masks'
            grid serves, if that is smaller than the detector; otherwise the support is found.
        masks: The illumination of each shot, as given to `diffract`, or `Planes`.
        valid: True where a pixel was measured. NaN also marks an unmeasured pixel, as do a masked array,
            an integer dtype's maximum, and -1 in a frame with no other negative value.
        method: A method or a list of them, run as given. The default adapts to the problem and stops
            when it is done; for gradients, give methods of fixed length.
        key: The seed of the random starts.
        constraint: What else is known about the object.
        starts: How many starts to run, rank and average. A given method defaults to one.
        initial: A first guess (..., h, w), on the scale of the result.
        history: Record the residual after each iteration, which can double the time. With a number, one
            residual stands for so many iterations.
        ndim: 3 takes the last three axes for a volume. A 3-D support says so too.
        calibrate: Where the plain model does not explain far-field data, the default method fits the
            instrument too, and reports it in `result.instrument`.
        wavelength, distance, pixel: In one unit, the last two the detector's. They give `result.pixel_size`.

    Examples:
        >>> from phasejax import diffract, object_error, vortex
        >>> truth = np.exp(1j * np.random.default_rng(0).random((16, 16)))
        >>> masks = np.stack([np.ones((16, 16)), vortex((16, 16), centre=(7.5, 7.5))])
        >>> result = retrieve(diffract(truth, (40, 40), masks), np.ones((16, 16)), masks)
        >>> bool(result.consistent), bool(object_error(result.object, truth) < 0.01)
        (True, True)
    """
    ndim = as_ndim(3 if support is not None and np.ndim(support) == 3 else ndim)
    require(
        ndim == 2 or math.prod(np.shape(intensity)[-3:]) <= MAX_VOXELS,
        f"a volume of {np.shape(intensity)[-3:]} is past the limit of 512x512x512 voxels; crop or bin it",
    )
    frames = mark_unmeasured(intensity, valid, ndim)
    detector = frames.shape[-ndim:]
    spacing = _pixel_size(masks, detector, wavelength, distance, pixel)
    inside, finds_support = _choose_support(support, masks, detector)
    model, shots, has_axis = make_model(masks, inside.shape, detector)
    frames = with_shot_axis(frames, "intensity", shots, has_axis, ndim)
    near_field, batch = isinstance(masks, Planes), frames.shape[: -ndim - 1]
    smooth = not near_field and _is_smooth(masks, ndim)
    check_patterns(frames.squeeze(len(batch)) if shots == 1 else frames, centred=smooth, ndim=ndim)
    require(
        finds_support or near_field or 2 * inside.sum() <= shots * math.prod(detector),
        f"support is too large for the sampling: {shots} shot(s) of {detector} can determine at most "
        f"{shots * math.prod(detector) // 2} object pixels; tighten it, or bin less",
    )
    constraint, lit = constraint or Constraint(), None
    if isinstance(masks, Planes) and all(m <= n for m, n in zip(inside.shape, detector, strict=True)):
        lit = is_lit_beyond(frames) & (masks.fringe() > _EDGE_SHOWS)
        if method is None and is_readable(frames, masks, inside) and np.any(lit):
            require(lit, "some holograms are lit up to their edges and some are dark there; solve them apart")
            require(
                constraint.is_free and initial is None and starts in (None, 1),
                "holograms in a wide wave are fitted from empty space, and take no constraint, initial or starts",
            )
            planes = masks if calibrate else masks._replace(doubt=0.0)
            return retrieve_in_wave(frames, planes, None if support is None else inside)
    plan = choose_plan(method, model, shots, constraint, finds_support)
    starts = starts if starts is not None else plan.starts if initial is None else 1
    require(1 <= starts <= MAX_STARTS, f"starts must be from 1 to {MAX_STARTS}, found {starts}")
    recentres = finds_support and masks is None and initial is None  # nothing else fixes the object's position
    calibrates = calibrate and method is None and not near_field
    schedule = choose_schedule(shots, constraint, finds_support) if calibrates else None
    prior, plan = Support(inside, constraint), plan.replace(starts=starts, record=int(history))
    job = Job(plan, model, prior, method is None, recentres, schedule)

    guess = None
    if initial is not None:
        guess = as_frames(initial, "initial", ndim=ndim)
        require(guess.shape[-ndim:] == inside.shape, f"initial has shape {guess.shape}, but the grid is {inside.shape}")
        guess = jnp.broadcast_to(guess, batch + inside.shape)
    items = Item(frames, guess, split_key(as_key(key), batch))
    in_levels = ndim == 3 and recentres and method is None and is_readable(frames, items.key, constraint)
    outcome = (retrieve_in_levels if in_levels else retrieve_items)(job, items)
    if lit is not None and outcome.checks is not None:
        outcome.checks["surround"] = ~lit
        outcome = outcome._replace(consistent=outcome.checks.passed)
    return outcome if spacing is None else outcome._replace(pixel_size=jnp.broadcast_to(spacing, (*batch, ndim)))


def _pixel_size(masks: Optics, detector: Sizes, *lengths: float | None) -> Array | None:
    """From the wavelength, the distance and the detector's pixel."""
    given = [length for length in lengths if length is not None]
    if isinstance(masks, Planes):
        require(not given, "Planes holds the wavelength, distances and pixel of holograms; give them only there")
        return jnp.asarray(masks.pixel, float) / jnp.ravel(masks.magnification(jnp.asarray(masks.distances)))
    if not given:
        return None
    require(len(given) == 3 and len(detector) == 2, "a pixel size needs wavelength, distance and pixel, and ndim=2")
    require_numbers(given)
    require(jnp.array(given) > 0, f"wavelength, distance and pixel must be positive, found {given}")
    return given[0] * given[1] / given[2] / jnp.array(detector)


def _choose_support(support: ArrayLike | None, masks: Optics, detector: Sizes) -> tuple[Any, bool]:
    """The support, and whether it is only the grid on which to find one."""
    ndim = len(detector)
    if support is None:
        grid = detector if masks is None or isinstance(masks, Planes) else as_frames(masks, "masks").shape[-ndim:]
        return np.ones(grid, bool), grid == detector and not isinstance(masks, Planes)
    inside = as_frames(support, "support") != 0
    require(inside.ndim == ndim, f"support must be {ndim}-D, found shape {inside.shape}; use jax.vmap for one per item")
    require(inside.any(), "support is empty: it must be non-zero where the object may be")
    return inside, False


def _is_smooth(masks: Any, ndim: int) -> bool:
    """Whether the masks leave the light near the axis; rougher ones may rightly throw it into the corners."""
    if masks is None or not is_concrete(masks):
        return masks is None
    values, axes = np.asarray(masks, np.complex64), last_axes(ndim)
    steps = sum((np.abs(np.diff(values, axis=axis)) ** 2).sum(axes) for axis in axes)
    return bool(np.all(steps <= (np.abs(values) ** 2).sum(axes)))

"""A volume of unknown shape, from coarse to fine. The object is held in a box, to which the transforms are pruned.

Two searches run apart on a few of the pattern's voxels, for which the object is about ten wide. Each is then refined
on all of them. They share nothing but the data, so their agreement is evidence at every frequency.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from phasejax.backend.batching import split_key
from phasejax.backend.cores import CORES
from phasejax.backend.tiles import stack_results
from phasejax.calibration.retrieval import Item, Job, calibrated, solve_plainly
from phasejax.calibration.schedules import refinement
from phasejax.core.result import Result
from phasejax.detector.response import Response
from phasejax.inputs import Sizes, as_key
from phasejax.methods.plans import DETAIL, FINE_WRAP
from phasejax.methods.projections import ER
from phasejax.models.bench import Setting, tilt
from phasejax.models.diffraction import FarField
from phasejax.optics.grids import outer, resize_canvas
from phasejax.priors.constraints import Support

# These were chosen on simulated crystals.
_EDGE = 0.015  # of the autocorrelation's peak, where it is taken to end
_OVERSAMPLING = 2.4  # at least, of that extent
_SIZE, _NARROW = 32, 7  # voxels of the coarse pattern, and half as many again for an object narrower than this
_BOX_STEP = 16  # so that like objects share their compiled programs


def retrieve_in_levels(job: Job, items: Item) -> Result:
    """Item by item, as each has a box of its own. The results are on the detector's grid."""
    batch = items.key.shape[:-1]
    results = [_retrieve(job, jax.tree.map(lambda a, i=i: np.asarray(a)[i], items)) for i in np.ndindex(batch)]
    return stack_results(results, batch)


def _retrieve(job: Job, item: Item) -> Result:
    detector = np.array(item.frames.shape[1:])
    steps, sizes, box = _coarse_grid(item.frames[0])
    lines = (n // 2 + step * (np.arange(m) - m // 2) for n, step, m in zip(detector, steps, sizes, strict=True))
    few = Item(np.stack([item.frames[:, *np.ix_(*lines)]] * 2), None, split_key(as_key(item.key), (2,)))
    found, span = _search(_within(job, box, sizes), few)
    if np.any((span >= box) & (box < sizes)):  # the box was in its way
        found, span = _search(_within(job, sizes, sizes), few)

    zoom = detector / (steps * sizes)
    box = np.minimum(_BOX_STEP * np.ceil(((span + 1) * zoom + 2) / _BOX_STEP).astype(int), detector)
    result = _refine(_within(job, box, detector), item, _enlarged(found, steps, zoom, box, detector))
    return _on_grid(result, _sizes(detector))


def _coarse_grid(pattern: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Along each axis: the step between the voxels that are taken, their number, and the object's box."""
    detector, extent = np.array(pattern.shape), _extent(pattern)
    steps = np.maximum(detector / (_OVERSAMPLING * extent), 1).astype(int)
    sizes = np.minimum(np.where(_SIZE * steps * extent < _NARROW * detector, _SIZE * 3 // 2, _SIZE), detector // steps)
    return steps, sizes, np.where(_OVERSAMPLING * extent <= detector, sizes * 5 // 8, sizes)


def _extent(pattern: np.ndarray) -> np.ndarray:
    """The object's length along each axis, which is how far its autocorrelation reaches."""
    faded = np.fmax(pattern / np.nanmax(pattern), 0) * outer(np.hanning(n + 2)[1:-1].astype("f") for n in pattern.shape)
    lags = np.abs(scipy.fft.ifftn(faded, workers=CORES))
    lags.flat[0] = np.partition(lags, -2, None)[-2]  # without the spike of a flat background
    profiles = [np.moveaxis(lags, axis, 0).max((1, 2)) - np.median(lags) for axis in range(3)]
    return np.array([max((profile > _EDGE * profile.max()).sum() // 2, 2) for profile in profiles])


def _within(job: Job, box: np.ndarray, detector: np.ndarray) -> Job:
    model = FarField(jnp.ones((1, *box), np.float32), _sizes(detector))
    return job.replace(model=model, support=Support(jnp.ones(box, bool), job.support.constraint))


def _search(job: Job, pair: Item) -> tuple[Setting, np.ndarray]:
    """What each of the two found, and the sides of the smallest centred box that holds both."""
    job = job.replace(plan=job.plan.replace(record=0), schedule=job.schedule and job.schedule.replace(starts=4))
    result = solve_plainly(job, pair)
    response = jax.tree.map(lambda a: np.stack([a] * 2), Response.ideal(1, 3, pair.frames.dtype))
    if job.schedule is not None:
        result, response, *_ = calibrated(job, pair, result)
    middle = np.full((2, 1, 3), pair.frames.shape[2:], pair.frames.dtype) // 2
    offsets = (result.instrument or {}).get("centre", middle) - middle
    places = zip(np.nonzero(np.any(result.support, 0)), result.support.shape[1:], strict=True)
    span = np.array([2 * np.abs(indices - n // 2).max(initial=0) + 1 for indices, n in places])
    return jax.device_get(Setting(result.object, offsets, response)), span


def _enlarged(found: Any, steps: np.ndarray, zoom: np.ndarray, box: np.ndarray, detector: np.ndarray) -> Setting:
    """The same for the whole detector. Both get one offset, and their objects the tilt that makes up for it."""
    (objects, offsets, response), real = found, found.offsets.dtype
    for factor, n in zip(zoom, box, strict=True):
        lags = (np.arange(n) - n // 2) / factor - (np.arange(objects.shape[1]) - objects.shape[1] // 2)[:, None]
        objects = np.tensordot(objects, np.sinc(lags).astype(real), (1, 0))
    offsets = offsets * steps.astype(real)
    tilts = np.stack([tilt(_sizes(box), _sizes(detector), own[0]) for own in offsets - offsets.mean(0)])
    response = response._replace(blur=response.blur * (steps**2).astype(real))
    gain = math.sqrt(steps.prod() / zoom.prod())
    return Setting(gain * objects * tilts, jnp.stack([offsets.mean(0)] * 2), response)


def _refine(job: Job, item: Item, coarse: Setting) -> Result:
    item, record = item._replace(guess=coarse.object), job.plan.record
    if job.schedule is None:
        return solve_plainly(job.replace(plan=DETAIL.replace(record=record)), item)
    # Always calibrated: most voxels hold only noise, which hides a fault, and calls for the fit's smoothing.
    job = job.replace(
        plan=DETAIL.replace(openings=(ER(0, shrinkwrap=FINE_WRAP),), finish=(), record=record),
        schedule=refinement(coarse),
    )
    return calibrated(job, item, solve_plainly(job, item)._replace(left=np.array(1))).result


def _on_grid(result: Any, detector: Sizes) -> Result:
    """Out of its box."""
    rings = np.arange(min(detector) // 2 + 1) * min(result.object.shape) / min(detector)
    prtf, frc = (np.interp(rings, np.arange(len(c)), c).astype(c.dtype) for c in (result.prtf, result.frc))
    obj, support = (resize_canvas(a, detector) for a in (result.object, result.support))
    fitted = result.instrument and result.instrument | {"support": support}
    return result._replace(object=obj, support=support, prtf=prtf, frc=frc, instrument=fitted)


def _sizes(values: np.ndarray) -> Sizes:
    return tuple(values.tolist())

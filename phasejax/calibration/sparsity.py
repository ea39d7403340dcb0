"""The default for blurred images: total variation, unless sparse sources predict held-out pixels better."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.backend.batching import map_items
from phasejax.backend.subsets import update_where
from phasejax.backend.tiles import needs_tiles
from phasejax.calibration.restoration import Findings, Job, examine, pose, restore, solve, tidy
from phasejax.core.result import Result
from phasejax.core.verdict import Checks, Fit
from phasejax.detector.camera import Camera
from phasejax.detector.images import MISFIT_FLOOR, NOISE_MARGIN
from phasejax.methods.sparse import Sparse
from phasejax.optics.grids import abs2
from phasejax.optics.imaging import smooth
from phasejax.priors.background import slow_part

_PATCH = {2: 256, 3: 96}  # the side of the part on which priors are tried, by the number of axes
_PEAKED = 16.0  # peaks this many times as high as the dips are deep may be sources; few photographs have them
_HELD_OUT = 0.125
_WIDTHS = np.array([0.0, 0.5, 0.7, 1.0], np.float32)  # of the sources, in pixels
_USUAL = 2  # the index of the width that stands unless another is clearly better
_CLEARLY = 2.0  # standard errors
_FINE = 3e-4  # of the range: no prior is credited with predicting better than this
_SPARSE_FLOOR = 0.02  # the misfit that so few steps leave around very bright sources
_CAP = 25.0  # variances


class Outcome(NamedTuple):
    """`corner` places the patch that is tried. The `width` of the sources is negative if they are not chosen."""

    result: Result
    findings: Findings
    psfs: Array
    doubts_psf: Array
    corner: Array
    peaked: Array
    width: Array

    @property
    def instrument(self) -> dict[str, Any]:
        return self.result.instrument or {}

    def reporting(self, fitted: dict[str, Any]) -> "Outcome":
        return self._replace(result=self.result._replace(instrument=self.instrument | fitted))


def restore_smoothly(job: Job, frames: Array) -> Outcome:
    findings, tidied = examine(job, frames)
    result, bad = restore(job, findings, frames, tidied)
    corner, peaked, fitted = _assess(findings, tidied.frames[0])
    fitted |= {"bad_pixels": bad, "sparse": jnp.array(False)}
    result = _checked(result._replace(instrument=fitted | (result.instrument or {})), findings)
    doubts = ~(findings.statistics.is_noiseless | _is_drawn(findings)) & (
        peaked | ~findings.statistics.suits_psf(strict=True)
    )
    return Outcome(result, findings, job.psfs, doubts, corner, peaked, -jnp.ones((), frames.dtype))


def _checked(result: Result, findings: Findings, floor: float = MISFIT_FLOOR) -> Result:
    misfit = Fit(result.residual, result.noise).within(NOISE_MARGIN, floor)
    checks = Checks(misfit=misfit, spectrum=findings.statistics.suits_psf() | _is_drawn(findings))
    return result._replace(checks=checks, consistent=checks.passed)


def _is_drawn(findings: Findings) -> Array:
    """Half of the frame is exactly flat, so its spectrum is that of a few shapes and says nothing of the PSF."""
    return (findings.camera.middle - findings.camera.base < 1e-5 * findings.statistics.unit).all()


def prefer_sparse(job: Job, frames: Array, outcome: Outcome, pixels: int) -> Result:
    """For a batch of outcomes: try sources where the frames are peaked, and use them where they win."""
    outcome = update_where(outcome.peaked, _choose, job, frames, outcome, pixels)
    return update_where(outcome.width >= 0, _restore_sparsely, job, frames, outcome, pixels).result


@jax.jit
def _assess(findings: Findings, frame: Array) -> tuple[Array, Array, dict[str, Array]]:
    corner = _busiest(frame)
    level = smooth(patch_of(frame[None], corner)[0] / findings.statistics.unit, 1.0)
    height, even = lax.stop_gradient(level), jnp.ones_like(level)

    def levelled(_: int, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        height = pair[0] - slow_part(jnp.minimum(pair[0], 3 * pair[1]), even, level.shape, 96)
        return height, jnp.sqrt(abs2(jnp.minimum(height, 0)).mean())

    height, dips = lax.fori_loop(0, 3, levelled, (height, jnp.full((), np.inf, height.dtype)))
    return corner, height.max() > _PEAKED * dips + 1e-4, _camera_report(findings.camera, findings.camera.base, 0.0)


def _busiest(frame: Array) -> Array:
    """The corner of the patch around the block that varies most."""
    side = _PATCH[frame.ndim]
    counts = [max(2 * n // side, 1) if n > side else 1 for n in frame.shape]
    sizes = np.array(frame.shape) // counts
    blocks = frame[tuple(map(slice, sizes * counts))].reshape(*np.ravel([counts, sizes], "F"))
    spread = (blocks / jnp.abs(frame).max()).var(tuple(range(1, blocks.ndim, 2)))
    return jnp.maximum(jnp.stack(jnp.unravel_index(spread.argmax(), counts)) * sizes + (sizes - side) // 2, 0)


def patch_of(frames: Array, corner: Array) -> Array:
    side = _PATCH[frames.ndim - 1]
    return lax.dynamic_slice(frames, (0, *corner), (len(frames), *(min(n, side) for n in frames.shape[1:])))


def _camera_report(camera: Camera, background: Array, skew: Array | float) -> dict[str, Array]:
    """Photons skew the background's noise and read-out does not, which tells the offset from the background."""
    gain, variance = camera.growth * camera.noise * camera.noise, abs2(camera.deviation(background) / camera.noise)
    photons = jnp.where(
        gain > 0, jnp.clip(skew * variance**1.5 / (camera.growth * camera.noise + 1e-12), 0, variance), 0
    )
    offset = background - jnp.where(gain > 0, photons / camera.growth, 0)
    read_noise = camera.noise * jnp.sqrt(variance - photons)
    return {"gain": gain, "offset": offset, "read_noise": read_noise, "background": background - offset}


def _sparse_job(job: Job, findings: Findings, width: Any) -> tuple[Job, Findings]:
    """Bright sources hide their noise from the spectrum, so it is at least the camera's."""
    statistics, camera = findings
    own = camera.deviation(camera.typical) / statistics.unit
    noise = jnp.maximum(statistics.noise, own) if job.noise is None else statistics.noise
    return job.replace(methods=(Sparse(width),)), findings._replace(statistics=statistics._replace(noise=noise))


def _choose(job: Job, frames: Array, outcome: Outcome) -> Outcome:
    shared = lax.stop_gradient(
        (job.replace(periodic=False, psfs=outcome.psfs), outcome.findings, patch_of(frames, outcome.corner))
    )
    predictions = map_items(_predict_sparsely, shared, _WIDTHS.astype(frames.dtype), 8 * shared[2].size)
    return _with_winner(*shared, predictions, outcome)


def _held_out(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).random(shape) < _HELD_OUT


def _predict(job: Job, findings: Findings, patch: Array) -> Array:
    """The shots, in the input's unit, as a fit to all but the held-out pixels makes them."""
    tidied, statistics = tidy(job, findings.camera, patch), findings.statistics
    problem, glare = pose(job, findings, tidied._replace(valid=tidied.valid & ~_held_out(patch.shape)))
    shots = problem.data.crop(problem.model.image(solve(job, problem, glare)[1]))
    return (shots.T * statistics.exposure * statistics.unit).T


def _predict_sparsely(shared: tuple[Job, Findings, Array], width: Array) -> Array:
    return _predict(*_sparse_job(*shared[:2], width), shared[2])


@jax.jit
def _with_winner(job: Job, findings: Findings, patch: Array, sparse: Array, outcome: Outcome) -> Outcome:
    tidied = tidy(job, findings.camera, patch)
    patch = jnp.where(tidied.valid, patch, np.nan)
    noise = jnp.maximum(jax.vmap(Camera.deviation)(findings.camera, sparse[0]), _FINE * jnp.ptp(tidied.calm))

    def surprises(predicted: Array) -> Array:
        squares = jnp.where(jnp.isnan(patch) | tidied.glare, 0, abs2((predicted - patch) / noise))[
            _held_out(patch.shape)
        ]
        return _CAP * jnp.log1p(squares / _CAP)

    change = jax.vmap(surprises)(sparse) - surprises(sparse[_USUAL])
    best = (change.sum(1) + _CLEARLY * change.std(1) * change.shape[1] ** 0.5).argmin()
    wins = surprises(sparse[best]).sum() < surprises(_predict(job, findings, patch)).sum()

    camera, predicted = jax.vmap(Camera.of)(patch, sparse[best]), sparse[best]
    camera = camera._replace(ceiling=findings.camera.ceiling)
    fitted = jax.vmap(_flat_report)(camera, patch, predicted) | {"sparse": wins}
    outcome = outcome.reporting({name: jnp.where(wins, new, outcome.instrument[name]) for name, new in fitted.items()})
    width = jnp.where(wins, jnp.asarray(_WIDTHS, patch.dtype)[best], -1)
    return outcome._replace(findings=outcome.findings._replace(camera=camera), width=width)


def _flat_report(camera: Camera, frame: Array, predicted: Array) -> dict[str, Array]:
    """From the darker half of the frame."""
    flat = (predicted <= camera.middle) & ~jnp.isnan(frame)
    left = jnp.where(flat, frame - predicted, 0) / camera.noise
    left = jnp.where(jnp.abs(left) < 8, left - left.sum() / flat.sum(), 0)
    skew = jnp.mean(left**3, where=flat) / (jnp.mean(left**2, where=flat) + 1e-6) ** 1.5
    return _camera_report(camera, jnp.mean(predicted, where=flat), skew)


def _restore_sparsely(job: Job, frames: Array, outcome: Outcome) -> Outcome:
    restored = restore if needs_tiles(frames.shape) else _restore_at_once
    result = restored(*_sparse_job(job.replace(psfs=outcome.psfs), outcome.findings, outcome.width), frames)[0]
    result = _checked(result._replace(instrument=outcome.instrument), outcome.findings, _SPARSE_FLOOR)
    return outcome._replace(result=result)


_restore_at_once = jax.jit(restore)

"""The default for blurred images: total variation, unless sparse sources predict held-out pixels better."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.backend.batching import map_items
from phasejax.backend.subsets import update_where
from phasejax.backend.tiles import compiled_unless_tiled
from phasejax.calibration.restoration import Findings, Job, examine, pose, restore, solve, tidy
from phasejax.core.result import Result
from phasejax.core.verdict import Checks, Fit
from phasejax.detector.camera import Camera
from phasejax.detector.images import MISFIT_FLOOR, NOISE_MARGIN
from phasejax.detector.patches import busiest_corner, patch_of
from phasejax.methods.lucy import background_of
from phasejax.methods.sparse import Sparse
from phasejax.optics.grids import abs2
from phasejax.optics.imaging import smooth
from phasejax.priors.background import slow_part

_PEAKED = 16.0  # peaks this many times as high as the dips are deep may be sources; few photographs have them
_HELD_OUT = 0.125
_WIDTHS = np.array([0.0, 0.5, 0.7, 1.0], np.float32)  # of the sources, in pixels
_USUAL = 2  # the index of the width that stands unless another is clearly better
_CLEARLY = 2.0  # standard errors
_FINE = 3e-4  # of the range: no prior is credited with predicting better than this
_SPARSE_FLOOR = 0.02  # the misfit that so few steps leave around very bright sources
_STACK_FLOOR = 0.05  # and that a stack keeps, from its still fewer steps and the haze beyond its PSF
_CAP = 25.0  # variances


class Diagnosis(NamedTuple):
    """`corner` places the patch that is tried. The `width` of the sources is negative if they are not chosen."""

    findings: Findings
    psfs: Array
    instrument: dict[str, Any]
    doubts_psf: Array
    corner: Array
    peaked: Array
    width: Array

    def reporting(self, fitted: dict[str, Any]) -> "Diagnosis":
        return self._replace(instrument=self.instrument | fitted)


@compiled_unless_tiled
def diagnose(job: Job, frames: Array) -> Diagnosis:
    findings, tidied = examine(job, frames)
    corner, peaked, fitted = _assess(findings, tidied.frames[0])
    statistics, fitted = findings.statistics, fitted | {"sparse": jnp.array(False)}
    doubts = ~(statistics.is_noiseless | _is_drawn(findings)) & (peaked | ~statistics.suits_psf(strict=True))
    return Diagnosis(findings, job.psfs, fitted, doubts, corner, peaked, -jnp.ones((), frames.dtype))


@compiled_unless_tiled
def restore_volume(job: Job, frames: Array) -> Result:
    """A stack is taken to be of fluorescence, so no prior is chosen."""
    findings, tidied = examine(job, frames)
    result, bad = restore(job, findings := _with_cameras_noise(job, findings), frames, tidied)
    return _judged(result, findings, {"background": background_of(findings.camera), "bad_pixels": bad}, _STACK_FLOOR)


def choose_prior(job: Job, frames: Array, diagnosis: Diagnosis, pixels: int) -> Diagnosis:
    """For a batch: try sources where the frames are peaked. Only the first of the job's methods is their rival."""
    return update_where(diagnosis.peaked, _choose, job.replace(methods=job.methods[:1]), frames, diagnosis, pixels)


@compiled_unless_tiled
def restore_smoothly(job: Job, frames: Array, diagnosis: Diagnosis) -> Result:
    return _restored(job, diagnosis.findings, frames, diagnosis, MISFIT_FLOOR)


@compiled_unless_tiled
def restore_sparsely(job: Job, frames: Array, diagnosis: Diagnosis) -> Result:
    return _restored(*_sparse_job(job, diagnosis.findings, diagnosis.width), frames, diagnosis, _SPARSE_FLOOR)


def _restored(job: Job, findings: Findings, frames: Array, diagnosis: Diagnosis, floor: float) -> Result:
    result, bad = restore(job.replace(psfs=diagnosis.psfs), findings, frames)
    return _judged(result, findings, diagnosis.instrument | {"bad_pixels": bad}, floor)


def _judged(result: Result, findings: Findings, fitted: dict[str, Any], floor: float) -> Result:
    misfit = Fit(result.residual, result.noise).within(NOISE_MARGIN, floor)
    checks = Checks(misfit=misfit, spectrum=findings.statistics.suits_psf() | _is_drawn(findings))
    instrument = fitted | (result.instrument or {})
    return result._replace(checks=checks, consistent=checks.passed, instrument=instrument)


def _is_drawn(findings: Findings) -> Array:
    """Half of the frame is exactly flat, so its spectrum is that of a few shapes and says nothing of the PSF."""
    return (findings.camera.middle - findings.camera.base < 1e-5 * findings.statistics.unit).all()


@jax.jit
def _assess(findings: Findings, frame: Array) -> tuple[Array, Array, dict[str, Array]]:
    corner = busiest_corner(frame)
    level = smooth(patch_of(frame[None], corner)[0] / findings.statistics.unit, 1.0)
    height, even = lax.stop_gradient(level), jnp.ones_like(level)

    def levelled(_: int, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        height = pair[0] - slow_part(jnp.minimum(pair[0], 3 * pair[1]), even, level.shape, 96)
        return height, jnp.sqrt(abs2(jnp.minimum(height, 0)).mean())

    height, dips = lax.fori_loop(0, 3, levelled, (height, jnp.full((), np.inf, height.dtype)))
    return corner, height.max() > _PEAKED * dips + 1e-4, _camera_report(findings.camera, findings.camera.base, 0.0)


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
    return job.replace(methods=(Sparse(width), *job.methods[1:])), _with_cameras_noise(job, findings)


def _with_cameras_noise(job: Job, findings: Findings) -> Findings:
    """Bright sources hide their noise from the spectrum, so it is at least the camera's."""
    statistics, camera = findings
    own = camera.deviation(camera.typical) / statistics.unit
    noise = jnp.maximum(statistics.noise, own) if job.noise is None else statistics.noise
    return findings._replace(statistics=statistics._replace(noise=noise))


def _choose(job: Job, frames: Array, diagnosis: Diagnosis) -> Diagnosis:
    shared = lax.stop_gradient(
        (job.replace(periodic=False, psfs=diagnosis.psfs), diagnosis.findings, patch_of(frames, diagnosis.corner))
    )
    predictions = map_items(_predict_sparsely, shared, _WIDTHS.astype(frames.dtype), 8 * shared[2].size)
    return _with_winner(*shared, predictions, diagnosis)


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
def _with_winner(job: Job, findings: Findings, patch: Array, sparse: Array, diagnosis: Diagnosis) -> Diagnosis:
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
    diagnosis = diagnosis.reporting(
        {name: jnp.where(wins, new, diagnosis.instrument[name]) for name, new in fitted.items()}
    )
    width = jnp.where(wins, jnp.asarray(_WIDTHS, patch.dtype)[best], -1)
    return diagnosis._replace(findings=diagnosis.findings._replace(camera=camera), width=width)


def _flat_report(camera: Camera, frame: Array, predicted: Array) -> dict[str, Array]:
    """From the darker half of the frame."""
    flat = (predicted <= camera.middle) & ~jnp.isnan(frame)
    left = jnp.where(flat, frame - predicted, 0) / camera.noise
    left = jnp.where(jnp.abs(left) < 8, left - left.sum() / flat.sum(), 0)
    skew = jnp.mean(left**3, where=flat) / (jnp.mean(left**2, where=flat) + 1e-6) ** 1.5
    return _camera_report(camera, jnp.mean(predicted, where=flat), skew)

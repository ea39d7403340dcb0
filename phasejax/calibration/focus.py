"""A PSF that is an Airy pattern comes from theory, so its width and defocus are fitted to the image's spectrum."""

from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.backend.subsets import update_where
from phasejax.calibration.restoration import Job, tidy
from phasejax.calibration.sparsity import Diagnosis, diagnose
from phasejax.detector.patches import patch_of
from phasejax.detector.statistics import survey
from phasejax.inputs import Shape, as_shape, is_concrete
from phasejax.optics.grids import resize_canvas
from phasejax.optics.microscope import defocused_psfs

# Factors on the PSF's width. A slightly wider PSF cannot be told from slightly larger sources, and is left out.
_WIDTHS = 1.07 ** np.r_[-8:1, 2:11]
_DEFOCUS = np.array([0, 0.55, 0.75, 0.95, 1.2, 1.5])  # radians RMS; less cannot be told from a scene's own spectrum
_SAME = 0.02  # of the norm: the distance within which a PSF is an Airy pattern
_LARGEST = 129  # pixels a side of the PSFs that are tried
_EARNS = 20.0  # in log likelihood, which chance does not reach


def refocus(job: Job, frames: Array, diagnosis: Diagnosis, pixels: int) -> Diagnosis:
    """For a batch of diagnoses. `instrument` gains the factor on the PSF's width, and its defocus."""
    if job.psfs.shape[:-2] != (1,) or not is_concrete(job.psfs):
        return diagnosis
    shape = as_shape(job.psfs.shape[1:])
    if not (radius := _airy_radius(np.asarray(job.psfs, float).tobytes(), shape)):
        return diagnosis
    neutral = {
        name: np.full(diagnosis.width.shape, value, frames.dtype) for name, value in (("width", 1), ("defocus", 0))
    }
    diagnosis = diagnosis.reporting(neutral)
    if is_concrete(due := diagnosis.doubts_psf) and not np.any(due):
        return diagnosis
    diagnosis = update_where(
        due, _with_likeliest_psf, (job, _family(radius, shape).astype(frames.dtype)), frames, diagnosis, pixels
    )
    return update_where(diagnosis.doubts_psf, _diagnosed_again, job, frames, diagnosis, pixels)


@lru_cache(4)
def _airy_radius(values: bytes, shape: Shape) -> float | None:
    """The pupil's radius in cycles per pixel, which the peak's share of the light gives away."""
    psf = _middle(np.frombuffer(values).reshape(shape))
    if min(shape) < 9 or psf.argmax() != np.ravel_multi_index(tuple(n // 2 for n in psf.shape), psf.shape):
        return None
    psf = psf / psf.sum()
    radius = (psf.max() / np.pi) ** 0.5
    for _ in range(4):
        airy = defocused_psfs(radius, (0.0,), as_shape(psf.shape), 64)[0]
        radius *= (psf.max() / airy.max()) ** 0.5
    return radius if np.linalg.norm(airy - psf) < _SAME * np.linalg.norm(psf) else None


def _middle(psf: np.ndarray) -> np.ndarray:
    return psf[tuple(slice(max(n // 2 - _LARGEST // 2, 0), n // 2 + _LARGEST // 2 + 1) for n in psf.shape)]


@lru_cache(1)
def _family(radius: float, shape: Shape) -> np.ndarray:
    """(widths * defoci, 1, h, w)."""
    small = as_shape(np.minimum(shape, _LARGEST))
    return np.concatenate([defocused_psfs(radius / width, tuple(_DEFOCUS), small, 48) for width in _WIDTHS])[:, None]


def _diagnosed_again(job: Job, frames: Array, earlier: Diagnosis) -> Diagnosis:
    again = diagnose(job.replace(psfs=earlier.psfs), frames)
    return again.reporting(earlier.instrument | again.instrument)


@jax.jit
def _with_likeliest_psf(shared: tuple[Job, Array], frames: Array, diagnosis: Diagnosis) -> Diagnosis:
    """It goes on doubting the PSF only if it has found a better one."""
    job, family = shared
    calm = lax.stop_gradient(tidy(job, diagnosis.findings.camera, patch_of(frames, diagnosis.corner)).calm)
    surveys = lax.map(lambda psfs: survey(calm, psfs, job.noise, False, False), family)
    widths, defoci = (values.ravel().astype(frames.dtype) for values in np.meshgrid(_WIDTHS, _DEFOCUS, indexing="ij"))
    changes = (widths != 1).astype(frames.dtype) + (defoci > 0)
    best = jnp.where(
        surveys.suits_psf(strict=True) | (changes == 0), surveys.surprise + _EARNS * changes, np.inf
    ).argmin()
    fitted = {"width": jnp.asarray(widths)[best], "defocus": jnp.asarray(defoci)[best]}
    better = jnp.asarray(changes)[best] > 0
    psfs = jnp.where(better, resize_canvas(family[best], job.psfs.shape[1:]), job.psfs)
    return diagnosis.reporting(fitted)._replace(psfs=psfs, doubts_psf=better)

"""`sense_wavefront`: the unknown aberration, and the object, from shots that differ by known phases."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.backend.batching import map_batch
from phasejax.backend.subsets import update_where
from phasejax.backend.tiles import stack_results
from phasejax.calibration.pupil import Pupil, fit_bead, shows_a_bead
from phasejax.core.problem import Problem
from phasejax.core.result import Result
from phasejax.core.verdict import Checks, Fit
from phasejax.detector.images import check_images
from phasejax.inputs import array_module, as_frames, as_shape, as_stack, is_concrete, require, with_shot_axis
from phasejax.methods.admm import TV
from phasejax.methods.deconvolution import Deconvolution
from phasejax.methods.lbfgs import LBFGS
from phasejax.models.diversity import Aberration, Interior, Objective, PhaseDiversity
from phasejax.optics.grids import PLANE, as_complex, frequency_radius
from phasejax.optics.imaging import psf
from phasejax.optics.zernike import zernike_orders
from phasejax.tasks.deblur import deblur

_PATCHES = 256, 512  # the least sizes of the busiest patch on which modes come in, and on which they are refined
_BEAD_MARGIN, _BEAD_FLOOR = 1.15, 0.01  # a false minimum leaves 1.3 times the noise or more
_TRIAL, _STAGE = 10, 20  # gradients for each trial start, and for each later stage


class Wavefront(NamedTuple):
    """The fields of `Result`, and the aberration.

    Attributes:
        phase: The aberration in radians on the pupil's grid, zero outside it, without piston or tilt.
        coefficients: Its Zernike coefficients in radians RMS, one for each of `modes`.
        amplitude: The pupil's amplitude. It is the given one, unless four or more shots of a bead show otherwise;
            `phase` then holds what they show beyond the modes too.
        psf: The PSF without diversity or noise, for `deblur`.
    """

    object: Array
    residual: Array
    consistent: Array
    noise: Array
    phase: Array
    coefficients: Array
    amplitude: Array
    psf: Array
    instrument: dict[str, Array]
    checks: Checks


def sense_wavefront(
    images: ArrayLike,
    pupil: ArrayLike,
    diversity: ArrayLike,
    *,
    modes: Sequence[int] = range(4, 22),
    method: Deconvolution | Sequence[Deconvolution] | None = None,
) -> Wavefront:
    """Recover the aberration and a non-negative object from shots with known phase diversity.

    The shots may differ in exposure and be shifted; the scene may be a point or run past the frame.

    Args:
        images: (..., K, H, W) with K at least 2, in any unit.
        pupil: The amplitude (H, W) on the images' centred frequency grid, as from `microscope_pupil`.
        diversity: (K, H, W), the known phase of each shot in radians, on the same grid.
        modes: The Noll indices to fit, over the smallest circle that holds the pupil.
        method: How `deblur` then restores the object. Default: `TV(nonnegative=True)`.
    """
    known, has_axis = as_stack(diversity, "diversity", real=True)
    require(
        has_axis and len(known) > 1, f"diversity must have shape (K, H, W) with K >= 2, found {np.shape(diversity)}"
    )
    frames = with_shot_axis(as_frames(images, "images", real=True), "images", len(known), True)
    opening, shape = as_frames(pupil, "pupil", real=True), as_shape(frames.shape[-2:])
    require(
        opening.shape == known.shape[1:] == shape,
        f"pupil {opening.shape} and diversity {known.shape[1:]} must be on the images' grid {shape}",
    )
    require(is_concrete(pupil), "pupil sets the Zernike modes' radius and cannot be traced; close over it instead")
    inside = np.asarray(pupil) != 0
    require(inside.sum() >= 12, f"pupil has only {inside.sum()} non-zero samples; use larger images")
    require(len(modes) and min(modes) >= 4, "modes must be Noll indices from 4 up: piston and tilt cannot be seen")
    xp = array_module(known, frames)
    require(
        xp.ptp(xp.asarray(known - known[0])[:, inside], axis=1).max() > 1e-3,
        "diversity is the same in every shot, so the aberration cannot be told from the object",
    )
    require(xp.ptp(frames, axis=PLANE) > 0, "images has a frame of one constant value, which shows no aberration")

    radius = float(np.fft.fftshift(frequency_radius(shape))[inside].max())
    objective, batch = Objective(opening, known, tuple(int(mode) for mode in modes), radius), frames.shape[:-3]
    sensed = map_batch(_fit, objective, frames, batch, 64 * known.size)
    sensed = update_where(sensed.pupil.is_bead, _fit_bead, objective, frames, sensed, 16 * known.size)
    phase, amplitude, psfs = _optics(objective, sensed.pupil)
    method = method or TV(nonnegative=True)
    # Where the optics are modelled less well than the noise allows, the object is regularised for that.
    restored = [deblur(frames[i], psfs[i][1:], method=method, noise=sensed.effective[i]) for i in np.ndindex(batch)]
    result = stack_results(restored, batch)
    (fit, checks), found = _judge(sensed, result), sensed.pupil
    fitted = {"exposure": found.exposure, "shift": found.shift, "stretch": found.stretch, "bead": found.is_bead}
    optics = phase, found.coefficients, amplitude, psfs[..., 0, :, :]
    return Wavefront(result.object, fit.residual, checks.passed, fit.noise, *optics, fitted, checks)


class _Sensed(NamedTuple):
    """`white` is each shot's noise, and `effective` that scaled up by the misfit. Only a bead's pupil has a fit."""

    pupil: Pupil
    white: Array
    effective: Array


@jax.jit
def _optics(objective: Objective, found: Pupil) -> tuple[Array, Array, Array]:
    """The phase, the amplitude, and the PSFs: first without diversity, and then each shot's."""
    phase = jnp.tensordot(found.coefficients, objective.basis(), 1, precision="highest") + jnp.angle(found.detail)
    amplitude, known = objective.pupil * jnp.abs(found.detail), jnp.pad(objective.diversity, ((1, 0), (0, 0), (0, 0)))
    phases = phase[..., None, :, :] + found.stretch[..., None, None, None] * known
    return phase * (objective.pupil != 0), amplitude, psf(amplitude[..., None, :, :] * jnp.exp(1j * phases))


@jax.jit
def _judge(sensed: _Sensed, result: Result) -> tuple[Fit, Checks]:
    scene = Fit(result.residual, result.noise * sensed.white[..., 0] / sensed.effective[..., 0])
    misfit = jnp.where(
        sensed.pupil.is_bead, sensed.pupil.fit.within(_BEAD_MARGIN, _BEAD_FLOOR), check_images(scene)["misfit"]
    )
    return Fit(*(jnp.where(sensed.pupil.is_bead, *pair) for pair in zip(sensed.pupil.fit, scene, strict=True))), Checks(
        misfit=misfit
    )


@jax.jit
def _fit_bead(objective: Objective, frames: Array, sensed: _Sensed) -> _Sensed:
    pupil = fit_bead(objective, frames.astype(float))
    kept = jax.tree.map(
        lambda new, old: jnp.where(pupil.is_bead, new, old), _Sensed(pupil, sensed.white, sensed.white), sensed
    )
    return kept._replace(pupil=kept.pupil._replace(is_bead=pupil.is_bead))


def _fit(objective: Objective, frames: Array) -> _Sensed:
    """For any scene. `is_bead` says whether a bead is worth trying."""
    frames = frames.astype(float)
    exposures = jnp.abs(frames.mean(PLANE)) + frames.std(PLANE) / 100
    coarse, fine = (PhaseDiversity.of(objective, frames / exposures[:, None, None], size) for size in _PATCHES)

    # Low orders come first, since the high ones only make sense once the broad shape is right. The
    # lowest are tried from zero and from either side of it, as a strong aberration has false minima.
    orders = np.array([zernike_orders(mode)[0] for mode in objective.modes])
    lowest = 1.2 * np.eye(len(orders))[orders == orders.min()][:3]
    starts = jnp.array([0 * orders, *lowest, *-lowest], frames.dtype)
    tops = [orders.min()] * len(starts) + np.unique(orders)[1:].tolist()
    active = jnp.array([(orders <= top) / orders for top in tops], frames.dtype)
    first = Aberration(starts[0], coarse.rough_shifts(), jnp.zeros(len(frames), frames.dtype))

    def stage(index: Array, best: tuple[Aberration, Array]) -> tuple[Aberration, Array]:
        trial = index < len(starts)
        start = lax.cond(trial, lambda: first._replace(coefficients=starts[index]), lambda: best[0])
        found, loss = _improve(coarse, start, active[index], jnp.where(trial, _TRIAL, _STAGE))
        return lax.cond(loss < best[1], lambda: (found, loss), lambda: best)

    guess = lax.fori_loop(0, len(tops), stage, (first, jnp.asarray(np.inf, frames.dtype)))[0]
    fine = fine.mended(guess)
    guess = _improve(fine.without_haze(guess), guess, active[-1], _STAGE)[0]
    white, exposure = fine.noise.ravel() * exposures, jnp.exp(guess.log_exposures) * exposures / exposures[0]
    one, effective = jnp.ones((), frames.dtype), white * (2.5 * fine.excess(guess) - 1.5)
    detail = as_complex(jnp.ones_like(frames[0]))
    pupil = Pupil(guess.coefficients, detail, exposure, guess.shifts, one, Fit(one, one), shows_a_bead(frames))
    return _Sensed(pupil, white, effective)


def _improve(model: PhaseDiversity, guess: Aberration, scales: Array, steps: int | Array) -> tuple[Aberration, Array]:
    """L-BFGS on the modes whose scale is not zero, and on the later shots' shifts and exposures."""
    later = (jnp.arange(len(model.spectra)) > 0).astype(scales.dtype)
    problem, method = Problem(model, Interior()), LBFGS(units=Aberration(scales, 0.7 * later[:, None], 0.1 * later))
    state = method.advance(problem, method.begin(problem, guess), steps, False)[0]
    return method.estimate(problem, state), state.value

"""Phase diversity: the unknown aberration, and the object, from shots that differ by known phases.

For a trial aberration the best object has a closed form (Gonsalves, 1982). L-BFGS minimises what that
object leaves unexplained. The misfit is filtered first and cut to the frame's interior afterwards,
so the scene beyond the frame does not bias it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.batching import map_batch
from phasejax.checks import Shape, array_module, as_frames, as_shape, as_stack, is_concrete, require, with_shot_axis
from phasejax.deblurring.methods import Method
from phasejax.deblurring.solve import deblur, explained
from phasejax.deblurring.statistics import half_plane_radius, taper
from phasejax.deblurring.variation import TV
from phasejax.metrics import locate_peak, shift_ramp
from phasejax.optics.grids import PLANE, abs2, frequencies
from phasejax.optics.imaging import psf, smooth
from phasejax.optics.zernike import zernike, zernike_orders

_PATCHES = 256, 512  # the least sizes of the busiest patch on which modes come in, and on which they are refined
_STEPS = 16


class Wavefront(NamedTuple):
    """The fields of `Result`, and the aberration.

    Attributes:
        phase: The aberration in radians on the pupil's grid, zero outside it, without piston or tilt.
        coefficients: Its Zernike coefficients in radians RMS, one for each of `modes`.
    """

    object: Array
    residual: Array
    consistent: Array
    noise: Array
    phase: Array
    coefficients: Array


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Plan:
    modes: tuple[int, ...]
    radius: float  # of the pupil, in cycles per pixel

    def basis(self, shape: Shape) -> Array:
        return zernike(shape, (self.radius * shape[0], self.radius * shape[1]), self.modes)


class _Guess(NamedTuple):
    coefficients: Array
    shifts: Array
    log_exposures: Array


def sense_wavefront(
    images: ArrayLike,
    pupil: ArrayLike,
    diversity: ArrayLike,
    *,
    modes: Sequence[int] = range(4, 22),
    method: Method | Sequence[Method] | None = None,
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

    plan = _Plan(
        tuple(int(mode) for mode in modes), float(np.fft.fftshift(np.hypot(*frequencies(shape)))[inside].max())
    )
    batch = frames.shape[:-3]
    coefficients, white, effective = map_batch(_fit, (plan, opening, known), frames, batch, 64 * known.size)
    phase, psfs = _optics(plan, coefficients, opening, known)
    method = method or TV(nonnegative=True)
    # Where the optics are modelled less well than the noise allows, the object is regularised for that.
    restored = [deblur(frames[i], psfs[i], method=method, noise=effective[i])[:4] for i in np.ndindex(batch)]
    obj, residual, _, noise = (jnp.stack(a).reshape(batch + a[0].shape) for a in zip(*restored, strict=True))
    noise *= white[..., 0] / effective[..., 0]
    return Wavefront(obj, residual, explained(residual, noise), noise, phase, coefficients)


@jax.jit
def _optics(plan: _Plan, coefficients: Array, pupil: Array, diversity: Array) -> tuple[Array, Array]:
    phase = jnp.tensordot(coefficients, plan.basis(as_shape(pupil.shape)), 1, precision="highest") * (pupil != 0)
    return phase, psf(pupil * jnp.exp(1j * (phase[..., None, :, :] + diversity)))


def _fit(shared: tuple[_Plan, Array, Array], frames: Array) -> tuple[Array, Array, Array]:
    """The coefficients, each shot's white noise, and that noise scaled up by the misfit."""
    plan, shots = shared[0], len(frames)
    frames = frames.astype(float)  # L-BFGS keeps its state in JAX's default precision
    exposures = jnp.abs(frames.mean(PLANE)) + frames.std(PLANE) / 100
    frames = frames / exposures[:, None, None]
    coarse, fine = (_View.of(*shared, frames, size) for size in _PATCHES)

    # Low orders come first, since the high ones only make sense once the broad shape is right. The
    # lowest are tried from zero and from either side of it, as a strong aberration has false minima.
    orders = np.array([zernike_orders(mode)[0] for mode in plan.modes])
    lowest = 1.2 * np.eye(len(orders))[orders == orders.min()][:3]
    starts = jnp.array([0 * orders, *lowest, *-lowest], frames.dtype)
    tops = [orders.min()] * len(starts) + np.unique(orders)[1:].tolist()
    active = jnp.array([(orders <= top) / orders for top in tops], frames.dtype)
    first = _Guess(starts[0], coarse.rough_shifts(plan), jnp.zeros(shots, frames.dtype))

    def stage(index: Array, best: tuple[_Guess, Array]) -> tuple[_Guess, Array]:
        start = lax.cond(index < len(starts), lambda: first._replace(coefficients=starts[index]), lambda: best[0])
        found = coarse.improve(start, active[index], jnp.where(index < len(starts), _STEPS // 2, _STEPS))
        return lax.cond(found[1] < best[1], lambda: found, lambda: best)

    guess = lax.fori_loop(0, len(tops), stage, (first, jnp.asarray(np.inf, frames.dtype)))[0]
    fine = fine.mended(guess)
    guess = fine.without_haze(guess, plan).improve(guess, active[-1])[0]
    white = fine.noise.ravel() * exposures
    return guess.coefficients, white, white * (2.5 * fine.excess(guess) - 1.5)


class _View(NamedTuple):
    """One patch: its half-plane spectra in units of their noise, and the optics on its frequency grid."""

    spectra: Array
    noise: Array
    weight: Array
    pupil: Array
    diversity: Array
    basis: Array

    @classmethod
    def of(cls, plan: _Plan, pupil: Array, diversity: Array, frames: Array, size: int) -> Self:
        # Every s-th sample of the pupil is the pupil of a patch s times smaller.
        strides = [max(s for s in range(1, max(n // size, 1) + 1) if n % s == 0) for n in pupil.shape]
        sampled = (..., *(slice(n // 2 % s, None, s) for n, s in zip(pupil.shape, strides, strict=True)))
        patch = as_shape(pupil[sampled].shape)
        part, window, radius = _busiest(frames, patch), taper(patch, 0.15), half_plane_radius(patch)
        rim = window <= np.quantile(window, 0.05)
        spectra = jnp.fft.rfft2((part - part[:, rim].mean(1)[:, None, None]) * window, norm="ortho")

        beyond = radius >= min(2 * plan.radius, np.quantile(radius, 0.9))
        noise = jnp.sqrt(abs2(spectra)[:, beyond].mean(1) + 1e-10 * abs2(spectra).mean(PLANE))[:, None, None]
        signal = jnp.maximum(smooth(jnp.minimum(abs2(spectra / noise).sum(0), 1e3), 3.0) - len(frames), 0)
        # The very lowest frequencies hold the background and the taper, and say nothing of the phase.
        band = (radius < 2 * plan.radius) * -np.expm1(-((radius / (0.04 * plan.radius)) ** 2))
        weight = jnp.sqrt(signal / (1 + signal)) * band
        return cls(spectra / noise, noise, weight, pupil[sampled], diversity[sampled], plan.basis(patch))

    @property
    def shape(self) -> Shape:
        return as_shape(self.pupil.shape)

    def rough_shifts(self, plan: _Plan) -> Array:
        """Each shot's offset from the first, from the coarse detail that any aberration leaves in place."""
        radius = half_plane_radius(self.shape)
        cross = self.spectra * self.spectra[0].conj() * radius * np.exp(-((radius / (0.15 * plan.radius)) ** 2))
        return jax.vmap(locate_peak)(jnp.fft.fft2(jnp.fft.irfft2(cross / jnp.abs(cross).max(), self.shape)))[0]

    @property
    def interior(self) -> np.ndarray:
        """Where the patch is neither tapered nor much affected by the scene beyond it."""
        return np.outer(*(np.abs(np.arange(n) - (n - 1) / 2) < 0.41 * n for n in self.shape))

    def mended(self, guess: _Guess) -> Self:
        """Bring the border in line with the optics, so that its misfit no longer leaks into the interior."""

        def step(_: int, view: Self) -> Self:
            return view._replace(
                spectra=view.spectra - jnp.fft.rfft2(~view.interior * view.unexplained(guess), norm="ortho")
            )

        return lax.fori_loop(0, 8, step, self)

    def unexplained(self, guess: _Guess) -> Array:
        """The shots less the best object's, weighted by frequency."""
        phase = jnp.tensordot(guess.coefficients, self.basis, 1, precision="highest") + self.diversity
        spread = abs2(jnp.fft.ifft2(self.pupil * lax.complex(jnp.cos(phase), jnp.sin(phase))))
        ramps = jax.vmap(lambda shift: shift_ramp(self.shape, shift)[:, : self.weight.shape[1]])(guess.shifts)
        exposures = jnp.exp(guess.log_exposures)[:, None, None] * self.noise.min() / self.noise
        transfer = jnp.fft.rfft2(spread * (exposures * self.pupil.size / abs2(self.pupil).sum())) * ramps
        obj = sum(transfer.conj() * self.spectra) / (sum(abs2(transfer)) + 1e-7)
        return jnp.fft.irfft2(self.weight * (self.spectra - transfer * obj), self.shape, norm="ortho")

    def excess(self, guess: _Guess) -> Array:
        """The misfit over the noise, at least 1, in the ring of frequencies where it is worst."""
        power = abs2(jnp.fft.rfft2(self.interior * self.unexplained(guess), norm="ortho")).sum(0) / (
            len(self.spectra) - 1
        )
        rings = np.rint(half_plane_radius(self.shape) * 32).astype(np.int32).ravel()
        counts = np.maximum(np.bincount(rings), 1).astype(np.float32)
        return jnp.sqrt(jnp.maximum((jax.ops.segment_sum(power.ravel(), rings, len(counts)) / counts).max(), 1))

    def without_haze(self, guess: _Guess, plan: _Plan) -> Self:
        """Where the misfit exceeds the noise, discount the low frequencies, in which out-of-focus light lies."""
        haze = np.exp(-((half_plane_radius(self.shape) / (0.25 * plan.radius)) ** 2))
        return self._replace(weight=self.weight * (1 - haze * (1 - self.excess(guess) ** -2)))

    def improve(self, guess: _Guess, scales: Array, steps: ArrayLike = _STEPS) -> tuple[_Guess, Array]:
        """L-BFGS on the modes whose scale is not zero, the shifts and the exposures. Also returns the log misfit."""
        later = (np.arange(len(self.spectra)) > 0).astype(np.float32)

        def moved(step: _Guess) -> _Guess:
            units = _Guess(scales, later[:, None] * np.float32(0.7), later * np.float32(0.1))  # type: ignore[arg-type]
            return jax.tree.map(lambda value, change, unit: value + unit * change, guess, step, units)

        def misfit(step: _Guess) -> Array:
            return jnp.log(abs2(self.interior * self.unexplained(moved(step))).mean() + 1e-12)

        optimiser = optax.lbfgs(
            memory_size=_STEPS, linesearch=optax.scale_by_zoom_linesearch(6, initial_guess_strategy="one")
        )

        def update(_: int, carry: tuple) -> tuple:
            step, state = carry
            value, gradient = optax.value_and_grad_from_state(misfit)(step, state=state)
            change, state = optimiser.update(gradient, state, step, value=value, grad=gradient, value_fn=misfit)
            return optax.apply_updates(step, change), state

        still = jax.tree.map(jnp.zeros_like, guess)
        step, state = lax.fori_loop(0, steps, update, (still, optimiser.init(still)))
        return moved(step), optax.tree.get(state, "value")


def _busiest(frames: Array, patch: Shape) -> Array:
    """The patch of the shots with the most detail near its middle."""
    if patch == frames.shape[1:]:
        return frames
    detail = smooth(abs2(frames[0] - smooth(frames[0], 4.0)), min(patch) / 6)
    centre = jnp.unravel_index(detail.argmax(), detail.shape)
    top, left = (jnp.maximum(middle - size // 2, 0) for middle, size in zip(centre, patch, strict=True))
    return lax.dynamic_slice(frames, (0, top, left), (len(frames), *patch))

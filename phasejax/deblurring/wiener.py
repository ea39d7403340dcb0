"""The Wiener family: linear filters of one shot or several."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from phasejax.deblurring.methods import Method
from phasejax.deblurring.problem import Estimate, Problem
from phasejax.deblurring.statistics import half_plane_radius
from phasejax.deblurring.variation import reduce_variation
from phasejax.optics.grids import abs2, safe_sqrt

_MARGIN_STEPS = 24


@dataclass(frozen=True)
class Wiener(Method):
    """The Wiener filter, which for several shots is the generalized one (equations 6 and 7 of the paper).

    Attributes:
        ratio: A constant ratio of noise power to object power. Default: both spectra are estimated.
        tv_steps: The paper's optional steps of total-variation reduction afterwards.
    """

    ratio: float | None = None
    tv_steps: int = 0

    def solve(self, problem: Problem, start: Array | None) -> Estimate:
        ratio = problem.variance / problem.power if self.ratio is None else jnp.full_like(problem.power, self.ratio)
        # A sharper filter would ring with whatever error is left beyond the frame.
        ratio = jnp.maximum(ratio, 1e-10 if problem.periodic else 1e-4)
        shots = problem.frames if problem.periodic else _with_likeliest_margin(problem, ratio)
        spectrum = (self.filters(problem, ratio) * jnp.fft.rfft2(shots)).sum(0)
        if self.tv_steps:
            return Estimate.of(reduce_variation(problem.image(spectrum), jnp.sqrt(problem.variance), self.tv_steps))
        return Estimate(problem.image(spectrum), spectrum)

    def filters(self, problem: Problem, ratio: Array) -> Array:
        """Each shot's filter. The mean is not regularised, so the flux is kept."""
        damping = jnp.where(half_plane_radius(problem.canvas) > 0, ratio, 0)
        return problem.transfer.conj() * (problem.weights / (problem.coverage + damping))


@dataclass(frozen=True)
class CascadedWiener(Wiener):
    """Equation 11 of the paper: a second filter w_k on each shot after the generalized Wiener filter.

    The paper never defines w_k. This assumes |OTF_k| / (|OTF_k|^2 + epsilon), scaled to keep the mean.
    It lifts contrast and high frequencies as the paper describes, at a cost of several dB of PSNR.
    """

    epsilon: float = 0.1

    def filters(self, problem: Problem, ratio: Array) -> Array:
        power = abs2(problem.transfer)
        lift = safe_sqrt(power) * (1 + self.epsilon) / (power + self.epsilon + 1e-12)
        return lift * super().filters(problem, ratio)


def _with_likeliest_margin(problem: Problem, ratio: Array) -> Array:
    """The shots, continued beyond the frame with the values that the object's spectrum makes likeliest.

    Conjugate gradients minimise the part of the shots that the filter cannot explain, over the margin
    alone. The preconditioner is that operator's inverse on the whole canvas: the shots' covariance.
    """
    margin, root = ~problem.measured, jnp.sqrt(problem.weights)
    transfer = root * problem.transfer

    def filtered(shots: Array, gain: Array) -> Array:
        common = (transfer.conj() * jnp.fft.rfft2(shots)).sum(0) * gain
        return margin * (shots + problem.image(transfer * common))

    def unexplained(shots: Array) -> Array:
        return filtered(shots, -1 / (problem.coverage + ratio))

    def step(_: int, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        shots, residual, direction, before = carry
        smoothed = filtered(residual, 1 / ratio)
        energy = jnp.vdot(residual, smoothed, precision="highest")
        direction = smoothed + energy / (before + 1e-16) * direction
        response = unexplained(direction)
        length = energy / (jnp.vdot(direction, response, precision="highest") + 1e-16)
        return shots + length * direction, residual - length * response, direction, energy

    mean = problem.frames.mean()
    shots = root * (problem.extended() - mean)
    carry = shots, -unexplained(shots), jnp.zeros_like(shots), jnp.ones((), shots.dtype)
    return lax.fori_loop(0, _MARGIN_STEPS, step, carry)[0] / root + mean

"""The Wiener family: linear filters of one shot or several.

The steps are conjugate gradients that continue the shots beyond the frame, with the values that the
object's spectrum makes likeliest: they minimise what the filter cannot explain, over the margin alone.
The preconditioner is that operator's inverse on the whole canvas, the shots' covariance.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from phasejax.core.problem import Problem
from phasejax.methods.deconvolution import Deconvolution
from phasejax.models.convolution import Scene
from phasejax.optics.grids import abs2, half_radius, safe_sqrt
from phasejax.priors.variation import reduce_variation

_MARGIN_STEPS = 24


class _Filling(NamedTuple):
    """`shots` are weighted and less their `mean`, and less what an `earlier` stage's spectrum explains."""

    ratio: Array
    earlier: Array | None
    mean: Array | float
    shots: Array
    residual: Array
    direction: Array
    energy: Array


class Wiener(Deconvolution):
    """The Wiener filter, which for several shots is the generalized one (equations 6 and 7 of the paper).

    After another method, it restores what that one left unexplained, and adds it.

    Attributes:
        ratio: A constant ratio of noise power to object power. Default: both spectra are estimated.
        tv_steps: The paper's optional steps of total-variation reduction afterwards.
    """

    ratio: float | None = None
    tv_steps: int = 0

    def count(self, problem: Problem) -> int:
        return 0 if problem.data.periodic else _MARGIN_STEPS

    def begin(self, problem: Problem, start: Scene | None) -> _Filling:
        data, power = problem.data, problem.prior.power
        ratio = data.variance / power if self.ratio is None else jnp.full_like(power, self.ratio)
        # A sharper filter would ring with whatever error is left beyond the frame.
        ratio = jnp.maximum(ratio, 1e-10 if data.periodic else 1e-4)
        if start is not None:
            data = data.replace(frames=-data.misfit(problem.model.forward(start)))
        mean = 0.0 if data.periodic else data.frames.mean()
        shots = data.frames if data.periodic else jnp.sqrt(data.weights) * (data.extended() - mean)
        residual = -_unexplained(problem, shots, ratio)
        earlier = None if start is None else start.spectrum
        return _Filling(ratio, earlier, mean, shots, residual, jnp.zeros_like(shots), jnp.ones((), shots.dtype))

    def step(self, problem: Problem, state: _Filling) -> _Filling:
        smoothed = _filtered(problem, state.residual, 1 / state.ratio)
        energy = jnp.vdot(state.residual, smoothed, precision="highest")
        direction = smoothed + energy / (state.energy + 1e-16) * state.direction
        response = _unexplained(problem, direction, state.ratio)
        length = energy / (jnp.vdot(direction, response, precision="highest") + 1e-16)
        shots, residual = state.shots + length * direction, state.residual - length * response
        return state._replace(shots=shots, residual=residual, direction=direction, energy=energy)

    def estimate(self, problem: Problem, state: _Filling) -> Scene:
        model, data = problem.model, problem.data
        shots = state.shots if data.periodic else state.shots / jnp.sqrt(data.weights) + state.mean
        spectrum = (self.filters(problem, state.ratio) * model.spectrum(shots)).sum(0)
        spectrum = spectrum if state.earlier is None else spectrum + state.earlier
        if self.tv_steps:
            return Scene.of(reduce_variation(model.image(spectrum), jnp.sqrt(data.variance), self.tv_steps))
        return Scene(model.image(spectrum), spectrum)

    def filters(self, problem: Problem, ratio: Array) -> Array:
        """Each shot's filter. The mean is not regularised, so the flux is kept."""
        model, weights = problem.model, problem.data.weights
        damping = jnp.where(half_radius(model.canvas) > 0, ratio, 0)
        return model.transfer.conj() * (weights / (model.coverage(weights) + damping))


class CascadedWiener(Wiener):
    """Equation 11 of the paper: a second filter w_k on each shot after the generalized Wiener filter.

    The paper never defines w_k. This assumes |OTF_k| / (|OTF_k|^2 + epsilon), scaled to keep the mean.
    It lifts contrast and high frequencies as the paper describes, at a cost of several dB of PSNR.
    """

    epsilon: float = 0.1

    def filters(self, problem: Problem, ratio: Array) -> Array:
        power = abs2(problem.model.transfer)
        lift = safe_sqrt(power) * (1 + self.epsilon) / (power + self.epsilon + 1e-12)
        return lift * super().filters(problem, ratio)


def _filtered(problem: Problem, shots: Array, gain: Array) -> Array:
    """In the margin: the shots, plus `gain` times what they have in common."""
    model, root = problem.model, jnp.sqrt(problem.data.weights)
    return ~problem.data.measured * (shots + model.image(root * model.transfer * (model.gather(shots, root) * gain)))


def _unexplained(problem: Problem, shots: Array, ratio: Array) -> Array:
    return _filtered(problem, shots, -1 / (problem.model.coverage(problem.data.weights) + ratio))

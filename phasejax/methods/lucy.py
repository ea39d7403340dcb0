"""Richardson-Lucy: the maximum-likelihood iteration for photon noise."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.core.problem import Problem
from phasejax.inputs import last_axes
from phasejax.methods.deconvolution import Deconvolution
from phasejax.models.convolution import Scene

_DARKEST = 1e-6  # of the frame's peak: a pixel that reached zero could never leave it


class _Climb(NamedTuple):
    """`counts` are the shots, zero beyond the frame. `slack` and `scale` hold pixels that send no light into it."""

    now: Array
    previous: Array
    steps: Array
    counts: Array
    slack: Array
    scale: Array


class RichardsonLucy(Deconvolution):
    """The result is non-negative and keeps the flux. Negative pixels count as zero.

    Attributes:
        iterations: Stopping early is this method's regularisation. Default: as many as the estimated
            noise and object spectrum bear, which has no reverse-mode gradient.
        background: A level in the first shot's unit that was added after the blur.
        accelerate: Use Nesterov's momentum: n iterations then do the work of about n^2 / 8 plain ones.
    """

    iterations: int | None = None
    background: float = 0.0
    accelerate: bool = True

    @property
    def pedestal(self) -> float:
        return self.background

    def begin(self, problem: Problem, start: Scene | None) -> _Climb:
        model, data = problem.model, problem.data
        shots = jnp.maximum(data.extended(), 0)
        lit = jnp.broadcast_to(data.measured, shots.shape).astype(shots.dtype)
        reach = data.weights.sum() if data.periodic else model.image(model.gather(lit, data.weights))
        slack = jnp.maximum(1e-3 * data.weights.sum() - reach, 0)
        flat = jnp.full(model.canvas, shots.mean() - self.background / data.unit)
        obj = jnp.maximum(flat if start is None else start.image, _DARKEST)
        return _Climb(obj, obj, jnp.zeros((), obj.dtype), shots * data.measured, slack, 1 / (reach + slack))

    def step(self, problem: Problem, state: _Climb) -> _Climb:
        model, data, ahead = problem.model, problem.data, state.now
        if self.accelerate:
            ahead = jnp.maximum(ahead + state.steps / (state.steps + 3) * (ahead - state.previous), ahead / 4)
        expected = jnp.maximum(model.spread(model.spectrum(ahead)) + self.background / data.unit, _DARKEST)
        factor = jnp.maximum(model.image(model.gather(state.counts / expected, data.weights)) + state.slack, 0)
        return state._replace(now=ahead * factor * state.scale, previous=state.now, steps=state.steps + 1)

    def estimate(self, problem: Problem, state: _Climb) -> Scene:
        return Scene.of(state.now)

    def count(self, problem: Problem) -> int | Array:
        """By default the count with the least expected error, taking each iteration for a step of Landweber's."""
        if self.iterations is not None:
            return self.iterations
        data, ndim = problem.data, len(problem.model.canvas)
        counts = np.geomspace(2, 150 if self.accelerate else 1000, 24).astype(np.int32)
        work = np.expand_dims(counts + counts**2 / 8 if self.accelerate else counts, last_axes(ndim)).astype(np.float32)
        spectra = problem.model.coverage(data.weights) + 1e-12, problem.prior.power
        coverage, power = (spectrum[(slice(1, None, 3),) * ndim] for spectrum in spectra)
        restored = -jnp.expm1(-work * coverage / data.weights.sum())
        error = (1 - restored) ** 2 * power + restored**2 * data.variance / coverage
        return jnp.asarray(counts)[error.sum(last_axes(ndim)).argmin()]

"""Bright features on a slow background, as in fluorescence and astronomy.

The object is the background plus non-negative sources, each a small Gaussian (the sieve of Snyder and
Miller, 1985). The steps are multiplicative, like Richardson-Lucy's, and weigh each pixel by its noise.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.backend.cores import sum_planes
from phasejax.core.problem import Problem
from phasejax.detector.defects import lone_misfits
from phasejax.methods.deconvolution import Deconvolution
from phasejax.models.convolution import Convolution, Scene
from phasejax.optics.grids import abs2
from phasejax.priors.background import slow_part

# The numbers in this file were chosen on simulated spots, filaments and stars.
_MOST, _LEAST = 240, 40
_PER_AREA = 24  # steps for each square pixel of the PSF's variance
_SPACING, _REVISE_EVERY = 48, 8  # of the background's knots in pixels, and of its updates in steps
_PENALTY = 3.5  # standard deviations of evidence that a faint source needs
_SURE = 4.0  # and those at which that penalty has halved, so that a sure source keeps its flux
_LIFT = 3.0  # noise levels by which the data are raised, to be positive


class _Setup(NamedTuple):
    """`sources` blurs them by their own `profile` too. A source of 1 stands `evidence` deviations above the noise.

    One whose image peaks at `sure` stands `_SURE` above it.
    """

    sources: Convolution
    profile: Array
    shots: Array
    evidence: Array
    sure: Array
    limit: Array


class _Growth(NamedTuple):
    now: Array
    previous: Array
    steps: Array
    background: Array
    haze: Array
    valid: Array


class Sparse(Deconvolution):
    """Non-negative sources on a slowly varying background. It keeps their flux, and draws no dark rings.

    Attributes:
        width: The standard deviation of the smallest source, in pixels.
        iterations: Default: more for a wider PSF, from 40 to 240.
    """

    width: float = 0.7
    iterations: int | None = None

    @property
    def passes(self) -> int:
        return self.iterations or _MOST

    def count(self, problem: Problem) -> int:
        return _MOST if self.iterations is None else self.iterations

    def begin(self, problem: Problem, start: Scene | None) -> tuple[_Setup, _Growth]:
        model, data, ndim = problem.model, problem.data, len(problem.model.canvas)
        profile = model.gaussian(self.width)
        sources, shots, noise = (
            model.replace(transfer=model.transfer * profile),
            data.extended(),
            jnp.sqrt(data.variance),
        )
        energy = abs2(model.image(model.transfer[0])).sum()
        limit = jnp.clip(_PER_AREA * energy ** (-2 / ndim) / (4 * math.pi), _LEAST, _MOST)
        spots = model.image(sources.transfer)
        evidence = jnp.sqrt((data.weights * abs2(spots)).sum()) / noise
        sure = _SURE * spots[0].max() / evidence

        valid = jnp.broadcast_to(data.measured, shots.shape)

        def raised(_: int, level: Array) -> Array:  # with the sources clipped away
            return level + self._slow(problem, jnp.minimum(shots - level, 2 * noise), valid * data.weights)

        background = lax.fori_loop(0, 4, raised, jnp.full(model.canvas, data.camera.base.mean()))
        first = (
            jnp.full(model.canvas, jnp.mean(shots - background, where=valid))
            if start is None
            else start.image - background
        )
        first = jnp.maximum(first, noise / 2)
        setup = _Setup(sources, profile, shots, evidence, sure, limit if self.iterations is None else jnp.array(np.inf))
        return setup, _Growth(
            first, first, jnp.zeros((), first.dtype), background, model.spread(model.spectrum(background)), valid
        )

    def step(self, problem: Problem, state: tuple[_Setup, _Growth]) -> tuple[_Setup, _Growth]:
        setup, growth = state
        # Skipping the rest of a fixed count keeps the gradient.
        return setup, lax.cond(growth.steps < setup.limit, lambda: self._grown(problem, *state), lambda: growth)

    def _grown(self, problem: Problem, setup: _Setup, growth: _Growth) -> _Growth:
        model, data, (now, previous, steps, _, haze, valid) = setup.sources, problem.data, growth
        ahead, noise = jnp.maximum(now + steps / (steps + 3) * (now - previous), now / 4), jnp.sqrt(data.variance)
        image = jnp.maximum(model.spread(model.spectrum(ahead)), 0)
        counts = valid & data.unsaturated(setup.shots, image + haze)
        weights = counts * data.precision(image + haze) * (data.weights / data.variance)
        wanted, made = (
            model.image(model.gather(weights * (a + _LIFT * noise), 1)) for a in (setup.shots - haze, image)
        )
        penalty, slack = (
            _PENALTY * setup.evidence / (1 + abs2(abs2(image[0] / setup.sure))),
            1e-4 * data.precision(data.camera.base).max() / noise,
        )
        factor = (jnp.maximum(wanted, 0) + slack) / (jnp.maximum(made, 0) + slack + penalty)
        growth = growth._replace(now=ahead * factor + 1e-6 * noise, previous=now, steps=steps + 1)

        def revised() -> _Growth:
            left = setup.shots - haze - image
            background = growth.background + self._slow(problem, jnp.clip(left, -3 * noise, 3 * noise), weights)
            hot = lone_misfits(left * jnp.sqrt(weights), 2.0) & (steps > 2 * _REVISE_EVERY)
            return growth._replace(
                background=background, haze=problem.model.spread(model.spectrum(background)), valid=valid & ~hot
            )

        return lax.cond(steps % _REVISE_EVERY == _REVISE_EVERY - 1, revised, lambda: growth)

    @staticmethod
    def _slow(problem: Problem, values: Array, weights: Array) -> Array:
        total = sum_planes(weights)
        return slow_part(sum_planes(values * weights) / (total + 1e-20), total, problem.data.frames.shape[1:], _SPACING)

    def estimate(self, problem: Problem, state: tuple[_Setup, _Growth]) -> Scene:
        (setup, growth), model = state, problem.model
        sources = jnp.maximum(model.image(setup.profile * model.spectrum(growth.now)), 0)
        return Scene.of(sources + growth.background)._replace(background=growth.background)

"""Calibration as a method. A round roams on data that the present fit has corrected, and then fits everything.

Projections find the object but take the instrument as given. L-BFGS fits both, but alone it stalls.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from phasejax.core.method import Method
from phasejax.core.problem import Prior, Problem
from phasejax.core.verdict import Fit
from phasejax.detector.amplitudes import Amplitudes, white_share
from phasejax.detector.counts import QUIETEST, Counts
from phasejax.detector.defects import lone_misfits
from phasejax.detector.response import Response
from phasejax.methods.descent import natural_units
from phasejax.methods.lbfgs import LBFGS
from phasejax.methods.projections import FastER, Projection
from phasejax.models.bench import Bench, Setting
from phasejax.optics.grids import abs2, safe_sqrt
from phasejax.optics.imaging import smooth
from phasejax.priors.aperture import RIM, Aperture, aperture_depth, fit_beam
from phasejax.priors.constraints import Support
from phasejax.priors.variation import gradient, squared_length

_POLISH = FastER(10, 0.8)
_FAULTY = 0.1  # of the amplitude: a bright pixel that misses by less shows a fault of the model, not its own
_EARNS = 1.02  # a parameter stays if the loss is this many times higher without it
# These were chosen on the training garments and photographs, with and without absorption.
_CONSTRAINT_WEIGHT = 0.03  # against the data's 1: a band-limited phase object is not quite of one modulus
_FLAT, _EDGE = 0.03, 0.24  # steps, in units of the typical modulus, between which their cost is linear


class Round(NamedTuple):
    """The settings of one round, or of all with a leading axis.

    Attributes:
        roam: The search on the corrected data. The last round has none.
        steps: Gradients for the joint fit.
        smoothing: The weight of the object's total variation, in units of the noise.
        trim: Drop from the support what is dimmer than this share of the typical modulus.
    """

    roam: Projection
    steps: int
    smoothing: float
    trim: float | Array


class Progress(NamedTuple):
    """The unknowns, what has been learned of the object's extent, and the data without their hot pixels."""

    setting: Setting
    region: Support | Aperture
    data: Counts

    def bench(self, problem: Problem) -> Bench:
        return problem.model.replace(support=self.region.mask)

    def predicted(self, problem: Problem) -> Array:
        return self.bench(problem).forward(self.setting)

    def light(self, problem: Problem) -> Array:
        """The patterns that an ideal detector would have recorded."""
        return self.setting.response.undo(self.data.frames, self.bench(problem).light(self.setting))

    def corrected(self, problem: Problem) -> Problem:
        """The plain problem that those patterns pose."""
        amplitude = jnp.where(jnp.isnan(self.data.frames), -1, safe_sqrt(self.light(problem)))
        return Problem(problem.model.aimed(self.setting.offsets), Amplitudes(amplitude), self.region)

    def fit(self, problem: Problem) -> Fit:
        misfit = self.data.misfit(self.predicted(problem)) / jnp.sqrt(jnp.nansum(self.data.frames))
        return Fit(jnp.sqrt(abs2(misfit).sum()), white_share(misfit, problem.model.optics.noise_band(self.region.mask)))


class _Gentle(Prior):
    """The object is near what its region allows and is smooth, above all in modulus. Edges cost little more."""

    region: Prior
    level: Array
    weight: Array

    def penalty(self, x: Setting) -> Array:
        def variation(image: Array, flat: float, edge: float) -> Array:
            steps = jnp.sqrt(squared_length(gradient(image)) / self.level**2 + flat**2)
            return self.level * edge * jnp.log1p(steps / edge).sum()

        modulus = jnp.sqrt(abs2(x.object) + (1e-3 * self.level) ** 2)
        rough = variation(x.object, _FLAT, _EDGE) + 2 * variation(modulus, _FLAT / 2, _EDGE / 2)
        outside = x.object - lax.stop_gradient(self.region.prox(x.object, 0.0))
        return self.weight * rough + _CONSTRAINT_WEIGHT / 2 * abs2(outside).sum()


class _State(NamedTuple):
    progress: Progress
    done: Array


class Calibration(Method):
    """Its problem has a `Bench` for a model, whose support is the one that was given; its unknown is a `Progress`."""

    rounds: Round

    def count(self, problem: Problem) -> int:
        return len(jnp.asarray(self.rounds.steps))

    def begin(self, problem: Problem, start: Progress) -> _State:
        return _State(start, jnp.array(0))

    def estimate(self, problem: Problem, state: _State) -> Progress:
        return state.progress

    def residual(self, problem: Problem, state: _State) -> Array:
        return state.progress.data.residual(state.progress.predicted(problem))

    def step(self, problem: Problem, state: _State) -> _State:
        now, last = jax.tree.map(lambda values: values[state.done], self.rounds), state.done == self.count(problem) - 1
        progress, free = lax.cond(last, _pruned, _roamed, problem, state.progress, now)
        progress = _fitted(problem, progress, now, free)
        return _State(lax.cond(last, lambda: progress, lambda: _learned(problem, progress, now)), state.done + 1)


def _adjustable(progress: Progress) -> Setting:
    """1 for each unknown that may move. The first shot sets the scale and, unless a constraint does, the centre."""
    setting, constraint = progress.setting, progress.region.constraint
    free = jax.tree.map(jnp.ones_like, setting._replace(object=setting.offsets[0, 0]))
    offsets = free.offsets.at[0].set(constraint.nonnegative or constraint.phase is not None)
    return free._replace(
        offsets=offsets, response=free.response._replace(log_exposure=free.response.log_exposure.at[0].set(0))
    )


def _roamed(problem: Problem, progress: Progress, now: Round) -> tuple[Progress, Setting]:
    corrected = progress.corrected(problem)
    run = now.roam.run(corrected, progress.setting.object)
    region = run.prior.replace(mask=run.prior.mask & problem.model.support)
    obj = _POLISH.run(corrected.replace(prior=region), run.object).object
    return Progress(progress.setting._replace(object=obj), region, progress.data), _adjustable(progress)


def _pruned(problem: Problem, progress: Progress, now: Round) -> tuple[Progress, Setting]:
    """Hold at its ideal value each kind of parameter that the data can do without."""
    setting, free = progress.setting, _adjustable(progress)
    loss = Problem(progress.bench(problem), progress.data).loss
    aligned = jnp.broadcast_to(setting.offsets[0], setting.offsets.shape)
    count = len(Response._fields)

    def without(dropped: Array) -> Setting:
        response = Response(*(jnp.where(dropped[i], 0, values) for i, values in enumerate(setting.response)))
        return setting._replace(offsets=jnp.where(dropped[count], aligned, setting.offsets), response=response)

    losses = lax.map(lambda dropped: loss(without(dropped)), jnp.eye(count + 2, count + 1, dtype=bool))
    kept = losses[:-1] > _EARNS * losses[-1]
    response = Response(*(values * kept[i] for i, values in enumerate(free.response)))
    free = free._replace(offsets=free.offsets * (kept[count] | (len(aligned) == 1)), response=response)
    return progress._replace(setting=without(~kept)), free


def _fitted(problem: Problem, progress: Progress, now: Round, free: Setting) -> Progress:
    setting, region, data = progress
    prior = _Gentle(region, typical_modulus(setting.object), now.smoothing * data.noise)
    joint = Problem(progress.bench(problem), data, prior)
    method = LBFGS(units=jax.tree.map(jnp.multiply, natural_units(joint, setting), free))
    setting = method.estimate(joint, method.advance(joint, method.begin(joint, setting), now.steps, False)[0])
    return progress._replace(
        setting=Setting(setting.object * region.mask, setting.offsets, setting.response.physical())
    )


def _learned(problem: Problem, progress: Progress, now: Round) -> Progress:
    """Find more hot pixels, measure the noise afresh, and redraw the object's region."""
    (obj, _, _), region, data = progress
    misfit = data.misfit(predicted := progress.predicted(problem))
    hot = lone_misfits(misfit, 2 * data.noise) & (abs2(misfit) > _FAULTY**2 * predicted)
    progress = progress._replace(data=data.replace(frames=jnp.where(hot, jnp.nan, data.frames)))
    data = progress.data.replace(noise=jnp.maximum(progress.fit(problem).noise, QUIETEST))
    if isinstance(region, Aperture):
        depth = aperture_depth(progress.light(problem)[0], problem.model.support)
        beam = fit_beam(obj, jnp.minimum(depth, region.depth) > RIM) / (1 - region.constraint.absorption / 2)
        return Progress(progress.setting, region.replace(mask=depth > -RIM, depth=depth, beam=beam), data)
    bright = smooth(jnp.abs(obj), 1.5) > now.trim * typical_modulus(obj)
    mask = jnp.where(now.trim > 0, bright & problem.model.support, region.mask)
    return Progress(progress.setting, region.replace(mask=mask), data)


def typical_modulus(obj: Array) -> Array:
    """That of the pixels which hold the light."""
    return jnp.sqrt(abs2(abs2(obj)).sum() / abs2(obj).sum())

"""The rounds and the starts for each kind of problem. Their numbers were chosen on simulated training objects."""

import math
from collections.abc import Iterable
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from phasejax.calibration.estimates import filled, first_offsets, first_response
from phasejax.calibration.rounds import Calibration, Progress, Round
from phasejax.core.problem import Problem
from phasejax.core.value import Value
from phasejax.detector.response import PIXEL_VARIANCE
from phasejax.inputs import is_concrete
from phasejax.methods.annealing import Annealed
from phasejax.methods.guesses import random_start
from phasejax.methods.plans import FINE_WRAP, with_detail
from phasejax.methods.projections import RAAR
from phasejax.models.bench import Setting
from phasejax.optics.grids import safe_sqrt
from phasejax.priors.aperture import RIM, Aperture, aperture_depth
from phasejax.priors.constraints import Constraint, Support
from phasejax.priors.outlines import outline_of_object, outline_of_pattern
from phasejax.priors.shrinkwrap import Shrinkwrap

_TRIM = 0.1  # of the typical modulus
_HALO = np.array([0, 0.075, 0.075, 0], np.float32)  # with `_BLUR`, a middling guess at partial coherence
_BLUR = 0.3
_SLIGHT = 0.1  # an absorption that bounds on the modulus can bear


class Schedule(Value):
    """`seed` gives the first `Progress` of a start, and `method` takes it from there."""

    attempts: ClassVar[int] = 2

    method: Calibration
    starts: int
    generations: int

    @property
    def rounds(self) -> int:
        return len(self.method.rounds.steps)  # type: ignore[arg-type]

    def method_of(self, index: Array) -> Calibration:
        return self.method

    def retried(self, attempts: Array) -> Self:
        """After one failure, the support is left as it was given: its dim parts may have been real."""
        rounds = self.method.rounds
        return self.replace(method=Calibration(rounds._replace(trim=rounds.trim * (attempts != 1))))

    def seed(self, problem: Problem, index: Array, key: Array, parent: Progress) -> Progress:
        raise NotImplementedError


def choose_schedule(shots: int, constraint: Constraint, finds_support: bool) -> Schedule:
    if shots > 1 and not finds_support:
        fits = (60, 1.0), (100, 1.0), (100, 1.0), (100, 0.7), (150, 0.5)
        return SeveralShots(_method(Round(RAAR(100, 0.98), steps, smoothing, _TRIM) for steps, smoothing in fits), 2, 1)
    if constraint.unit_modulus and not finds_support and _absorbs(constraint):
        cooling = (1.0, 0.1, 30), (0.25, 0.06, 30), (1.0, 1.0, 100)
        rounds = (Round(Annealed(150, first, last), steps, 0.7, 0.0) for first, last, steps in cooling)
        return AbsorbingObject(_method(rounds), 4, 1)
    if constraint.unit_modulus and not finds_support:
        return PhaseObject(_method(Round(RAAR(200), steps, 0.5, 0.0) for steps in [40] * 5 + [150]), 2, 1)
    # A guess that the phase is weak holds the object together while the blur is unknown. Every other start
    # guesses that it is nearly real, which also pins down what a beamstop hides. The fits assume neither.
    weak, real = _searches(constraint, math.pi / 2, math.pi), _searches(constraint, 0.1, 0.1)
    return UnknownShape(weak, 6, 2, real, finds_support)


def brief_schedule(constraint: Constraint) -> Schedule:
    """For one shot of a phase object that a network will finish. A clear object then needs a shorter fit."""
    schedule = choose_schedule(1, constraint, False)
    rounds = (Round(RAAR(150), steps, 0.5, 0.0) for steps in (20, 20, 20, 20, 40))
    return schedule if _absorbs(constraint) else schedule.replace(method=_method(rounds))


def refinement(coarse: Setting) -> Schedule:
    """For a volume whose coarse part is known."""
    roam = RAAR(15, 0.9, shrinkwrap=FINE_WRAP)
    return Refinement(_method(Round(roam, *fit, 0.0) for fit in ((70, 3.0), (50, 1.0))), 2, 1, coarse)


def _absorbs(constraint: Constraint) -> bool:
    return is_concrete(constraint) and bool(constraint.absorption > _SLIGHT)


def _searches(constraint: Constraint, early_phase: float, late_phase: float) -> Calibration:
    def roam(sigma: float, threshold: float, growth: float, beta: float, phase: float) -> RAAR:
        guess = Constraint(phase=(-phase, phase)) if constraint.is_free else None
        wrap = Shrinkwrap(threshold=threshold, sigma=(sigma, sigma), growth=growth)
        return RAAR(60, beta, shrinkwrap=wrap, constraint=guess)

    early = [Round(roam(sigma, 0.15, 1, 0.95, early_phase), 15, 0.0, 0.0) for sigma in np.linspace(2, 1, 8)]
    return _method(early + [Round(roam(0.9, 0.07, 1.3, 0.9, late_phase), steps, 0.3, 0.0) for steps in (30, 30, 60)])


def _method(rounds: Iterable[Round]) -> Calibration:
    return Calibration(jax.tree.map(lambda *values: np.array(values, type(values[0])), *rounds))


def first_progress(problem: Problem, obj: Array) -> Progress:
    """What the frames say by themselves, around an object that the plain model gave."""
    bench, frames = problem.model, problem.data.frames
    setting = Setting(obj, first_offsets(bench, frames), first_response(bench, frames))
    return Progress(setting, problem.prior, problem.data)


def _restarted(problem: Problem, progress: Progress, obj: Array) -> Progress:
    """With another object, which is scaled to the data."""
    progress = progress._replace(setting=progress.setting._replace(object=obj))
    made = jnp.where(jnp.isnan(progress.data.frames), 0, progress.bench(problem).light(progress.setting))[0]
    gain = jnp.sqrt(jnp.nansum(progress.data.frames[0]) / made.sum())
    return progress._replace(setting=progress.setting._replace(object=obj * gain))


def _with_response(progress: Progress, **changes: Array) -> Progress:
    setting = progress.setting
    return progress._replace(setting=setting._replace(response=setting.response._replace(**changes)))


def _rough(mask: Array, key: Array, radians: Array, like: Array) -> Array:
    return (mask * jnp.exp(1j * radians * jax.random.normal(key, mask.shape))).astype(like.dtype)


class SeveralShots(Schedule):
    """The shots determine the object by themselves, so of a constraint only a real object is kept."""

    def seed(self, problem: Problem, index: Array, key: Array, parent: Progress) -> Progress:
        region = Support(problem.model.support, Constraint(nonnegative=problem.prior.constraint.nonnegative))
        progress = _with_response(parent._replace(region=region), blur=parent.setting.response.blur + PIXEL_VARIANCE)
        return _restarted(problem, progress, _rough(region.mask, key, jnp.minimum(index, 1), parent.setting.object))


class PhaseObject(Schedule):
    """One shot. The aperture and the beam determine the object, and its range of phase is not needed."""

    def seed(self, problem: Problem, index: Array, key: Array, parent: Progress) -> Progress:
        depth = aperture_depth(filled(parent.data.frames)[0], problem.model.support)
        beam = jnp.exp(-0.4 * (1 - jnp.clip(depth / depth.max(), 0, 1)) ** 2)  # between flat and strongly peaked
        region = Aperture(depth > -RIM, problem.prior.constraint.replace(phase=None), depth, beam)
        progress = _with_response(parent._replace(region=region), blur=parent.setting.response.blur + PIXEL_VARIANCE)
        shape = beam * jnp.clip(depth + 0.5, 0, 1)
        progress = _restarted(
            problem, progress, shape * _rough(region.mask, key, jnp.where(index == 0, 0.3, 1.0), parent.setting.object)
        )
        return progress._replace(region=region.replace(beam=beam * jnp.abs(progress.setting.object).max()))


class AbsorbingObject(PhaseObject):
    """A fitted beam cannot be told from the object's slow absorption, so the bounds around it are widened."""

    def seed(self, problem: Problem, index: Array, key: Array, parent: Progress) -> Progress:
        progress = super().seed(problem, index, key, parent)
        region, absorption = progress.region, 1 - 0.65 * (1 - problem.prior.constraint.absorption)
        assert isinstance(region, Aperture)
        loose = region.constraint.replace(absorption=absorption)
        return progress._replace(region=region.replace(constraint=loose, beam=region.beam / (1 - absorption / 2)))


class UnknownShape(Schedule):
    """The support is searched for. A second generation inherits the best instrument, and supports around its object."""

    attempts: ClassVar[int] = 1

    alternative: Calibration
    finds_support: bool

    def method_of(self, index: Array) -> Calibration:
        return jax.tree.map(lambda *pair: jnp.stack(pair)[index % 2], self.method, self.alternative)

    def seed(self, problem: Problem, index: Array, key: Array, parent: Progress) -> Progress:
        first, response, given = index < self.starts, parent.setting.response, problem.model.support
        if self.finds_support:
            amplitude = jnp.where(jnp.isnan(parent.data.frames[0]), -1, safe_sqrt(parent.data.frames[0]))
            mask = jnp.where(
                first,
                outline_of_pattern(amplitude, given.shape).support(index),
                outline_of_object(parent.setting.object).support(index),
            )
        else:
            mask = given & (first | outline_of_object(parent.setting.object).support(index))
        guessed: dict[str, ArrayLike] = {"blur": _BLUR, "halo": _HALO, "background": 0.0}
        progress = _with_response(parent, **{k: jnp.where(first, v, getattr(response, k)) for k, v in guessed.items()})
        progress = progress._replace(
            region=Support(mask, problem.prior.constraint.replace(unit_modulus=False, absorption=0.0))
        )
        plain = progress.corrected(problem)
        return progress._replace(setting=progress.setting._replace(object=random_start(plain, key)))


class Refinement(Schedule):
    """Each start has a coarse object and an instrument of its own, along the first axis of `coarse`."""

    attempts: ClassVar[int] = 1

    coarse: Setting

    def seed(self, problem: Problem, index: Array, key: Array, parent: Progress) -> Progress:
        obj, offsets, response = jax.tree.map(lambda a: a[index], self.coarse)
        # A few voxels barely show a slight blur, and a fit that starts from none tapers the object instead.
        blur = jnp.maximum(response.blur, _BLUR / 2)
        setting = Setting(obj, offsets, response._replace(background=0 * response.background, blur=blur))
        progress = _restarted(problem, parent._replace(setting=setting), obj / jnp.abs(obj).max())
        plain, obj = with_detail(progress.corrected(problem), progress.setting.object, key)
        return Progress(setting._replace(object=obj), plain.prior, parent.data)

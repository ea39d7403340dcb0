"""Which methods a phase retrieval runs, and from how many starts.

When not even the support is known, no one recipe suits every object. So the starts try several openings
on several sizes of support, and a second round draws its supports from the best object so far.
"""

import math
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.backend.batching import map_items, map_kinds, split_key
from phasejax.core.method import Method, Run, as_stages, run_stages
from phasejax.core.problem import Problem
from phasejax.core.starts import Start, keep_best
from phasejax.core.value import Value
from phasejax.inputs import as_key, require
from phasejax.methods.guesses import flat_start, random_start
from phasejax.methods.projections import ER, HIO, RAAR, FastER, Projection
from phasejax.methods.search import Search
from phasejax.models.diffraction import Diffraction, NearField
from phasejax.priors.constraints import Constraint
from phasejax.priors.outlines import Outline, looseness, outline_of_object, outline_of_pattern
from phasejax.priors.shrinkwrap import Shrinkwrap

# Lengths and steps were chosen on training garments and simulated blobs, for the least time to a right answer.
SEVERAL_SHOTS = Search(600, RAAR(25, 0.96), FastER(15, 0.8))
PHASE_OBJECT_SEARCH = Search(1200, RAAR(45, 0.95), FastER(15))
_ONE_SHOT = Search(1000, HIO(80), FastER(20, 0.7))
_FINISH = RAAR(120, 0.9, shrinkwrap=Shrinkwrap(threshold=0.06, sigma=(1.0, 0.7), every=15, growth=1.5)), ER(20)
FINE_WRAP = Shrinkwrap(threshold=0.11, sigma=(0.8, 0.8), every=15, growth=1.2)


class Plan(Value):
    """Start i runs openings[i % len(openings)], and then every method of `finish`.

    With `adds_detail`, each start has a guess of its own for the object's coarse part, and for its first support.
    """

    openings: tuple[Method, ...]
    finish: tuple[Method, ...] = ()
    finds_support: bool = False
    flat_start: bool = False
    adds_detail: bool = False
    starts: int = 1
    rounds: int = 1
    record: int = 0

    @property
    def iterations(self) -> int:
        """About how many a start takes, at most."""
        return sum(vars(stage)["iterations"] for stage in self.openings[:1] + self.finish)

    @property
    def moves_support(self) -> bool:
        return any(isinstance(stage, Projection) and stage.shrinkwrap for stage in self.openings + self.finish)

    def hurried(self) -> Self:
        """A lone search gives up early. One that has finished by then gives the same result."""
        (first, *others) = self.openings + self.finish
        return self.replace(openings=(first.hurried(),)) if isinstance(first, Search) and not others else self

    def run(self, problem: Problem, guess: Array | None, key: Array) -> Start:
        """Every start's outcome, stacked. Outside a jit, the starts share the cores."""
        (outline, keys), pool = _opening(self, problem, guess, key), None
        for round_keys in keys:
            kinds = tuple((opening, self, problem, guess, outline) for opening in self.openings)
            if self.starts == 1:
                start = _finish((self, problem), _open(kinds[0], (0, round_keys[0])))
                starts = jax.tree.map(lambda a: jnp.asarray(a)[None], start)
            else:
                cost = problem.data.amplitude.size, self.iterations
                opened = map_kinds(_open, kinds, (np.arange(self.starts), round_keys), *cost)
                starts = map_items(_finish, (self, problem), opened, *cost)
            pool = keep_best(pool, starts) if self.rounds > 1 else starts
            outline = _outline_of_best(pool) if self.rounds > 1 else None
        assert pool is not None
        return pool


DETAIL = Plan((RAAR(45, 0.9, shrinkwrap=FINE_WRAP),), (ER(10),), adds_detail=True, starts=2)


def choose_plan(method: Any, model: Diffraction, shots: int, constraint: Constraint, finds_support: bool) -> Plan:
    """The user's methods as given, or the surest default for the kind of problem."""
    near_field = isinstance(model, NearField)
    plan = partial(Plan, finds_support=finds_support, flat_start=near_field or constraint.phase is not None)
    if method is None:
        if finds_support:
            return plan(_openings(constraint), _FINISH, starts=12, rounds=2)
        if shots > 1 or near_field:
            return plan((SEVERAL_SHOTS,))
        return plan((PHASE_OBJECT_SEARCH,)) if constraint.unit_modulus else plan((_ONE_SHOT,), starts=8)

    stages = as_stages(method, model, "a retrieval method such as HIO(500)")
    for chosen in (stage.shots for stage in stages if isinstance(stage, Projection) and stage.shots is not None):
        require(bool(chosen) and set(chosen) <= set(range(shots)), f"shots={chosen} must index the {shots} given")
    if finds_support and not plan(stages).moves_support:
        wraps = [isinstance(stage, Projection) and not isinstance(stage, Search) for stage in stages]
        stages = tuple(
            s.replace(shrinkwrap=Shrinkwrap(growth=1.0)) if w else s for s, w in zip(stages, wraps, strict=True)
        )
    return plan(stages[:1], stages[1:])


def _openings(constraint: Constraint) -> tuple[Method, ...]:
    """A guess that the object is real, or weak in phase, pins down what a beamstop hides; the finish drops it."""
    guesses = Constraint(nonnegative=True), Constraint(phase=(-math.pi / 2, math.pi / 2))
    real, weak = guesses if constraint.is_free else (None, None)
    tight, loose = (Shrinkwrap(threshold=level, every=10, growth=1.0) for level in (0.2, 0.13))
    return (
        HIO(400, constraint=real, shrinkwrap=tight),
        HIO(400, constraint=weak, shrinkwrap=loose),
        HIO(400, shrinkwrap=tight),
        RAAR(400, shrinkwrap=loose),
    )


@jax.jit
def _opening(plan: Plan, problem: Problem, guess: Array | None, key: Array) -> tuple[Outline | None, list[Array]]:
    keys = list(split_key(as_key(key), (plan.rounds, plan.starts)))
    if not plan.finds_support:
        return None, keys
    if guess is not None:
        return outline_of_object(guess), keys
    return outline_of_pattern(problem.data.amplitude[0], problem.prior.mask.shape), keys


@jax.jit
def _outline_of_best(ranked: Start) -> Outline:
    return outline_of_object(ranked.run.object[0])


def _open(shared: tuple[Method, Plan, Problem, Array | None, Outline | None], start: tuple[Any, Array]) -> Run:
    (opening, plan, problem, guess, outline), (index, key) = shared, start
    if outline is not None:
        problem = problem.replace(prior=problem.prior.replace(mask=outline.support(index)))
    if plan.adds_detail and guess is not None:
        return opening.run(*with_detail(problem, guess[index], as_key(key)), plan.record)
    obj = random_start(problem, as_key(key))
    if guess is not None or plan.flat_start:
        obj = jnp.where(index == 0, flat_start(problem) if guess is None else guess, obj)
    return opening.run(problem, obj, plan.record)


def with_detail(problem: Problem, coarse: Array, key: Array) -> tuple[Problem, Array]:
    """The problem with a support around a coarse object, and a start whose detail is random."""
    problem = problem.replace(prior=problem.prior.replace(mask=FINE_WRAP.update(coarse, 0.0, coarse.size)))
    return problem, random_start(problem, key, coarse)


def _finish(shared: tuple[Plan, Problem], opened: Run) -> Start:
    plan, problem = shared
    run = run_stages(plan.finish, problem, opened, plan.record)
    residual = problem.residual(run.object)
    score = looseness(residual, run.prior.mask.sum(), problem.data.measured.sum()) if plan.moves_support else residual
    return Start(run, residual, score)

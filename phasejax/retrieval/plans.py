"""Which methods to run, and from how many starts."""

from dataclasses import dataclass, replace
from typing import Any

import jax

from phasejax.checks import as_methods, require
from phasejax.retrieval import unaided
from phasejax.retrieval.constraints import Constraint
from phasejax.retrieval.methods import HIO, RAAR, FastER, Method
from phasejax.retrieval.search import Search
from phasejax.retrieval.shrinkwrap import Shrinkwrap

PHASE_OBJECT_SEARCH = Search(1200, RAAR(45, 0.95), FastER(15))


@jax.tree_util.register_static
@dataclass(frozen=True)
class Plan:
    """Start i runs openings[i % len(openings)], and then every method of `finish`."""

    openings: tuple[Method, ...]
    finish: tuple[Method, ...]
    constraint: Constraint
    finds_support: bool
    flat_start: bool
    starts: int = 1
    rounds: int = 1
    recentre: bool = False
    record: bool = False

    @property
    def iterations(self) -> int:
        """About how many a start takes, at most."""
        return sum(stage.iterations for stage in self.openings[:1] + self.finish)

    @property
    def moves_support(self) -> bool:
        return any(stage.shrinkwrap for stage in self.openings + self.finish)


def choose_plan(method: Any, constraint: Constraint, shots: int, finds_support: bool, near_field: bool) -> Plan:
    """The user's methods as given, or the surest default for the kind of problem."""
    plan = Plan((), (), constraint, finds_support, flat_start=near_field or constraint.phase is not None)
    if method is None:
        if finds_support:
            openings = unaided.openings(constraint)
            return replace(plan, openings=openings, finish=unaided.FINISH, starts=unaided.STARTS, rounds=unaided.ROUNDS)
        if shots > 1 or near_field:
            return replace(plan, openings=(Search(600, RAAR(25, 0.96), FastER(15, 0.8)),))
        if constraint.unit_modulus:
            return replace(plan, openings=(PHASE_OBJECT_SEARCH,))
        return replace(plan, openings=(Search(1000, HIO(80), FastER(20, 0.7)),), starts=8)

    stages = as_methods(method, Method, "a retrieval method such as HIO(500)")
    for chosen in (stage.shots for stage in stages if stage.shots is not None):
        require(bool(chosen) and set(chosen) <= set(range(shots)), f"shots={chosen} must index the {shots} given")
    if finds_support and not any(stage.shrinkwrap for stage in stages):
        wrap = Shrinkwrap(growth=1.0)
        stages = tuple(stage if isinstance(stage, Search) else replace(stage, shrinkwrap=wrap) for stage in stages)
    return replace(plan, openings=stages[:1], finish=stages[1:])

"""What a method is, and the one loop that runs every method."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.backend.batching import is_traced
from phasejax.core.problem import Model, Problem, Unknowns
from phasejax.core.value import Value
from phasejax.inputs import as_list, require

type State = Any
MAX_ITERATIONS = 10**6


class Run(NamedTuple):
    """Where a run has got to. `history` holds the residual after each step, if that was asked for.

    `finished` says that the last stage stopped by itself, and would not have used more steps.
    """

    object: Unknowns
    prior: Any
    history: Array | None = None
    finished: Array | bool = False


class Review(NamedTuple):
    """What a method makes of a block of steps."""

    state: State
    prior: Any
    finished: Array | bool = False


class Method(Value):
    """One stage of a solve. Annotate its fields, `iterations` among them, and define `step`.

    The state is the unknowns themselves, unless `begin` and `estimate` say otherwise.
    """

    needs: ClassVar[type] = Model
    spreads: ClassVar[bool] = False  # a step shares itself among the cores, which only a loop in Python lets it do

    def __post_init__(self) -> None:
        super().__post_init__()
        count = vars(self).get("iterations")
        require(
            count is None or (isinstance(count, int | np.integer) and 0 <= count <= MAX_ITERATIONS),
            f"iterations must be a whole number from 0 to {MAX_ITERATIONS}, found {count!r}",
        )

    def begin(self, problem: Problem, start: Unknowns) -> State:
        """The loop's state for a first guess."""
        return start

    def step(self, problem: Problem, state: State) -> State:
        raise NotImplementedError

    def estimate(self, problem: Problem, state: State) -> Unknowns:
        """The unknowns that the state stands for."""
        return state

    def residual(self, problem: Problem, state: State) -> Array:
        """What the history records."""
        return problem.residual(self.estimate(self.staged(problem), state))

    def staged(self, problem: Problem) -> Problem:
        """The problem as this stage sees it."""
        return problem

    def count(self, problem: Problem) -> int | Array:
        """How many steps to take, at most."""
        return vars(self)["iterations"]

    def block(self, problem: Problem) -> int:
        """The steps between two reviews; 0 for none."""
        return 0

    def review(self, problem: Problem, state: State, before: Review, progress: ArrayLike) -> Review:
        """Look at the state after a block, `progress` of the way (0 to 1) through the stage."""
        return before._replace(state=state)

    def is_solved(self, problem: Problem, state: State) -> Array:
        """Whether the first guess is already good enough, for a method that stops early."""
        return jnp.array(False)

    @property
    def stops_early(self) -> bool:
        """Whether a review can finish the stage, which then has no reverse-mode gradient."""
        return False

    def advance(self, problem: Problem, state: State, count: Any, record: int) -> tuple[State, Array | None]:
        """Take `count` steps; return the state, and their residuals. Each of those stands for `record` steps."""
        stage = self.staged(problem)

        def body(state: State, is_recorded: Any = None) -> tuple[State, Array | None]:
            state, residual = self.step(stage, state), partial(self.residual, problem)
            if is_recorded is None:
                return state, residual(state) if record else None
            return state, lax.cond(is_recorded, residual, lambda _: jnp.zeros((), _precision(problem)), state)

        if self._in_python(problem, state):
            residuals = []
            for _ in range(count):
                state, residual = body(state)
                residuals.append(residual)
            return state, jnp.array(residuals) if record and count else None
        # Recomputing a step in the backward pass stores one state per step instead of a dozen arrays.
        body = jax.checkpoint(body, prevent_cse=False)
        if isinstance(count, Array):
            return lax.fori_loop(0, count, lambda _, state: body(state)[0], state), None
        if record <= 1 or not count:
            return lax.scan(body, state, length=count) if count else (state, None)
        sources = np.minimum((np.arange(count) // record + 1) * record, count) - 1
        state, sparse = lax.scan(body, state, sources == np.arange(count))
        return state, jnp.asarray(sparse)[sources]

    def run(self, problem: Problem, start: Unknowns, record: int = 0) -> Run:
        """The loop: blocks of steps with a review after each, and then the steps that are left."""
        count, block = self.count(problem), self.block(problem)
        blocks = count // block if block else 0
        history = jnp.full(count, jnp.nan, _precision(problem)) if record else None
        state = self.begin(self.staged(problem), start)
        loop = _Loop(0, Review(state, problem.prior, self.is_solved(self.staged(problem), state)), history)

        def advanced(loop: _Loop, count: Any) -> tuple[State, Array | None]:
            state, residuals = self.advance(problem.replace(prior=loop.last.prior), loop.last.state, count, record)
            if residuals is None or loop.history is None:
                return state, loop.history
            return state, lax.dynamic_update_slice(loop.history, residuals, (loop.blocks * block,))

        def one_block(loop: _Loop) -> _Loop:
            state, history = advanced(loop, block)
            return _Loop(
                loop.blocks + 1, self.review(problem, state, loop.last, loop.blocks / max(blocks - 1, 1)), history
            )

        def goes_on(loop: _Loop) -> Array:
            return (loop.blocks < blocks) & jnp.logical_not(loop.last.finished)

        if self._in_python(problem, start):
            while goes_on(loop):
                loop = one_block(loop)
        elif blocks and self.stops_early:
            loop = lax.while_loop(goes_on, one_block, loop)
        elif blocks:
            loop = lax.fori_loop(0, blocks, lambda _, loop: one_block(loop), loop)
        state, history = advanced(loop, count - blocks * block)
        found = self.estimate(self.staged(problem.replace(prior=loop.last.prior)), state)
        return Run(found, loop.last.prior, history, loop.last.finished)

    def _in_python(self, *values: Any) -> bool:
        return self.spreads and not is_traced(values)


class _Loop(NamedTuple):
    blocks: Any
    last: Review
    history: Array | None


def _precision(problem: Problem) -> Any:
    return jnp.finfo(jnp.result_type(*jax.tree.leaves(problem.data))).dtype


def run_stages(methods: Sequence[Method], problem: Problem, run: Run, record: int = 0) -> Run:
    """Continue a run with methods in order, each from the object and the prior that the last one left."""
    for method in methods:
        stage = method.run(problem.replace(prior=run.prior), run.object, record)
        if run.history is not None and stage.history is not None:
            stage = stage._replace(history=jnp.concatenate([run.history, stage.history]))
        run = stage
    return run


def as_stages(method: Any, model: Model, example: str) -> tuple[Any, ...]:
    """Return one method that suits the model, or a list of them, as a tuple."""
    stages = as_list(method, Method, example)
    for stage in stages:
        require(isinstance(model, stage.needs), f"method must be {example}, or a list of them, found {stage!r}")
    return stages

"""Any Optax optimiser as a method."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from phasejax.core.problem import Problem, Unknowns
from phasejax.methods.descent import Descending, Descent, real_parts
from phasejax.optics.grids import abs2


class Optimiser(Descent):
    """An Optax optimiser, on unknowns scaled so that a step of 1 changes the prediction by about its own size.

    So a learning rate such as 0.01 suits unknowns in any unit.

    Attributes:
        optimiser: Such as `optax.adam(0.01)`.
        iterations: How many steps to take.
    """

    optimiser: tuple[Callable[..., Any], ...]
    iterations: int = 1000

    def memory(self, problem: Problem, start: Unknowns, vector: Array) -> tuple[Any, Array]:
        """The optimiser's state, and how many natural units make one of its own."""
        size = lax.stop_gradient(abs2(problem.data.misfit(0 * problem.model.forward(start))).sum())
        stretch = [jnp.full(part.size, (size / part.size) ** 0.5) for part in jax.tree.leaves(real_parts(start))]
        return self.optimiser[0](vector), jnp.concatenate(stretch).astype(vector.dtype)

    def step(self, problem: Problem, state: Descending) -> Descending:
        import optax

        inner, stretch = state.memory

        def objective(params: Array) -> Array:
            return self.objective(problem, state.place, params * stretch) / stretch.max() ** 2  # curvature at most 1

        params = state.vector / stretch
        value, gradient = jax.value_and_grad(objective)(params)
        update = optax.with_extra_args_support(self.optimiser).update
        change, inner = update(gradient, inner, params, value=value, grad=gradient, value_fn=objective)
        return Descending(state.place, (params + change) * stretch, value, (inner, stretch))

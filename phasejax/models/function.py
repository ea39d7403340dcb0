"""A user's function as a model."""

from jax import Array
from jax.tree_util import Partial

from phasejax.core.problem import Model, Unknowns


class Function(Model):
    """Arrays that `function` closes over are compiled in, while those bound by `Partial` are traced."""

    function: Partial

    def forward(self, unknowns: Unknowns) -> Array:
        return self.function(unknowns)

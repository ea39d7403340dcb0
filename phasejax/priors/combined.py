"""Priors for a pytree of unknowns."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, Self

import jax
from jax.typing import ArrayLike

from phasejax.core.problem import Prior, Unknowns
from phasejax.inputs import require


class Each(Prior):
    """For each array of the unknowns, in their flattened order, the priors that act on it in turn."""

    priors: tuple[tuple[Prior, ...], ...]

    @classmethod
    def of(cls, prior: Any, unknowns: Unknowns) -> Self:
        """From a prior, a list of them, or a tree of either that is shaped like the unknowns."""
        return cls(tuple(_assign(prior, unknowns)))

    def prox(self, x: Unknowns, strength: Any) -> Unknowns:
        leaves, tree = jax.tree.flatten(x)
        for index, reach in enumerate(jax.tree.leaves(jax.tree.broadcast(strength, x))):
            for prior in self.priors[index]:
                leaves[index] = prior.prox(leaves[index], reach).astype(leaves[index].dtype)
        return jax.tree.unflatten(tree, leaves)

    def penalty(self, x: Unknowns) -> ArrayLike:
        pairs = zip(self.priors, jax.tree.leaves(x), strict=True)
        return sum(prior.penalty(leaf) for priors, leaf in pairs for prior in priors)

    def binds(self, x: Unknowns) -> Unknowns:
        leaves, tree = jax.tree.flatten(x)
        pairs = zip(self.priors, leaves, strict=True)
        return jax.tree.unflatten(tree, [any(prior.binds(leaf) for prior in priors) for priors, leaf in pairs])


def _assign(prior: Any, unknowns: Unknowns) -> list[tuple[Prior, ...]]:
    leaves = jax.tree.leaves(unknowns)
    chain = [] if prior is None else prior if isinstance(prior, list) else [prior]
    if all(isinstance(part, Prior) for part in chain):
        images = any(leaf.ndim >= 2 for leaf in leaves)
        return [tuple(chain) if leaf.ndim >= 2 or not images else () for leaf in leaves]
    if isinstance(prior, Mapping) and isinstance(unknowns, Mapping):
        require(set(prior) <= set(unknowns), f"prior names {list(prior)}, but the unknowns are {list(unknowns)}")
        names = unknowns if isinstance(unknowns, OrderedDict) else sorted(unknowns)  # as JAX flattens them
        return [chain for name in names for chain in _assign(prior.get(name), unknowns[name])]
    require(
        isinstance(prior, tuple | list) and isinstance(unknowns, tuple | list) and len(prior) == len(unknowns),
        f"prior must be a Prior such as TV(), a list of them, or a tree of those shaped like initial; found {prior!r}",
    )
    return [chain for pair in zip(prior, unknowns, strict=True) for chain in _assign(*pair)]

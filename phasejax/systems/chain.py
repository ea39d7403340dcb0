"""Elements in a row, as one model."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from phasejax.core.problem import Model
from phasejax.inputs import is_concrete, require
from phasejax.systems.ends import Camera, Source
from phasejax.systems.field import Element


class Chain(Model):
    """An optical system, from `chain`. Calling it gives the camera's frames or, with no `Camera`, the last field.

    Its parameters are named as "lens.focal_length". A dict of some of them is what `solve` and Optax work on:
    `system(parameters)` simulates with those values, and `system["lens.focal_length"]` reads one.
    """

    elements: tuple[Element, ...]
    names: tuple[str, ...]

    def __call__(self, unknowns: Mapping[str, Any] | None = None) -> Any:
        return self.forward(unknowns or {})

    def __getitem__(self, key: str) -> Any:
        name, _, parameter = key.partition(".")
        require(name in self.names, f"{key!r} names no element; they are {', '.join(self.names)}")
        element = self.elements[self.names.index(name)]
        known = ", ".join(element._traced)
        require(not parameter or parameter in element._traced, f"{key!r} names no parameter; {name} has {known}")
        return getattr(element, parameter) if parameter else element

    def forward(self, unknowns: Mapping[str, Any]) -> Any:
        system = self.set(unknowns)
        output, finite = _run(system)
        # A compiled program can only give NaN for what the grid cannot represent. Step by step, it says why.
        return system._traverse() if is_concrete(finite) and not finite else output

    def set(self, parameters: Mapping[str, Any]) -> Self:
        """A copy with other values of some parameters."""
        require(isinstance(parameters, Mapping), 'parameters must be a dict, such as {"space.distance": 10.0}')
        changes: dict[str, dict[str, Any]] = {name: {} for name in self.names}
        for key, value in parameters.items():
            require(not isinstance(self[key], Element), f"{key!r} is an element; name one of its parameters")
            name, _, parameter = key.partition(".")
            changes[name][parameter] = value
        pairs = zip(self.elements, changes.values(), strict=True)
        return self.replace(elements=tuple(element.replace(**new) if new else element for element, new in pairs))

    def up_to(self, name: str) -> Self:
        """The part that ends with this element, to see the field there."""
        require(isinstance(self[name], Element), f"{name!r} is a parameter; name its element")
        count = self.names.index(name) + 1
        return self.replace(elements=self.elements[:count], names=self.names[:count])

    def _traverse(self) -> Any:
        light: Any = None
        for name, element in zip(self.names, self.elements, strict=True):
            try:
                light = element(light)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from error
        return light


@jax.jit
def _run(system: Chain) -> tuple[Any, Array]:
    output = system._traverse()
    return output, jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(output)]).all()


def chain(*elements: Element, **named: Element) -> Chain:
    """An optical system: a `Source`, any elements, and perhaps a `Camera`. All lengths share one unit.

    An element is named by its keyword, or else by its kind in lower case: "space", "space2" and so on.

    Examples:
        >>> import phasejax as pj
        >>> system = chain(pj.Source(5e-4, 64, 0.1, waist=1), pj.Lens(100), pj.Space(100), pj.Camera(0.005, 32))
        >>> print(f"{system().sum():.2f} {system({'space.distance': 200}).sum():.2f}")
        1.00 0.02
    """
    names, parts = list[str](), (*elements, *named.values())
    for part in parts:
        require(
            isinstance(part, Element), f"a chain is made of elements, such as Lens(100), found {type(part).__name__}"
        )
    for index, element in enumerate(elements):
        earlier = sum(type(other) is type(element) for other in elements[:index])
        names.append(type(element).__name__.lower() + (str(earlier + 1) if earlier else ""))
    require(not set(names) & set(named), f"each element needs a name of its own, found {[*names, *named]}")
    require(bool(parts) and isinstance(parts[0], Source), "a chain must begin with a Source")
    require(not any(isinstance(part, Camera) for part in parts[:-1]), "a Camera must come last")
    return Chain(parts, (*names, *named))

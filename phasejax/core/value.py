"""The base of every model, data, prior and method: a frozen dataclass that JAX can trace."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from types import NoneType
from typing import Any, ClassVar, Self, dataclass_transform, get_args, get_origin, get_type_hints

import jax
import numpy as np

from phasejax.inputs import require_numbers

STATIC = "static"  # marks any other field as static, in `Annotated`
_COUNTS = {int, bool, str, NoneType, Ellipsis, Callable}


@dataclass_transform(frozen_default=True)
class Value:
    """Fields annotated as counts, flags, names or functions are static, and all others are traced.

    So a new float reuses the compiled program and has a gradient, while a new count compiles again.
    """

    _traced: ClassVar[tuple[str, ...]]
    _static: ClassVar[tuple[str, ...]]
    _floats: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        declared: Any = dataclass(frozen=True, kw_only=kw_only)(cls)
        hints = get_type_hints(cls, include_extras=True)
        kinds = {field.name: set(_plain_types(hints[field.name])) for field in fields(declared)}
        cls._static = tuple(name for name, types in kinds.items() if types <= _COUNTS or STATIC in types)
        cls._traced = tuple(name for name in kinds if name not in cls._static)
        cls._floats = tuple(name for name, types in kinds.items() if float in types)
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def __post_init__(self) -> None:
        # 1, 1.0 and NumPy's 1.0 would each compile a program of their own, and a list cannot be hashed.
        for name in self._floats:
            require_numbers(vars(self)[name])
            vars(self)[name] = _as_floats(vars(self)[name])
        for name in self._static:
            if isinstance(value := vars(self)[name], list | range | np.ndarray | jax.Array):
                vars(self)[name] = tuple(np.asarray(value).tolist()) if np.ndim(value) else np.asarray(value).item()

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return replace(self, **changes)  # type: ignore[type-var]

    def _flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        values = vars(self)
        return [values[name] for name in self._traced], tuple(values[name] for name in self._static)

    @classmethod
    def _unflatten(cls, static: tuple[Any, ...], traced: Iterable[Any]) -> Self:
        value = object.__new__(cls)  # unchecked, since JAX also fills trees with placeholders
        vars(value).update(zip(cls._static + cls._traced, (*static, *traced), strict=True))
        return value


def _plain_types(annotation: Any) -> Iterator[Any]:
    """The types that a union or a tuple is made of."""
    if get_origin(annotation) is Callable or not get_args(annotation):
        yield get_origin(annotation) or annotation
    else:
        for part in get_args(annotation):
            yield from _plain_types(part)


def _as_floats(value: Any) -> Any:
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return tuple(map(_as_floats, value))
    return float(value) if isinstance(value, int | np.number) else value

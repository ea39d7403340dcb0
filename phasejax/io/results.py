"""A result as the named arrays that a file holds, and back."""

from collections.abc import Mapping
from typing import Any

from phasejax.core.result import Result
from phasejax.core.verdict import Checks


def named_arrays(data: Any) -> dict[str, Any]:
    """The fields that apply, with those of `instrument` and `checks` under names such as "checks/misfit"."""
    named = data._asdict() if hasattr(data, "_asdict") else data if isinstance(data, Mapping) else {"data": data}
    arrays: dict[str, Any] = {}
    for name, value in named.items():
        if isinstance(value, Mapping):
            arrays |= {f"{name}/{inner}": part for inner, part in named_arrays(value).items()}
        elif value is not None:
            arrays[name] = value
    return arrays


def group(arrays: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {key.removeprefix(f"{name}/"): value for key, value in arrays.items() if key.startswith(f"{name}/")}


def as_result(arrays: Mapping[str, Any]) -> Result:
    fields = {name: value for name, value in arrays.items() if name in Result._fields}
    return Result(**fields, instrument=group(arrays, "instrument") or None, checks=Checks(group(arrays, "checks")))

"""Write api.md from the docstrings of the public names."""

import inspect
from pathlib import Path

import phasejax as pj


def entry(name: str, value: object, level: str) -> str:
    call = ""
    if callable(value) and value not in (pj.Generator, pj.Checks):
        signature = inspect.signature(value)
        bare = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
        call = str(signature.replace(parameters=bare, return_annotation=signature.empty))
    return f"{level} {name}\n\n```text\n{name}{call}\n\n{inspect.getdoc(value)}\n```\n"


def render() -> str:
    parts = ["# API reference\n\nEvery name is an attribute of `phasejax`. This page is built from the docstrings.\n"]
    sections: dict[str, list[str]] = {}
    for name in sorted(pj.__all__, key=lambda name: getattr(pj, name).__module__):
        value = getattr(pj, name)
        sections.setdefault(value.__module__.split(".")[1], []).append(entry(name, value, "###"))
    for name in ("reconstruct", "second_shot", "solve", "prior", "training"):
        sections["generators"].append(entry(f"Generator.{name}", getattr(pj.Generator, name), "###"))
    sections["methods"].append(entry("Options of every retrieval method", inspect.getmro(pj.ER)[1], "###"))
    for title, entries in sections.items():
        parts += [f"## {title.capitalize()}\n", *entries]
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(render())

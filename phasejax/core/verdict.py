"""Whether to believe a result: the tests behind `consistent`, and what to try when one fails."""

from functools import reduce
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

ADVICE = {
    "misfit": "the misfit is larger than the noise: check the optics and any support or constraint, or run more starts",
    "signal": "the data are mostly noise: check that they are the right frames, or expose for longer",
    "outliers": "a few pixels hold much of the misfit: mark hot or saturated pixels as not valid",
    "determined": "the measured pixels cannot fix the object: mask fewer, add a short exposure, or give more knowledge",
    "spectrum": "the PSF is too wide or too narrow for the image, or the scene has no fine detail: check its scale",
    "psf": "no PSF was given, and the paper's does not suit this image: give your own, or the optics' numbers",
    "focus": "the sharpest distance lies at the end of those that were tried: give a nearer guess, or a wider range",
    "surround": "the light beyond the camera was taken to be dark, and is not: use the default, outside a jit",
    "overlap": "neighbouring patterns share too little of the object to fix it: take smaller steps, or a wider probe",
    "positions": "the patterns do not match their positions or directions: check their order, unit and scale",
    "agreement": "independent starts found different objects: give a tighter support or a constraint, or add a shot",
}


class Fit(NamedTuple):
    """A relative misfit, and the share of it that is noise."""

    residual: Array
    noise: Array

    def within(self, margin: float | Array, floor: float | Array) -> Array:
        """Whether `margin` times the noise, with `floor` added in quadrature, covers the residual. NaN fails."""
        return self.residual <= jnp.hypot(margin * self.noise, floor)


@jax.tree_util.register_pytree_node_class
class Checks(dict[str, Array]):
    """Each test behind `consistent` by name: true where it passed, with the batch's axes.

    Printing it names the tests that failed, and says what to try.
    """

    @property
    def passed(self) -> Array:
        return reduce(jnp.logical_and, self.values())

    @property
    def advice(self) -> dict[str, str]:
        """What to try, for each test that any item failed."""
        return {name: ADVICE[name] for name, passed in self.items() if not np.all(passed)}

    def __str__(self) -> str:
        return "\n".join(f"failed {name}: {text}" for name, text in self.advice.items()) or f"passed {', '.join(self)}"

    def tree_flatten(self) -> tuple[tuple[Array, ...], tuple[str, ...]]:
        return tuple(self.values()), tuple(self)

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: tuple[Array, ...]) -> Self:
        return cls(zip(names, values, strict=True))

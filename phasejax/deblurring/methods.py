"""What a deblurring method is."""

from dataclasses import dataclass

import numpy as np
from jax import Array

from phasejax.checks import require
from phasejax.deblurring.problem import Estimate, Problem


@dataclass(frozen=True)
class Method:
    """A small immutable value that solves a problem of any number of shots."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require(value is None or 0 <= value < np.inf, f"{name} must be finite and not negative, found {value}")

    def solve(self, problem: Problem, start: Array | None) -> Estimate:
        """The object on the problem's canvas. Iterative methods go on from `start`, the previous method's result."""
        raise NotImplementedError

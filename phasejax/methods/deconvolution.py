"""What the methods that are special to convolution share."""

from typing import ClassVar

import numpy as np

from phasejax.core.method import Method
from phasejax.inputs import require
from phasejax.models.convolution import Convolution


class Deconvolution(Method):
    """A method of `deblur`. Its unknown is a `Scene`, and the first stage starts from None."""

    needs: ClassVar[type] = Convolution

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in vars(self).items():
            require(
                value is None or (value >= 0) & (value < np.inf),
                f"{name} must be finite and not negative, found {value}",
            )

    @property
    def passes(self) -> int:
        """Roughly how often it goes over the frame."""
        return vars(self).get("iterations", 1) or 30

    @property
    def pedestal(self) -> float:
        """The level, in the input's unit, that the method takes to be added after the blur."""
        return 0.0

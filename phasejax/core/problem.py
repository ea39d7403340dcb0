"""An inverse problem is a model, data and a prior. Each piece is written for one item of a batch."""

from typing import Any, Self

import jax
from jax import Array
from jax.typing import ArrayLike

from phasejax.core.value import Value
from phasejax.core.verdict import Fit
from phasejax.optics.grids import abs2

type Unknowns = Any  # an array or a pytree of them, real or complex


class Model(Value):
    """What the detector would see, given the unknowns. Annotate its fields, and define `forward`.

    Its arrays and floats are traced, so other values of them need no new compilation.
    """

    def forward(self, unknowns: Unknowns) -> Array:
        """The predicted intensities, or the fields behind them."""
        raise NotImplementedError

    def __call__(self, unknowns: Unknowns) -> Array:
        return self.forward(unknowns)


class LinearModel(Model):
    """A linear map from an object to one prediction per shot, along the first axis."""

    def adjoint(self, predictions: Array) -> Array:
        raise NotImplementedError

    def invert(self, predictions: Array, unseen: ArrayLike = 0) -> Array:
        """The object that explains the predictions best; what they do not show is taken from `unseen`."""
        raise NotImplementedError


class Data(Value):
    """The measured values, which of them count, and their noise."""

    def misfit(self, prediction: Array) -> Array:
        """Predicted less measured, weighed so that all values are equally noisy; zero where unmeasured."""
        raise NotImplementedError

    def residual(self, prediction: Array) -> Array:
        """The size of the misfit, relative to that of the data."""
        raise NotImplementedError

    def fit(self, prediction: Array, problem: "Problem") -> Fit:
        """The residual, and how much of it is noise."""
        raise NotImplementedError

    def project(self, prediction: Array) -> Array:
        """The nearest prediction that matches the data."""
        raise NotImplementedError


class Prior(Value):
    """What is known beforehand. Annotate its fields, and define `prox`, a smooth `penalty`, or both."""

    def prox(self, x: Unknowns, strength: ArrayLike) -> Unknowns:
        """A likelier value near `x`: a projection, a shrinkage or a denoiser.

        `strength` is how far the data let each element move, in the unit of `x`. A projection ignores it.
        """
        return x

    def penalty(self, x: Unknowns) -> ArrayLike:
        """Minus the log of the probability of `x`, which gradient methods add to the data's loss."""
        return 0.0

    def binds(self, x: Unknowns) -> Unknowns:
        """For each array of `x`, whether `prox` acts on it."""
        return jax.tree.map(lambda _: type(self).prox is not Prior.prox, x)


class Problem(Value):
    """What a method works on."""

    model: Any
    data: Any
    prior: Any = Prior()

    def loss(self, x: Unknowns) -> Array:
        """Half the squared misfit, plus the prior's penalty."""
        return abs2(self.misfit(x)).sum() / 2 + self.prior.penalty(x)

    def misfit(self, x: Unknowns) -> Array:
        return self.data.misfit(self.model.forward(x))

    def residual(self, x: Unknowns) -> Array:
        return self.data.residual(self.model.forward(x))

    def fit(self, x: Unknowns) -> Fit:
        return self.data.fit(self.model.forward(x), self)

    def allowed(self, x: Unknowns) -> Unknowns:
        """The nearest unknowns that the prior does not rule out."""
        return self.prior.prox(x, 0.0)

    def onto_data(self, prediction: Array) -> Array:
        """The nearest prediction that matches the data."""
        return self.data.project(prediction)

    def onto_object(self, prediction: Array) -> Array:
        """The nearest prediction that an allowed object can make, for a linear model."""
        return self.model.forward(self.allowed(self.model.invert(prediction)))

    def wanted(self, x: Unknowns) -> Unknowns:
        """The object that the data ask for in place of `x`, for a linear model."""
        return self.model.invert(self.onto_data(self.model.forward(x)), x)

    def select(self, shots: tuple[int, ...]) -> Self:
        """The problem that some of the shots pose."""
        return self.replace(model=self.model.select(shots), data=self.data.select(shots))

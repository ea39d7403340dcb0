"""`solve`: fit any differentiable model to measured values."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from phasejax.core.method import Method, Run, as_stages, run_stages
from phasejax.core.problem import Model, Problem, Unknowns
from phasejax.core.result import Result
from phasejax.core.verdict import Checks
from phasejax.detector.frames import unmeasured_as_nan
from phasejax.detector.intensities import Intensities
from phasejax.inputs import as_frames, is_concrete, require
from phasejax.methods.descent import real_parts
from phasejax.methods.lbfgs import LBFGS
from phasejax.methods.optimiser import Optimiser
from phasejax.models.function import Function
from phasejax.priors.combined import Each

_DEFAULT, _ROUNDS = LBFGS(500, tolerance=1e-4), 4  # scales and noise are estimated afresh for each round
_NOISE_MARGIN, _MISFIT_FLOOR = 1.2, 1e-3
_MOSTLY_NOISE = 0.15, 0.5  # the share of the fitted contrast that may be noise, without a prior and with one


def solve(
    model: Model | Callable[[Any], Array],
    measured: ArrayLike,
    initial: Unknowns,
    *,
    prior: Any = None,
    valid: ArrayLike | None = None,
    method: Any = None,
) -> Result:
    """Find the unknowns with which a model explains measured values. It scales them, and estimates the noise.

    The search is local, so `initial` must be near enough. For a batch, use `jax.vmap`.

    Args:
        model: Any JAX function from the unknowns to the predicted values, or a `Model`.
        measured: Real values of any shape, in any unit.
        initial: The first guess: an array or a pytree of them, real or complex. `result.object` is like it.
        prior: A `Prior` such as `TV()` or `Constraint(nonnegative=True)`, or a list of them. It acts on
            the unknowns that are images, or on all if none is. A dict gives each name its own.
        valid: True where a value was measured. NaN and masked arrays also mark those that were not.
        method: An Optax optimiser, a `Method` such as `LBFGS(200)`, or a list of them. The default,
            L-BFGS, stops when it is done; for gradients, give methods of fixed length.

    Examples:
        >>> x = np.linspace(-1, 1, 50)
        >>> def peak(p): return p["height"] * jnp.exp(-((x / p["width"]) ** 2))
        >>> found = solve(peak, 3e6 * np.exp(-((x / 0.2) ** 2)), {"height": 1e6, "width": 0.5}).object
        >>> print(f"{found['height']:.2e} {found['width']:.3f}")
        3.00e+06 0.200
    """
    require(callable(model), f"model must be a function of the unknowns, found {type(model).__name__}")
    model = model if isinstance(model, Model) else Function(model if isinstance(model, Partial) else Partial(model))
    values = as_frames(unmeasured_as_nan(measured, valid, "measured"), "measured", real=True, allow_nan=True, ndim=1)
    require(~jnp.isnan(values).all(), "measured has no measured value: all are NaN or not valid")
    start = jax.tree.map(lambda leaf: jnp.asarray(as_frames(leaf, "initial", ndim=0)), initial)
    require(bool(jax.tree.leaves(start)), "initial must hold at least one number")
    first = _predict(model, start)
    require(
        isinstance(first, Array) and first.shape == values.shape,
        f"the model gives shape {jax.tree.map(jnp.shape, first)}, but measured has {values.shape}",
    )
    require(not jnp.iscomplexobj(first), "the model gives complex values; an intensity is abs(field) ** 2")
    finite = jnp.isfinite(first) | jnp.isnan(values)
    if is_concrete(finite) and not finite.all():
        model.forward(start)  # outside a jit, it may raise an error that names the cause
    require(finite, "the model gives NaN or infinity at initial; start elsewhere")
    stages = None if method is None else as_stages(_wrapped(method), model, "an Optax optimiser or LBFGS(200)")
    return _solve(model, values, start, Each.of(prior, start), stages)


def _wrapped(method: Any) -> Any:
    if hasattr(method, "update"):
        return Optimiser(method)
    return [_wrapped(stage) for stage in method] if isinstance(method, list | tuple) else method


@jax.jit
def _predict(model: Model, start: Unknowns) -> Array:
    return model.forward(start)


@jax.jit
def _solve(model: Model, values: Array, start: Unknowns, prior: Each, stages: tuple[Method, ...] | None) -> Result:
    blind, count = Intensities.of(values), sum(np.size(part) for part in jax.tree.leaves(real_parts(start)))

    def one_round(_: int, pair: tuple[Unknowns, Intensities]) -> tuple[Unknowns, Intensities]:
        x, data = pair
        x = run_stages(stages or (_DEFAULT,), Problem(model, data, prior), Run(x, prior)).object
        return x, blind.relearned(model.forward(x), count)

    x, data = lax.fori_loop(0, 1 if stages else _ROUNDS, one_round, (start, blind))
    fit, measured, informed = Problem(model, data, prior).fit(x), data.measured.sum(), any(prior.priors)
    fitted_noise = fit.noise * jnp.sqrt(jnp.minimum(count / measured, 1))
    checks = Checks(
        misfit=fit.within(_NOISE_MARGIN + 2 / jnp.sqrt(measured), _MISFIT_FLOOR),
        signal=fitted_noise <= _MOSTLY_NOISE[informed] * data.contrast(model.forward(x)),
        determined=informed | (measured > count),
    )
    return Result.of(x, fit, checks)

"""The tests behind `consistent` for a diffraction pattern."""

import jax.numpy as jnp
from jax import Array, lax

from phasejax.core.problem import Problem
from phasejax.core.verdict import Checks, Fit
from phasejax.detector.amplitudes import MISFIT_FLOOR, NOISE_MARGIN
from phasejax.detector.defects import spoilt_share
from phasejax.methods.projections import FastER
from phasejax.models.diffraction import FarField
from phasejax.optics.grids import abs2, with_modulus

_MOSTLY_NOISE = 0.5  # of the amplitudes' contrast. Random numbers score 1
_SPOILT = 0.2  # of the squared misfit in lone pixels
_HIDDEN = 0.02  # of the light: gaps that hide less cannot hide an error of `_NUDGE`
_NUDGE = 0.1  # of the object's norm
_SETTLE, _SETTLINGS = FastER(10, 0.8), 4
_TELLING = 0.5  # of the residual: a misfit that grows by less, in quadrature, does not tell two objects apart


def check_retrieval(problem: Problem, obj: Array, probe: bool = True) -> tuple[Fit, Checks]:
    """For the plain model."""
    fit = problem.fit(obj)
    return fit, Checks(
        misfit=fit.within(NOISE_MARGIN, MISFIT_FLOOR), **check_data(problem, obj, fit, problem.misfit(obj), probe)
    )


def check_data(problem: Problem, obj: Array, fit: Fit, misfit: Array, probe: bool) -> dict[str, Array]:
    """Whether a misfit that is down to the noise says anything about the object.

    `probe` looks for a rival object behind the gaps. A support that was found is itself a rival to looser
    ones, and there the agreement of the starts is the test.
    """
    problem, obj, fit, misfit = lax.stop_gradient((problem, obj, fit, misfit))
    return {
        "signal": fit.noise <= _MOSTLY_NOISE * problem.data.contrast,
        "outliers": (fit.residual <= MISFIT_FLOOR) | (spoilt_share(misfit, problem.data.quantum) <= _SPOILT),
        "determined": _is_determined(problem, obj, probe),
    }


def _is_determined(problem: Problem, obj: Array, probe: bool) -> Array:
    measured, constraint = problem.data.measured, problem.prior.constraint
    enough = measured.sum() >= problem.prior.mask.sum() * (
        1 if constraint.nonnegative or constraint.unit_modulus else 2
    )
    if not isinstance(problem.model, FarField):  # the margin around a hologram is unmeasured by design
        return measured.sum() >= problem.prior.mask.sum()
    if not probe:
        return enough
    hidden = jnp.where(measured, 0, problem.model.forward(obj))
    doubtful = abs2(hidden).sum() > _HIDDEN * problem.data.intensity.sum()
    return enough & lax.cond(doubtful, lambda: ~_has_rival(problem, obj, hidden), lambda: True)


def _has_rival(problem: Problem, obj: Array, hidden: Array) -> Array:
    """Whether an object a nudge away fits as well. Settling on the data leaves the part of a nudge that they miss."""

    def nudged(direction: Array) -> Array:
        direction -= obj * jnp.vdot(obj, direction) / abs2(obj).sum()  # a global phase or scale is no rival
        return obj + direction * (_NUDGE * jnp.sqrt(abs2(obj).sum() / (abs2(direction).sum() + 1e-20)))

    def settled(_: int, direction: Array) -> Array:
        rival = _SETTLE.run(problem, nudged(direction)).object
        return rival * with_modulus(jnp.vdot(rival, obj)) - obj

    obj = _SETTLE.run(problem, obj).object
    first = problem.model.invert(hidden * (1 + 1j)) * problem.prior.mask
    rival = problem.allowed(nudged(lax.fori_loop(0, _SETTLINGS, settled, first)))
    own = problem.residual(obj)
    return problem.residual(rival) <= jnp.hypot(own, jnp.hypot(_TELLING * own, MISFIT_FLOOR))

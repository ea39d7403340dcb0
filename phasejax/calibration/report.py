"""What a calibration found, in the user's terms."""

import jax.numpy as jnp
from jax import Array

from phasejax.calibration.rounds import Progress
from phasejax.core.problem import Problem
from phasejax.detector.response import Response
from phasejax.models.bench import Setting, tilt
from phasejax.optics.grids import safe_sqrt, with_modulus
from phasejax.priors.constraints import Constraint

_STEEPEST = 1.0  # pixels by which an object's own slope of phase moves its pattern: 2 radians from side to side


def instrument(setting: Setting, hot: Array, support: Array, scale: Array, mirrored: Array) -> dict[str, Array]:
    """`result.instrument`. `hot` has the frames' shape, and `scale` is the amplitude that was taken for 1."""
    response = setting.response
    return {
        "exposure": jnp.exp(response.log_exposure),
        "background": response.background * scale * scale,
        "centre": setting.offsets + jnp.array(hot.shape[1:]) // 2,
        "blur": safe_sqrt(response.blur),
        "halo": response.halo.sum(),
        "hot_pixels": hot,
        "support": support,
        "mirrored": mirrored,
    }


def ideal_instrument(frames: Array, obj: Array, support: Array) -> dict[str, Array]:
    """The same names for data that the plain model explains."""
    response = Response.ideal(len(frames), obj.ndim, frames.dtype)
    setting = Setting(obj, jnp.zeros((len(frames), obj.ndim), frames.dtype), response)
    return instrument(setting, jnp.zeros(frames.shape, bool), support, jnp.ones((), frames.dtype), jnp.array(False))


def presented(problem: Problem, progress: Progress) -> Progress:
    """Settle what no pattern shows: the global phase, and whether the object is tilted or the detector off centre."""
    (obj, offsets, response), constraint = progress.setting, problem.prior.constraint
    if constraint.nonnegative:
        obj = progress.region.prox(obj, 0.0)
    else:
        slope = jnp.where(jnp.abs(offsets[0]).max() <= _STEEPEST, offsets[0], 0)
        obj, offsets = (
            _in_range(obj * tilt(obj.shape, problem.model.optics.detector, slope), constraint),
            offsets - slope,
        )
    return progress._replace(setting=Setting(obj, offsets, response))


def _in_range(obj: Array, constraint: Constraint) -> Array:
    """With the global phase at which least of the object lies outside the range of phases, or else a mean of zero."""
    obj *= with_modulus(obj.mean().conj())
    if constraint.phase is None:
        return obj
    obj *= jnp.exp(0.5j * sum(constraint.phase)).astype(obj.dtype)
    for _ in range(12):  # only the pixels outside the range pull, so each turn is lengthened
        allowed = constraint.nearest_direction(obj) * jnp.abs(obj)
        outside = jnp.abs(allowed - obj) > 1e-3 * jnp.abs(obj)
        obj *= jnp.sqrt(with_modulus(jnp.vdot(obj * outside, allowed) + 1e-3 * jnp.vdot(obj, obj)))
    return obj

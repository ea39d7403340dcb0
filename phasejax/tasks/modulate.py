"""`design_hologram`: the phase with which a modulator throws a wanted pattern."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from phasejax.core.method import Method, Run, as_stages, run_stages
from phasejax.core.problem import Problem
from phasejax.detector.targets import Target
from phasejax.inputs import array_module, as_frames, as_key, require
from phasejax.methods.lbfgs import LBFGS
from phasejax.methods.weighted import WGS
from phasejax.models.diffraction import FarField
from phasejax.models.modulated import Modulated
from phasejax.optics.grids import abs2, coordinates, phasor, quantised


class Hologram(NamedTuple):
    """A modulator's phase, and what it does.

    Attributes:
        phase: From 0 to 2 pi, on the beam's grid.
        intensity: In the focal plane, as shares of the beam's power.
        efficiency: The share that arrives where the target is lit.
        uniformity: 1 - (most - least) / (most + least) of the intensity over the target, where that has 1% of its peak.
        error: Of the intensity within the signal, relative to the target, at the best scale.
    """

    phase: Array
    intensity: Array
    efficiency: Array
    uniformity: Array
    error: Array


def design_hologram(
    target: ArrayLike,
    beam: ArrayLike | None = None,
    *,
    signal: ArrayLike | None = None,
    levels: int | None = None,
    method: Any = None,
    key: Array | int | None = None,
) -> Hologram:
    """Find the phase for a modulator that throws spots or a picture into a lens's focal plane.

    Args:
        target: The wanted intensity (H, W), centred. Its pixel is wavelength * focal length / (W * the pitch).
        beam: The amplitude (h, w) on the modulator, complex if it has aberrations. Default: even, and like the
            target. A target twice as large as the beam also controls the light between the pixels of a picture.
        signal: True where the intensity matters. Light may be thrown away elsewhere, which makes a picture far truer.
        levels: How many steps of phase the modulator has.
        method: `WGS`, `LBFGS`, or a list of them. Default: `LBFGS` with a `signal`, and `WGS` without or for `levels`.
        key: Sets the spots' random start.

    Examples:
        >>> spots = np.zeros((64, 64)); spots[[10, 20, 45], [12, 50, 31]] = 1
        >>> print(design_hologram(spots).uniformity > 0.99)
        True
    """
    wanted = as_frames(target, "target", real=True)
    xp = array_module(wanted)
    light = as_frames(np.ones(wanted.shape) if beam is None else beam, "beam")
    region = xp.ones(wanted.shape, bool) if signal is None else as_frames(signal, "signal", real=True) != 0
    require(wanted.ndim == light.ndim == 2, "target and beam must each be one plane; use jax.vmap for several")
    require(
        np.less_equal(light.shape, wanted.shape), f"beam {light.shape} must be no larger than target {wanted.shape}"
    )
    require(region.shape == wanted.shape, f"signal has shape {region.shape}, but target has {wanted.shape}")
    require((wanted >= 0) & (wanted * region).any(), "target must not be negative, and must have light in the signal")
    require(light.any(), "beam is dark")
    if method is None:
        method = [LBFGS(200)] * (signal is not None) + [WGS(levels=levels)] * (signal is None or levels is not None)
    stages = as_stages(method, Modulated(FarField(light[None], wanted.shape)), "WGS() or LBFGS()")
    return _design(wanted * region, light, region, stages, levels, as_key(key))


@jax.jit(static_argnums=4)
def _design(
    target: Array, beam: Array, signal: Array, stages: tuple[Method, ...], levels: int | None, key: Array
) -> Hologram:
    target, beam = target / target.max(), beam / jnp.abs(beam).max()
    model = Modulated(FarField((beam / jnp.linalg.norm(beam))[None], target.shape))
    problem = Problem(model, Target(jnp.sqrt(target / target.sum()), signal.astype(target.dtype)))
    phases = jax.random.uniform(key, target.shape, target.dtype, 0, 2 * np.pi)
    for_spots = jnp.angle(model.lens.adjoint((problem.data.amplitude * phasor(phases))[None]))
    alike = jnp.array([jnp.sum(target * jnp.roll(target, (lag, lag), (0, 1))) for lag in (1, 2, 3)]).min()
    start = jnp.where(alike > 0.5 * jnp.sum(target**2), _spreading(target, abs2(beam)) - jnp.angle(beam), for_spots)
    phase = quantised(run_stages(stages, problem, Run(start, problem.prior)).object, levels)
    light = abs2(model.forward(phase))
    shown, ratio = signal * light, jnp.where(target >= 0.01, light / target, np.nan)
    most, least = jnp.nanmax(ratio), jnp.nanmin(ratio)
    error = jnp.linalg.norm(shown * jnp.sum(shown * target) / jnp.sum(shown**2) - target) / jnp.linalg.norm(target)
    return Hologram(phase, light, jnp.sum(light * (target > 0)), 1 - (most - least) / (most + least), error)


def _spreading(target: Array, light: Array) -> Array:
    """The phase whose rays take the beam to the target along each axis. Its field has no zeros to get stuck on."""

    def along(axis: int) -> Array:
        given, wanted = (jnp.cumsum(a.sum(1 - axis)) / a.sum() - a.sum(1 - axis) / a.sum() / 2 for a in (light, target))
        places = coordinates((target.shape[0], target.shape[1]))[axis].ravel() / target.shape[axis]
        return 2 * np.pi * jnp.cumsum(jnp.interp(given, wanted, places))

    return along(0)[:, None] + along(1)

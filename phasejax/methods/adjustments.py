"""The steps that ptychography takes once in a pass: on the instrument, and on the object's smooth phase."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.backend.cores import stored, sum_planes
from phasejax.methods.sweep import Swept
from phasejax.models.scan import BRIGHT, Scan, Scanned, Tilts
from phasejax.optics.grids import abs2
from phasejax.optics.imaging import smooth

_RIGID_PASSES = 10  # in which a probe still out of focus would ask for a stretch of the positions
_HURRY = 5.0  # times a pass's change in the smooth phase
_LEAK = 0.001  # pulls each exposure to 1, so that the object keeps what either could explain


def adjust_scanner(model: Scan, x: Scanned, obj: Array, light: Array, swept: Swept, passes: Array) -> Scanned:
    """`x` is where the pass began, and `obj` where it left the object."""
    notes, (slope, curvature) = swept.notes, sum_planes(swept.sums)
    moved = x.positions + jnp.clip(notes.move, -0.5, 0.5)
    exposure = x.exposure + 0.5 * notes.exposure - jnp.clip(0.2 * (x.exposure - 1), -_LEAK, _LEAK)
    return x._replace(
        object=jnp.where(passes > 3, _hurried(model, x, obj, light), obj),
        probe=swept.pull.mean(0),
        positions=_anchored(model, moved, notes.power > 0, passes <= _RIGID_PASSES),
        exposure=jnp.maximum(exposure, 0.05),
        background=jnp.maximum(x.background + 0.5 * slope / (curvature + 1e-30), model.pedestal),
    )


def adjust_microscope(model: Tilts, x: Scanned, obj: Array, swept: Swept, pace: Array) -> Scanned:
    """A smooth trend in the lamps' brightness could pass for a blur of the object, so they are given none."""
    notes, offsets = swept.notes, _standardised(model)
    visited, dark = notes.power > 0, notes.power[..., None] < BRIGHT * notes.power.max()
    logs = jnp.log(x.exposure) + 0.2 * pace**0.5 * jnp.clip(notes.exposure / x.exposure, -0.2, 0.2)
    radial = dark * jnp.linalg.norm(offsets, axis=-1, keepdims=True) ** np.arange(4)
    logs = (1 - 0.02 * dark) * _without(jnp.concatenate([~dark, offsets, radial], -1), logs[..., None], visited)
    return x._replace(
        object=obj,
        probe=x.probe + _pupil_step(model, x._replace(object=obj), sum_planes(swept.pull)[0], visited),
        positions=_anchored(model, x.positions + 0.5 * pace * jnp.clip(notes.move, -1, 1), visited, False),
        exposure=jnp.maximum(jnp.exp(logs[..., 0]), 0.05),
        glare=jnp.maximum(x.glare + 0.5 * notes.glare, 0),
    )


def _pupil_step(model: Tilts, x: Scanned, pull: Array, visited: Array) -> Array:
    """The Gauss-Newton step of the pupil's weights. A phase that is common to one image's light changes nothing."""
    (modulus, phase), power = model.polar(x.probe), abs2(x.object)
    rings, waves = (shapes.reshape(len(shapes), -1) for shapes in (model.rings, model.waves))
    modulus, pull = modulus.ravel(), (pull * jnp.exp(-1j * phase)).ravel()

    def add(total: Array, lamp: tuple[Array, Array]) -> tuple[Array, Array]:
        shown = lamp[1] * lax.dynamic_slice(power, jnp.rint(lamp[0]).astype(int), phase.shape).ravel()
        light = stored(shown * modulus**2)
        # Summed, since a CPU takes a matrix times a vector by a plain loop.
        return total + shown, (waves * light).sum(1) * lax.rsqrt(light.sum() + 1e-30)

    def solve(curvature: Array, slope: Array) -> Array:
        damping = 1e-4 * jnp.diag(curvature).mean() * np.eye(len(slope), dtype=slope.dtype)
        return jnp.linalg.solve(curvature + damping, slope)

    with jax.default_matmul_precision("highest"):
        shown, common = lax.scan(add, 0 * modulus, (x.positions.reshape(-1, 2), (visited * x.exposure**2).ravel()))
        brighter = solve(rings * shown @ rings.T, rings @ pull.real)
        later = solve(waves * (shown * modulus**2) @ waves.T - common.T @ common, waves @ (modulus * pull.imag))
    later /= jnp.maximum(jnp.linalg.norm(later) / 0.3, 1)
    weights = x.probe[: len(rings)]
    return jnp.concatenate([jnp.clip(weights + 0.3 * jnp.clip(brighter, -0.1, 0.1), 0, 1.1) - weights, later])


def _hurried(model: Scan, before: Scanned, obj: Array, light: Array) -> Array:
    """The object with more of the pass's change in its smooth phase, which the patterns barely feel.

    The smoothing is wide enough that no wave of phase overshoots.
    """
    overlap = light.max() / sum_planes(abs2(before.probe)).max()
    width = jnp.sqrt(1.4 * _HURRY * overlap * model.coherence_area(before))
    weight = jnp.minimum(light / light.max(), 0.3)
    turn, power = (smooth(weight * a, width) for a in ((before.object.conj() * obj).imag, abs2(before.object)))
    return obj * jnp.exp(1j * _HURRY * turn / (power + 0.01 * power.max()))


def _anchored(model: Scan, positions: Array, visited: Array, rigid: Any) -> Array:
    """Positions with no common shift, and if `rigid` no stretch or turn."""
    offsets = _standardised(model)
    trends = jnp.concatenate([jnp.ones_like(offsets[..., :1]), rigid * offsets], -1)
    return model.nominal + _without(trends, positions - model.nominal, visited)


def _standardised(model: Scan) -> Array:
    centred = model.nominal - model.nominal.mean((0, 1))
    return centred / (centred.std() + 1e-6)


def _without(trends: Array, values: Array, visited: Array) -> Array:
    """Values (lanes, places, V) less their best fit by some trends (lanes, places, T)."""
    design, wanted = ((a * visited[..., None]).reshape(visited.size, -1) for a in (trends, values))
    return values - (trends[..., None] * jnp.linalg.lstsq(design, wanted, rcond=1e-4)[0]).sum(-2)

"""One pass through one lane of a scan, which corrects object and probe after each mini-batch of patterns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.backend.accelerators import capacity, on_cpu
from phasejax.backend.cores import stored, sum_planes, totals
from phasejax.models.scan import Scan, Tilts
from phasejax.optics.grids import abs2, as_field, as_planes, scaled
from phasejax.optics.shifting import REACH, widened

_STALE = 8  # mini-batches for which the probe's intensity is not worked out anew
_BATCHES = 16  # in a pass on an accelerator, memory permitting


class Rates(NamedTuple):
    """The lengths of the steps, of which 1 would fit one pattern at once.

    `evenness` is 1 for the true gradient, and less to hurry the object's dimly lit parts. Any less biases the phase
    of large features. `overlap` is how many patterns light the same place.
    """

    object: Array
    probe: Array
    evenness: Array
    overlap: Array


class Lane(NamedTuple):
    """The first `length` patterns of `order` are visited."""

    amplitude: Array
    positions: Array
    exposure: Array
    glare: Array
    trust: Array
    origin: Array
    order: Array
    length: Array


class Notes(NamedTuple):
    """For each pattern: the squares of its misfit and of itself, and the steps that it asks of its own unknowns."""

    misfit: Array
    power: Array
    exposure: Array
    glare: Array
    move: Array


class Swept(NamedTuple):
    """What a pass leaves.

    Attributes:
        canvas: The lane's part of the object as two planes, and the light that fell on it as a third.
        pull: The change that the patterns ask of the modes. A free probe has made it already, and a pupil has not.
        sums: The background's slope and curvature.
    """

    canvas: Array
    pull: Array
    sums: Array
    notes: Any


def batch_size(count: int, pixels: int) -> int:
    """A CPU gains nothing from more than one pattern at a time, and converges quickest so."""
    return 1 if on_cpu() else max(min(count // _BATCHES, capacity(pixels)), 1)


def sweep(shared: tuple[Scan, Array, Array, Array, Rates], lane: Lane) -> Swept:
    model, obj, probe, background, rates = shared
    first, is_pupil = model.modes(probe), isinstance(model, Tilts)
    size = batch_size(len(lane.order), first.size)
    batches = -(-lane.length // size)
    # The patterns of a mini-batch add their steps, so each gives way to the light that the others should bring.
    crowding = (size - 1) / lane.length * rates.overlap

    def visit(swept: Swept, light: Array, peak: Array, index: Array) -> tuple[Array, Array, Array, Array, Array]:
        amplitude, position = lane.amplitude[index], lane.positions[index] - lane.origin
        exposure, stray = lane.exposure[index], background + lane.glare[index]
        patch, modes = model.view(swept.canvas, first if is_pupil else swept.pull, position)
        fields, predicted = model.expose(patch, modes, exposure, stray)
        excess = stored(jnp.where(amplitude < 0, 0, amplitude / predicted - 1))
        waves = model.from_detector(scaled(fields, excess * lane.trust[index]))

        pull, shown = stored(as_planes(stored(sum_planes(modes.conj() * waves)))), _dot(patch, patch)
        room = (1 - rates.evenness) * light + (rates.evenness + crowding) * peak
        gain = exposure**2 if is_pupil else rates.probe / (1 + rates.probe * size) / jnp.maximum(shown, typical)
        probe_pull = waves * stored(as_field(patch * gain).conj())
        change, probe_change = model.unview(pull * (rates.object / room), probe_pull, position)
        if is_pupil:
            move = -_move(stored(as_planes(modes[0])), stored(as_planes(probe_pull[0])), shown * gain)
        else:
            move = _move(patch, pull, light)

        inverse, error = jnp.where(amplitude < 0, 0, 1 / predicted), excess * predicted
        own = (predicted**2 - stray) * inverse  # what the exposure scales
        sums = totals(error**2, jnp.maximum(amplitude, 0) ** 2, error * own, own**2, excess, inverse**2)
        notes = jnp.stack([*sums[:2], exposure * sums[2] / (sums[3] + 1e-12), 2 * sums[4] / (sums[5] + 1e-12), *move])
        change = jnp.concatenate([change, widened(light[None], REACH)])
        return model.locate(position)[0], change, probe_change, jnp.stack([2 * excess, inverse**2]), notes

    def stretch(number: Array, swept: Swept) -> Swept:
        light = stored(sum_planes(abs2(first if is_pupil else swept.pull)))
        peak = light.max()

        def batch(serial: Array, swept: Swept) -> Swept:
            chosen = lax.dynamic_slice(lane.order, (jnp.minimum(serial * size, lane.length - size),), (size,))
            corners, changes, pulls, sums, notes = _each(lambda index: visit(swept, light, peak, index), chosen)
            canvas = _add_windows(swept.canvas, corners, changes)
            return Swept(canvas, swept.pull + pulls.sum(0), swept.sums + sums.sum(0), swept.notes.at[chosen].set(notes))

        return lax.fori_loop(number * _STALE, jnp.minimum((number + 1) * _STALE, batches), batch, swept)

    part = as_planes(lax.dynamic_slice(obj, lane.origin, model.part))
    typical = _dot(part, part).mean()
    blank = jnp.zeros((2, *background.shape), part.dtype), jnp.zeros((len(lane.order), 6), part.dtype)
    start = Swept(jnp.pad(part, ((0, 1), (0, 0), (0, 0))), 0 * first if is_pupil else first, *blank)
    swept = lax.fori_loop(0, -(-batches // _STALE), stretch, start)
    return swept._replace(notes=Notes._make([*swept.notes.T[:4], swept.notes[:, 4:]]))


def _move(planes: Array, pull: Array, weight: Array) -> Array:
    """The Gauss-Newton step of a position, from the planes that it shifts, their gradient and its curvature."""
    inner, pull, weight = (a[..., 1:-1, 1:-1] for a in (planes, pull, weight))
    down, right = (planes[:, 2:, 1:-1] - planes[:, :-2, 1:-1]) / 2, (planes[:, 1:-1, 2:] - planes[:, 1:-1, :-2]) / 2
    turn = -inner[1], inner[0]
    pairs = (down, down), (down, right), (right, right), (turn, down), (turn, right), (turn, turn)
    *sums, power, row, column = totals(*(weight * _dot(*pair) for pair in pairs), _dot(pull, down), _dot(pull, right))
    (a, b, c, u, v), row, column = jnp.stack(sums) / power, row / power, column / power
    # A common phase changes no pattern, so the part of a slope that is one has no curvature.
    a, b, c = a - u * u, b - u * v, c - v * v
    a, c = (value + 0.05 * (a + c) + 1e-5 for value in (a, c))
    return jnp.stack([c * row - b * column, a * column - b * row]) / (a * c - b * b)


def _dot(first: Any, second: Any) -> Array:
    return first[0] * second[0] + first[1] * second[1]


def _each(function: Callable[[Array], Any], indices: Array) -> Any:
    return jax.vmap(function)(indices) if len(indices) > 1 else jax.tree.map(lambda a: a[None], function(indices[0]))


def _add_windows(canvas: Array, corners: Array, windows: Array) -> Array:
    if len(corners) > 1:
        return add_windows(canvas, corners, windows)
    start = np.int32(0), *corners[0]
    return lax.dynamic_update_slice(canvas, lax.dynamic_slice(canvas, start, windows.shape[1:]) + windows[0], start)


def add_windows(canvas: Array, corners: Array, windows: Array) -> Array:
    """Planes (P, H, W) with windows (N, P, h, w) added at their corners (N, 2)."""
    return lax.scatter_add(canvas, corners, windows, lax.ScatterDimensionNumbers((1, 2, 3), (), (1, 2)), mode="clip")

"""The pupil behind the shots of one bead: a search from many starts on blurred shots, and then a fit of everything."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.core.problem import Problem, Unknowns
from phasejax.core.verdict import Fit
from phasejax.detector.blemishes import fill_gaps, find_blemishes
from phasejax.detector.camera import Camera
from phasejax.detector.counts import Counts
from phasejax.detector.intensities import Intensities
from phasejax.detector.response import Response
from phasejax.methods.descent import natural_units
from phasejax.methods.lbfgs import LBFGS
from phasejax.models.bead import KNOTS, Bead, BlurredBead, Imaging, Spot, between_knots
from phasejax.models.diversity import Objective, busiest
from phasejax.optics.grids import PLANE, as_complex
from phasejax.optics.imaging import smooth
from phasejax.optics.zernike import zernike_orders

# These were chosen on simulated beads with up to 0.5 waves RMS.
_PATCH = 128
_STARTS = 60  # at most
_BLURS = (1.0, 25), (0.5, 20), (0.25, 20), (0.0, 20)  # in units of 1 / the pupil's radius, and the steps at each
_WIDEST = 3.0  # radians RMS of a random start
_SAME = 0.15  # radians RMS within which two starts have found one wavefront
_FOUND = 0.25  # of the amplitudes: a smaller misfit needs fewer starts to find it again
_FULL_STEPS = 80
_UNEXPLAINED = 0.4  # of the fitted contrast: several beads, or a small scene, leave more
_PLANES = 4  # from this many shots, the pupil's amplitude and the diversity's scale are determined
_EARNS = 0.8  # they are kept if they cut the loss to this share


class Pupil(NamedTuple):
    """`detail` multiplies the pupil, on the frames' grid. `shift` is relative to the first shot."""

    coefficients: Array
    detail: Array
    exposure: Array
    shift: Array
    stretch: Array
    fit: Fit
    is_bead: Array


class _Search(NamedTuple):
    best: Spot
    residual: Array
    repeats: Array
    starts: Array


def shows_a_bead(frames: Array) -> Array:
    """They may, if the rim of the busiest patch is empty in each, and little lies beyond it."""
    level = jax.vmap(smooth, (0, None))(frames / jnp.abs(frames).max(), 2.0)
    patch = busiest(level, (min(frames.shape[1], _PATCH), min(frames.shape[2], _PATCH)))
    rim = patch[:, _rim(patch.shape[1:])]
    floor, height = rim.mean(1), patch.max(PLANE) - rim.mean(1)
    inside, everywhere = ((floor + 0.3 * height < part.T).sum() for part in (patch, level))
    return (rim.std(1) < 0.05 * height).all() & (inside > 0.7 * everywhere)


def _rim(shape: tuple[int, ...]) -> np.ndarray:
    rows, columns = (np.abs(np.arange(n) - (n - 1) / 2) > 0.45 * n for n in shape)
    return rows[:, None] | columns


def fit_bead(objective: Objective, frames: Array) -> Pupil:
    small = objective.for_patch(_PATCH)
    patch = busiest(frames / jnp.abs(frames).max(), (small.pupil.shape[0], small.pupil.shape[1]))
    sharpest = jnp.asarray(2.0 if objective.radius <= 0.25 else np.inf)
    patch = jnp.where(jax.vmap(lambda f: find_blemishes(f, Camera.of(f), sharpest))(patch), np.nan, patch)
    filled = lax.map(fill_gaps, patch)
    background = jax.vmap(smooth, (0, None))(filled, 6.0).min(PLANE)
    light = (filled - background[:, None, None]).mean(PLANE)
    spreads = (filled - background[:, None, None]) / light[:, None, None]
    places, few = _centroids(spreads), np.unique(np.linspace(0, len(frames) - 1, 3).round().astype(int))
    spot = _search(small.replace(diversity=small.diversity[few]), spreads[few], places[few])
    spot = spot._replace(places=(places + (spot.places - places[few]).mean(0)).at[few].set(spot.places))

    model, response = Bead(small, small.basis()), Response.ideal(len(frames), 2, frames.dtype)
    response = response._replace(log_exposure=jnp.log(light), background=background, blur=response.blur + 0.1)
    guess = Imaging(spot, response, jnp.ones((), frames.dtype), as_complex(jnp.ones((KNOTS, KNOTS), frames.dtype)))
    blind = Intensities.of(patch)

    def refine(_: int, pair: tuple[Imaging, Intensities]) -> tuple[Imaging, Intensities]:
        found = _refined(Problem(model, pair[1]), pair[0], False)
        return found, blind.relearned(model.forward(found), 0)

    found, data = lax.fori_loop(0, 2, refine, (guess, blind))
    problem = Problem(model, data)
    if len(frames) >= _PLANES:
        detailed = _refined(problem, found, True)
        earns = problem.loss(detailed) < _EARNS * problem.loss(found)
        found = jax.tree.map(lambda new, old: jnp.where(earns, new, old), detailed, found)
    places, exposure = found.spot.places, jnp.exp(found.response.log_exposure - found.response.log_exposure[0])
    detail = between_knots(objective, found.detail)
    fit = problem.fit(found)
    is_bead = fit.within(1.1, _UNEXPLAINED * data.contrast(model.forward(found)))
    return Pupil(found.spot.coefficients, detail, exposure, places - places[0], found.stretch, fit, is_bead)


def _refined(problem: Problem, guess: Imaging, detailed: bool) -> Imaging:
    units = natural_units(problem, guess)
    units = units._replace(stretch=units.stretch * detailed, detail=units.detail * detailed)
    found = _descend(problem, guess, units, _FULL_STEPS * (1 + detailed))
    return found._replace(response=found.response.physical())


def _descend(problem: Problem, guess: Unknowns, units: Unknowns, steps: int | Array) -> Unknowns:
    method = LBFGS(units=units)
    return method.estimate(problem, method.advance(problem, method.begin(problem, guess), steps, False)[0])


def _centroids(spreads: Array) -> Array:
    bright = jnp.maximum(jax.vmap(smooth, (0, None))(spreads, 3.0), 0) ** 2
    sums = [(bright * index).sum(PLANE) for index in np.indices(spreads.shape[1:], np.float32)]
    return jnp.stack(sums, 1) / bright.sum(PLANE)[:, None]


def _search(objective: Objective, spreads: Array, places: Array) -> Spot:
    """For shots without their background, with a mean of 1."""
    basis, orders = objective.basis(), np.array([zernike_orders(mode)[0] for mode in objective.modes], np.float32)
    sigmas, steps = (
        jnp.array([blur / objective.radius for blur, _ in _BLURS], spreads.dtype),
        jnp.array([n for _, n in _BLURS]),
    )
    noise = jnp.sqrt(jnp.abs(jnp.diff(spreads[:, _rim(spreads.shape[1:])])).mean())
    units = Spot(jnp.asarray(1 / orders), jnp.full_like(places, 0.1 / objective.radius))

    def problem(sigma: Array) -> Problem:
        model = BlurredBead(objective, basis, sigma)
        return Problem(model, Counts(model.blurred(spreads), jnp.maximum(noise / (1 + sigma) ** 0.5, 0.3) / 4))

    def one_start(search: _Search) -> _Search:
        size_key, key = jax.random.split(jax.random.fold_in(jax.random.key(0), search.starts))
        draw = jax.random.normal(key, orders.shape, spreads.dtype) / orders
        draw *= (
            _WIDEST * jax.random.uniform(size_key, dtype=spreads.dtype) / jnp.linalg.norm(draw) * (search.starts > 0)
        )
        # Every third start goes on from the best, whose errors may be few.
        spot = Spot(jnp.where(search.starts % 3 == 2, search.best.coefficients + 0.7 * draw, draw), places)
        spot = lax.fori_loop(0, len(_BLURS), lambda i, spot: _descend(problem(sigmas[i]), spot, units, steps[i]), spot)
        residual = problem(sigmas[-2]).residual(spot)
        same, better = jnp.linalg.norm(spot.coefficients - search.best.coefficients) < _SAME, residual < search.residual
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), spot, search.best)
        repeats = jnp.where(same, search.repeats + (search.starts % 3 != 2), jnp.where(better, 0, search.repeats))
        return _Search(best, jnp.fmin(residual, search.residual), repeats, search.starts + 1)

    def goes_on(search: _Search) -> Array:
        return (search.starts < _STARTS) & (search.repeats < jnp.where(search.residual < _FOUND, 2, 5))

    first = _Search(
        Spot(jnp.zeros(len(orders), spreads.dtype), places),
        jnp.full((), np.inf, spreads.dtype),
        jnp.array(0),
        jnp.array(0),
    )
    return lax.while_loop(goes_on, one_start, first).best

"""Whether to believe a scan: its overlap, its misfit and its resolution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax

from phasejax.backend.batching import map_items
from phasejax.backend.cores import stored, totals
from phasejax.core.problem import Problem
from phasejax.core.result import Result
from phasejax.core.verdict import Checks, Fit
from phasejax.detector.amplitudes import MISFIT_FLOOR, NOISE_MARGIN, Amplitudes, white_share
from phasejax.metrics import fourier_ring_correlation
from phasejax.models.scan import Scan, Scanned
from phasejax.optics.grids import frequency_radius, safe_sqrt, taper

_REDUNDANCY = 2  # patterns that light each place


def area_each(positions: np.ndarray) -> float:
    """The area that a scan has for each of its different positions, where it is typical."""
    apart = np.unique(positions, axis=0)
    count = min(max(12, len(apart) // 10), len(apart) - 1, 200)
    tree, some = scipy.spatial.KDTree(apart), apart[:: len(apart) // 500 + 1]
    return float(np.pi * np.quantile(tree.query(some, [count + 1])[0], 0.25) ** 2 / max(count, 1))


def redundancy(positions: np.ndarray, probe: np.ndarray) -> float:
    """How many patterns light each place."""
    light = np.sum(np.abs(probe / np.abs(probe).max()) ** 2, 0)
    return float(light.sum() ** 2 / np.sum(light**2) / max(area_each(positions), 1e-9))


def with_resolution(result: Any, first: np.ndarray, second: np.ndarray) -> Result:
    """The period at which two halves' ring correlation falls to van Heel and Schatz's half-bit threshold."""
    window = taper(first.shape, 0.1)
    frc = np.asarray(jax.jit(fourier_ring_correlation)(*((half - half.mean()) * window for half in (first, second))))
    noise = (2 * np.pi * np.maximum(np.arange(len(frc)), 1)) ** -0.5
    below = scipy.ndimage.median_filter(frc, 5) < (0.2071 + 1.9102 * noise) / (1.2071 + 0.9102 * noise)
    rings = np.argmax(np.r_[below[1:], True])
    return result._replace(frc=frc, resolution=np.float32(min(first.shape) / rings if rings else np.inf))


def judge(problem: Problem, x: Scanned, overlap: float) -> Result:
    """The misfit is weighed against the contrast: what differs from pattern to pattern, noise aside."""
    model, lanes = problem.model, (problem.data.amplitude, *x[2:5])
    squares, sums = map(np.asarray, map_items(_compare, (model, x), lanes, x.background.size, 10**4))
    whole, inner = sums.reshape(-1, 2, 4).transpose(1, 2, 0)
    fit = Fit(*np.sqrt(whole[:2].sum(1) / whole[3].sum()))
    misfit, white, varied, power = inner @ np.asarray(model.trust(inner[0], inner[3]))
    trusted, contrast = Fit(*np.sqrt(np.array([misfit, white]) / power)), np.sqrt(max(varied - white, 0) / power)
    freedom = 2 * (x.object.size + x.probe.size) / problem.data.amplitude.size  # the share of noise that it can fit
    checks = Checks(
        misfit=trusted.within(NOISE_MARGIN, model.tolerance * contrast + MISFIT_FLOOR),
        positions=trusted.within(NOISE_MARGIN, 1.5 * model.tolerance * contrast + MISFIT_FLOOR),
        signal=jnp.asarray((varied > (1.05 + min(freedom, 1)) * white) & (contrast > MISFIT_FLOOR)),
        overlap=jnp.asarray(overlap >= _REDUNDANCY),
    )
    return Result.of(None, fit, checks, misfit_map=squares.sum(0))


def _compare(shared: tuple[Scan, Scanned], lane: tuple[Array, ...]) -> tuple[Array, Array]:
    """A lane's squared misfit in each pixel, and four sums of squares for each pattern, with and without its rim.

    They are of the misfit, its white part, what the mean pattern would leave, and the data.
    """
    (model, x), shape = shared, lane[0].shape[1:]
    inside = np.pad(np.ones(np.array(shape) - 2 * model.rim, np.float32), model.rim)

    def plain(amplitude: Array) -> Array:
        return jnp.where(amplitude < 0, -1, safe_sqrt(amplitude**2 - model.pedestal))

    def sums(misfit: Array, seen: Array, usual: Array) -> Array:
        total, power, shared, own = totals(misfit**2, seen**2, seen * usual, usual**2)
        white = white_share(misfit[None], jnp.asarray(frequency_radius(shape) > 0.5)) ** 2
        return jnp.stack([total, white, power - shared**2 / (own + 1e-30), power])

    def add(squares: Array, item: tuple[Array, ...]) -> tuple[Array, Array]:
        data = Amplitudes(plain(item[0]))
        misfit = stored(
            data.misfit(plain(model.forward(x._replace(positions=item[1], exposure=item[2], glare=item[3]))))
        )
        planes = misfit, jnp.maximum(data.amplitude, 0), mean * data.measured
        whole = sums(*planes)
        return squares + misfit**2, jnp.stack([whole, sums(*(inside * a for a in planes)) if model.rim else whole])

    some = plain(lane[0][:: len(lane[0]) // 64 + 1])
    mean = jnp.maximum(some, 0).sum(0) / jnp.maximum((some >= 0).sum(0), 1)
    return lax.scan(add, jnp.zeros(shape, mean.dtype), lane)

"""From many starts to one answer, and how far to trust it."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from phasejax.core.method import Run
from phasejax.metrics import align, fourier_ring_correlation, ring_mean
from phasejax.optics.grids import abs2, with_modulus

_PEERS = 0.95  # the overlap from which two starts count as one object
_SOLID = 0.975  # and from which two volumes do, whose support determines them far more firmly
_APART = 0.14  # how far apart two starts lie that each have an error of 0.1
_PER_MISFIT = 7  # and how far apart a misfit leaves them: 3 to 6 times itself on measured patterns


class Start(NamedTuple):
    """One start's outcome. A lower `score` ranks higher."""

    run: Run
    residual: Array
    score: Array


class Consensus(NamedTuple):
    """What the starts have in common; the fields are those of `Result`."""

    agreement: Array
    prtf: Array
    frc: Array
    resolution: Array

    def holds(self, residual: Array, ndim: int) -> Array:
        """Whether the starts agree as well as their misfit allows."""
        close = self.agreement >= (_PEERS if ndim < 3 else _SOLID)
        return close & (1 - self.agreement**2 <= jnp.maximum(_PER_MISFIT * residual, _APART) ** 2)


@jax.jit
def keep_best(pool: Start | None, starts: Start) -> Start:
    """The best of the old and new starts in order, as many as there are new ones."""
    merged = starts if pool is None else jax.tree.map(lambda *pair: jnp.concatenate(pair), pool, starts)
    return jax.tree.map(lambda a: a[jnp.argsort(merged.score)[: len(starts.score)]], merged)


def best_run(starts: Start) -> Run:
    return jax.tree.map(lambda a: a[jnp.argsort(starts.score)[0]], starts.run)


def combine(starts: Start) -> tuple[Array, Consensus]:
    """Align the better half of the starts to the best, and average those that fit as well as it does."""
    count = len(starts.score)
    ranked = jnp.argsort(starts.score)[: max(2, count // 2)]
    best = starts.run.object[ranked[0]]
    aligned = jax.lax.map(lambda index: align(starts.run.object[index], best, best.ndim), ranked)
    objects, residuals, axes = aligned.object, starts.residual[ranked], tuple(range(1, best.ndim + 1))

    peers = (aligned.overlap >= _PEERS) & (residuals <= 1.1 * residuals[0])
    peers = peers.at[0].set(True)
    average = jnp.where(jnp.expand_dims(peers, axes), objects, 0).sum(0) / peers.sum()
    # The mean of n random phases has a square of 1 / n, which is no agreement and is taken out.
    squared = ring_mean(abs2(with_modulus(jnp.fft.fftn(objects, axes=axes)).mean(0)))
    prtf = jnp.sqrt(jnp.maximum(len(ranked) * squared - 1, 0) / (len(ranked) - 1))
    # Rings are counted, as a dark fringe or a beamstop dents the curve long before its end.
    reach = (prtf[1:] > 1 / math.e).sum() / min(best.shape)
    frc = fourier_ring_correlation(objects[::2].mean(0), objects[1::2].mean(0))
    return average, Consensus(aligned.overlap[1 : max(2, count // 4)].mean(), prtf, frc, 1 / reach)

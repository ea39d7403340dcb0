"""From many starts to one answer, and how far to trust it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from phasejax.metrics import align, fourier_ring_correlation, ring_mean
from phasejax.optics.grids import with_modulus
from phasejax.retrieval.methods import Run

AGREEMENT_NEEDED = 0.95


class Start(NamedTuple):
    """One start's outcome. A lower `score` ranks higher."""

    run: Run
    residual: Array
    score: Array


class Consensus(NamedTuple):
    run: Run
    agreement: Array
    prtf: Array
    frc: Array


def combine(starts: Start) -> Consensus:
    """Align the better half of the starts to the best, and average those that fit as well as it does."""
    count = len(starts.score)
    ranked = jnp.argsort(starts.score)[: max(2, count // 2)]
    best = jax.tree.map(lambda a: a[ranked[0]], starts.run)
    aligned = jax.lax.map(lambda index: align(starts.run.object[index], best.object), ranked)
    objects, residuals = aligned.object, starts.residual[ranked]

    peers = (aligned.overlap >= AGREEMENT_NEEDED) & (residuals <= 1.1 * residuals[0])
    peers = peers.at[0].set(True)
    average = jnp.where(peers[:, None, None], objects, 0).sum(0) / peers.sum()
    return Consensus(
        best._replace(object=jnp.where(best.support, average, 0)),
        agreement=aligned.overlap[1 : max(2, count // 4)].mean(),
        prtf=ring_mean(jnp.abs(with_modulus(jnp.fft.fft2(objects)).mean(0))),
        frc=fourier_ring_correlation(objects[::2].mean(0), objects[1::2].mean(0)),
    )

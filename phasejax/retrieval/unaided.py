"""The default when not even the support is known.

No one recipe suits every object, so the starts try several openings on several sizes of support.
A second round draws its supports from the best object so far, and starts again from random phases.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.optics.imaging import smooth
from phasejax.retrieval.constraints import Constraint
from phasejax.retrieval.methods import ER, HIO, RAAR, Method, Run
from phasejax.retrieval.problem import Problem
from phasejax.retrieval.shrinkwrap import Shrinkwrap, brightest

STARTS = 12
ROUNDS = 2
FINISH = RAAR(120, 0.9, shrinkwrap=Shrinkwrap(threshold=0.06, sigma=(1.0, 0.7), every=15, growth=1.5)), ER(20)


class Outline(NamedTuple):
    """Where the object probably is: the brightest `areas[i]` pixels of `envelope` are a support to try."""

    envelope: Array
    areas: Array

    def support(self, index: Array) -> Array:
        area = self.areas[index % len(self.areas)]
        return brightest(self.envelope, jnp.clip(area, 16, self.envelope.size / 3))


def openings(constraint: Constraint) -> tuple[Method, ...]:
    """A guess that the object is real, or weak in phase, pins down what a beamstop hides; `FINISH` drops it."""
    guesses = Constraint(nonnegative=True), Constraint(phase=(-math.pi / 2, math.pi / 2))
    real, weak = guesses if constraint == Constraint() else (None, None)
    tight, loose = (Shrinkwrap(threshold=level, every=10, growth=1.0) for level in (0.2, 0.13))
    return (
        HIO(400, constraint=real, shrinkwrap=tight),
        HIO(400, constraint=weak, shrinkwrap=loose),
        HIO(400, shrinkwrap=tight),
        RAAR(400, shrinkwrap=loose),
    )


def outline_of_pattern(problem: Problem) -> Outline:
    """Blobs shaped like the pattern's autocorrelation, which covers about four times the object's area."""
    amplitude = problem.operator.restore(problem.amplitude)[0]
    # Fading the data out around gaps and towards the rim keeps their edges from ringing.
    covered = smooth((amplitude >= 0).astype(amplitude.dtype), 2.0)
    weight = jnp.clip(2 * covered - 1, 0, 1) ** 2 * np.outer(*map(np.hanning, amplitude.shape)).astype(np.float32)
    envelope = smooth(jnp.abs(jnp.fft.fftshift(jnp.fft.ifft2(weight * jnp.maximum(amplitude, 0) ** 2))), 1.5)
    floor = jnp.median(envelope)
    area = (envelope - floor > 0.03 * (envelope.max() - floor)).sum()
    return Outline(smooth(envelope, 2.0), area * jnp.array([0.45, 0.8, 0.27], envelope.dtype))


def outline_of_object(obj: Array) -> Outline:
    """Ever looser supports around an object."""
    envelope = smooth(jnp.abs(obj), 2.5)
    area = (jnp.abs(obj) > 0.02 * jnp.abs(obj).max()).sum()
    return Outline(envelope, area * jnp.array([1.4, 2.0, 1.1], envelope.dtype))


def looseness(problem: Problem, run: Run, residual: Array) -> Array:
    """The misfit weighed by the support's area: a loose support buys a lower misfit, but not by this much.

    The last two factors rule out the extremes: a speck that fits nothing, and a support that fits anything.
    """
    area, measured = run.support.sum(), (problem.amplitude >= 0).sum()
    extremes = jnp.maximum(1 - residual, 1e-2) ** 4 * jnp.maximum(1 - 2 * area / measured, 1e-3)
    return jnp.hypot(residual, 2e-3) * area**1.5 / extremes


def centred(run: Run) -> Run:
    """Move the object's centre of mass, on the periodic grid, to the origin by whole pixels."""
    obj, support = run.object, run.support
    for axis, size in enumerate(obj.shape):
        turn = np.exp(2j * np.pi * (np.arange(size) - size // 2) / size).astype(obj.dtype)
        offset = jnp.rint(jnp.angle((jnp.abs(obj).sum(1 - axis) * turn).sum()) * size / (2 * np.pi)).astype(int)
        obj, support = jnp.roll(obj, -offset, axis), jnp.roll(support, -offset, axis)
    return run._replace(object=obj, support=support)

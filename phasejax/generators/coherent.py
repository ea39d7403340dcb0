"""The coherent physics generator: a network that steers a constrained phase retrieval."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.backend.batching import map_batch
from phasejax.backend.cores import stored
from phasejax.calibration.checks import check_retrieval
from phasejax.core.problem import Problem
from phasejax.core.result import Result
from phasejax.generators.base import Generator
from phasejax.generators.networks import ResidualUNet
from phasejax.generators.systems import CoherentSystem
from phasejax.methods.guesses import flat_start
from phasejax.methods.plans import PHASE_OBJECT_SEARCH
from phasejax.methods.projections import FastER
from phasejax.metrics import compress, twin
from phasejax.optics.grids import abs2, coordinates, safe_sqrt, with_modulus
from phasejax.optics.noise import poisson_noise
from phasejax.tasks.diffract import diffract

_STAGES = 4
_PHYSICS = FastER(6)
_POLISH = FastER(24, 0.8)
_NOISE_GAIN = 0.15  # a polished object's squared error per unit of squared noise in the data


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class CoherentGenerator(Generator):
    """Each stage runs a few constrained iterations, then lets the network correct their result."""

    architecture: ClassVar[str] = "physics"
    defaults: ClassVar[dict[str, Any]] = {
        "width": 48, "epochs": 3, "batch": 8, "learning_rate": 3e-3, "passes": 1, "noise": (1e5, 1e10)
    }  # fmt: skip

    @property
    def network(self) -> ResidualUNet:
        return ResidualUNet(self.width, outputs=3, patch=4, dtype=self.dtype)

    @property
    def channels(self) -> int:
        return 14

    def _solve(self, y1: Any, valid: ArrayLike | None = None, key: Array | int | None = None) -> tuple[Result, Array]:
        # Nothing here is random, so the key goes unused.
        frames = self.system.measured(y1, valid).astype(np.float32, copy=False)
        return map_batch(_solve_item, self, frames, frames.shape[:-2], 16 * math.prod(self.system.shape))

    def stages(self, problem: Problem) -> tuple[Array, Array]:
        """Every stage's estimate, with an unabsorbed modulus of 1, and the last one on the problem's scale."""

        def stage(before: Array, _: None) -> tuple[Array, Array]:
            # Each stage learns to improve what it is given; no gradient runs through the physics.
            before = lax.stop_gradient(before)
            after = _PHYSICS.run(problem, before).object
            level = jnp.abs(after).max()
            wanted = problem.wanted(after)
            estimate = self._correct(before / level, after / level, wanted / level)
            return problem.allowed(estimate * level), estimate

        last, estimates = lax.scan(stage, flat_start(problem), length=_STAGES)
        return estimates, last

    def _correct(self, before: Array, after: Array, wanted: Array) -> Array:
        system, unturn = self.system, with_modulus(after).conj()
        middle = after * jnp.exp(-0.5j * sum(system.phase))
        pull = (wanted - after) * unturn
        size = jnp.sqrt(abs2(pull).sum() / system.support.sum() + 1e-8)
        moved = -3 * (before * unturn).imag
        local = jnp.stack([2 * middle.real - 1.5, middle.imag, moved, pull.real / size / 2, pull.imag / size / 2], -1)
        row, column = (2 * x / x.size for x in coordinates(system.object_shape))
        context = jnp.stack(jnp.broadcast_arrays(1, row, column, 1.5 + jnp.log(size) / 2), -1)
        # A Fourier magnitude mixes each point with its mirror image, so the network sees both.
        features = jnp.concatenate([local, local[::-1, ::-1], context], -1) * system.support[..., None]
        delay, gain, smoothing = jnp.moveaxis(self.apply(features), -1, 0)
        estimate = after + 10 * smoothing * roughness(after, system.support)
        estimate = estimate * (1 + gain) if system.absorption else with_modulus(estimate)
        return stored(system.support * estimate * jnp.exp(1j * delay))

    def lesson(self, example: Array, key: Array) -> tuple[Array, Array, Array]:
        system = self.system
        truth = system.object(example)
        clean = system.shots(truth)
        noise_key, mask_key = jax.random.split(key)
        measured = count_photons(clean[0], self.noise, noise_key)
        measured = jnp.where(_random_gaps(system, mask_key), jnp.nan, measured)
        estimates, _ = self.stages(system.problem(measured)[0])

        # The twin costs more, which teaches the right one where the data's statistics tell them apart.
        distance = jax.vmap(_distance, (0, None))
        mirrored = twin(truth) * jnp.exp(1j * sum(system.phase))
        loss = jnp.minimum(distance(estimates, truth), 1.5 * distance(estimates, mirrored)).mean()
        return loss, compress(diffract(estimates[-1], system.shape, system.masks)), compress(clean[1:])


def _solve_item(generator: CoherentGenerator, pattern: Array) -> tuple[Result, Array]:
    """The network's estimate, polished; where that does not fit the data, a search goes on from it."""
    system = generator.system
    problem, scale = system.problem(pattern)
    learned = generator.stages(problem)[1]
    polished = _POLISH.run(problem, learned).object
    found = PHASE_OBJECT_SEARCH.run(problem, polished).object

    # The search may end on either twin; the network knows which is likelier.
    mirrored = twin(found) * jnp.exp(1j * sum(system.phase))
    closer = jnp.abs(_inner(mirrored, learned)) > jnp.abs(_inner(found, learned))
    found = jnp.where(closer & (system.support == system.support[::-1, ::-1]).all(), mirrored, found)

    # Polishing fits the noise too. Shrink towards the network's estimate as far as noise explains their difference.
    change = learned * with_modulus(_inner(learned, found)) - found
    explained = _NOISE_GAIN * problem.fit(found).noise ** 2 * abs2(found).sum() / (abs2(change).sum() + 1e-12)
    found = problem.allowed(found + jnp.minimum(explained, 1) * change)
    obj = found * scale
    return Result.of(obj, *check_retrieval(problem, found)), diffract(obj, system.shape, system.masks)


def _inner(first: Array, second: Array) -> Array:
    return jnp.mean(first.conj() * second)


def roughness(obj: Array, support: Array) -> Array:
    """The mean difference from each pixel to its four neighbours within the support, halved."""
    total = jnp.zeros_like(obj)
    for axis in (0, 1):
        step = jnp.where(jnp.diff(support.astype(int), axis=axis) == 0, jnp.diff(obj, axis=axis), 0)
        total += jnp.diff(step, axis=axis, prepend=0, append=0)
    return total / 8


def count_photons(intensity: Array, photons: tuple[float, float], key: Array) -> Array:
    """Poisson noise at a level drawn log-uniformly from the range; a range of zeros means no noise."""
    if not photons[1]:
        return intensity
    level_key, key = jax.random.split(key)
    level = jax.random.uniform(level_key, minval=math.log(photons[0]), maxval=math.log(photons[1]))
    return poisson_noise(intensity, jnp.exp(level), key)


def _distance(estimate: Array, truth: Array) -> Array:
    """Mean absolute error up to a global phase, which is anchored only lightly."""
    offset = with_modulus(_inner(truth, estimate))
    return safe_sqrt(abs2(estimate - truth * offset)).mean() + 0.05 * safe_sqrt(abs2(offset - 1))


def _random_gaps(system: CoherentSystem, key: Array) -> Array:
    """Now and then a beamstop of up to 1.6 speckles' radius, up to 3% dead pixels, or a gap between modules."""
    draw_key, pixel_key = jax.random.split(key)
    chance, size = jax.random.uniform(draw_key, (2, 4))
    row, column = coordinates(system.shape)
    speckle = [n / m for n, m in zip(system.shape, system.object_shape, strict=True)]
    beamstop = (chance[0] < 0.3) & (jnp.hypot(row / speckle[0], column / speckle[1]) < 1.6 * size[0])
    dead = (chance[1] < 0.2) & (jax.random.uniform(pixel_key, system.shape) < 0.03 * size[1])
    gap = jnp.abs(jnp.where(chance[3] < 0.5, row, column) - (size[2] - 0.5) * system.shape[0] / 2) < 2 * size[3]
    return beamstop | dead | (gap & (chance[2] < 0.1))

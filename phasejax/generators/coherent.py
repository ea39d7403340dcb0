"""The coherent physics generator: a network steers the search on a known bench, and another finishes a calibration."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.backend.batching import split_key
from phasejax.backend.subsets import map_unevenly, repeat_while, update_where
from phasejax.calibration.checks import check_retrieval
from phasejax.calibration.run import Attempt, Task, first_attempt, run_attempt
from phasejax.calibration.schedules import brief_schedule, choose_schedule
from phasejax.core.method import Run
from phasejax.core.result import Result, map_misfit
from phasejax.generators import steering
from phasejax.generators.base import Generator
from phasejax.generators.finishing import Finisher
from phasejax.generators.networks import ResidualUNet
from phasejax.generators.synthesis.draws import Draws
from phasejax.generators.synthesis.patterns import FINE, count_photons, gaps, on_any_bench
from phasejax.generators.systems import CoherentSystem
from phasejax.inputs import Shape, as_key, as_shape
from phasejax.methods.plans import PHASE_OBJECT_SEARCH
from phasejax.methods.projections import FastER
from phasejax.methods.search import Search
from phasejax.metrics import compress, twin
from phasejax.models.bench import Bench, Setting
from phasejax.models.diffraction import FarField
from phasejax.optics.apertures import vortex
from phasejax.optics.grids import abs2, safe_sqrt, with_modulus
from phasejax.priors.constraints import Constraint, Support
from phasejax.tasks.diffract import diffract, make_model

_POLISH = FastER(24, 0.8)
_SEARCHES = PHASE_OBJECT_SEARCH.hurried(), PHASE_OBJECT_SEARCH
_NOISE_GAIN = 0.15  # a polished object's squared error per unit of squared noise in the data
_HOPELESS = 0.2  # a search mends no such misfit, which a loose support or an uneven beam leaves
_FINISHING = 8  # stages
_LATEST, _TAUGHT = 10, 5  # the finisher's stages before a lesson, at most, and during it


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class CoherentGenerator(Generator):
    """`params` are the steering network's, and hold any finisher's under "finisher"."""

    architecture: ClassVar[str] = "physics"
    defaults: ClassVar[dict[str, Any]] = {
        "width": 48, "stages": 4, "epochs": 3, "batch": 8, "learning_rate": 3e-3, "passes": 1, "noise": (1e5, 1e10)
    }  # fmt: skip

    @property
    def network(self) -> ResidualUNet:
        return ResidualUNet(self.width, steering.OUTPUTS, patch=4, dtype=self.dtype)

    @property
    def channels(self) -> int:
        return steering.INPUTS

    @property
    def image_shape(self) -> Shape:
        return FINE if self.general else self.system.object_shape

    @property
    def finisher(self) -> Finisher:
        return Finisher(_FINISHING, self._finisher_network, self.params["finisher"])

    @property
    def _finisher_network(self) -> ResidualUNet:
        return ResidualUNet(self.width, Finisher.outputs, patch=3, dtype=self.dtype)

    def first_params(self, key: Array) -> Any:
        params, blank = super().first_params(key), jnp.zeros((1, 16, 16, Finisher.inputs), jnp.float32)
        return params | ({"finisher": self._finisher_network.init(key, blank)["params"]} if self.general else {})

    def _solve(
        self,
        y1: Any,
        support: ArrayLike | None = None,
        constraint: Constraint | None = None,
        valid: ArrayLike | None = None,
        key: Array | int | None = None,
        calibrate: bool = True,
    ) -> tuple[Result, Array]:
        system, margins = self.system.adapted(np.shape(y1), support, constraint)
        frames = system.measured(y1, valid).astype(np.float32, copy=False)[..., None, :, :]
        batch, pixels, finishes = frames.shape[:-3], 16 * math.prod(system.shape), "finisher" in self.params
        limit = np.float32(_HOPELESS if calibrate and support is not None else np.inf)
        hurried, thorough = ((replace(self, system=system), search, limit) for search in _SEARCHES)
        attempts, shots = map_unevenly(_solve_plainly, hurried, thorough, frames, batch, pixels, 100)
        if calibrate and (finishes or support is not None):
            attempts = self._calibrated(system, (frames, split_key(as_key(key), batch)), attempts, pixels)
            shots = update_where(attempts.made > 0, _on_detector, system, attempts, shots, pixels)
        return _padded(attempts.result, margins), shots

    def _calibrated(self, system: CoherentSystem, items: Any, attempts: Attempt, pixels: int) -> Attempt:
        """Briefly, for the network to finish; and where that fails, as `retrieve` would."""
        optics, constraint = make_model(None, system.object_shape, system.shape)[0], system.constraint
        task = Task(choose_schedule(1, constraint, False), optics, Support(system.support, constraint), False)
        if "finisher" in self.params:
            task = task.replace(finish=self.finisher)
            brief = task.replace(schedule=brief_schedule(constraint))
            attempts = update_where(attempts.left > 0, run_attempt, brief, items, attempts, pixels)
        return repeat_while(run_attempt, task, items, attempts, pixels)

    def lesson(self, example: Array, other: Array, key: Array) -> tuple[Array, Array, Array]:
        if self.general:
            return self._lesson_of_finisher([example, other], Draws(key))
        system, draws = self.system, Draws(key)
        truth = system.object(example)
        clean = system.shots(truth)
        measured = count_photons(clean[0], self.noise, draws.key())
        measured = jnp.where(gaps(draws, system.object_shape, system.shape), jnp.nan, measured)
        estimates = steering.steer(self.apply, system.problem(measured)[0], self.stages)[0]

        # The twin costs more, which teaches the right one where the data's statistics tell them apart.
        distance = jax.vmap(_distance, (0, None))
        mirrored = twin(truth) * jnp.exp(1j * sum(system.phase))
        loss = jnp.minimum(distance(estimates, truth), 1.5 * distance(estimates, mirrored)).mean()
        return loss, compress(diffract(estimates[-1], system.shape, system.masks)), compress(clean[1:])

    def _lesson_of_finisher(self, images: list[Array], draws: Draws) -> tuple[Array, Array, Array]:
        (truth, start, problem), fixed = on_any_bench(draws, images, self.noise), lax.stop_gradient(self.finisher)
        # The network also meets what it makes of an object later on.
        earlier = jnp.maximum(draws.uniform(-_LATEST / 2, _LATEST), 0).astype(int)
        start = lax.fori_loop(0, earlier, lambda _, obj: fixed.correct(problem, obj), start)

        def stage(before: Array, _: None) -> tuple[Array, Array]:
            obj = self.finisher.correct(problem, before)
            return obj, abs2(obj - truth * with_modulus(_inner(truth, obj))).sum() / abs2(truth).sum()

        obj, squares = lax.scan(stage, start, length=_TAUGHT)
        shots = compress(diffract(jnp.stack([obj, truth]), FINE, vortex(as_shape(truth.shape))))
        return (squares**0.25).mean(), shots[:1], shots[1:]  # the root keeps the hopeless from drowning the rest


def _solve_plainly(shared: tuple[CoherentGenerator, Search, Array], frames: Array) -> tuple[tuple[Attempt, Array], Any]:
    """The network's estimate, polished. Where that misfits by less than the limit, a search goes on from it."""
    (generator, search, limit), system = shared, shared[0].system
    problem, scale = system.problem(frames[0])
    learned = steering.steer(generator.apply, problem, generator.stages)[1]
    polished = _POLISH.run(problem, learned).object
    searches = problem.residual(polished) < limit
    run = lax.cond(searches, lambda: search.run(problem, polished), lambda: Run(polished, problem.prior, None, True))
    found = run.object

    # The search may end on either twin; the network knows which is likelier.
    mirrored = twin(found) * jnp.exp(1j * sum(system.phase))
    closer = jnp.abs(_inner(mirrored, learned)) > jnp.abs(_inner(found, learned))
    found = jnp.where(closer & (system.support == system.support[::-1, ::-1]).all(), mirrored, found)

    # Polishing fits the noise too. Shrink towards the network's estimate as far as noise explains their difference.
    change = learned * with_modulus(_inner(learned, found)) - found
    explained = _NOISE_GAIN * problem.fit(found).noise ** 2 * abs2(found).sum() / (abs2(change).sum() + 1e-12)
    found = problem.allowed(found + jnp.minimum(explained, 1) * change)
    result = Result.of(found * scale, *check_retrieval(problem, found))
    result = result._replace(misfit_map=map_misfit(abs2(problem.misfit(found))))
    attempt = first_attempt(choose_schedule(1, system.constraint, False), result, problem)
    attempt = attempt._replace(left=attempt.left * ~result.consistent)
    return (attempt, diffract(result.object, system.shape, system.masks)), run.finished


@jax.jit
def _on_detector(system: CoherentSystem, attempt: Attempt, _: Array) -> Array:
    """The generated shots with the centre, blur and background that were fitted."""
    bench, fitted = Bench(FarField(system.masks, system.shape), jnp.array(True)), attempt.result.instrument or {}
    offsets = jnp.tile(fitted["centre"] - np.array(system.shape, np.float32) // 2, (system.generated, 1))
    return jnp.maximum(bench.forward(Setting(attempt.result.object, offsets, attempt.response)), 0)


def _padded(result: Result, margins: list[tuple[int, int]]) -> Result:
    """Back on the grid of the support as it was given."""

    def pad(planes: Array) -> Array:
        return jnp.pad(planes, [(0, 0)] * (planes.ndim - 2) + margins) if np.any(margins) else planes

    fitted = {name: pad(a) if name in ("support", "beam") else a for name, a in (result.instrument or {}).items()}
    return result._replace(object=pad(result.object), instrument=fitted)


def _inner(first: Array, second: Array) -> Array:
    return jnp.mean(first.conj() * second)


def _distance(estimate: Array, truth: Array) -> Array:
    """Mean absolute error up to a global phase, which is anchored only lightly."""
    offset = with_modulus(_inner(truth, estimate))
    return safe_sqrt(abs2(estimate - truth * offset)).mean() + 0.05 * safe_sqrt(abs2(offset - 1))

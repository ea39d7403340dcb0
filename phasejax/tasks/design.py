"""Learning the diversity mask, by gradient descent through the optics, the noise and the solver."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.typing import ArrayLike
from rich.console import Console
from rich.progress import track

from phasejax.backend.batching import map_items, split_key
from phasejax.core.method import Method, Run, run_stages
from phasejax.core.problem import Problem
from phasejax.core.value import Value
from phasejax.detector.amplitudes import Amplitudes
from phasejax.inputs import Shape, as_frames, as_key, as_shape, require
from phasejax.methods.guesses import flat_start, random_start
from phasejax.methods.plans import Plan, choose_plan
from phasejax.methods.projections import GS, RAAR
from phasejax.optics.grids import abs2, as_complex
from phasejax.optics.noise import poisson_noise
from phasejax.optics.zernike import zernike
from phasejax.priors.constraints import Constraint, Support
from phasejax.tasks.diffract import diffract, make_model

_BATCH = 4


class Design(NamedTuple):
    """A learned phase mask.

    Attributes:
        masks: (2, h, w), the open shot and the learned one, for `diffract` and `retrieve`.
        phase: The learned mask's phase (h, w) in radians.
        coefficients: For a Zernike mask, radians RMS from Noll index 4 on, over the circle around the grid.
        history: The geometric mean of the object error on each step's training batch.
    """

    masks: Array
    phase: Array
    coefficients: Array | None
    history: Array


class _Trial(Value):
    detector: Shape
    photons: float
    plan: Plan
    support: Support
    basis: Array | None


class _Tamed(Amplitudes):
    """The same projection, with a damped derivative where a field is much darker than its data.

    The exact one is huge there. Over ten iterations those few pixels drown the trend in noise.
    """

    def project(self, prediction: Array) -> Array:
        fixed = lax.stop_gradient(prediction)
        damping = lax.stop_gradient(jnp.minimum(jnp.abs(fixed) / (jnp.abs(self.amplitude) + 1e-12), 1))
        return super().project(fixed + damping * (prediction - fixed))


def short_solver(iterations: int) -> tuple[Method, ...]:
    """The solver that a budget of so many iterations stands for: RAAR, then GS for the last tenth."""
    return RAAR(iterations - math.ceil(iterations / 10), 0.98), GS(math.ceil(iterations / 10))


def design_mask(
    objects: ArrayLike,
    detector: Shape,
    photons: float,
    method: int | Method | Sequence[Method] = 10,
    *,
    zernikes: int | None = None,
    steps: int = 1000,
    constraint: Constraint | None = None,
    key: Array | int | None = None,
    progress: bool = True,
) -> Design:
    """Find the phase mask for the second of two shots that gives the least object error.

    Args:
        objects: Typical complex objects (N, h, w). The support is wherever any of them is non-zero.
        detector: The pattern's (rows, columns).
        photons: The expected count per shot.
        method: The fixed-length solver to design for, or a number of iterations of `short_solver`.
        zernikes: Use this many Zernike modes from defocus up, which a mirror can make, instead of free pixels.
        steps: Adam steps, on four objects each.
        constraint: As in `retrieve`.
        key: The seed.
        progress: Show a progress bar.
    """
    fields = np.asarray(as_complex(as_frames(objects, "objects")))
    require(fields.ndim == 3, f"objects must have shape (N, h, w), found {fields.shape}")
    require(np.abs(fields).max((1, 2)) > 0, "objects must not be all zero")
    require(steps >= 1 and (zernikes is None or zernikes >= 1), "steps and zernikes must be at least 1")
    support, detector = Support((fields != 0).any(0), constraint or Constraint()), as_shape(detector)
    method = short_solver(method) if isinstance(method, int) else method
    plan = choose_plan(method, make_model(None, fields.shape[1:], detector)[0], 2, support.constraint, False)
    require(
        not any(stage.stops_early for stage in plan.openings + plan.finish),
        "method must have a fixed length: gradients cannot pass through Search or a tolerance",
    )
    start_key, order_key, noise_key = jax.random.split(as_key(key), 3)
    basis, params, rate = _first_mask(as_shape(fields.shape[1:]), zernikes, start_key)
    trial = _Trial(detector, photons, plan, support, basis)
    optimiser = optax.adam(optax.cosine_decay_schedule(rate, steps))

    @jax.jit
    def update(params: Array, state: Any, gradients: Array) -> tuple[Array, Any]:
        # Each object's gradient has unit length, so that a rare stagnation cannot dominate a step.
        lengths = jnp.sqrt(abs2(gradients).reshape(_BATCH, -1).sum(1))
        updates, state = optimiser.update(jnp.tensordot(1 / (lengths + 1e-20), gradients, 1), state)
        return params + updates, state

    state, history = optimiser.init(params), []
    chosen = np.asarray(jax.random.randint(order_key, (steps, _BATCH), 0, len(fields)))
    keys = np.asarray(split_key(noise_key, (steps, _BATCH)))
    pixels = 2 * math.prod(trial.detector) * plan.iterations
    for step in track(range(steps), "designing", console=Console(stderr=True), disable=not progress):
        items = fields[chosen[step]], keys[step]
        losses, gradients = map_items(_loss_and_gradient, (trial, params), items, max(pixels, 1))
        params, state = update(params, state, gradients)
        history.append(np.exp(np.mean(np.asarray(losses))))
    phase = _phase(basis, params)
    return Design(_masks(phase), phase, None if basis is None else params, jnp.array(history))


def _first_mask(grid: Shape, zernikes: int | None, key: Array) -> tuple[Array | None, Array, float]:
    """The basis, starting parameters that already spread the light widely, and a learning rate to suit."""
    if zernikes is None:
        return None, jax.random.uniform(key, grid, maxval=2 * np.pi), 0.05
    radius = math.hypot(*grid) / 2
    basis = zernike(grid, radius, range(4, 4 + zernikes), centre=((grid[0] - 1) / 2, (grid[1] - 1) / 2))
    steepness = jnp.sqrt(abs2(jnp.diff(basis, axis=1)).mean((1, 2)) + abs2(jnp.diff(basis, axis=2)).mean((1, 2)))
    typical = 0.45 / steepness.mean() / math.sqrt(zernikes)  # a slope of about half a radian per pixel
    return basis, typical * jax.random.normal(key, (zernikes,)), float(typical) / 15


def _phase(basis: Array | None, params: Array) -> Array:
    return params if basis is None else jnp.tensordot(params, basis, 1, precision="highest")


def _masks(phase: Array) -> Array:
    return jnp.exp(1j * jnp.stack([jnp.zeros_like(phase), phase]))


def _loss_and_gradient(shared: tuple[_Trial, Array], item: tuple[Array, Array]) -> Any:
    (trial, params), (truth, key) = shared, item
    plan, (noise_key, start_key) = trial.plan, jax.random.split(as_key(key))
    truth = truth / jnp.abs(truth).max()

    def log_error(params: Array) -> Array:
        masks = _masks(_phase(trial.basis, params))
        shots = poisson_noise(diffract(truth, trial.detector, masks), trial.photons, noise_key)
        problem = Problem(
            make_model(masks, truth.shape, trial.detector)[0], _Tamed(_Tamed.scale(shots)[0]), trial.support
        )
        start = flat_start(problem) if plan.flat_start else random_start(problem, start_key)
        found = run_stages(plan.openings + plan.finish, problem, Run(lax.stop_gradient(start), problem.prior)).object
        unexplained = found - truth * (found * truth.conj()).sum() / abs2(truth).sum()
        return jnp.log(abs2(unexplained).sum() / abs2(found).sum() + 1e-12) / 2

    return jax.value_and_grad(log_error)(params)

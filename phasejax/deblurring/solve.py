"""`deblur`: check the input, estimate its statistics, and run the methods on every item."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.batching import map_batch
from phasejax.checks import as_frames, as_methods, is_colour, require, with_shot_axis
from phasejax.deblurring.methods import Method
from phasejax.deblurring.problem import Problem
from phasejax.deblurring.statistics import Statistics, measure
from phasejax.deblurring.tiles import map_tiles, needs_tiles
from phasejax.deblurring.variation import TV
from phasejax.optics.grids import abs2, safe_sqrt
from phasejax.optics.imaging import as_psfs
from phasejax.result import Result

NOISE_MARGIN = 1.25
MISFIT_FLOOR = 2e-3


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Plan:
    methods: tuple[Method, ...]
    periodic: bool
    register: bool


_Settings = tuple[_Plan, Array, Statistics, Array]  # with the PSFs first and the unit last


def deblur(
    images: ArrayLike,
    psfs: ArrayLike,
    *,
    method: Method | Sequence[Method] | None = None,
    boundary: str = "unknown",
    noise: ArrayLike | None = None,
    register: bool = True,
) -> Result:
    """Recover the sharp object from one blurred shot or several, with nothing to tune.

    Args:
        images: (..., H, W) in any unit, or (..., K, H, W) for K PSFs. A last axis of 3 or 4 is colour.
        psfs: (h, w) or (K, h, w), centred on index n // 2, of any size and sum.
        method: A method or a list of them. Default: `TV()`.
        boundary: "unknown" solves for the scene beyond the frame too; "periodic" wraps it.
        noise: The standard deviation in the images' unit, one number or one per shot. Default: estimated.
        register: Estimate each shot's exposure and shift. The object takes the first shot's.

    >>> from phasejax import blur, disc, psnr
    >>> scene, spread = disc((48, 48), 10), disc((7, 7), 3)
    >>> bool(psnr(deblur(blur(scene, spread), spread).object, scene) > 30)
    True
    """
    methods = as_methods(TV() if method is None else method, Method, "a deblurring method such as Wiener()")
    frames, plan = as_frames(images, "images", real=True), _Plan(methods, is_periodic(boundary), register)
    if is_colour(frames.shape):
        grey = channels_first(frames)
        return merge_channels(deblur(grey, psfs, method=method, boundary=boundary, noise=noise, register=register))
    stack, has_axis = as_psfs(psfs)
    frames = with_shot_axis(frames, "images", len(stack), has_axis)
    shared = plan, stack.astype(frames.dtype), as_noise(noise, len(stack), frames.dtype)
    passes = sum(getattr(stage, "iterations", 1) or 30 for stage in methods)
    return map_frames(_deblur_item, shared, frames, passes=passes)


def is_periodic(boundary: str) -> bool:
    require(boundary in ("unknown", "periodic"), f'boundary must be "unknown" or "periodic", found {boundary!r}')
    return boundary == "periodic"


def as_noise(noise: ArrayLike | None, shots: int, dtype: Any) -> Array | None:
    if noise is None:
        return None
    levels = jnp.asarray(noise, dtype)
    require(levels.shape in ((), (shots,)), f"noise must be one number or {shots}, found shape {levels.shape}")
    require((levels >= 0) & (levels < np.inf), f"noise must be finite and not negative, found {noise}")
    return jnp.broadcast_to(levels, (shots,))


def channels_first(images: ArrayLike) -> Any:
    """Colour images as a batch of grey ones."""
    frames = as_frames(images, "images", real=True)
    return frames.transpose(-1, *range(frames.ndim - 1))


def merge_channels(result: Result) -> Result:
    """The inverse of `channels_first` for a result; the scores are those of the worst channel."""
    worst = result.residual.max(0), result.consistent.all(0), result.noise.max(0)
    return Result(jnp.moveaxis(result.object, 0, -1), *worst)


def map_frames(
    function: Callable[[Any, Any], Any], shared: Any, frames: Any, planes: int = 4, passes: int = 100
) -> Any:
    """Apply a function of one item's shots. Items that need tiles take turns, and their tiles share the cores.

    `planes` is roughly how many arrays the function holds per shot, and `passes` how often it goes over them.
    """
    batch = frames.shape[:-3]
    require(min(frames.shape[-2:]) >= 4, f"images must be at least 4x4, found {frames.shape[-2:]}")
    if not needs_tiles(frames.shape):
        return map_batch(function, shared, frames, batch, planes * math.prod(frames.shape[-3:]), passes)
    results = [function(shared, frames[index]) for index in np.ndindex(batch)]
    return jax.tree.map(lambda *leaves: jnp.stack(leaves).reshape(batch + leaves[0].shape), *results)


@jax.jit(static_argnums=(3, 4))
def calibrate(
    frames: Array, psfs: Array, noise: Array | None, periodic: bool, register: bool
) -> tuple[Statistics, Array]:
    """The frames' statistics, and the unit in which they are stated."""
    peak = jnp.abs(frames).max()
    unit = jnp.where(peak > 0, peak, 1)
    return measure(frames / unit, psfs, periodic, None if noise is None else noise / unit, register), unit


@jax.jit
def judge(obj: Array, frames: Array, misfit: Array, noise: Array, unit: Array) -> Result:
    """Compare the mean squared `misfit` of each shot with its `noise`, both in the frames' `unit`."""
    energy = lax.max(abs2(frames / unit).mean(), jnp.asarray(1e-20, frames.dtype))
    residual, noise = safe_sqrt(misfit.mean() / energy), jnp.sqrt(abs2(noise).mean() / energy)
    return Result(obj, residual, explained(residual, noise), noise)


def explained(residual: Array, noise: Array) -> Array:
    return residual <= jnp.hypot(NOISE_MARGIN * noise, MISFIT_FLOOR)


def _deblur_item(shared: tuple[_Plan, Array, Array | None], frames: Array) -> Result:
    plan, psfs, noise = shared
    statistics, unit = calibrate(frames, psfs, noise, plan.periodic, plan.register)
    if needs_tiles(frames.shape):
        margin = int(np.clip(3 * max(psfs.shape[1:]), 64, 256))
        in_tile = replace(plan, periodic=False), psfs, statistics, unit
        obj, squares = map_tiles(_restore_tile, in_tile, frames, margin, plan.periodic)
        return judge(obj, frames, squares.mean(), statistics.noise, unit)
    problem, obj, spectrum = _restore((plan, psfs, statistics, unit), frames)
    return judge(obj, frames, problem.mean_squared_misfit(spectrum) * statistics.exposure**2, statistics.noise, unit)


def _restore(shared: _Settings, frames: Array) -> tuple[Problem, Array, Array]:
    """The problem, the object, and the spectrum of all that the camera sees: the object and any background."""
    plan, psfs, statistics, unit = shared
    problem, image = Problem.of(frames / unit, psfs, statistics, unit, plan.periodic), None
    for method in plan.methods:
        image, spectrum = method.solve(problem, image)
    assert image is not None
    if background := getattr(plan.methods[-1], "background", 0):
        spectrum = spectrum.at[0, 0].add(background / unit * image.size)
    return problem, problem.crop(image) * unit, spectrum


def _restore_tile(shared: _Settings, frames: Array) -> Array:
    """The object, and the squared misfit of each pixel averaged over the shots."""
    problem, obj, spectrum = _restore(shared, frames)
    return jnp.stack([obj, abs2(problem.misfit(spectrum) * shared[2].exposure[:, None, None]).mean(0)])

"""`deblur`: check the input, estimate its statistics, and run the methods on every item."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from phasejax.backend.batching import map_batch
from phasejax.backend.tiles import map_tiles, needs_tiles
from phasejax.core.method import Run, run_stages
from phasejax.core.problem import Problem
from phasejax.core.result import Result
from phasejax.core.value import Value
from phasejax.core.verdict import Fit
from phasejax.detector.images import Images, judge_images
from phasejax.detector.statistics import Statistics, survey
from phasejax.inputs import as_frames, as_list, as_ndim, is_colour, last_axes, require, with_shot_axis
from phasejax.methods.admm import TV
from phasejax.methods.deconvolution import Deconvolution
from phasejax.metrics import shift_ramp
from phasejax.models.convolution import Convolution
from phasejax.optics.grids import abs2, fast_length, half_radius
from phasejax.optics.imaging import as_psfs, transfer_function
from phasejax.priors.spectrum import PowerSpectrum


class _Job(Value):
    methods: tuple[Deconvolution, ...]
    psfs: Array
    noise: Array | None
    periodic: bool
    register: bool


def deblur(
    images: ArrayLike,
    psfs: ArrayLike,
    *,
    method: Deconvolution | Sequence[Deconvolution] | None = None,
    boundary: str = "unknown",
    noise: ArrayLike | None = None,
    register: bool = True,
    ndim: int = 2,
) -> Result:
    """Recover the sharp object from one blurred shot or several, with nothing to tune.

    Args:
        images: (..., H, W) in any unit, or (..., K, H, W) for K PSFs. A last axis of 3 or 4 is colour.
        psfs: (h, w) or (K, h, w), centred on index n // 2, of any size and sum.
        method: A method or a list of them. Default: `TV()`.
        boundary: "unknown" solves for the scene beyond the frame too; "periodic" wraps it.
        noise: The standard deviation in the images' unit, one number or one per shot. Default: estimated.
        register: Estimate each shot's exposure and shift. The object takes the first shot's.
        ndim: 3 takes the last three axes of the images and the PSFs for a volume.

    >>> from phasejax import blur, disc, psnr
    >>> scene, spread = disc((48, 48), 10), disc((7, 7), 3)
    >>> bool(psnr(deblur(blur(scene, spread), spread).object, scene) > 30)
    True
    """
    methods = as_list(TV() if method is None else method, Deconvolution, "a deblurring method such as Wiener()")
    frames = as_frames(images, "images", real=True, ndim=as_ndim(ndim))
    if ndim == 2 and is_colour(frames.shape):
        grey = channels_first(frames)
        return merge_channels(deblur(grey, psfs, method=method, boundary=boundary, noise=noise, register=register))
    stack, has_axis = as_psfs(psfs, ndim)
    frames = with_shot_axis(frames, "images", len(stack), has_axis, ndim)
    levels = as_noise(noise, len(stack), frames.dtype)
    job = _Job(methods, stack.astype(frames.dtype), levels, is_periodic(boundary), register)
    return map_frames(_deblur_item, job, frames, passes=sum(stage.passes for stage in methods), ndim=ndim)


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
    checks = jax.tree.map(lambda passed: passed.all(0), result.checks)
    instrument = jax.tree.map(lambda values: values.mean(0), result.instrument)
    worst = Fit(result.residual.max(0), result.noise.max(0))
    return Result.of(jnp.moveaxis(result.object, 0, -1), worst, checks, instrument=instrument)


def map_frames(
    function: Callable[[Any, Any], Any], shared: Any, frames: Any, planes: int = 4, passes: int = 100, ndim: int = 2
) -> Any:
    """Apply a function of one item's shots. Items that need tiles take turns, and their tiles share the cores.

    `planes` is roughly how many arrays the function holds per shot, and `passes` how often it goes over them.
    """
    batch, item = frames.shape[: -ndim - 1], frames.shape[-ndim - 1 :]
    require(min(item[1:]) >= 4, f"images must be at least {'x'.join('4' * ndim)}, found {item[1:]}")
    if not needs_tiles(item):
        return map_batch(function, shared, frames, batch, planes * math.prod(item), passes)
    results = [function(shared, frames[index]) for index in np.ndindex(batch)]
    return jax.tree.map(lambda *leaves: jnp.stack(leaves).reshape(batch + leaves[0].shape), *results)


def _deblur_item(job: _Job, frames: Array) -> Result:
    statistics = survey(frames, job.psfs, job.noise, job.periodic, job.register)
    if needs_tiles(frames.shape):
        margin = int(np.clip(3 * max(job.psfs.shape[1:]), 64, 256))
        obj, squares = map_tiles(_restore_tile, (job.replace(periodic=False), statistics), frames, margin, job.periodic)
    else:
        data, obj, prediction = _restore(job, statistics, frames)
        squares = data.mean_squared_misfit(prediction) * statistics.exposure**2
    fitted = {"exposure": statistics.exposure, "shift": statistics.shift} if job.register and len(frames) > 1 else {}
    return judge_images(obj, frames, squares.mean(), statistics)._replace(instrument=fitted)


def _pose(job: _Job, statistics: Statistics, frames: Array) -> Problem:
    """One item's shots on a periodic canvas, of which only the frame is measured."""
    frames, canvas, axes = frames / statistics.unit, frames.shape[1:], last_axes(frames.ndim - 1)
    variances = jnp.expand_dims(statistics.noise / statistics.exposure, axes) ** 2
    if not job.periodic:
        # The gap holds the PSF, less the faint wings of one as large as the frame, and a gentle way back.
        sides = zip(canvas, job.psfs.shape[1:], strict=True)
        canvas = tuple(fast_length(n + min(m + 32, max(n // 2, 64))) for n, m in sides)
        variances = jnp.maximum(variances, 4e-6 * frames[0].var())  # the scene beyond is never known better than this
    transfer = transfer_function(job.psfs, canvas)
    if len(frames) > 1:
        transfer *= jax.vmap(lambda shift: shift_ramp(canvas, shift)[..., : transfer.shape[-1]])(statistics.shift)
    model, frames = Convolution(transfer, canvas), frames / jnp.expand_dims(statistics.exposure, axes)
    data = Images(frames, variances.min() / variances, variances.min(), statistics.unit, canvas)
    # Ramps, gratings and the way back across the gap put their power on too few frequencies for the
    # fitted spectrum to hold it. The object has at least the power that the shot shows.
    shown = abs2(model.spectrum(data.extended())[0]) * (0.3 / math.prod(canvas)) - 4 * variances[0]
    return Problem(model, data, PowerSpectrum(jnp.maximum(statistics.power(canvas), shown)))


def _restore(job: _Job, statistics: Statistics, frames: Array) -> tuple[Images, Array, Array]:
    """The data, the object, and the spectra of all that the camera sees: the object and any background."""
    problem = _pose(job, statistics, frames)
    scene = run_stages(job.methods, problem, Run(None, problem.prior)).object
    pedestal = job.methods[-1].pedestal / statistics.unit * scene.image.size
    seen = scene._replace(spectrum=scene.spectrum + jnp.where(half_radius(scene.image.shape) == 0, pedestal, 0))
    return problem.data, problem.data.crop(scene.image) * statistics.unit, problem.model.forward(seen)


def _restore_tile(shared: tuple[_Job, Statistics], frames: Array) -> Array:
    """The object, and the squared misfit of each pixel averaged over the shots."""
    job, statistics = shared
    data, obj, prediction = _restore(job, statistics, frames)
    return jnp.stack([obj, abs2(data.misfit(prediction) * statistics.exposure[:, None, None]).mean(0)])

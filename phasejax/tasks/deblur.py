"""`deblur`: check the input, estimate its statistics, and run the methods on every item."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from phasejax.backend.batching import is_traced, map_batch
from phasejax.backend.subsets import map_either
from phasejax.backend.tiles import needs_tiles, stack_results
from phasejax.calibration.focus import refocus
from phasejax.calibration.restoration import Job, examine, restore
from phasejax.calibration.sparsity import choose_prior, diagnose, restore_smoothly, restore_sparsely, restore_volume
from phasejax.core.result import Result
from phasejax.core.verdict import Fit
from phasejax.detector.beads import prepare_psf
from phasejax.detector.frames import unmeasured_as_nan
from phasejax.inputs import (
    Sizes,
    array_module,
    as_frames,
    as_list,
    as_ndim,
    as_voxel,
    is_colour,
    is_concrete,
    last_axes,
    require,
    with_shot_axis,
)
from phasejax.methods.admm import TV
from phasejax.methods.deconvolution import Deconvolution
from phasejax.methods.lucy import SievedLucy
from phasejax.optics.grids import resize_canvas
from phasejax.optics.imaging import as_psfs

MAX_PLANES, MAX_VOXELS = 2048, 2**31 - 1


def deblur(
    images: ArrayLike,
    psfs: ArrayLike,
    *,
    method: Deconvolution | Sequence[Deconvolution] | None = None,
    boundary: str = "unknown",
    noise: ArrayLike | None = None,
    register: bool = True,
    ndim: int = 2,
    calibrate: bool = True,
    valid: ArrayLike | None = None,
    voxel: Sequence[float] | None = None,
) -> Result:
    """Recover the sharp object from one blurred shot or several, with nothing to tune.

    Args:
        images: (..., H, W) in any unit, or (..., K, H, W) for K PSFs. A last axis of 3 or 4 is colour.
        psfs: (h, w) or (K, h, w), centred on index n // 2, of any size and sum.
        method: A method or a list of them. Default: `TV()` or `Sparse()`, whichever suits each image;
            for a volume, a quick form of Richardson-Lucy that finds its own background.
        boundary: "unknown" solves for the scene beyond the frame too; "periodic" wraps it.
        noise: The standard deviation in the images' unit, one number or one per shot. Default: estimated.
        register: Estimate each shot's exposure and shift. The object takes the first shot's.
        ndim: 3 takes the last three axes of the images and the PSFs for a volume.
        calibrate: The default method finds bad pixels, fits the camera's noise, cleans a raw PSF as
            `prepare_psf` does, and chooses its prior. Without this it is plain `TV()`.
        valid: True where a pixel was measured. NaN and masked arrays also mark those that were not;
            inside a `jit`, a named method needs `valid` for that.
        voxel: A volume's three sides, the depth first. The priors then treat all directions alike.

    Examples:
        >>> from phasejax import blur, disc, psnr
        >>> scene, spread = disc((48, 48), 10), disc((7, 7), 3)
        >>> bool(psnr(deblur(blur(scene, spread), spread).object, scene) > 30)
        True
    """
    require(voxel is None or ndim == 3, "voxel gives the sides of a volume's samples, and needs ndim=3")
    methods = as_list(TV() if method is None else method, Deconvolution, "a deblurring method such as Wiener()")
    if as_ndim(ndim) == 2 and is_colour(np.shape(images)):
        valid = np.expand_dims(valid, -1) if valid is not None and np.ndim(valid) == 2 else valid
        grey = channels_first(
            unmeasured_as_nan(images, None if valid is None else np.broadcast_to(valid, np.shape(images)), "images")
        )
        options: dict[str, Any] = {"boundary": boundary, "noise": noise, "register": register, "calibrate": calibrate}
        return merge_channels(deblur(grey, psfs, method=method, **options))
    job, frames = make_job(images, psfs, methods, boundary, noise, valid, calibrate and method is None, ndim, register)
    if ndim == 3:
        return _restore_volumes(job, frames, None if voxel is None else as_voxel(voxel, 3))
    return restore_by_default(job, frames) if job.calibrates else map_frames(_as_given, job, frames, passes=job.passes)


def _restore_volumes(job: Job, frames: Any, sides: tuple[float, ...] | None) -> Result:
    # No voxel of the stack sees another through more of the PSF than this.
    psfs = resize_canvas(
        job.psfs, tuple(min(m, 2 * n + 1) for m, n in zip(job.psfs.shape[1:], frames.shape[-3:], strict=True))
    )
    job = job.replace(
        psfs=psfs / psfs.sum((1, 2, 3), keepdims=True), aspect=sides and tuple(min(sides) / side for side in sides)
    )
    job, restore_one = (job.replace(methods=(SievedLucy(),)), restore_volume) if job.calibrates else (job, _as_given)
    result = map_frames(restore_one, job, frames, 16, job.passes, 3)
    return result._replace(pixel_size=sides and jnp.broadcast_to(jnp.array(sides), (*frames.shape[:-4], 3)))


def make_job(
    images: ArrayLike,
    psfs: ArrayLike,
    methods: tuple[Deconvolution, ...],
    boundary: str,
    noise: ArrayLike | None,
    valid: ArrayLike | None,
    calibrates: bool,
    ndim: int = 2,
    register: bool = False,
) -> tuple[Job, Any]:
    """Checked settings, and grey frames with a shot axis."""
    if ndim == 3:
        _check_volume(np.shape(images), np.shape(psfs))
    frames = as_frames(unmeasured_as_nan(images, valid, "images"), "images", real=True, allow_nan=True, ndim=ndim)
    xp = array_module(frames)
    gaps = bool(xp.isnan(frames.min())) if xp is np or (is_concrete(frames) and not is_traced()) else valid is not None
    require(
        not gaps or ~xp.isnan(frames).all(last_axes(ndim)), "images has no measured pixel: all are NaN or not valid"
    )
    stack, has_axis = as_psfs(prepare_psf(psfs, ndim) if calibrates and is_concrete(psfs) else psfs, ndim)
    frames = with_shot_axis(frames, "images", len(stack), has_axis, ndim)
    levels, stack = as_noise(noise, len(stack), frames.dtype), stack.astype(frames.dtype)
    return Job(methods, stack, levels, is_periodic(boundary), register, gaps or calibrates, calibrates), frames


def _check_volume(shape: Sizes, psf: Sizes) -> None:
    require(
        len(psf) >= 3, f"a volume needs a PSF of three axes, found {psf}; see stack_psf, or use ndim=2 for each plane"
    )
    require(
        math.prod(shape[-3:]) <= MAX_VOXELS and max(shape[-3:-2], default=0) <= MAX_PLANES,
        f"a volume of {shape[-3:]} is past the limit of {MAX_PLANES} planes and {MAX_VOXELS} voxels; split it",
    )


def restore_by_default(job: Job, frames: Any) -> Result:
    """Diagnose each item, and restore it. Sources take the place of the job's first method where they suit better."""
    item = frames.shape[-3:]
    if needs_tiles(item) and frames.shape != item:
        return map_frames(restore_by_default, job, frames)
    diagnosis, pixels = map_frames(diagnose, job, frames, passes=10), 16 * math.prod(item)
    diagnosis = choose_prior(job, frames, refocus(job, frames, diagnosis, pixels), pixels)
    return map_either(diagnosis.width >= 0, restore_sparsely, restore_smoothly, job, (frames, diagnosis), pixels)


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
    frames = as_frames(images, "images", real=True, allow_nan=True)
    return frames.transpose(-1, *range(frames.ndim - 1))


def merge_channels(result: Result) -> Result:
    """The inverse of `channels_first` for a result; the scores are those of the worst channel."""
    checks = jax.tree.map(lambda passed: passed.all(0), result.checks)
    instrument = jax.tree.map(lambda a: a.any(0) if a.dtype == bool else a.mean(0), result.instrument)
    where = None if result.misfit_map is None else result.misfit_map.mean(0)
    worst = Fit(result.residual.max(0), result.noise.max(0))
    return Result.of(jnp.moveaxis(result.object, 0, -1), worst, checks, instrument=instrument, misfit_map=where)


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
    return stack_results([function(shared, frames[index]) for index in np.ndindex(batch)], batch)


def _as_given(job: Job, frames: Array) -> Result:
    findings, tidied = examine(job, frames)
    return restore(job, findings, frames, tidied)[0]

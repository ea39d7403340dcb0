"""A generator of one stage is quick, and knows one PSF. It starts from nothing, on the frame and its continuation."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.backend.tiles import map_tiles, needs_tiles
from phasejax.core.problem import Problem
from phasejax.core.result import Result
from phasejax.detector.images import Images, judge_images
from phasejax.detector.statistics import survey
from phasejax.generators.learned import Learned
from phasejax.inputs import is_concrete
from phasejax.models.convolution import Convolution
from phasejax.optics.boundary import extend, find_wraps
from phasejax.optics.grids import abs2, fast_length, resize_canvas
from phasejax.optics.imaging import blur_continued, transfer_function

_GAP = 64  # how far a frame is continued before it is filtered


def solve_in_one_stage(
    shared: tuple[Learned, Array, Array, Array | None, Array], frames: Array
) -> tuple[Result, Array]:
    """The result, and which axes wrap. The network has seen no less noise than `quietest` times the contrast."""
    method, psf, quietest, noise, periodic = shared
    statistics = survey(frames, psf[None], noise, False, False)
    contrast, wraps = (frames / statistics.unit).std() + 1e-6, periodic | find_wraps(frames[0])
    settings = method, psf, jnp.maximum(statistics.noise[0], quietest * contrast), contrast, statistics.unit
    if needs_tiles(frames.shape):
        wrap = bool(np.all(wraps)) if is_concrete(wraps) else False
        planes = map_tiles(_restore, (*settings, np.zeros(2, bool)), frames, _GAP, wrap)
    else:
        planes = _restore((*settings, wraps), frames)
    return judge_images(planes[0], frames, planes[1].mean(), statistics), wraps


def sharpen(
    method: Learned, psf: Array, noise: Array, contrast: Array, frame: Array, wraps: Array | np.ndarray
) -> Array:
    """The object behind one frame. The network is told which axes wrap where it would find an earlier stage's notes."""
    canvas = fast_length(frame.shape[0] + _GAP), fast_length(frame.shape[1] + _GAP)
    data = Images(frame[None], jnp.ones((1, 1, 1)), noise**2, jnp.ones(()), canvas)
    problem = Problem(Convolution(transfer_function(psf[None], canvas), canvas), data)
    state = method.begin(problem, None)
    notes = (
        jnp.zeros((*frame.shape, state.memory.shape[-1])).at[..., :2].set(5 * jnp.minimum(noise / contrast, 1) * wraps)
    )
    state = state._replace(image=jnp.full(canvas, state.mean), memory=notes, contrast=contrast)
    state = state._replace(shots=extend(data.frames, canvas, wraps), measured=jnp.array(True))
    return data.crop(method.step(problem, state).image)


def _is_round(spread: Array) -> Array:
    side = min(spread.shape) - 1 | 1
    core = resize_canvas(spread, (side, side))
    return jnp.abs(core - jnp.rot90(core)).max() < 1e-3 * core.max()


def _restore(shared: tuple[Learned, Array, Array, Array, Array, Array], frames: Array) -> Array:
    """The object, and its squared misfit."""
    method, psf, noise, contrast, unit, wraps = shared
    frame = frames[0] / unit

    def from_side(turns: int) -> Array:
        return jnp.rot90(sharpen(method, psf, noise, contrast, jnp.rot90(frame, turns), jnp.roll(wraps, turns)), -turns)

    # A round PSF looks alike from four sides, and the network's errors from each partly cancel.
    obj = lax.cond(_is_round(psf), lambda: sum(map(from_side, range(4))) / 4, lambda: from_side(0))
    # Near an edge the misfit would only show that the scene beyond it is unknown.
    inner = np.outer(*(np.abs(np.arange(n) - (n - 1) / 2) < max(n / 2 - 12, n / 4) for n in frame.shape))
    squares = abs2(blur_continued(obj, psf[None], wraps)[0] - frame) * (inner / inner.mean()).astype(np.float32)
    return jnp.stack([unit * obj, squares])

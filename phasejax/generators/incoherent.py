"""The incoherent physics generator: Wiener estimates, refined by a network."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.backend.tiles import map_tiles, needs_tiles
from phasejax.core.result import Result
from phasejax.detector.images import judge_images
from phasejax.detector.statistics import survey
from phasejax.generators.base import Generator
from phasejax.generators.networks import ResidualUNet
from phasejax.inputs import as_frames, is_concrete
from phasejax.optics.boundary import extend
from phasejax.optics.grids import abs2, fast_length, half_radius, resize_canvas
from phasejax.optics.imaging import blur, transfer_function
from phasejax.optics.noise import gaussian_noise
from phasejax.tasks.deblur import as_noise, is_periodic, map_frames

_CROP = 64  # the side of a training frame
_GAP = 64  # how far a frame is continued before it is filtered


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class IncoherentGenerator(Generator):
    """The network sees three Wiener estimates and the noise level, and corrects the middle estimate."""

    architecture: ClassVar[str] = "physics"
    defaults: ClassVar[dict[str, Any]] = {
        "width": 48, "epochs": 14, "batch": 16, "learning_rate": 3e-3, "passes": 20, "noise": (0.002, 0.05)
    }  # fmt: skip

    @property
    def network(self) -> ResidualUNet:
        return ResidualUNet(self.width, outputs=1, patch=2, dtype=self.dtype)

    @property
    def channels(self) -> int:
        return 6

    def _solve(self, y1: Any, boundary: str = "unknown", noise: ArrayLike | None = None) -> tuple[Result, Array]:
        frames = as_frames(y1, "y1", real=True).astype(np.float32, copy=False)
        shared = self, as_noise(noise, 1, jnp.float32), np.array(is_periodic(boundary))
        return map_frames(_solve_item, shared, frames[..., None, :, :], planes=self.width)

    def sharpen(self, frame: Array, noise: Array, contrast: Array, wraps: Array) -> Array:
        """The object behind one frame, given its noise, its scene's standard deviation, and which axes wrap."""
        rows, columns = frame.shape
        canvas = fast_length(rows + _GAP), fast_length(columns + _GAP)
        mean, level = frame.mean(), noise / contrast
        spectrum = jnp.fft.rfft2(extend((frame - mean) / contrast, canvas, wraps))
        transfer = transfer_function(self.system.psfs[0], canvas)
        # Noise over a natural scene's power spectrum, at three strengths.
        falloff = half_radius(canvas) ** 2.4
        ratio = level**2 * np.multiply.outer([100, 15, 600], falloff).astype(np.float32)
        estimates = jnp.fft.irfft2(spectrum * transfer.conj() / (abs2(transfer) + ratio), canvas)
        middle, sharp, soft = estimates[:, :rows, :columns]
        planes = middle, 5 * (sharp - middle), 5 * (soft - middle), 10 * level, *(5 * level * wraps)
        return mean + contrast * (middle + self.apply(jnp.stack(jnp.broadcast_arrays(*planes), -1))[..., 0])

    def lesson(self, example: Array, key: Array) -> tuple[Array, Array, Array]:
        place_key, draw_key, noise_key = jax.random.split(key, 3)
        draw = jax.random.uniform(draw_key, (7,))
        size = min(_CROP, *self.system.shape)
        margin = size // 2
        inner = np.s_[..., margin : margin + size, margin : margin + size]

        image = self.system.object(example)
        corner = jax.random.randint(place_key, (2,), 0, jnp.array(image.shape) - size + 1)
        scene = lax.dynamic_slice(jnp.pad(image, margin, "reflect"), corner, (size + 2 * margin,) * 2)
        for axis in (0, 1):
            scene = jnp.where(draw[axis] < 0.5, jnp.flip(scene, axis), scene)
        scene = jnp.where(draw[2] < 0.5, scene.T, scene)
        truth, wraps = scene[inner], draw[3] < 0.4
        clean = blur(jnp.where(wraps, jnp.pad(truth, margin, "wrap"), scene), self.system.psfs, "periodic")[inner]

        # Levels are densest in the middle of the range and reach a little past its ends.
        low, high = (math.log(max(sigma, 1e-4)) for sigma in self.noise)
        noise = jnp.exp(low + (high - low) * (0.6 * (draw[4] + draw[5]) - 0.1))
        contrast = jnp.maximum(image.std(), 0.02) * jnp.exp(draw[6] - 0.5)
        estimate = self.sharpen(gaussian_noise(clean[0], noise, noise_key), noise, contrast, jnp.full(2, wraps))

        # The root evens out easy and hard frames, much as a mean PSNR does.
        loss = 10 * jnp.sqrt(jnp.mean((estimate - truth) ** 2) + 1e-6)
        around = jnp.where(wraps, jnp.pad(estimate, margin, "wrap"), scene.at[inner].set(estimate))
        return loss, blur(around, self.system.psfs[1:], "periodic")[inner], clean[1:]


def _solve_item(shared: tuple[IncoherentGenerator, Array | None, Array], frames: Array) -> tuple[Result, Array]:
    generator, noise, periodic = shared
    statistics = survey(frames, generator.system.psfs[:1], noise, False, False)
    contrast, wraps = _inspect(frames[0], statistics.unit, periodic)
    # The network has never seen less noise than this.
    level = jnp.maximum(statistics.noise[0], 3 * max(generator.noise[0], 1e-3) * contrast)
    settings = generator, statistics.unit, level, jnp.maximum(contrast, level)
    if needs_tiles(frames.shape):
        wrap = bool(np.all(wraps)) if is_concrete(wraps) else False
        planes = map_tiles(_restore, (*settings, np.zeros(2, bool)), frames, _GAP, wrap)
    else:
        planes = _restore((*settings, wraps), frames)
    return judge_images(planes[0], frames, planes[1].mean(), statistics), planes[2:]


@jax.jit
def _inspect(frame: Array, unit: Array, periodic: Array) -> tuple[Array, Array]:
    """The frame's contrast, and for each axis whether its opposite edges join as smoothly as its interior."""
    frame = frame / unit
    wraps = []
    for lines in (frame, frame.T):
        # Blur leaves no fourth difference to speak of, except across a seam that is a real jump.
        roughness = abs2(jnp.diff(lines[np.arange(-8, 8) % len(lines)], 4, axis=0)).mean(1)
        as_a_jump = 9 * abs2(lines[0] - lines[-1]).mean()
        wraps.append(roughness[5:7].mean() <= jnp.maximum(2 * roughness[np.r_[:4, 8:12]].max(), as_a_jump / 5))
    return frame.std() + 1e-6, periodic | jnp.stack(wraps)


def _is_round(spread: Array) -> Array:
    side = min(spread.shape) - 1 | 1
    core = resize_canvas(spread, (side, side))
    return jnp.abs(core - jnp.rot90(core)).max() < 1e-3 * core.max()


def _restore(shared: tuple[IncoherentGenerator, Array, Array, Array, Array], frames: Array) -> Array:
    """The object, its squared misfit to the measured shot, and the generated shots."""
    (generator, unit, noise, contrast, wraps), frame = shared, frames[0] / shared[1]

    def from_side(turns: int) -> Array:
        turned = generator.sharpen(jnp.rot90(frame, turns), noise, contrast, jnp.roll(wraps, turns))
        return jnp.rot90(turned, -turns)

    # A round PSF looks alike from four sides, and the network's errors from each partly cancel.
    obj = lax.cond(_is_round(generator.system.psfs[0]), lambda: sum(map(from_side, range(4))) / 4, lambda: from_side(0))
    # At twice the frame's size, a scene that wraps is continued exactly.
    canvas = 2 * frame.shape[0], 2 * frame.shape[1]
    shots = blur(extend(obj, canvas, wraps), generator.system.psfs, "periodic")[:, : frame.shape[0], : frame.shape[1]]
    # Near an edge the misfit would only show that the scene beyond it is unknown.
    inner = np.outer(*(np.abs(np.arange(n) - (n - 1) / 2) < max(n / 2 - 12, n / 4) for n in frame.shape))
    misfit = abs2(shots[:1] - frame) * (inner / inner.mean()).astype(np.float32)
    return jnp.concatenate([unit * obj[None], misfit, unit * shots[1:]])

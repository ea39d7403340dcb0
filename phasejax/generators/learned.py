"""What a network has learned about images, as a method of `deblur` and as a prior for `solve`."""

from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.core.problem import Prior, Problem
from phasejax.core.value import STATIC
from phasejax.detector.images import Images
from phasejax.generators.networks import ResidualUNet
from phasejax.inputs import require
from phasejax.methods.deconvolution import Deconvolution
from phasejax.models.convolution import Convolution, Scene
from phasejax.optics.grids import abs2, half_radius

_MEMORY = 3  # planes that a stage leaves for the next
_MARGIN = 8  # pixels beyond the frame that the network corrects too
_COARSEST = 8  # pixels in a side of the network's largest patch
_QUIETEST = 0.003  # of the contrast: the network has seen no less noise
# Chosen on simulated spots and filaments. Isolated spots are where the sources' own fit is hard to beat.
_FAINT, _SHARE = 2.0, 0.6  # noise levels at which a source half counts, and the network's share in a bright one
_NOISE_SHARE = 0.55
RATIOS = np.log([0.04, 0.2, 1.0], dtype=np.float32)  # of noise to error, per unit of noise, before training moves them


class Refining(NamedTuple):
    """`shots` are the frames on the canvas. The network sees departures from `mean` in units of `contrast`.

    It looks at as much of the canvas, around the frame, as `memory` covers.
    """

    image: Array
    memory: Array
    done: Array
    shots: Array
    measured: Array
    mean: Array
    contrast: Array
    start: Scene | None


class Learned(Deconvolution, Prior):
    """Each stage filters what the estimate leaves unexplained, at three strengths, and the network makes a step of it.

    Attributes:
        params: The network's weights, and the "filters" of every stage.
        iterations: The number of stages, for which the weights were trained.
        strength: A factor on the noise that the network is told.
    """

    inputs: ClassVar[int] = 8 + _MEMORY
    outputs: ClassVar[int] = 1 + _MEMORY

    network: Annotated[ResidualUNet, STATIC]
    params: Any
    iterations: int
    strength: float = 1.0

    def __post_init__(self) -> None:
        require((self.strength > 0) & (self.strength < np.inf), f"strength must be positive, found {self.strength}")

    def __repr__(self) -> str:
        return f"<learned prior: {self.iterations} stages, strength {self.strength}>"

    @staticmethod
    def first_filters(stages: int) -> Array:
        return jnp.zeros(stages * 3 * len(RATIOS), jnp.float32)

    def begin(self, problem: Problem, start: Scene | None) -> Refining:
        data, shots = problem.data, problem.data.extended()
        require(len(data.canvas) == 2, "the learned prior knows images, and not volumes")
        seen = [min(n + 2 * _MARGIN, size) for n, size in zip(data.frames.shape[1:], data.canvas, strict=True)]
        memory, contrast = jnp.zeros((*seen, _MEMORY), shots.dtype), data.frames[0].std()
        image = shots[0] if start is None else start.image
        return Refining(image, memory, jnp.array(0), shots, data.measured, data.frames[0].mean(), contrast, start)

    def step(self, problem: Problem, state: Refining) -> Refining:
        model, data, (image, memory, done, shots, measured, mean, contrast, _) = problem.model, problem.data, state
        noise = self.strength * jnp.sqrt(data.variance)
        contrast = jnp.maximum(contrast, noise)
        level = jnp.maximum(noise / contrast, _QUIETEST)
        predicted = model.spread(model.spectrum(image))
        counts = jnp.broadcast_to(measured & data.unsaturated(shots, predicted), shots.shape)
        # Where photons are noisier, the estimate's error is larger too, so one filter suits the whole frame.
        spread = jnp.broadcast_to(lax.rsqrt(data.precision(lax.stop_gradient(predicted))), shots.shape)
        left = model.gather(jnp.where(counts, shots - predicted, 0) / spread, data.weights)
        coverage = model.coverage(data.weights)
        gains = 1 / (coverage + self._ratios(done, level, model))
        steps = spread[0] * model.image(left * gains)

        seen, amplified = (coverage * gains[1]).mean(), jnp.sqrt((coverage * abs2(gains[1])).mean())
        local = level * spread[0]
        planes = (image - mean) / contrast, *(5 * steps / contrast), 10 * local, 5 * local * amplified
        features = jnp.stack(jnp.broadcast_arrays(*planes, 10 * local * ~counts[0], (1 - seen) / 2), -1)

        shift = (np.array(memory.shape[:2]) - data.frames.shape[1:]) // 2
        view = tuple(map(slice, memory.shape[:2]))
        output = self._run(jnp.concatenate([jnp.roll(features, shift, (0, 1))[view], memory], -1), done)
        # A lone stage has no estimate to start from but the middle filter's.
        inside = contrast * output[..., 0] + (steps[1][view] if self.iterations == 1 else 0)
        change = jnp.roll(jnp.roll(steps[-1], shift, (0, 1)).at[view].set(inside), -shift, (0, 1))
        return state._replace(image=image + change, memory=10 * output[..., 1:], done=done + 1)

    def estimate(self, problem: Problem, state: Refining) -> Scene:
        """Around sources the network's word counts, but it draws nothing where none were found."""
        if state.start is None or state.start.background is None:
            return Scene.of(state.image)
        before, background, data = state.start.image, state.start.background, problem.data
        noise = jnp.sqrt(data.variance / data.precision(background[None])).mean(0)
        found = abs2((before - background) / (_FAINT * noise))
        return Scene.of(before + (jnp.maximum(state.image, background) - before) * _SHARE * found / (1 + found))

    def prox(self, x: Array, strength: ArrayLike) -> Array:
        require(jnp.ndim(x) >= 2, f"the learned prior acts on images, found shape {jnp.shape(x)}")
        denoise = jnp.vectorize(partial(self.denoise, noise=_NOISE_SHARE * strength), signature="(h,w)->(h,w)")
        return lax.complex(denoise(x.real), denoise(x.imag)) if jnp.iscomplexobj(x) else denoise(x)

    def denoise(self, image: Array, noise: ArrayLike) -> Array:
        """The first stage, with no blur, removes white noise of this standard deviation."""
        unit, one = jnp.abs(image).max() + noise + jnp.finfo(image.dtype).tiny, jnp.ones((1, 1, 1), image.dtype)
        data = Images(image[None] / unit, one, jnp.square(noise / unit) + 1e-12, unit, image.shape)
        problem = Problem(Convolution(one, image.shape), data)
        return jnp.where(noise, unit * self.step(problem, self.begin(problem, None)).image, image)

    def _ratios(self, stage: Array, level: Array, model: Convolution) -> Array:
        """The noise's power over that of the estimate's error, on the half spectrum, for each strength."""
        size, noisiness, slope = self.params["filters"].reshape(-1, 3, len(RATIOS), 1, 1)[stage]
        octaves = np.log(np.maximum(4 * half_radius(model.canvas), 0.02)).astype(np.float32)
        typical = RATIOS[:, None, None] + size + (0.5 + slope) * octaves
        return level * jnp.exp(typical + noisiness * jnp.log(20 * level))

    def _run(self, features: Array, stage: Array) -> Array:
        """Each stage sees the frame another way up, so that their errors partly cancel."""

        def flipped(planes: Array) -> Array:
            planes = jnp.where(stage % 2 == 1, planes[::-1], planes)
            return jnp.where(stage % 4 > 1, planes[:, ::-1], planes)

        # A stage's notes hold only if the next stage cuts the frame into the same patches.
        rows, columns, unit = *features.shape[:2], _COARSEST if self.iterations > 1 else 1
        whole = jnp.pad(features, ((0, -rows % unit), (0, -columns % unit), (0, 0)), "edge")
        output: Any = self.network.apply({"params": self.params}, flipped(whole)[None].astype(jnp.float32))
        return flipped(output[0])[:rows, :columns].astype(features.dtype)

"""The paper's generator: a UNet from shot to shot, then a classical two-shot solver."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from phasejax.backend.batching import map_batch
from phasejax.core.result import Result
from phasejax.detector.images import judge_images
from phasejax.detector.statistics import survey
from phasejax.generators.base import Generator
from phasejax.generators.networks import PaperUNet
from phasejax.generators.synthesis.patterns import count_photons
from phasejax.inputs import as_frames, require
from phasejax.methods.projections import ER, GS
from phasejax.methods.wiener import Wiener
from phasejax.metrics import compress, ssim
from phasejax.optics.imaging import blur
from phasejax.optics.noise import gaussian_noise
from phasejax.tasks.deblur import as_noise, deblur, is_periodic, map_frames
from phasejax.tasks.retrieve import retrieve

PAPER_SOLVER = GS(275), ER(25, shots=(0,))
_SCHEDULE = {"width": 64, "epochs": 50, "batch": 8, "learning_rate": 1e-3, "passes": 1, "stages": 1}


@dataclass(frozen=True, repr=False)
class _PaperGenerator(Generator):
    """Subclasses say how shots are scaled for the network, and how a training pair is made."""

    architecture: ClassVar[str] = "unet"

    @property
    def network(self) -> PaperUNet:
        return PaperUNet(self.width, self.system.generated, self.system.kind == "incoherent", self.dtype)

    @property
    def channels(self) -> int:
        return 1

    def optimiser(self, learning_rate: float, steps: int) -> optax.GradientTransformation:
        return optax.adam(learning_rate)

    def _unit(self, first: Array) -> Array:
        """The intensity that the network takes for 1."""
        raise NotImplementedError

    def _encode(self, shots: Array) -> Array:
        return shots

    def _decode(self, shots: Array) -> Array:
        return shots

    def _add_noise(self, clean: Array, key: Array) -> Array:
        raise NotImplementedError

    def _translate(self, first: Array) -> Array:
        return jnp.moveaxis(self.apply(first[..., None]), -1, 0)

    def _second(self, frames: Any) -> Array:
        pixels = self.width * frames.shape[-2] * frames.shape[-1]
        require(
            pixels <= 2**28, f"a frame of {frames.shape[-2:]} is too large for a UNet of width {self.width}; crop it"
        )
        return map_batch(_second_of_item, self, frames.astype(jnp.float32), frames.shape[:-2], 4 * pixels)

    def lesson(self, example: Array, other: Array, key: Array) -> tuple[Array, Array, Array]:
        if example.ndim == 3:  # measured shots
            clean = noisy = example
        else:
            clean = self.system.shots(self.system.object(example))
            noisy = self._add_noise(clean, key)
        unit = self._unit(noisy[0])
        shots = self._encode(noisy / unit)
        generated, target = self._translate(shots[0]), shots[1:]
        similarity = ssim(generated, target, None if self.system.kind == "coherent" else 1.0)
        loss = jnp.mean((generated - target) ** 2) + 1 - similarity.mean()
        return loss, generated, self._encode(clean[1:] / unit)


def _second_of_item(generator: _PaperGenerator, first: Array) -> Array:
    unit = generator._unit(first)
    return unit * generator._decode(generator._translate(generator._encode(first / unit)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class CoherentUNet(_PaperGenerator):
    """Maps Fourier magnitude to the power 0.1 to the same for the second shot."""

    defaults: ClassVar[dict[str, Any]] = _SCHEDULE | {"noise": (0.0, 0.0)}

    def _unit(self, first: Array) -> Array:
        return first.mean() * (first.size / self.system.support.sum())

    def _encode(self, shots: Array) -> Array:
        return compress(shots)

    def _add_noise(self, clean: Array, key: Array) -> Array:
        return count_photons(clean, self.noise, key)

    def _decode(self, shots: Array) -> Array:
        return shots**20

    def _generate(self, y1: Any, valid: ArrayLike | None = None, **options: Any) -> Array:
        frames = self.system.measured(y1, valid)
        require(~jnp.isnan(frames), "the paper's UNet needs every pixel measured; use a physics generator")
        return self._second(frames)

    def _solve(self, y1: Any, valid: ArrayLike | None = None, key: Array | int | None = None) -> tuple[Result, Array]:
        system, frames = self.system, self.system.measured(y1, valid)
        generated = self._generate(frames)
        shots = jnp.concatenate([frames[..., None, :, :], generated], -3)
        obj = retrieve(shots, system.support, system.all_masks, method=PAPER_SOLVER, key=key).object
        return retrieve(frames, system.support, method=ER(0), initial=obj), generated  # judged on y1 alone


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class IncoherentUNet(_PaperGenerator):
    """Maps an image, scaled to a peak of 1, to the second shot."""

    defaults: ClassVar[dict[str, Any]] = _SCHEDULE | {"noise": (0.01, 0.01)}

    def _unit(self, first: Array) -> Array:
        return jnp.maximum(jnp.abs(first).max(), 1e-30)

    def _add_noise(self, clean: Array, key: Array) -> Array:
        level_key, key = jax.random.split(key)
        return gaussian_noise(clean, jax.random.uniform(level_key, (), float, *self.noise), key)

    def _generate(self, y1: Any, **options: Any) -> Array:
        return self._second(as_frames(y1, "y1", real=True))

    def _solve(self, y1: Any, boundary: str = "unknown", noise: ArrayLike | None = None) -> tuple[Result, Array]:
        frames, psfs = as_frames(y1, "y1", real=True), self.system.psfs
        generated = self._second(frames)
        shots = jnp.concatenate([frames[..., None, :, :], generated], -3)
        return map_frames(
            _wiener_on_pair, (psfs, as_noise(noise, 1, jnp.float32), _Boundary(boundary)), shots
        ), generated


@jax.tree_util.register_static
class _Boundary(str):
    """A boundary's name that can be passed into compiled code."""


def _wiener_on_pair(shared: tuple[Array, Array | None, str], shots: Array) -> Result:
    (psfs, noise, boundary), first = shared, shots[:1]
    statistics = survey(first, psfs[:1], noise, is_periodic(boundary), False)
    unit = statistics.unit
    # A generated shot looks noiseless, but holds the measured one's noise: both get the same weight.
    obj = deblur(
        shots, psfs, method=Wiener(), boundary=boundary, noise=statistics.noise[0] * unit, register=False
    ).object
    misfit = (blur(obj, psfs[0], "periodic" if is_periodic(boundary) else "reflect") - first) / unit
    return judge_images(obj, first, jnp.mean(misfit**2), statistics)

"""What every generator offers to users, and what it owes to the training loop."""

import inspect
import json
from dataclasses import dataclass, field
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from phasejax.core.result import Result
from phasejax.inputs import Shape, is_colour, require
from phasejax.tasks.deblur import channels_first, merge_channels


@dataclass(frozen=True, repr=False)
class Generator:
    """A trained network and the optics that it assumes by default. Get one from `load_generator` or `train`."""

    architecture: ClassVar[str]
    defaults: ClassVar[dict[str, Any]]  # for the settings that a `Recipe` leaves open

    system: Any
    params: Any
    width: int = field(metadata={"static": True})
    noise: tuple[float, float] = field(metadata={"static": True})
    stages: int = field(default=1, metadata={"static": True})
    general: bool = field(default=False, metadata={"static": True})
    dtype: str = field(default="float32", metadata={"static": True})
    record: str = field(default="{}", metadata={"static": True})

    def __repr__(self) -> str:
        return f"<{self.system.kind} generator: {self.architecture}, width {self.width}, {self.stages} stage(s)>"

    @property
    def training(self) -> dict[str, Any]:
        """How it was trained: the recipe, the data's size and digest, and the scores of each epoch."""
        return json.loads(self.record)

    @property
    def prior(self) -> Any:
        """What the incoherent generator knows of images: a `prior` for `solve`, or a last method for `deblur`."""
        raise ValueError(f"{self} has no prior to offer; the shipped incoherent generator has")

    def solve(self, y1: ArrayLike, **options: Any) -> tuple[Result, Array]:
        """The results of `reconstruct` and `second_shot` together, for the price of one."""
        options = self._checked(options)
        if self._takes_as_colour(y1):
            result, shots = self.solve(channels_first(y1), **options)
            return merge_channels(result), jnp.moveaxis(shots, 0, -1)
        with jax.enable_x64(False):  # the weights are float32
            result, shots = self._solve(y1, **options)
        return result, self._as_returned(shots)

    def reconstruct(self, y1: ArrayLike, **options: Any) -> Result:
        """The object behind one measured shot (..., H, W), in any unit.

        Coherent generators take `support`, `constraint`, `valid`, `key` and `calibrate`, as `retrieve` does.
        Incoherent ones take `psf` or a complex `pupil`, and `boundary`, `noise`, `valid` and colour images,
        as `deblur` does. What is not given is taken from `system`, which is all that the paper's UNet knows.
        """
        return self.solve(y1, **options)[0]

    def second_shot(self, y1: ArrayLike, **options: Any) -> Array:
        """The shot through the diversity mask, in the shape and units of `y1`.

        A generator of several shots adds a shot axis. Options are those of `reconstruct`. For a `support` or a
        `pupil` it is the vortex shot. `psf` may hold the PSFs to generate after the measured shot's; a lone
        one says nothing of the pupil, and gives the sharp scene.
        """
        options = self._checked(options)
        if self._takes_as_colour(y1):
            return self.solve(y1, **options)[1]
        with jax.enable_x64(False):
            return self._as_returned(self._generate(y1, **options))

    def _checked(self, options: dict[str, Any]) -> dict[str, Any]:
        """Those that are not None."""
        given = {name: value for name, value in options.items() if value is not None}
        known = list(inspect.signature(self._solve).parameters)[1:]
        unknown = ", ".join(name for name in given if name not in known)
        require(not unknown, f"{self} takes no {unknown}, only {', '.join(known)}")
        return given

    def _takes_as_colour(self, y1: ArrayLike) -> bool:
        return self.system.kind == "incoherent" and is_colour(np.shape(y1))

    def _as_returned(self, shots: Array) -> Array:
        return shots if shots.shape[-3] > 1 else shots[..., 0, :, :]

    def _solve(self, y1: Any) -> tuple[Result, Array]:
        """The result, and the generated shots (..., G, H, W)."""
        raise NotImplementedError

    def _generate(self, y1: Any, **options: Any) -> Array:
        return self._solve(y1, **options)[1]

    @property
    def network(self) -> nn.Module:
        raise NotImplementedError

    @property
    def channels(self) -> int:
        """How many channels the network takes."""
        raise NotImplementedError

    def apply(self, features: Array) -> Array:
        """Run the network on one (H, W, channels) item."""
        return self.network.apply({"params": self.params}, features[None])[0]  # type: ignore[index, return-value]

    @property
    def image_shape(self) -> Shape:
        """The most that it can use of a training image."""
        return self.system.object_shape

    def first_params(self, key: Array) -> Any:
        return self.network.init(key, jnp.zeros((1, 16, 16, self.channels), jnp.float32))["params"]

    def lesson(self, example: Array, other: Array, key: Array) -> tuple[Array, Array, Array]:
        """Synthesise one noisy example; return the loss, and the generated and clean shots as they are scored.

        `other` is an unrelated image.
        """
        raise NotImplementedError

    def optimiser(self, learning_rate: float, steps: int) -> optax.GradientTransformation:
        """Muon with warm-up and linear decay, which gets furthest in a short run."""
        warm = steps // 20
        schedule = optax.join_schedules(
            [optax.linear_schedule(0, learning_rate, warm), optax.linear_schedule(learning_rate, 0, steps - warm)],
            [warm],
        )

        def as_matrices(params: Any) -> Any:
            numbers = optax.contrib.MuonDimensionNumbers
            return jax.tree.map(lambda p: numbers(tuple(range(p.ndim - 1)), -1) if p.ndim > 1 else None, params)

        return optax.chain(
            optax.clip_by_global_norm(1.0),
            optax.contrib.muon(schedule, consistent_rms=0.2, muon_weight_dimension_numbers=as_matrices),
        )

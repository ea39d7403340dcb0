"""What is known about the object besides its support, as a projection."""

import cmath
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from phasejax.checks import require
from phasejax.optics.grids import abs2, scaled, with_modulus


@jax.tree_util.register_static
@dataclass(frozen=True, kw_only=True)
class Constraint:
    """Prior knowledge of the object's values. The default allows any complex field.

    Attributes:
        nonnegative: The object is real and not negative.
        unit_modulus: A pure phase object. Its one modulus is fitted, so any intensity unit works.
        absorption: With `unit_modulus`, the largest fraction of that modulus which may be absorbed.
        phase: The (lowest, highest) phase in radians.
    """

    nonnegative: bool = False
    unit_modulus: bool = False
    absorption: float = 0.0
    phase: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        require(0 <= self.absorption <= 1, f"absorption must be between 0 and 1, found {self.absorption}")
        require(self.unit_modulus or not self.absorption, "absorption needs unit_modulus=True")
        if self.phase is not None:
            require(not self.nonnegative, "a nonnegative object has zero phase; give one of the two")
            require(
                len(self.phase) == 2 and self.phase[0] <= self.phase[1],
                f"phase must be (lowest, highest) in radians, found {self.phase}",
            )
            object.__setattr__(self, "phase", (float(self.phase[0]), float(self.phase[1])))

    def project(self, obj: Array, support: Array) -> Array:
        """The nearest allowed object."""
        if not (self.nonnegative or self.unit_modulus or self.phase):
            return jnp.where(support, obj, 0)
        direction = jnp.ones_like(obj) if self.nonnegative else self._nearest_direction(obj)
        length = jnp.where(support, jnp.maximum((obj * direction.conj()).real, 0), 0)
        if self.unit_modulus:
            level = self._level(length, support)
            length = jnp.where(support, jnp.clip(length, (1 - self.absorption) * level, level), 0)
        return scaled(direction, length)

    def _nearest_direction(self, obj: Array) -> Array:
        if self.phase is None or self.phase[1] - self.phase[0] >= 2 * math.pi:
            return with_modulus(obj)
        low, high = (cmath.exp(1j * angle) for angle in self.phase)
        # Turned so that the range is symmetric about the real axis, the test needs no angles.
        turned = with_modulus(obj) * cmath.exp(-0.5j * sum(self.phase))
        inside = turned.real >= math.cos((self.phase[1] - self.phase[0]) / 2)
        return jnp.where(inside, with_modulus(obj), jnp.where(turned.imag > 0, high, low))

    def _level(self, length: Array, support: Array) -> Array:
        """The unabsorbed modulus that moves the object least."""
        floor = 1 - self.absorption
        level = length.sum() / support.sum() / (1 - self.absorption / 2)
        for _ in range(4 if self.absorption else 0):
            pull = jnp.where(length > level, 1, jnp.where(support & (length < floor * level), floor, 0))
            weight = abs2(pull).sum()
            level = jnp.where(weight > 0, (pull * length).sum() / jnp.maximum(weight, 1e-12), level)
        return level

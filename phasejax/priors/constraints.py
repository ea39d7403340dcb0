"""Where the object may be and which values it may take, as projections."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.core.problem import Prior
from phasejax.inputs import require
from phasejax.optics.grids import abs2, as_complex, scaled, with_modulus


class Constraint(Prior, kw_only=True):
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
        super().__post_init__()
        absorption, phase = self.absorption, self.phase
        require((absorption >= 0) & (absorption <= 1), f"absorption must be between 0 and 1, found {absorption}")
        require(self.unit_modulus or absorption == 0, "absorption needs unit_modulus=True")
        if phase is not None:
            require(not self.nonnegative, "a nonnegative object has zero phase; give one of the two")
            require(
                len(phase) == 2 and phase[0] <= phase[1], f"phase must be (lowest, highest) in radians, found {phase}"
            )

    @property
    def is_free(self) -> bool:
        """Whether it allows anything."""
        return not (self.nonnegative or self.unit_modulus or self.phase)

    def prox(self, x: Array, strength: ArrayLike) -> Array:
        nearest = self.project(as_complex(x), jnp.ones(jnp.shape(x), bool))
        return nearest if jnp.iscomplexobj(x) else nearest.real

    def project(self, obj: Array, support: Array) -> Array:
        """The nearest allowed object."""
        if self.is_free:
            return jnp.where(support, obj, 0)
        direction = self.nearest_direction(obj)
        length = jnp.where(support, jnp.maximum((obj * direction.conj()).real, 0), 0)
        if self.unit_modulus:
            level = self._level(length, support)
            length = jnp.where(support, jnp.clip(length, (1 - self.absorption) * level, level), 0)
        return scaled(direction, length)

    def nearest_direction(self, obj: Array) -> Array:
        """The allowed phase that is nearest to the object's, as a complex number of modulus 1."""
        if self.nonnegative or self.phase is None:
            return jnp.ones_like(obj) if self.nonnegative else with_modulus(obj)
        low, high = (jnp.exp(1j * jnp.asarray(angle)).astype(obj.dtype) for angle in self.phase)
        # Turned so that the range is symmetric about the real axis, the test needs no angles.
        turned = with_modulus(obj) * jnp.exp(-0.5j * sum(self.phase)).astype(obj.dtype)
        half = (self.phase[1] - self.phase[0]) / 2
        inside = turned.real >= jnp.where(half < jnp.pi, jnp.cos(half), -2)
        return jnp.where(inside, with_modulus(obj), jnp.where(turned.imag > 0, high, low))

    def _level(self, length: Array, support: Array) -> Array:
        """The unabsorbed modulus that moves the object least."""
        floor = 1 - self.absorption

        def refined(level: Array) -> Array:
            for _ in range(4):
                pull = jnp.where(length > level, 1, jnp.where(support & (length < floor * level), floor, 0))
                weight = abs2(pull).sum()
                level = jnp.where(weight > 0, (pull * length).sum() / jnp.maximum(weight, 1e-12), level)
            return level

        mean = length.sum() / support.sum() / (1 - self.absorption / 2)
        return lax.cond(self.absorption > 0, refined, lambda level: level, mean)


class Support(Prior):
    """The object is zero wherever `mask` is, and meets `constraint` elsewhere."""

    mask: Array
    constraint: Constraint = Constraint()

    def prox(self, x: Array, strength: ArrayLike) -> Array:
        require(jnp.shape(x) == jnp.shape(self.mask), f"the support is {jnp.shape(self.mask)}, the unknown {x.shape}")
        nearest = self.constraint.project(as_complex(x), jnp.asarray(self.mask, bool))
        return nearest if jnp.iscomplexobj(x) else nearest.real

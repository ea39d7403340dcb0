"""Validation at the library's boundary: shapes always, values whenever they are concrete."""

import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Shape = tuple[int, int]
Sizes = tuple[int, ...]  # of any number of axes
SOLVING_PROCESSES: set[int] = set()  # a forked child inherits its parent's


def last_axes(ndim: int) -> tuple[int, ...]:
    return tuple(range(-ndim, 0))


def as_ndim(ndim: int) -> int:
    require(ndim in (2, 3), f"ndim must be 2 for images or 3 for volumes, found {ndim!r}")
    return int(ndim)


def is_concrete(*trees: Any) -> bool:
    """Whether the values can be read now, outside any transformation and on this host."""
    return not any(
        isinstance(leaf, jax.core.Tracer) or not getattr(leaf, "is_fully_addressable", True)
        for leaf in jax.tree.leaves(trees)
    )


def array_module(*trees: Any) -> Any:
    """NumPy for values in host memory, where it needs no compiling; JAX for those traced or on other devices."""
    arrays = [leaf for leaf in jax.tree.leaves(trees) if isinstance(leaf, jax.Array)]
    on_host = is_concrete(arrays) and all([d.platform for d in a.devices()] == ["cpu"] for a in arrays)
    return np if on_host else jnp


def require(condition: Any, message: str) -> None:
    """Raise `ValueError` if the condition is concrete and false anywhere."""
    if condition is not True and is_concrete(condition) and not np.all(condition):
        raise ValueError(message)


def guarded(values: Any, condition: Any, message: str) -> Any:
    """The values if a condition holds. If not, an error or, where the condition is traced, NaN."""
    require(condition, message)
    return values if is_concrete(condition) else values * jnp.where(jnp.all(condition), 1, np.nan)


def require_numbers(*lengths: Any) -> None:
    """Arrays drop the units of astropy and pint without converting them."""
    for length in jax.tree.leaves(lengths):
        if hasattr(length, "unit") or hasattr(length, "units"):
            raise ValueError(f"lengths must be plain numbers in one unit, found {length}; convert it and drop the unit")


def as_shape(shape: Any, name: str = "shape") -> Shape:
    """Return (rows, columns); one number means a square."""
    sizes = (shape, shape) if np.ndim(shape) == 0 else tuple(shape)
    if len(sizes) != 2 or any(int(n) != n or n < 1 for n in sizes):
        raise ValueError(f"{name} must be two positive whole numbers (rows, columns), found {shape}")
    return int(sizes[0]), int(sizes[1])


def as_voxel(voxel: Any, ndim: int) -> tuple[float, ...]:
    require_numbers(voxel)
    sides = np.asarray(voxel, float)
    require(
        sides.shape == (ndim,) and np.all((sides > 0) & (sides < np.inf)) and sides.max() <= 200 * sides.min(),
        f"voxel must be {ndim} positive lengths in one unit, the depth first, found {voxel}",
    )
    return tuple(sides.tolist())


def as_frames(values: Any, name: str, *, real: bool = False, allow_nan: bool = False, ndim: int = 2) -> Any:
    """Return finite floating-point frames, shape (..., H, W), in JAX's precision and native byte order.

    Values in host memory become NumPy views, which are quicker to handle and are not copied until needed.
    """
    require(
        {os.getpid()} >= SOLVING_PROCESSES,
        'JAX hangs in a process that was forked after it ran; start workers with "spawn", or pass a batch',
    )
    values = array_module(values).asarray(values)
    if values.dtype.kind not in "biufc" and values.dtype != jnp.bfloat16:
        raise ValueError(f"{name} must hold numbers, found dtype {values.dtype}")
    if values.ndim < ndim or values.size == 0:
        axes = ", ".join(["...", *["depth", "rows", "columns"][3 - ndim :]])
        raise ValueError(f"{name} must have shape ({axes}) and not be empty, found {values.shape}")
    if real and values.dtype.kind == "c":
        raise ValueError(f"{name} must be real, found {values.dtype}; an intensity is abs(field) ** 2")
    exact = values.dtype.kind in "biu"
    dtype = np.float32 if exact else np.promote_types(values.dtype, np.float32)
    with np.errstate(over="ignore"):
        values = values.astype(jax.dtypes.canonicalize_dtype(dtype), copy=False)
    xp = array_module(values)
    if not exact and is_concrete(finite := xp.isfinite(values).all()) and not finite:
        require(~xp.isinf(values), f"{name} has values that are infinite in {values.dtype}; remove or rescale them")
        require(allow_nan, f"{name} has NaN values; replace them with numbers")
    return values


def as_stack(values: Any, name: str, *, real: bool = False, ndim: int = 2) -> tuple[Any, bool]:
    """Return one plane or volume, or K of them, with a shot axis first; and whether they had one."""
    values = as_frames(values, name, real=real, ndim=ndim)
    require(
        ndim > 2 or not is_colour(values.shape), f"{name} of shape {values.shape} is a colour picture; give one channel"
    )
    if values.ndim > ndim + 1:
        axes = ", ".join("dhw"[-ndim:])
        raise ValueError(
            f"{name} must have shape ({axes}) or (K, {axes}), found {values.shape}; "
            "use jax.vmap for optics that differ from item to item"
        )
    return values.reshape(-1, *values.shape[-ndim:]), values.ndim > ndim


def with_shot_axis(frames: Any, name: str, shots: int, has_axis: bool, ndim: int = 2) -> Any:
    """Return frames with a shot axis before their last `ndim`, checking its length against the optics."""
    if not has_axis:
        return frames.reshape(*frames.shape[:-ndim], 1, *frames.shape[-ndim:])
    if frames.ndim <= ndim or frames.shape[-ndim - 1] != shots:
        raise ValueError(
            f"{name} has shape {frames.shape}, but the optics describe {shots} shots; "
            f"pass shape (..., {shots}, {', '.join('DHW'[-ndim:])})"
        )
    return frames


def as_list(method: Any, family: Any, example: str) -> tuple[Any, ...]:
    """Return one method of a family, or a list of them, as a tuple."""
    stages = (method,) if isinstance(method, family) or not isinstance(method, list | tuple) else tuple(method)
    if not stages or not all(isinstance(stage, family) for stage in stages):
        raise ValueError(f"method must be {example}, or a list of them, found {method!r}")
    return stages


def is_colour(shape: tuple[int, ...]) -> bool:
    """Whether the last axis holds RGB or RGBA channels: no real frame is 3 or 4 pixels wide."""
    return len(shape) >= 3 and shape[-1] in (3, 4) and min(shape[-3:-1]) > 4


def as_key(key: jax.Array | int | None) -> jax.Array:
    """Return a typed random key; None is a fixed seed."""
    if key is None or isinstance(key, int | np.integer):
        return jax.random.key(key or 0)
    return key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)

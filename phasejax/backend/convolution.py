"""A convolution layer that keeps a CPU's vector units busy. Accelerators get XLA's own."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from phasejax.backend.accelerators import on_cpu
from phasejax.backend.cores import stored

_NARROW = 16  # up to this many channels, XLA's CPU convolution runs at half its speed or less
_BLOCK = 512  # pixels whose shifted copies stay in cache

Padding = tuple[int, int]


def conv(features: int, size: int, **options: Any) -> nn.Conv:
    """`nn.Conv` with a square kernel, which keeps the size of its input."""
    return nn.Conv(features, (size, size), conv_general_dilated=lambda x, kernel, *_, **__: _same(x, kernel), **options)


def pointwise(features: int, **options: Any) -> nn.Dense:
    """`nn.Dense` on each pixel of a batch of images."""
    return nn.Dense(features, dot_general=lambda x, kernel, *_, **__: _same(x, kernel[None, None]), **options)


def _same(x: Array, kernel: Array) -> Array:
    # Only the chosen form is traced, since the CPU's has no forward-mode derivative.
    form = jax.jit(_correlate_on_cpu if on_cpu() else _correlate, static_argnums=2)
    return form(x, kernel, ((len(kernel) - 1) // 2, len(kernel) // 2))


def _correlate(x: Array, kernel: Array, padding: Padding, stride: int = 1) -> Array:
    return lax.conv_general_dilated(x, kernel, (1, stride), [padding] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC"))


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _correlate_on_cpu(x: Array, kernel: Array, padding: Padding) -> Array:
    if len(kernel) == 1:
        return x @ kernel[0, 0]
    if max(kernel.shape[2:]) > _NARROW or x.shape[2] % 2:
        return _correlate(x, kernel, padding)
    # Two neighbouring pixels at once, as one of twice the channels.
    both = jnp.concatenate([jnp.pad(kernel, ((0, 0), (shift, 1 - shift), (0, 0), (0, 0))) for shift in (0, 1)], -1)
    return _correlate(x, both, padding, stride=2).reshape(*x.shape[:3], -1)


def _forward(x: Array, kernel: Array, padding: Padding) -> tuple[Array, tuple[Array, Array]]:
    x = stored(x)  # or XLA works it out again for the gradient
    return _correlate_on_cpu(x, kernel, padding), (x, kernel)


def _backward(padding: Padding, inputs: tuple[Array, Array], pull: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    return _correlate_on_cpu(pull, stored(kernel[::-1, ::-1].mT), padding[::-1]), _kernel_gradient(x, pull, padding)


_correlate_on_cpu.defvjp(_forward, _backward)


def _kernel_gradient(x: Array, pull: Array, padding: Padding) -> Array:
    """One matrix product gives every tap: the input shifted along its rows, times the pull shifted across them."""
    size, (batch, rows, columns, inputs), outputs = sum(padding) + 1, x.shape, pull.shape[-1]
    blocks = -(-rows // max(_BLOCK // (batch * columns), 1))
    height = -(-rows // blocks)
    spare = blocks * height - rows
    x = jnp.pad(x, ((0, 0), (0, spare), padding, (0, 0)))
    pull = jnp.pad(pull, ((0, 0), (padding[1], padding[0] + spare), (0, 0), (0, 0)))

    def side_by_side(copies: list[Array]) -> Array:
        return jnp.concatenate([stored(copy) for copy in copies], -1).reshape(batch * height * columns, -1)

    def add_block(index: Array, total: Array) -> Array:
        top = index * height
        seen = side_by_side(
            [lax.dynamic_slice(x, (0, top, j, 0), (batch, height, columns, inputs)) for j in range(size)]
        )
        pulled = side_by_side([lax.dynamic_slice_in_dim(pull, top + i, height, 1) for i in reversed(range(size))])
        return total + stored(stored(seen.T) @ pulled)

    taps = lax.fori_loop(0, blocks, add_block, jnp.zeros((size * inputs, size * outputs), jnp.float32))
    return taps.reshape(size, inputs, size, outputs).transpose(2, 0, 1, 3).astype(x.dtype)

"""Network architectures, on channels-last batches."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from phasejax.backend.convolution import conv, pointwise
from phasejax.backend.cores import stored


def space_to_depth(x: Array, patch: int) -> Array:
    """Fold each patch of pixels into channels, padding the last rows and columns with zeros if needed."""
    x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % patch), (0, -x.shape[2] % patch), (0, 0)))
    batch, rows, columns, _ = x.shape
    x = stored(x).reshape(batch, rows // patch, patch, columns // patch, -1)
    return x.swapaxes(2, 3).reshape(batch, rows // patch, columns // patch, -1)


def depth_to_space(x: Array, patch: int, like: Array) -> Array:
    """The inverse of `space_to_depth`, cropped to the rows and columns of `like`."""
    batch, rows, columns, _ = x.shape
    x = x.reshape(batch, rows, columns, patch, -1).swapaxes(2, 3)
    return x.reshape(batch, rows * patch, columns * patch, -1)[:, : like.shape[1], : like.shape[2]]


def max_pool(x: Array) -> Array:
    """The largest of each 2x2 pixels. Choosing twice has a far cheaper gradient than a reduction."""
    for axis in (1, 2):
        first, second = jnp.unstack(x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :]), axis=axis + 1)
        x = jnp.where(first >= second, first, second)
    return x


class PaperUNet(nn.Module):
    """The UNet of Birdi et al.: four encoder stages, a bottleneck, and four decoder stages of 2x2 convolutions."""

    width: int
    outputs: int
    sigmoid: bool
    dtype: str = "float32"

    @nn.compact
    def __call__(self, image: Array) -> Array:
        options: dict[str, Any] = {"dtype": self.dtype, "kernel_init": nn.initializers.he_normal()}

        def double(x: Array, width: int, size: int) -> Array:
            for _ in range(2):
                x = nn.relu(conv(width, size, **options)(x))
            return x

        x = jnp.pad(image, ((0, 0), (0, -image.shape[1] % 16), (0, -image.shape[2] % 16), (0, 0)), "edge")
        skips = []
        for stage in range(4):
            skips.append(x := double(x, self.width << stage, 3))
            x = max_pool(x)
        x = double(x, self.width << 4, 3)
        for skip in reversed(skips):
            # A 2x2 transposed convolution of stride 2, as the matrix product that it is.
            width = skip.shape[-1]
            x = depth_to_space(pointwise(4 * width, use_bias=False, **options)(x), 2, skip)
            x += self.param(f"up_bias_{width}", nn.initializers.zeros, (width,)).astype(x.dtype)
            x = double(jnp.concatenate([skip, x], -1), width, 2)
        # A ReLU output that starts below zero never recovers, so it starts near the targets' mean.
        bias = nn.initializers.constant(0.0 if self.sigmoid else 0.7)
        x = nn.Dense(self.outputs, bias_init=bias, kernel_init=nn.initializers.normal(0.01))(x)
        return (nn.sigmoid if self.sigmoid else nn.relu)(x[:, : image.shape[1], : image.shape[2]])


class ResidualUNet(nn.Module):
    """A small three-level UNet on patches of pixels, which keeps every layer wide enough for vector units.

    It has no biases, so scaling the input scales the output, and its output starts at zero.
    """

    width: int
    outputs: int
    patch: int
    dtype: str = "float32"

    @nn.compact
    def __call__(self, image: Array) -> Array:
        options: dict[str, Any] = {"dtype": self.dtype, "use_bias": False}

        def block(x: Array) -> Array:
            inner = nn.relu(conv(x.shape[-1], 3, **options)(x))
            return x + 0.5 * conv(x.shape[-1], 3, **options)(inner)

        x = nn.Dense(self.width, **options)(space_to_depth(image, self.patch))
        skips = []
        for width in (self.width * 4 // 3, self.width * 2):
            skips.append(x := block(x))
            x = nn.Dense(width, **options)(space_to_depth(x, 2))
        x = block(block(x))
        for skip in reversed(skips):
            x = block(skip + depth_to_space(nn.Dense(4 * skip.shape[-1], **options)(x), 2, skip))
        x = nn.Dense(self.outputs * self.patch**2, use_bias=False, kernel_init=nn.initializers.zeros)(x)
        return depth_to_space(0.1 * x, self.patch, image)

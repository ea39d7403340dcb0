"""One item's shots on a periodic canvas, of which only the frame is measured."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.checks import Shape
from phasejax.cores import stored
from phasejax.deblurring.boundary import extend
from phasejax.deblurring.statistics import Statistics
from phasejax.metrics import shift_ramp
from phasejax.optics.grids import PLANE, abs2, fast_length
from phasejax.optics.imaging import transfer_function


class Estimate(NamedTuple):
    """An object on the canvas and its rfft2. Whichever is not read is never computed."""

    image: Array
    spectrum: Array

    @classmethod
    def of(cls, image: Array) -> Self:
        return cls(image, jnp.fft.rfft2(image))


class Problem(NamedTuple):
    """Shots (K, H, W) brought to the first one's exposure, and half-plane transfer functions on the canvas.

    `weights` (K, 1, 1) are the inverse noise variances relative to `variance`, that of the cleanest shot.
    `unit` is the input intensity that the problem takes for 1.
    """

    frames: Array
    transfer: Array
    weights: Array
    variance: Array
    power: Array
    measured: Array
    unit: Array

    @classmethod
    def of(cls, frames: Array, psfs: Array, statistics: Statistics, unit: Array, periodic: bool) -> Self:
        shape = canvas = frames.shape[1], frames.shape[2]
        if not periodic:
            # The gap holds the PSF, less the faint wings of one as large as the frame, and a gentle way back.
            gaps = [min(m + 32, max(n // 2, 64)) for n, m in zip(shape, psfs.shape[1:], strict=True)]
            canvas = fast_length(shape[0] + gaps[0]), fast_length(shape[1] + gaps[1])
        transfer = transfer_function(psfs, canvas)
        if len(frames) > 1:
            transfer *= jax.vmap(lambda shift: shift_ramp(canvas, shift)[:, : transfer.shape[2]])(statistics.shift)
        variances = (statistics.noise / statistics.exposure)[:, None, None] ** 2
        if not periodic:  # what lies beyond the frame is never known better than this
            variances = jnp.maximum(variances, 4e-6 * frames[0].var())
        measured = jnp.outer(jnp.arange(canvas[0]) < shape[0], jnp.arange(canvas[1]) < shape[1])
        frames = frames / statistics.exposure[:, None, None]
        # Ramps, gratings and the way back across the gap put their power on too few frequencies for the
        # fitted spectrum to hold it. The object has at least the power that the shot shows.
        spectra = jnp.fft.rfft2(frames if periodic else extend(frames, canvas))
        shown = abs2(spectra[0]) * (0.3 / measured.size) - 4 * variances[0]
        power = jnp.maximum(statistics.power(canvas), shown)
        return cls(frames, transfer, variances.min() / variances, variances.min(), power, measured, unit)

    @property
    def canvas(self) -> Shape:
        return self.measured.shape[0], self.measured.shape[1]

    @property
    def periodic(self) -> bool:
        return self.canvas == self.frames.shape[1:]

    @property
    def coverage(self) -> Array:
        """The weighted sum of |OTF|^2 over the shots."""
        return (self.weights * abs2(self.transfer)).sum(0)

    def extended(self) -> Array:
        """The shots with a first guess of what lies beyond the frame."""
        return self.frames if self.periodic else extend(self.frames, self.canvas)

    def image(self, spectrum: Array) -> Array:
        return jnp.fft.irfft2(spectrum, self.canvas)

    def forward(self, spectrum: Array) -> Array:
        """The shots that an object's spectrum makes on the canvas."""
        return self.image(self.transfer * spectrum)

    def adjoint(self, shots: Array) -> Array:
        """The spectrum of the weighted shots blurred backwards and summed."""
        return (jnp.fft.rfft2(shots) * (self.weights * self.transfer.conj())).sum(0)

    def misfit(self, spectrum: Array) -> Array:
        """The shots that an object's spectrum makes in the frame, less the measured ones."""
        return self.crop(self.forward(spectrum)) - self.frames

    def mean_squared_misfit(self, spectrum: Array) -> Array:
        """One value per shot; by Parseval's theorem where the frame is the whole canvas."""
        if not self.periodic:
            return abs2(self.misfit(spectrum)).mean(PLANE)
        columns = np.arange(spectrum.shape[1])
        copies = np.where(2 * columns % self.canvas[1], 2, 1).astype(np.float32)  # each stands for its mirror image too
        squares = abs2((self.transfer * spectrum - jnp.fft.rfft2(self.frames)) * (1 / self.measured.size))
        return stored(squares * copies).sum(PLANE)

    def crop(self, planes: Array) -> Array:
        return planes[..., : self.frames.shape[1], : self.frames.shape[2]]

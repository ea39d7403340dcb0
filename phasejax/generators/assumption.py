"""Whether an image can have come through a PSF that was assumed, where the user gave none."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from phasejax.core.result import Result
from phasejax.core.verdict import Checks
from phasejax.detector.blemishes import fill_gaps
from phasejax.detector.statistics import survey
from phasejax.optics.grids import abs2, half_radius, resize_canvas, taper
from phasejax.optics.imaging import transfer_function

_PATCH = 512
# The training photographs pass both limits under the right PSF.
_LEAK = 1.1  # the power just past the cut-off over that in the spectrum's corners, beyond chance
_STEEPEST = -3.7  # the slope of the scene's spectrum, which more blur than the PSF's makes steeper


def check_assumed(psf: Array, item: tuple[Array, Result]) -> Result:
    """The result of one item's frames, with the check `psf` added."""
    frames, result = item
    patch = fill_gaps(resize_canvas(frames[0], tuple(min(n, _PATCH) for n in frames.shape[1:])))
    statistics, radius = survey(patch[None], psf[None], None, False, False), half_radius(patch.shape)
    power = abs2(jnp.fft.rfft2((patch - patch.mean()) / statistics.unit * taper(patch.shape, 0.7)))
    dark = jnp.abs(transfer_function(psf, patch.shape)) < 1e-3
    near, far = (jnp.mean(power + 1e-7 * patch.size, where=dark & band) for band in (radius < 0.47, radius > 0.53))
    leaks = near > far * (_LEAK + 8 / np.sqrt(patch.size / 10))
    fitted = result.instrument or {}
    refitted = (fitted.get("width", 1) != 1) | (fitted.get("defocus", 0) != 0)
    checks = Checks(result.checks or {}, psf=~leaks & (statistics.spectrum[1] > _STEEPEST) & jnp.logical_not(refitted))
    return result._replace(checks=checks, consistent=checks.passed)

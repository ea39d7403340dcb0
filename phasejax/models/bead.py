"""One bead or star through focus. Its shots are the PSFs themselves, which says far more than any scene's."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.core.problem import Model
from phasejax.detector.response import Response
from phasejax.metrics import shift_ramp
from phasejax.models.diversity import Objective
from phasejax.optics.grids import abs2, resize_canvas
from phasejax.optics.imaging import smooth

KNOTS = 17  # across the pupil, for what the modes do not describe


class Spot(NamedTuple):
    """Zernike coefficients, and each shot's position from the patch's corner in pixels."""

    coefficients: Array
    places: Array


class Imaging(NamedTuple):
    """A spot as a real microscope shows it. `stretch` scales the diversity, and `detail` (KNOTS, KNOTS) the pupil."""

    spot: Spot
    response: Response
    stretch: Array
    detail: Array


def between_knots(objective: Objective, detail: Array) -> Array:
    """On the pupil's grid."""
    places = (
        (np.arange(n) - n // 2) / (n * objective.radius) * (KNOTS // 2) + KNOTS // 2 for n in objective.pupil.shape
    )
    rows, columns = (
        np.maximum(1 - np.abs(p.clip(0, KNOTS - 1)[:, None] - np.arange(KNOTS)), 0).astype(np.float32) for p in places
    )
    return jnp.einsum("ri,ij,cj->rc", rows, detail, columns, precision="highest")


def _spreads(pupil: Array, phases: Array, places: Array, fine: int = 1) -> Array:
    """PSFs with a mean of 1, sampled `fine` times per pixel."""
    ramps = jnp.fft.fftshift(jax.vmap(lambda place: shift_ramp(pupil.shape, place))(places), (1, 2))
    fields = resize_canvas(
        pupil * lax.complex(jnp.cos(phases), jnp.sin(phases)) * ramps, tuple(np.multiply(pupil.shape, fine))
    )
    return abs2(jnp.fft.ifft2(fields)) * (float(fields[0].size) ** 2 / abs2(pupil).sum())


class BlurredBead(Model):
    """Blurred by `sigma` pixels, the fringes that trap a search are gone and the rays' geometry is left."""

    objective: Objective
    basis: Array
    sigma: Array

    def blurred(self, frames: Array) -> Array:
        return jax.vmap(smooth, (0, None))(frames, self.sigma)

    def forward(self, unknowns: Spot) -> Array:
        phases = jnp.tensordot(unknowns.coefficients, self.basis, 1, precision="highest") + self.objective.diversity
        return self.blurred(_spreads(self.objective.pupil, phases, unknowns.places))


class Bead(Model):
    """The response's blur is the bead's size and the pixel's area. A coarse camera is modelled on a finer grid."""

    objective: Objective
    basis: Array

    @property
    def fine(self) -> int:
        return 1 if self.objective.radius <= 0.25 else 2

    def forward(self, unknowns: Imaging) -> Array:
        (coefficients, places), response, stretch, detail = unknowns
        phases = jnp.tensordot(coefficients, self.basis, 1, precision="highest") + stretch * self.objective.diversity
        spreads = _spreads(self.objective.pupil * between_knots(self.objective, detail), phases, places, self.fine)
        return response.record(spreads)[:, :: self.fine, :: self.fine]

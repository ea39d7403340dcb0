"""The incoherent physics generator: `deblur`'s default, refined by a network in stages."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from phasejax.backend.batching import map_batch
from phasejax.backend.tiles import map_tiles, needs_tiles
from phasejax.calibration.restoration import Findings, Job, pose, tidy
from phasejax.core.problem import Problem
from phasejax.core.result import Result
from phasejax.detector.statistics import survey
from phasejax.generators.assumption import check_assumed
from phasejax.generators.base import Generator
from phasejax.generators.learned import Learned
from phasejax.generators.lone_stage import sharpen, solve_in_one_stage
from phasejax.generators.networks import ResidualUNet
from phasejax.generators.synthesis.draws import Draws
from phasejax.generators.synthesis.exposures import Exposure, expose
from phasejax.generators.systems import incoherent_system
from phasejax.inputs import as_frames, is_concrete, require
from phasejax.methods.admm import TV
from phasejax.methods.deconvolution import Deconvolution
from phasejax.methods.sparse import Sparse
from phasejax.models.convolution import Scene
from phasejax.optics.boundary import find_wraps
from phasejax.optics.grids import abs2
from phasejax.optics.imaging import blur, blur_continued, smooth
from phasejax.tasks.deblur import as_noise, is_periodic, make_job, map_frames, restore_by_default

_DENOISING = 0.25  # the share of the lessons that teach it too


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class IncoherentGenerator(Generator):
    """The network sees what the data still ask of an estimate, and so serves any PSF."""

    architecture: ClassVar[str] = "physics"
    defaults: ClassVar[dict[str, Any]] = {
        "width": 48, "stages": 5, "epochs": 14, "batch": 16, "learning_rate": 3e-3, "passes": 20, "noise": (0.002, 0.05)
    }  # fmt: skip

    @property
    def network(self) -> ResidualUNet:
        return ResidualUNet(self.width, Learned.outputs, patch=2, dtype=self.dtype)

    @property
    def channels(self) -> int:
        return Learned.inputs

    @property
    def prior(self) -> Learned:
        return self._method if self.stages > 1 else super().prior

    @property
    def _method(self) -> Learned:
        return Learned(self.network, self.params, self.stages)

    def first_params(self, key: Array) -> Any:
        return super().first_params(key) | {"filters": Learned.first_filters(self.stages)}

    def _solve(
        self,
        y1: Any,
        psf: ArrayLike | None = None,
        pupil: ArrayLike | None = None,
        boundary: str = "unknown",
        noise: ArrayLike | None = None,
        valid: ArrayLike | None = None,
    ) -> tuple[Result, Array]:
        own, periodic = psf is None and pupil is None, is_periodic(boundary)
        psfs = self.system.psfs if own else incoherent_system(psf, pupil=pupil).psfs
        if self.stages == 1:
            require(own and valid is None, "a generator of one stage takes no psf, pupil or valid; use the shipped one")
            frames = as_frames(y1, "y1", real=True).astype(np.float32, copy=False)[..., None, :, :]
            shared = self._method, psfs[0], 3 * max(self.noise[0], 1e-3), as_noise(noise, 1, jnp.float32), periodic
            result, wraps = map_frames(solve_in_one_stage, shared, frames, planes=self.width)
        else:
            job, frames = make_job(y1, psfs[0], (TV(), self.prior), boundary, noise, valid, calibrates=True)
            # The paper's frames wrap around, and its users need not say so.
            periodic = periodic or (own and is_concrete(frames) and bool(np.all(find_wraps(frames))))
            result = restore_by_default(job.replace(periodic=periodic), frames.astype(np.float32))
            if own and self.general:
                result = map_batch(
                    check_assumed, psfs[0], (frames, result), frames.shape[:-3], math.prod(frames.shape[-2:])
                )
            wraps = np.full((*frames.shape[:-3], 2), periodic)
        return result, _render(result.object, wraps, psfs[1:])

    def lesson(self, example: Array, other: Array, key: Array) -> tuple[Array, Array, Array]:
        draws = Draws(key)
        exposure = expose(draws, self.system, example, self.noise, self.general)
        truth = exposure.truth

        def loss_of(estimate: Array, start: Array, counts: Array | bool = True) -> Array:
            """The root evens out easy and hard frames, much as a mean PSNR does."""
            own, before = (jnp.mean(abs2((a - truth) / exposure.contrast), where=counts) for a in (estimate, start))
            return jnp.sqrt((own + 0.003**2) / (before + 0.07**2))

        def denoising() -> Array:
            return loss_of(self._method.denoise(noisy, noise), noisy)

        estimate, start, counts = self._refined(exposure) if self.stages > 1 else self._sharpened(exposure, draws)
        loss = loss_of(estimate, start, counts)
        if self.stages > 1:
            noise = exposure.contrast * draws.log_uniform(0.01, 0.6)
            noisy = truth + noise * draws.normal(*truth.shape)
            loss += 0.4 * lax.cond(draws.chance(_DENOISING), denoising, lambda: jnp.zeros(()))
        shots = blur(jnp.stack([jnp.where(counts, estimate, truth), truth]), self.system.psfs[1:], "periodic")
        return loss, shots[0], shots[1]

    def _refined(self, exposure: Exposure) -> tuple[Array, Array, Array]:
        """The estimate, what it started from, and where it is scored."""
        problem, start = lax.stop_gradient(_classical_start(exposure))
        unit = problem.data.unit
        state = self._method.begin(problem, start)
        state = state._replace(mean=exposure.mean / unit, contrast=exposure.contrast / unit)
        for _ in range(self.stages):
            state = self._method.step(problem, state)
        return state.image * unit, start.image * unit, exposure.valid | (smooth(1.0 * exposure.valid, 1.0) > 0.4)

    def _sharpened(self, exposure: Exposure, draws: Draws) -> tuple[Array, Array, Array]:
        """The same for a lone stage, which gets the periodic frame or its middle."""
        frame, camera, edge = exposure.frame, exposure.camera, len(exposure.frame) // 8
        settings = self._method, exposure.psf, camera.deviation(camera.typical), exposure.contrast

        def within(part: Any, wraps: bool) -> tuple[Array, Array, Array]:
            estimate = sharpen(*settings, frame[part], np.full(2, wraps))
            return frame.at[part].set(estimate), frame, jnp.zeros(frame.shape, bool).at[part].set(True)

        middle = np.s_[edge : len(frame) - edge, edge : len(frame) - edge]
        return lax.cond(draws.chance(0.4), lambda: within(..., True), lambda: within(middle, False))


def _render(objects: Array, wraps: Any, psfs: Array) -> Array:
    """The generated shots (..., G, H, W)."""
    batch, shape = objects.shape[:-2], objects.shape[-2:]
    if not needs_tiles((1, *shape)):
        return map_batch(_shots, psfs, (objects, wraps), batch, 8 * shape[0] * shape[1], 4)
    margin = min(max(psfs.shape[1:]) // 2, 256)
    tiled = (
        map_tiles(_shots_of_tile, psfs, objects[i][None], margin, is_concrete(wraps) and bool(wraps[i].all()))
        for i in np.ndindex(batch)
    )
    return jnp.stack(list(tiled)).reshape(*batch, -1, *shape)


def _shots(psfs: Array, item: tuple[Array, Array]) -> Array:
    return blur_continued(item[0], psfs, item[1])


def _shots_of_tile(psfs: Array, tile: Array) -> Array:
    return blur_continued(tile[0], psfs, False)


def _classical_start(exposure: Exposure) -> tuple[Problem, Scene]:
    """What `deblur` would make of it."""
    camera = jax.tree.map(lambda a: a[None], exposure.camera)
    noise = camera.deviation(camera.typical)
    job = Job((), exposure.psf[None], noise, periodic=True, register=False, gaps=True, calibrates=False)
    tidied = tidy(job, camera, jnp.where(exposure.valid, exposure.frame, np.nan)[None])
    findings = Findings(survey(tidied.calm, job.psfs, noise, True, False), camera)

    def by(method: Deconvolution) -> tuple[Problem, Scene]:
        problem = pose(job.replace(methods=(method,)), findings, tidied)[0]
        return problem, Scene.of(method.run(problem, None).object.image)

    return lax.cond(exposure.width < 0, lambda: by(TV()), lambda: by(Sparse(exposure.width)))

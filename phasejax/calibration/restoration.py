"""Restore one item of blurred shots: estimate its statistics, pose the problem, and run the methods on it."""

import math
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phasejax.backend.tiles import map_tiles, needs_tiles
from phasejax.core.method import Run, run_stages
from phasejax.core.problem import Problem
from phasejax.core.result import Result, map_misfit
from phasejax.core.value import STATIC, Value
from phasejax.detector.blemishes import dim_glare, fill_gaps, find_blemishes, sharpness
from phasejax.detector.camera import Camera
from phasejax.detector.images import Images, judge_images
from phasejax.detector.patches import busiest_column
from phasejax.detector.statistics import Statistics, survey
from phasejax.inputs import last_axes
from phasejax.methods.deconvolution import Deconvolution
from phasejax.methods.lucy import RichardsonLucy, SievedLucy
from phasejax.methods.sparse import Sparse
from phasejax.metrics import shift_ramp
from phasejax.models.convolution import Convolution, Scene
from phasejax.optics.grids import Aspect, abs2, fast_length, half_radius
from phasejax.optics.imaging import transfer_function
from phasejax.priors.spectrum import PowerSpectrum

_GLARE = RichardsonLucy(30)
_EVEN = 2.0  # a variance that changes by less over the frame's range is taken to be the same everywhere


class Job(Value):
    """What the items of a batch share. Their frames are NaN where unmeasured, if they have `gaps`.

    `aspect` is the voxel's shortest side over each of its sides.
    """

    methods: tuple[Deconvolution, ...]
    psfs: Array
    noise: Array | None
    periodic: bool
    register: bool
    gaps: bool
    calibrates: bool
    aspect: Annotated[Aspect, STATIC] = None

    @property
    def passes(self) -> int:
        return sum(method.passes for method in self.methods)

    @property
    def finds_sources(self) -> bool:
        """Whether the first method bears bright spots and uneven noise as they are."""
        return isinstance(self.methods[0], Sparse | SievedLucy)

    @property
    def needs_camera(self) -> bool:
        return self.calibrates or any(isinstance(method, Sparse) for method in self.methods)


class Findings(NamedTuple):
    """What an item's frames say about themselves. The `Camera`, if it is needed, has a shot axis."""

    statistics: Statistics
    camera: Any


class Tidied(NamedTuple):
    """Frames with their gaps filled, which pixels were not filled, and the frames without their `glare`."""

    frames: Array
    valid: Any
    calm: Array
    glare: Any = None


def examine(job: Job, frames: Array) -> tuple[Findings, Tidied]:
    large = needs_tiles(frames.shape) and frames.ndim > 3  # then a few planes and one column tell enough
    sample = frames[:, :: 1 + frames.shape[1] // 8] if large else frames
    camera = _cameras(sample) if job.needs_camera else None
    if large:
        frames, job = busiest_column(frames), job.replace(periodic=False)
        tidied = _tidy_tile((job, camera), frames)
    elif needs_tiles(frames.shape) and (job.gaps or job.calibrates):
        tidied = map_tiles(_tidy_tile, (job, camera), frames, 16, job.periodic)
    else:
        tidied = tidy(job, camera, frames)
    statistics = survey(tidied.calm, job.psfs, job.noise, job.periodic, job.register, job.aspect)
    if job.gaps and job.noise is None:  # what is filled in holds no noise
        statistics = statistics._replace(noise=statistics.noise * lax.rsqrt(1 - jnp.isnan(frames).mean()))
    return Findings(statistics, camera), tidied


@jax.jit
def _cameras(frames: Array) -> Camera:
    return jax.tree.map(lambda *shots: jnp.stack(shots), *map(Camera.of, frames))


def tidy(job: Job, camera: Camera | None, frames: Array) -> Tidied:
    if not (job.gaps or job.calibrates):
        return Tidied(frames, None, frames)

    def one(shot: int) -> Tidied:
        frame, own = frames[shot], jax.tree.map(lambda values: values[shot], camera)
        if job.calibrates:
            frame = jnp.where(find_blemishes(frame, own, sharpness(job.psfs[shot])), np.nan, frame)
        filled = fill_gaps(frame)
        return Tidied(filled, ~jnp.isnan(frame), *(dim_glare(filled, own) if job.calibrates else [filled]))

    return jax.tree.map(lambda *shots: jnp.stack(shots), *map(one, range(len(frames))))


@jax.jit
def _tidy_tile(shared: tuple[Job, Camera | None], frames: Array) -> Tidied:
    return tidy(*shared, frames)._replace(valid=None, glare=None)


def restore(job: Job, findings: Findings, frames: Array, tidied: Tidied | None = None) -> tuple[Result, Array]:
    """The result, and which pixels were left out."""
    statistics, shots = findings.statistics, len(frames)
    if needs_tiles(frames.shape):
        width, shared = max(job.psfs.shape[-2:]), (job.replace(periodic=False), findings)
        margin = int(np.clip(3 * width, 64, 256) if frames.ndim == 3 else np.clip(width // 2, 32, 96))
        obj, squares, bad = map_tiles(_restore_tile, shared, frames, margin, job.periodic)
        frames = frames[..., ::7, ::7]  # enough for their mean square
    else:
        obj, squares, bad = _restore_whole(job, findings, tidied or tidy(job, findings.camera, frames))
    fitted = {"exposure": statistics.exposure, "shift": statistics.shift} if job.register and shots > 1 else {}
    result = judge_images(None, frames, squares.mean(), statistics)._replace(object=obj)
    return result._replace(instrument=fitted, misfit_map=map_misfit(squares) if squares.ndim > 1 else None), bad


def _restore_whole(job: Job, findings: Findings, tidied: Tidied) -> tuple[Array, Array, Array]:
    def solved(problem: Problem) -> tuple[Array, Array]:
        obj, prediction = solve(job, problem, glare)
        # Where it can, a named method saves the transform that a map would take.
        brief = problem.data.periodic and not job.calibrates
        squares = (problem.data.mean_squared_misfit if brief else problem.data.squared_misfit)(prediction)
        return obj, (squares.T * findings.statistics.exposure**2).T

    problem, glare = pose(job, findings, tidied)
    data, bad = problem.data, _left_out(findings, tidied)
    if not job.periodic or glare is None:
        return *solved(problem), bad
    # Where all pixels count alike, a periodic frame takes half the transforms.
    even = data.valid.all() & (data.camera.growth == 0).all() & jnp.isinf(data.camera.ceiling).all()
    plain = problem.replace(data=data.replace(valid=None, camera=None))
    obj, squares = lax.cond(even, lambda: solved(plain), lambda: solved(problem))
    return obj, squares, bad


def _left_out(findings: Findings, tidied: Tidied) -> Array:
    """In any shot."""
    if tidied.valid is None or findings.camera is None:
        return jnp.zeros(tidied.frames.shape[1:], bool)
    return (~tidied.valid | (findings.camera.ceiling <= tidied.frames.T).T).any(0)


def _restore_tile(shared: tuple[Job, Findings], frames: Array) -> tuple[Array, Array, Array]:
    """The object, the squared misfit averaged over the shots and any depth, and which pixels were left out."""
    job, findings = shared
    problem, glare = pose(job, findings, tidied := tidy(job, findings.camera, frames))
    obj, prediction = solve(job, problem, glare)
    squares = (problem.data.squared_misfit(prediction).T * findings.statistics.exposure**2).T
    return obj, squares.reshape(-1, *obj.shape[-2:]).mean(0), _left_out(findings, tidied)


def pose(job: Job, findings: Findings, tidied: Tidied) -> tuple[Problem, Array | None]:
    """One item's shots on a periodic canvas, of which only the frame is measured; and any glare that is set aside."""
    (statistics, camera), canvas = findings, tidied.frames.shape[1:]
    axes, gain = last_axes(len(canvas)), 1 / (statistics.unit * statistics.exposure)
    frames, calm = (values * jnp.expand_dims(gain, axes) for values in (tidied.frames, tidied.calm))
    variances = jnp.expand_dims(statistics.noise / statistics.exposure, axes) ** 2
    if not job.periodic:
        # The gap holds the PSF, less the faint wings of one as large as the frame, and a gentle way back.
        sides = zip(canvas, job.psfs.shape[1:], strict=True)
        # A volume's margin would be most of its canvas, so there its two sides share half a PSF.
        canvas = tuple(fast_length(n + (min(m + 32, max(n // 2, 64)) if len(axes) < 3 else m // 2)) for n, m in sides)
        variances = jnp.maximum(variances, 4e-6 * calm[0].var())  # the scene beyond is never known better than this
    transfer = transfer_function(job.psfs, canvas)
    if len(frames) > 1:
        transfer *= jax.vmap(lambda shift: shift_ramp(canvas, shift)[..., : transfer.shape[-1]])(statistics.shift)
    if camera is not None:
        uneven = camera.relative(camera.top) > _EVEN * camera.relative(camera.base)
        uneven |= job.finds_sources
        camera = jax.tree.map(
            lambda a: jnp.expand_dims(a, axes), camera._replace(growth=camera.growth * uneven).scaled(gain)
        )
    model = Convolution(transfer, canvas, job.aspect)
    data = Images(frames, variances.min() / variances, variances.min(), statistics.unit, canvas, tidied.valid, camera)
    # Ramps, gratings and the way back across the gap put their power on too few frequencies for the
    # fitted spectrum to hold it. The object has at least the power that the shot shows.
    shown = abs2(model.spectrum(data.replace(frames=calm).extended())[0]) * (0.3 / math.prod(canvas)) - 4 * variances[0]
    power = statistics.power(canvas, job.aspect)
    prior = PowerSpectrum(power if isinstance(job.methods[0], SievedLucy) else jnp.maximum(power, shown))
    if tidied.glare is None or job.finds_sources:
        return Problem(model, data, prior), None
    return Problem(model, data.replace(frames=calm, valid=~tidied.glare & tidied.valid), prior), frames * tidied.glare


def solve(job: Job, problem: Problem, glare: Array | None) -> tuple[Array, Any]:
    """The object in the input's unit, and the spectra of all that the camera sees: the object and any background."""
    scene, data = run_stages(job.methods, problem, Run(None, problem.prior)).object, problem.data
    if glare is not None:
        scene = lax.cond(glare.any(), _with_glare, lambda scene, *_: scene, Scene(*scene[:2]), problem, glare)
    pedestal = job.methods[-1].pedestal / data.unit * scene.image.size
    seen = scene._replace(spectrum=scene.spectrum + jnp.where(half_radius(scene.image.shape) == 0, pedestal, 0))
    return data.crop(scene.image) * data.unit, problem.model.forward(seen)


def _with_glare(scene: Scene, problem: Problem, glare: Array) -> Scene:
    """A linear step would ring all over the frame, while Richardson-Lucy puts light only where it came from."""
    model, data = problem.model, problem.data
    excess = jnp.where(glare != 0, glare - data.crop(model.spread(scene.spectrum)), 0)
    # A measured PSF's negative noise would let the margin run away.
    positive = model.replace(transfer=model.spectrum(jnp.maximum(model.image(model.transfer), 0)))
    spots = _GLARE.run(Problem(positive, data.replace(frames=excess, valid=None, camera=None)), None).object
    return Scene.of(scene.image + spots.image)

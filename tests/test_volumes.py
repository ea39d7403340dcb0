"""Bragg peaks and z-stacks, against independent simulations, xrayutilities and psfmodels."""

from pathlib import Path

import mrcfile
import numpy as np
import psfmodels
import pytest
import references as ref
import tifffile
import xrayutilities
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal

import phasejax as pj
from phasejax.backend import tiles
from phasejax.optics import stack
from phasejax.priors.variation import divergence, gradient

GEOMETRY = {"energy": 9.0, "distance": 0.5, "pixel": 55e-6, "delta": 32.0, "gamma": 12.0, "step": 0.005}
OPTICS = {"na": 1.2, "wavelength": 0.52, "voxel": (0.25, 0.08, 0.08), "index": 1.33}
PSF = pj.stack_psf(**OPTICS, shape=(13, 21, 21))


def spots(shape, seed=0):
    """A stack, and the sharp scene on the camera's scale. Some of its spots lie beyond it."""
    rng, whole = np.random.default_rng(seed), np.add(shape, PSF.shape) - 1
    scene = ndimage.gaussian_filter((rng.random(whole) < 6e-4) * 2e4, 0.7) + 2
    return ref.camera(signal.fftconvolve(scene, PSF, "valid")), 2 * scene[6:-6, 10:-10, 10:-10] + 100


STACK, SCENE = spots((16, 48, 48))


def scan(instrument, shape, radius, strain):
    """A cube's peak, summed over points in the laboratory. Its strain grows from 0 to `strain` at `radius`."""
    places = np.stack(np.meshgrid(*[np.linspace(-radius, radius, 23)] * 3), -1).reshape(-1, 3)
    vector = instrument.scattering
    displacement = strain * (places @ vector / np.linalg.norm(vector)) ** 3 / (3 * radius**2)
    waves = (
        np.exp(-1j * np.outer(np.arange(n) - n // 2, places @ q)) for n, q in zip(shape, instrument.steps, strict=True)
    )
    return np.einsum("ap,bp,cp,p->abc", *waves, np.exp(-1j * np.linalg.norm(vector) * displacement), optimize=True)


@given(delta=st.floats(10, 60), gamma=st.floats(-30, 30), mirrored=st.booleans(), axis=st.sampled_from(["y+", "y-"]))
def test_the_geometry_is_that_of_xrayutilities(delta, gamma, mirrored, axis):
    turn = (0, 1 if axis == "y+" else -1, 0)
    ours = pj.Diffractometer(**GEOMETRY | {"delta": delta, "gamma": gamma}, axis=turn, mirrored=mirrored)
    theirs = xrayutilities.QConversion([axis], ["y+", "x-"], (0, 0, 1), en=9000)
    theirs.init_area("y-", "x-" if mirrored else "x+", 1, 1, 3, 3, distance=0.5, pwidth1=55e-6, pwidth2=55e-6)
    q = 10 * np.stack(theirs.area([-0.005, 0, 0.005], delta, gamma), -1)
    np.testing.assert_allclose(ours.scattering, q[1, 1, 1], atol=1e-4)
    np.testing.assert_allclose(ours.steps, [np.gradient(q, axis=a)[1, 1, 1] for a in range(3)], atol=1e-7)


def test_a_cube_keeps_its_sides_and_the_sign_and_size_of_its_strain():
    instrument = pj.Diffractometer(**GEOMETRY)
    field = np.roll(scan(instrument, (64, 48, 48), 150, 8e-4), 2, 1)  # off centre, which is a ramp
    crystal = pj.measure_crystal(np.fft.fftshift(np.fft.ifftn(np.fft.ifftshift(field))), instrument, 10)
    middle = np.rint(ndimage.center_of_mass(crystal.density > 0.5)).astype(int)
    for axis in range(3):
        line = np.moveaxis(crystal.density, axis, -1)[*np.delete(middle, axis)]
        assert 10 * (line > 0.5).sum() == pytest.approx(314, abs=20)
    direction = crystal.scattering[::-1] / np.linalg.norm(crystal.scattering)
    along = 10 * np.tensordot(direction, np.indices(crystal.density.shape) - middle[:, None, None, None], 1)
    inner = ndimage.binary_erosion(crystal.density > 0.5, iterations=3)
    assert np.polyfit(along[inner], crystal.strain[inner], 2)[0] == pytest.approx(8e-4 / 150**2, rel=0.1)
    assert np.polyfit(along[inner], crystal.displacement[inner], 3)[0] == pytest.approx(8e-4 / 3 / 150**2, rel=0.1)


@pytest.mark.slow
def test_a_folder_of_raw_frames_gives_the_crystal(run):
    instrument, rng = pj.Diffractometer(**GEOMETRY), np.random.default_rng(0)
    field = scan(instrument, (48, 40, 40), 150, 3e-4)
    peak = ndimage.gaussian_filter(np.abs(field) ** 2, (0, 0.5, 0.5))
    flat = rng.uniform(0.7, 1.3, (60, 50))
    frames = rng.poisson(flat * np.pad(peak * 2e7 / peak.sum(), ((0, 0), (15, 5), (2, 8)))) + 7
    frames[:, 20, 30] = 9000
    Path("scan").mkdir()
    for number, frame in enumerate(frames):
        tifffile.imwrite(f"scan/{number}.tif", frame.astype(np.int32))
    np.save("flat.npy", flat)
    options = " ".join(f"--{name} {value}" for name, value in GEOMETRY.items())
    assert run(f"bragg scan --dark 7 --flat flat.npy {options} -o out.tif --export out.mrc") == (0, [])
    saved = pj.load("out.tif")
    assert saved.result.consistent and Path("out.figure.png").exists()
    blur = saved.result.instrument["blur"]
    assert blur[0] < 0.2 and blur[1:].min() > 0.25
    with mrcfile.open("out.mrc") as file:
        assert (file.data > 0.5).sum() * (file.voxel_size.x / 10) ** 3 == pytest.approx(314**3, rel=0.1)
    pj.export("out.vti", pj.Crystal(*(saved.arrays[f"crystal/{name}"] for name in pj.Crystal._fields)))
    assert saved.arrays["crystal/strain"].tobytes() in Path("out.vti").read_bytes()


@given(centre=st.tuples(*[st.integers(18, 42)] * 3), binning=st.integers(1, 2))
def test_the_peak_is_found_beside_a_cosmic_ray_and_a_hot_pixel(centre, binning):
    squares = ((np.indices((60, 61, 62)).T - centre).T ** 2).sum(0)
    frames = np.random.default_rng(0).poisson(3e3 / (1 + squares / 16) ** 3)
    frames[3, 5, 7], frames[:, 55, 4] = 10**6, 5000
    peak = pj.prepare(frames, ndim=3, centre="auto", binning=binning)
    found = ndimage.center_of_mass(np.where(peak > 300 * binning**2, peak, 0))
    np.testing.assert_allclose(found, np.array(peak.shape) // 2, atol=0.4)
    assert np.isnan(pj.prepare(frames, ndim=3)[:, 55, 4]).all()


@pytest.mark.parametrize(("medium", "depth"), [(1.515, 0), (1.33, 0), (1.42, 4), (1.33, 6)])
def test_the_widefield_psf_is_that_of_psfmodels(medium, depth):
    ours = pj.stack_psf(1.4, 0.52, (0.15, 0.05, 0.05), 1.515, (15, 31, 31), sample_index=medium, depth=depth)
    # Their planes are counted from the paraxial focus, plus the depth.
    focus = stack._best_focus(stack._Lens(1.4, 1.515, medium, depth, None), 0.52) - depth * (1.515 / medium - 1)
    media = {"NA": 1.4, "ns": medium} | dict.fromkeys(("ni", "ni0", "ng", "ng0"), 1.515)
    planes = focus + 0.15 * np.arange(-7, 8)
    theirs = psfmodels.vectorial_psf(planes, nx=31, dxy=0.05, pz=depth, wvl=0.52, params=media)
    assert np.linalg.norm(ours - theirs / theirs.sum()) < 0.04 * np.linalg.norm(ours)
    assert ours.argmax() == ours.size // 2


def test_the_confocal_psf_is_that_of_psfmodels():
    ours = pj.stack_psf(1.4, 0.52, (0.15, 0.05, 0.05), 1.515, (15, 41, 41), excitation=0.488)
    media = dict.fromkeys(("ns", "ni", "ni0", "ng", "ng0"), 1.515)
    theirs = psfmodels.confocal_psf(15, 41, dxy=0.05, dz=0.15, NA=1.4, ex_wvl=0.488, em_wvl=0.52, **media)
    assert np.linalg.norm(ours - theirs / theirs.sum()) < 0.06 * np.linalg.norm(ours)


def test_a_fitted_pupil_gives_the_planes_that_it_was_fitted_to():
    optics = (128, 128), 0.4, 0.5, 0.25
    aberration = np.tensordot([0.4, 0.5, 0.3], pj.zernike((128, 128), 25.6, [5, 7, 11]), 1)
    pupil = pj.microscope_pupil(*optics) * np.exp(1j * aberration)
    planes = np.asarray(pj.psf(pupil * np.exp(1j * pj.defocus_phase(*optics, [-2, 0, 2]))))[:, 49:80, 49:80]
    ours = pj.stack_psf(0.4, 0.5, (2, 0.25, 0.25), 1.0, (3, 31, 31), pupil=pupil)
    assert np.linalg.norm(ours - planes / planes.sum()) < 0.08 * np.linalg.norm(ours)


def test_a_stack_is_restored_up_to_its_first_and_last_planes_also_from_a_raw_bead():
    stack, bead = STACK.copy(), ref.camera(np.pad(PSF, ((2, 0), (9, 5), (4, 10))) * 3e5 + 2, 1)
    stack[5, 20, 20] = 4095
    np.testing.assert_array_equal(pj.prepare_psf(PSF, 3), PSF)
    for psf in (PSF, bead):
        result = pj.deblur(stack, psf, ndim=3)
        before, after = (((a - SCENE) ** 2).sum((1, 2)) for a in (STACK, np.asarray(result.object)))
        assert after.sum() < 0.25 * before.sum() and after[[0, -1]].sum() < 0.6 * before[[0, -1]].sum()
        assert result.consistent and result.instrument["bad_pixels"][5, 20, 20]


@pytest.mark.slow
def test_a_stacks_tiles_leave_no_seams(monkeypatch):
    stack = spots((8, 24, 200))[0]
    whole = np.asarray(pj.deblur(stack, PSF, ndim=3).object)
    monkeypatch.setattr(tiles, "needs_tiles", lambda shape: shape[-1] == 200)
    monkeypatch.setattr(tiles, "_side", lambda shape: 100)
    for module in ("tasks.deblur", "calibration.restoration"):
        monkeypatch.setattr(f"phasejax.{module}.needs_tiles", tiles.needs_tiles)
    assert 0 < np.abs(pj.deblur(stack, PSF, ndim=3).object - whole)[..., 90:110].max() < 0.005 * np.ptp(whole)


@given(shape=st.tuples(*[st.integers(2, 7)] * 3), depth=st.floats(0.1, 1))
def test_a_slope_is_the_same_in_any_direction_whatever_the_voxel(shape, depth):
    aspect, places = (depth, 1.0, 1.0), np.indices(shape) / np.array([depth, 1, 1])[:, None, None, None]
    np.testing.assert_allclose(gradient(places.sum(0), aspect)[:, 0, 0, 0], 1, rtol=1e-4)
    image, field = ref.random_field(shape).real, ref.random_field((3, *shape)).imag
    assert np.vdot(gradient(image, aspect), field) == pytest.approx(
        -np.vdot(image, divergence(field, aspect)), abs=1e-3
    )


def test_far_planes_are_smoothed_less():
    layers = np.random.default_rng(0).normal(np.arange(12)[:, None, None] % 2 * 0.3, 1, (12, 24, 24))
    contrasts = []
    for voxel in ((1, 1, 1), (8, 1, 1)):
        found = pj.deblur(layers, np.ones((1, 1, 1)), ndim=3, method=pj.TV(), noise=1, boundary="periodic", voxel=voxel)
        contrasts.append(float(found.object[1::2].mean() - found.object[::2].mean()))
    assert contrasts[0] + 0.03 < contrasts[1] < 0.4 and found.pixel_size.tolist() == [8, 1, 1]


def save_stack(name, values, axes):
    metadata = {"axes": axes, "spacing": 0.25, "unit": "um"}
    tifffile.imwrite(name, values.astype(np.uint16), imagej=True, resolution=(12.5, 12.5), metadata=metadata)


def test_a_hyperstack_streams_by_channel_and_keeps_its_axes(run):
    volumes = np.array([[STACK, STACK[::-1]], [STACK[:, ::-1], STACK.mT]])
    save_stack("in.tif", volumes.swapaxes(1, 2), "TZCYX")
    np.save("psf.npy", PSF)
    assert run("deblur in.tif --psf psf.npy -o out.tif") == (0, [])
    with tifffile.TiffFile("out.tif") as file:
        assert file.series[0].axes == "TZCYX" and file.imagej_metadata["spacing"] == 0.25
        shown = file.series[0].asarray().swapaxes(1, 2)
    np.testing.assert_array_equal(pj.load("out.tif").result.object, shown)
    np.testing.assert_allclose(shown, pj.deblur(volumes, PSF, ndim=3, voxel=OPTICS["voxel"]).object, rtol=0.01)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("deblur plain.npy --psf psf.npy", "names no depth axis"),
        ("deblur deep.tif --psf flat.npy", "has a depth axis, but the PSF has none"),
        ("deblur deep.tif --na 1.2 --wavelength 0.5 --pixel 0.08", "needs --index"),
        ("deblur plain.npy --ndim 3 --psf flat.npy", "a PSF of three axes"),
        ("deblur plain.npy --ndim 3 --na 1.2 --wavelength 0.5 --pixel 0.08 --index 1.33", "--z-step"),
        ("deblur flat.npy --ndim 3 --psf psf.npy", "hold no volume"),
        ("retrieve deep.tif --support 10", "has a depth axis"),
        ("bragg plain.npy --energy 9", "also needs --distance"),
    ],
)
def test_the_commands_ask_where_only_part_of_the_input_is_a_volume(line, cause, run):
    save_stack("deep.tif", STACK, "ZYX")
    for name, values in {"plain": STACK, "psf": PSF, "flat": PSF[6]}.items():
        np.save(name, values)
    code, errors = run(f"{line} -o out.tif")
    assert code == 1 and cause in errors[0] and not Path("out.tif").exists()


def test_a_volume_past_the_limit_or_with_a_flat_psf_is_refused():
    huge = np.broadcast_to(np.uint8(1), (600, 2048, 2048))
    for call, cause in (
        (lambda: pj.deblur(huge, PSF, ndim=3), "past the limit"),
        (lambda: pj.retrieve(huge, ndim=3), "past the limit"),
        (lambda: pj.deblur(STACK, PSF[6], ndim=3), "PSF of three axes"),
        (lambda: pj.Diffractometer(**GEOMETRY | {"energy": 9000}), "keV"),
    ):
        with pytest.raises(ValueError, match=cause):
            call()

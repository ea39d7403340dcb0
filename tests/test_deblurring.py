import numpy as np
import pytest
import references as ref
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal

import phasejax as pj
from phasejax.backend import tiles

SCENE = pj.sample("photograph")[30:134, 70:175].astype(float)
KERNEL, TRUTH = ref.shake(), SCENE[4:-4, 4:-4]
CLEAN = signal.convolve(SCENE, KERNEL, "valid")
IMAGE = CLEAN + 0.005 * ref.random_field(CLEAN.shape).real


def test_the_wiener_family_follows_the_papers_equations():
    pupil = pj.disc((32, 33), 7)
    pupils = np.stack([pupil, pupil * pj.vortex((32, 33))])
    otfs = np.fft.ifftshift(pj.otf(pupils), (1, 2))
    shots = np.asarray(pj.blur(SCENE[:32, :33], pj.psf(pupils), "periodic"))
    gains = otfs.conj() / (np.sum(np.abs(otfs) ** 2, 0) + 0.01)
    gains[:, 0, 0] = 0.5
    lifts = 1.1 * np.abs(otfs) / (np.abs(otfs) ** 2 + 0.1)
    for method, filters in ((pj.Wiener(0.01), gains), (pj.CascadedWiener(0.01), lifts * gains)):
        found = pj.deblur(shots, pj.psf(pupils), method=method, boundary="periodic", noise=0.01, register=False)
        np.testing.assert_allclose(found.object, np.fft.ifft2((filters * np.fft.fft2(shots)).sum(0)).real, atol=1e-4)


@pytest.mark.parametrize(
    "method, gain", [(None, 9), (pj.Wiener(), 6), (pj.Wiener(tv_steps=10), 6.5), (pj.RichardsonLucy(), 5)]
)
def test_a_real_frame_is_restored_up_to_its_edges(method, gain):
    result = pj.deblur(IMAGE, KERNEL, method=method)
    assert pj.psnr(result.object, TRUTH, 1) > pj.psnr(IMAGE, TRUTH, 1) + gain
    assert result.noise * np.sqrt(np.mean(IMAGE**2)) == pytest.approx(0.005, rel=0.25)


@given(st.sampled_from([(np.uint8, 1), (np.uint16, 257), (">f4", 1e-12), (np.float64, 1e12)]))
def test_the_unit_and_dtype_do_not_matter(stored):
    (dtype, scale), counts = stored, np.rint(255 * IMAGE.clip(0, 1))
    found = pj.deblur((counts * scale).astype(dtype), 7 * KERNEL).object
    np.testing.assert_allclose(found / scale, pj.deblur(counts, KERNEL).object, atol=0.1)


@pytest.mark.parametrize("method", [None, pj.Wiener(), pj.RichardsonLucy()])
def test_flat_and_ramp_scenes_have_no_edge_artefacts(method):
    for level in (0.0, 0.5):
        np.testing.assert_allclose(
            pj.deblur(np.full(IMAGE.shape, level), KERNEL, method=method).object, level, atol=1e-3
        )
    ramp = np.tile(np.linspace(0.1, 1, SCENE.shape[1]), (len(SCENE), 1))
    found = pj.deblur(signal.convolve(ramp, KERNEL, "valid"), KERNEL, method=method).object
    np.testing.assert_allclose(found, ramp[4:-4, 4:-4], atol=0.03)


def test_richardson_lucy_is_the_textbook_iteration():
    image, obj = IMAGE[:32, :33].clip(0.01), np.full((32, 33), 0.5)
    for _ in range(5):
        obj *= ndimage.correlate(image / ndimage.convolve(obj, KERNEL, mode="wrap"), KERNEL, mode="wrap")
    found = pj.deblur(image, KERNEL, method=pj.RichardsonLucy(5, accelerate=False), boundary="periodic").object
    np.testing.assert_allclose(found, obj, atol=1e-4)


@pytest.mark.parametrize(
    "method, background", [(pj.RichardsonLucy(50, background=3.0), 3), (pj.TV(nonnegative=True), 0)]
)
def test_a_bright_block_on_black_stays_non_negative_and_keeps_its_flux(method, background):
    block = np.zeros((64, 64))
    block[30:34, 30:34] = 200
    found = pj.deblur(ndimage.uniform_filter(block, 5) + background, np.ones((5, 5)), method=method).object
    assert found.min() >= 0 and found.sum() == pytest.approx(block.sum(), rel=0.03)
    assert found[30:34, 30:34].sum() > 0.9 * block.sum()


def test_shots_may_differ_in_exposure_noise_and_position():
    moved = ndimage.shift(SCENE, (1.5, -2), mode="nearest", order=5)
    other = 3 * signal.convolve(moved, KERNEL.T[::-1], "valid") + 0.03 * ref.random_field(CLEAN.shape, 1).real
    both = pj.deblur(np.stack([IMAGE, other]), np.stack([KERNEL, KERNEL.T[::-1]]))
    assert pj.psnr(both.object, TRUTH, 1) > pj.psnr(pj.deblur(IMAGE, KERNEL).object, TRUTH, 1) + 0.3
    assert both.consistent


def test_colour_is_restored_channel_by_channel():
    result = pj.deblur(np.stack([IMAGE, 0.5 * IMAGE, 1 - IMAGE], -1), KERNEL)
    np.testing.assert_allclose(result.object[..., 1], pj.deblur(0.5 * IMAGE, KERNEL).object, atol=1e-4)
    assert result.residual.shape == ()


@pytest.mark.slow
def test_tiles_leave_no_seams(monkeypatch):
    image = np.asarray(pj.gaussian_noise(pj.blur(pj.sample("photograph"), KERNEL), 0.01))
    whole = pj.deblur(image, KERNEL).object
    monkeypatch.setattr(tiles, "TILE", 90)
    assert 0 < np.abs(pj.deblur(image, KERNEL).object - whole)[12:-12, 12:-12].max() < 0.01


@pytest.mark.slow
def test_an_unknown_aberration_is_sensed_from_a_scene_and_from_a_point():
    pupil, modes = np.asarray(pj.disc((128, 128), 28)), np.asarray(pj.zernike((128, 128), 28, range(4, 12)))
    coefficients = np.array([0.2, -0.3, 0.25, 0.2, -0.15, 0.1, 0.1, -0.15])
    diversity = np.stack([0 * pupil, 1.5 * modes[0]])
    psfs = np.asarray(pj.psf(pupil * np.exp(1j * (np.tensordot(coefficients, modes, 1) + diversity))))
    wide = pj.blur(pj.sample("photograph"), psfs)
    scene = pj.gaussian_noise(np.stack([wide[0, 30:158, 60:188], 0.7 * wide[1, 32:160, 59:187]]), 0.002)
    point = pj.gaussian_noise(psfs + 0.001, 2e-5)
    sensed = pj.sense_wavefront(np.stack([scene, point]), pupil, diversity, modes=range(4, 12))
    assert np.linalg.norm(sensed.coefficients - coefficients, axis=1).max() < 0.01 * 2 * np.pi
    truth = pj.sample("photograph")[30:158, 60:188]
    assert sensed.object.min() >= 0 and pj.psnr(sensed.object[0], truth, 1) > pj.psnr(scene[0], truth, 1) + 2
    with pytest.raises(ValueError, match="same in every shot"):
        pj.sense_wavefront(scene, pupil, 0 * diversity)


@pytest.mark.parametrize(
    "arguments, options, cause",
    [
        ((IMAGE * np.nan, KERNEL), {}, "no measured pixel"),
        ((IMAGE, np.stack([KERNEL] * 2)), {}, "2 shots"),
        ((IMAGE, KERNEL), {"boundary": "reflect"}, "boundary"),
        ((IMAGE, KERNEL), {"method": pj.ER(3)}, "deblurring method"),
        ((IMAGE, KERNEL), {"noise": -1}, "not negative"),
    ],
)
def test_bad_input_names_its_cause(arguments, options, cause):
    with pytest.raises(ValueError, match=cause):
        pj.deblur(*arguments, **options)


@pytest.mark.parametrize("colours", [(), (3,)])
def test_the_figure_zooms_in_on_the_middle_of_a_lone_spot(colours):
    image = np.zeros((64, 80, *colours))
    image[32, 48] = 1  # on the corner of four squares of the zoom's size
    result = pj.Result(image, np.float32(0), np.True_, np.float32(0))
    [zoomed] = [axes.images[0].get_array() for axes in pj.draw(result).axes if axes.get_title() == "object, zoomed"]
    assert zoomed.shape[:2] == (16, 16) and np.abs(np.argwhere(zoomed > 0)[:, :2] - 8).max() <= 2

import jax
import numpy as np
import pytest
import references as ref
from PIL import Image
from scipy import ndimage

import phasejax as pj
from phasejax.demo.bench import field_error, record

SUPPORT, MASKS, SIZE = np.ones((20, 20)), ref.open_and_vortex(20), (48, 48)
TRUTH = np.exp(2j * ref.smooth_noise((20, 20), 2))
CLEAN = 1e4 * ref.diffract(TRUTH * MASKS, SIZE)
COUNTS = np.random.default_rng(0).poisson(10 * CLEAN).astype(np.float32)


def off_centre(field, offsets):
    row, column = np.indices((20, 20))
    return ref.diffract(field * [np.exp(2j * np.pi * (a * row + b * column) / 48) for a, b in offsets], SIZE)


@pytest.mark.slow
def test_the_demo_solves_a_faulty_bench_and_keeps_an_earlier_figure(run, tmp_path):
    (tmp_path / "phasejax-demo.png").write_text("mine")
    assert run("demo") == (0, [])
    assert (tmp_path / "phasejax-demo.png").read_text() == "mine"
    assert np.asarray(Image.open("phasejax-demo-2.png")).std() > 30


def test_two_raw_frames_or_one_give_the_object():
    frames, support, masks, truth = record(pj.sample("photograph")[::4, ::4], seed=1)
    two = pj.retrieve(frames, support, masks)
    one = pj.retrieve(frames[0], support, constraint=pj.Constraint(unit_modulus=True))
    assert field_error(two.object, truth)[0] < 0.05 and field_error(one.object, truth, twin=True)[0] < 0.06
    assert two.consistent and one.consistent
    assert two.instrument["support"].sum() < 0.85 * support.sum()
    np.testing.assert_allclose(two.instrument["blur"], 12**-0.5, atol=0.04)  # a square pixel's
    inner = ndimage.binary_erosion(np.abs(truth) > 0.3, iterations=3)
    assert np.corrcoef(one.instrument["beam"][inner], np.abs(truth)[inner])[0, 1] > 0.8


@pytest.mark.slow
def test_the_instrument_is_reported_and_only_what_earns_its_place():
    frames = 1e4 * off_centre(TRUTH * MASKS, [(0, 0), (1.3, -0.6)]) * [[[1]], [[0.7]]] + [[[30]], [[50]]]
    frames[:, 7, 31] += frames[0].sum() / 2
    result = pj.retrieve(frames, SUPPORT, MASKS)
    fitted = result.instrument
    assert pj.object_error(result.object, TRUTH) < 0.01 and result.consistent
    assert np.abs(result.object).mean() == pytest.approx(100, rel=0.01)
    np.testing.assert_allclose(fitted["exposure"], [1, 0.7], rtol=0.01)
    np.testing.assert_allclose(fitted["background"], [30, 50], rtol=0.05)
    np.testing.assert_allclose(fitted["centre"], [[24, 24], [25.3, 23.4]], atol=0.02)
    assert np.argwhere(fitted["hot_pixels"]).tolist() == [[0, 7, 31], [1, 7, 31]]
    assert np.all(fitted["blur"] < 0.03) and fitted["halo"] < 1e-3

    plain = pj.retrieve(frames, SUPPORT, MASKS, calibrate=False)
    assert not plain.consistent and "outliers" in str(plain.checks) and plain.instrument is None


def test_plain_data_are_left_alone():
    result = pj.retrieve(COUNTS, SUPPORT, MASKS)
    np.testing.assert_allclose(result.object, pj.retrieve(COUNTS, SUPPORT, MASKS, calibrate=False).object, atol=0.1)
    assert np.all(result.instrument["exposure"] == 1) and not result.instrument["hot_pixels"].any()


def test_dim_parts_of_the_object_are_not_trimmed_away():
    truth = TRUTH * np.where(np.arange(20) < 8, 0.05, 1)
    result = pj.retrieve(ref.diffract(truth * MASKS, SIZE) * [[[1]], [[1.1]]], SUPPORT, MASKS)
    assert pj.object_error(result.object, truth) < 0.01 and result.consistent


def test_a_plate_of_the_other_handedness_is_found():
    support = np.tri(20, 20, 8)  # a symmetric one would be solved by the twin
    result = pj.retrieve(ref.diffract(TRUTH * support * MASKS.conj(), SIZE), support, MASKS)
    assert result.instrument["mirrored"] and pj.object_error(result.object, TRUTH * support) < 0.02


@pytest.mark.slow
def test_a_batch_calibrates_the_items_that_need_it_also_under_jit():
    batch = np.stack([COUNTS, COUNTS * np.float32([[[1]], [[1.5]]])])
    result = jax.jit(lambda frames: pj.retrieve(frames, SUPPORT, MASKS))(batch)
    assert np.all(pj.object_error(result.object, TRUTH) < 0.02)
    np.testing.assert_allclose(result.instrument["exposure"], [[1, 1], [1, 1.5]], rtol=0.01)


@pytest.mark.slow
def test_slits_in_partly_coherent_light_need_no_support():
    truth = np.zeros((64, 64))
    for number, column in enumerate((22, 27, 33, 40)):
        truth[24 + number : 40, column : column + 2] = 1
    pattern = ndimage.gaussian_filter(ref.diffract(truth, truth.shape), 0.7, mode="wrap")
    result = pj.retrieve(np.random.default_rng(0).poisson(1e6 * pattern).astype(np.float32))
    assert pj.align(np.abs(result.object), truth).overlap > 0.98 and result.consistent
    np.testing.assert_allclose(result.instrument["blur"], 0.7, atol=0.1)
    assert result.resolution < 3


@pytest.mark.parametrize("draw", ["random", "exponential"])
def test_random_numbers_are_not_consistent(draw):
    result = pj.retrieve(getattr(np.random.default_rng(0), draw)(size=CLEAN.shape), SUPPORT, MASKS)
    assert not result.checks["signal"] and not result.consistent


@pytest.mark.parametrize("radius, inverted", [(4, True), (7, False)])
def test_too_few_or_too_dim_pixels_do_not_determine_the_object(radius, inverted):
    valid = (np.asarray(pj.disc(SIZE, radius)) > 0) == inverted
    result = pj.retrieve(COUNTS, SUPPORT, MASKS, valid=valid, calibrate=False)
    assert pj.object_error(result.object, TRUTH) > 0.1 and not result.checks["determined"]


def test_the_geometry_gives_the_pixel_size():
    result = pj.retrieve(COUNTS, SUPPORT, MASKS, wavelength=0.6e-6, distance=0.1, pixel=5e-6)
    np.testing.assert_allclose(result.pixel_size, [2.5e-4] * 2, rtol=1e-5)
    with pytest.raises(ValueError, match="wavelength, distance and pixel"):
        pj.retrieve(COUNTS, SUPPORT, MASKS, wavelength=0.6e-6)

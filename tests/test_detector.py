import numpy as np
import pytest
import references as ref
from hypothesis import given
from hypothesis import strategies as st

import phasejax as pj

PATTERN = 1e3 * ref.diffract(ref.blob(), (96, 96))


def test_the_centre_is_found_behind_an_offset_beamstop():
    frame = PATTERN[10:, :80].copy()
    frame[36:43, 44:50] = np.nan
    assert pj.find_centre(frame) == (38, 48)
    found = pj.prepare(frame, centre="auto", size=96)
    assert np.isnan(found[:10]).all() and np.isnan(found[:, 80:]).all()
    np.testing.assert_allclose(found[10:, :80], frame, rtol=1e-6)


def test_amplitudes_stored_from_the_corner():
    stored = np.fft.ifftshift(np.sqrt(PATTERN[1:, 1:]))
    np.testing.assert_allclose(pj.prepare(stored, amplitude=True, corner=True), PATTERN[1:, 1:], rtol=1e-5)


def test_dark_saturation_and_dead_lines():
    frame = np.minimum(PATTERN + 100, 4095).astype(np.uint16)
    frame[70:73] = frame[:, 5] = 0
    found = pj.prepare(frame, dark=100, saturation=4095)
    np.testing.assert_array_equal(np.isnan(found), (frame == 0) | (frame == 4095))
    np.testing.assert_array_equal(found[:40, 10:30], frame[:40, 10:30] - 100.0)


def test_the_empty_rim_of_a_faint_pattern_is_not_dead():
    radius = np.hypot(*(np.indices((96, 96)) - 48))
    assert not np.isnan(pj.prepare(np.random.default_rng(0).poisson(100 * np.exp(-radius / 3)))).any()


def test_binning_keeps_the_flux_and_carries_the_mask():
    valid = np.ones((30, 30), bool)
    valid[0, 0] = valid[3:5, 3:6] = False
    binned = pj.prepare(np.ones((30, 30)), valid=valid, binning=3, centre=(16, 16))
    assert np.argwhere(np.isnan(binned)).tolist() == [[1, 1]]
    assert binned[~np.isnan(binned)] == pytest.approx(9)


def pattern_about(centre, size=96):
    row, column = np.indices((48, 48)) / size
    return ref.diffract(
        ref.blob() * np.exp(2j * np.pi * np.tensordot(np.subtract(centre, size // 2), [row, column], 1)), (size, size)
    )


@given(st.tuples(st.floats(44, 52), st.floats(44, 52)), st.sampled_from([1e-9, 1.0, 1e9]))
def test_each_frame_is_centred_to_a_fraction_of_a_pixel(centre, scale):
    centres = [centre, (47.3, 50.6)]
    frames = scale * np.stack([pattern_about(c) for c in centres])
    np.testing.assert_allclose(pj.find_centre(frames[0]), centre, atol=0.08)
    expected = scale * np.stack([pattern_about((48, 48))[16:-16, 16:-16]] * 2)
    np.testing.assert_allclose(pj.prepare(frames, centre=centres, size=64), expected, atol=3e-4 * expected.max())
    np.testing.assert_allclose(pj.prepare(frames, centre="auto", size=64), expected, atol=0.02 * expected.max())


def test_bins_are_centred_between_pixels():
    binned = pj.prepare(pattern_about((143.3, 146.8), 288), centre=(143.3, 146.8), binning=3, size=80)
    np.testing.assert_allclose(binned[1:, 1:], binned[:0:-1, :0:-1], atol=1e-3 * binned.max())


def test_exposures_are_merged_through_a_flat_field_a_gamma_and_bad_pixels():
    flat, bad = 0.5 + ref.smooth_noise((96, 96), 2), np.eye(96, dtype=np.uint8)
    light = PATTERN * flat * [[[1e-3]], [[0.1]], [[1]]] + 5
    stored = np.where(bad, 0, np.minimum(light, 200) ** (1 / 2.2))
    settings = {"gamma": 2.2, "dark": 5 ** (1 / 2.2), "saturation": 199 ** (1 / 2.2), "exposures": [1, 100, 1000]}
    merged = pj.prepare(stored, bad=bad, flat=flat ** (1 / 2.2), **settings)
    np.testing.assert_allclose(merged, np.where(bad, np.nan, PATTERN * np.median(flat)), rtol=1e-3, atol=1e-3)


@given(ref.shapes, st.floats(0, 2.5))
def test_a_ramp_is_unwrapped_around_a_hole(shape, slope):
    phase = slope * np.indices(shape).sum(0)
    field = np.exp(1j * phase)
    field[2, 2] = 0
    offset = pj.unwrap_phase(field) - phase
    assert np.argwhere(np.isnan(offset)).tolist() == [[2, 2]] and np.nanstd(offset) < 1e-4

import numpy as np
import pytest
import references as ref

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

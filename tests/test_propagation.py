import hcipy
import numpy as np
import pytest
import references as ref
from scipy import special

import phasejax as pj

RADIUS2 = np.sum((np.indices((128, 128)) - 64.0) ** 2, 0)


@pytest.mark.parametrize("method", ["angular", "fresnel"])
def test_a_gaussian_beam_spreads_by_the_closed_form(method):
    waist, wavelength, distance = 10.0, 0.05, 9000.0
    q = 1 + 1j * distance * wavelength / (np.pi * waist**2)
    found = pj.propagate(np.exp(-RADIUS2 / waist**2), distance, wavelength, 1.0, method=method)
    np.testing.assert_allclose(found, np.exp(-RADIUS2 / waist**2 / q) / q, atol=1e-4)


def test_a_grating_repeats_at_the_talbot_length():
    grating = np.tile((np.arange(64) % 16 < 8) * 1.0, (8, 1))
    talbot = 2 * 16**2 / 0.5
    half, whole = pj.propagate(grating, [talbot / 2, talbot], 0.5, 1.0, method="fresnel", boundary="periodic")
    np.testing.assert_allclose(whole, grating, atol=1e-4)
    np.testing.assert_allclose(half, np.roll(grating, 8, 1), atol=1e-4)


def test_light_that_leaves_the_frame_does_not_wrap_around():
    beam = np.exp(-RADIUS2 / 64) * np.exp(2j * np.pi * 0.2 * np.arange(128))
    assert np.abs(pj.propagate(beam, [1300.0, 2560.0], 0.5, 1.0)).max() < 2e-3


def test_a_lens_focuses_to_an_airy_pattern():
    field = pj.disc((128, 128), 40, edge=1) * pj.lens((128, 128), 1500.0, 0.5, 1.0)
    focus = np.abs(pj.propagate(field, 1500.0, 0.5, 1.0, method="fresnel"))[64, 64:90] ** 2
    x = 2 * np.pi * 40 * np.arange(1, 26) / (0.5 * 1500)
    np.testing.assert_allclose(focus[1:] / focus[0], (2 * special.j1(x) / x) ** 2, atol=5e-3)
    assert pj.lens((128, 128), 100.0, 0.5, 1.0)[64, 100] == 0  # that zone would alias


def test_propagation_agrees_with_hcipy():
    field = np.exp(-RADIUS2 / 200 + 1j * ref.smooth_noise((128, 128), 6))
    grid = hcipy.make_uniform_grid([128, 128], [128, 128], has_center=True)
    wave = hcipy.Wavefront(hcipy.Field(field.ravel(), grid), wavelength=0.5)
    for method, propagator in (("angular", hcipy.AngularSpectrumPropagator), ("fresnel", hcipy.FresnelPropagator)):
        theirs = propagator(grid, 100.0, num_oversampling=1)(wave).electric_field.shaped  # 200 whole waves
        np.testing.assert_allclose(pj.propagate(field, 100.0, 0.5, 1.0, method=method), theirs, atol=1e-4)
    focal = hcipy.make_uniform_grid([50, 50], [65, 65], has_center=True)
    theirs = hcipy.FraunhoferPropagator(grid, focal, focal_length=1000.0)(wave).electric_field.shaped
    ours = pj.far_field(field, (50, 50), 1.3 / (0.5 * 1000)) / 1.3j  # theirs is a density, with the factor 1 / i
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


def test_the_matrix_transform_is_the_fft_at_its_sampling():
    field = ref.random_field((9, 12))
    expected = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(field), norm="ortho"))
    np.testing.assert_allclose(pj.far_field(field, (9, 12), (1 / 9, 1 / 12)), expected, atol=1e-5)
    spread = np.asarray(pj.far_field(pj.disc((33, 33), 10), (9, 9), 0.01))
    assert spread.real.min() > 0 and np.abs(spread.imag).max() < 1e-5  # no checkerboard of signs

import hcipy
import jax
import numpy as np
import pytest
import references as ref
from astropy import units
from hypothesis import given
from hypothesis import strategies as st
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


def test_a_lens_that_would_alias_is_refused_unless_it_is_small_enough():
    with pytest.raises(ValueError, match="too strong"):
        pj.lens((128, 128), 100.0, 0.5, 1.0)
    assert np.isnan(jax.jit(lambda f: pj.lens((128, 128), f, 0.5, 1.0))(100.0)).all()
    np.testing.assert_allclose(np.abs(pj.lens((128, 128), 100.0, 0.5, 1.0, 25)), RADIUS2 <= 625, atol=1e-6)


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


NUMBERS = 100, 10, 2, 0.6, 0.27, 0.08, 0.008, 0.001  # Fresnel's


def miss(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def summed(field, distance, wavelength, rows, columns):
    """Rayleigh and Sommerfeld's first integral, for a field on unit pixels."""
    (y, x), k = np.nonzero(field), 2 * np.pi / wavelength
    aside = (rows[..., None] - y + len(field) // 2) ** 2 + (columns[..., None] - x + field.shape[1] // 2) ** 2
    r = np.sqrt(distance**2 + aside)
    return distance / (2 * np.pi * r**2) * (1 / r - 1j * k) * np.exp(1j * k * aside / (r + distance)) @ field[y, x]


@pytest.mark.parametrize("method", ["angular", "fresnel"])
@pytest.mark.parametrize("number", NUMBERS)
@pytest.mark.parametrize("follow", [False, True])
def test_a_gaussian_beam_at_any_fresnel_number(number, method, follow):
    q = 1 + 1j / (np.pi * number)
    pixel = 0.8 * abs(q) if follow else None
    found = pj.propagate(np.exp(-RADIUS2 / 144), 144 / 0.02 / number, 0.02, 1.0, method=method, new_pixel=pixel)
    assert miss(found, np.exp(-RADIUS2 * (pixel or 1) ** 2 / 144 / q) / q) < 2e-3


@pytest.mark.parametrize("number", NUMBERS)
@pytest.mark.parametrize("kind", ["slit", "disc"])
@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.slow
def test_hard_edges_against_a_direct_sum_at_wide_angles(kind, number, follow):
    field = (RADIUS2 <= 900) if kind == "disc" else np.pad(np.ones((90, 60)), [(19, 19), (34, 34)])
    wavelength = 1.5 if number < 10 else 2.5  # so that the sum's own samples are fine enough
    distance, pixel = 900 / wavelength / number, max(0.7, 0.06 / number) if follow else None
    found = pj.propagate(field, distance, wavelength, 1.0, shape=(97, 96), new_pixel=pixel)[::6, ::6]
    rows, columns = (pixel or 1) * (np.indices((97, 96))[:, ::6, ::6] - 48)
    assert miss(found, summed(field, distance, wavelength, rows, columns)) < 5e-3


@given(st.integers(20, 40), st.integers(20, 200), st.floats(-1, 5), st.sampled_from([1, -1]), st.integers(-6, 3))
def test_any_grid_unit_and_direction(rows, columns, exponent, sign, decade):
    y, x = np.ix_(np.arange(rows) - rows // 2, np.arange(columns) - columns // 2)
    q, unit = 1 + 1j * sign * 10**exponent / (9 * np.pi), 10.0**decade
    found = pj.propagate(np.exp(-(y**2 + x**2) / 9), sign * 10**exponent * 100 * unit, 0.01 * unit, unit)
    assert miss(found, np.exp(-(y**2 + x**2) / 9 / q) / q) < 2e-3


def test_an_oblong_grid_between_its_two_sides_distances():
    y, x = np.ix_(np.arange(12) - 6, np.arange(600) - 300)
    q = 1 + 1j * np.array([100, 400, 1100])[:, None, None] / (4 * np.pi)
    found = pj.propagate(np.exp(-(y**2 + x**2) / 4), [1e4, 4e4, 11e4], 0.01, 1.0)
    assert max(map(miss, found, np.exp(-(y**2 + x**2) / 4 / q) / q)) < 5e-3


def test_far_holograms_are_right_too():
    q = 1 + 1j * 2000 / np.pi / 16
    found = pj.diffract(np.exp(-RADIUS2[48:80, 48:80] / 16), (128, 128), pj.Planes(4e4, 0.05, 1.0))
    assert miss(found, np.abs(np.exp(-RADIUS2 / 16 / q) / q) ** 2) < 2e-3


def test_wide_angles_between_large_grids_are_refused():
    field = ref.random_field((256, 256))
    with pytest.raises(ValueError, match="wide angles"):
        pj.propagate(field, 600.0, 1.0, 1.0, new_pixel=2.0)
    assert np.isnan(jax.jit(lambda z: pj.propagate(field, z, 1.0, 1.0, new_pixel=2.0))(600.0)).all()


@pytest.mark.parametrize("pixel", [None, 1.3])
def test_gradients_hold_on_both_sides_of_the_change_of_method(pixel):
    def peak(distance):
        return abs(pj.propagate(np.exp(-RADIUS2[48:80, 48:80] / 16), distance, 0.01, 1.0, new_pixel=pixel)[16, 16]) ** 2

    distances, rayleigh = np.array([0, 3e3, 3e4]), np.pi * 1600
    wanted = -2 * distances / rayleigh**2 / (1 + (distances / rayleigh) ** 2) ** 2
    np.testing.assert_allclose(jax.vmap(jax.grad(peak))(distances), wanted, rtol=2e-3, atol=1e-9)


def test_a_microscopes_psf_has_gradients_and_maps_over_colours():
    def spread(na, wavelength):
        return pj.microscope_psf(na, wavelength, 0.1, (33, 32))

    colours = np.array([0.4, 0.7])  # one is summed over pixels, and one is not
    np.testing.assert_allclose(jax.vmap(spread, (None, 0))(1.2, colours), [spread(1.2, c) for c in colours], atol=1e-6)
    wanted = (spread(1.01, 0.5) - spread(0.99, 0.5)) / 0.02
    assert miss(jax.jacrev(lambda na: spread(na, 0.5)[16])(1.0), wanted[16]) < 2e-3


@pytest.mark.parametrize(
    "call",
    [
        lambda z: pj.propagate(np.ones((8, 8)), z, 500 * units.nm, 5 * units.um),
        lambda z: pj.propagate(np.ones((8, 8)), [z, z], 0.5, 5),
        lambda z: pj.lens((8, 8), z, 0.5, 1),
        lambda z: pj.microscope_psf(1.0, 500 * units.nm, z),
        lambda z: pj.defocus_phase((8, 8), 0.5, 0.5, 0.1, [z]),
        lambda z: pj.stack_psf(1.0, 0.5, (z, 0.1, 0.1), 1.33),
        lambda z: pj.diffract(np.ones((8, 8)), (8, 8), pj.Planes(z, 0.5, 1)),
        lambda z: pj.retrieve(np.ones((8, 8)), np.ones((2, 2)), wavelength=0.5, distance=z, pixel=1),
        lambda z: pj.Diffractometer(energy=9, distance=z, pixel=1e-4, delta=30, gamma=10, step=0.01),
        lambda z: pj.Space(z),
        lambda z: pj.Plate(z * np.ones((8, 8))),
    ],
)
def test_lengths_with_units_are_refused(call):
    with pytest.raises(ValueError, match="plain numbers"):
        call(0.3 * units.mm)

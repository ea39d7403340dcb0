import jax
import jax.numpy as jnp
import numpy as np
import pytest
import references as ref
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special, stats

import phasejax as pj
from phasejax.optics.zernike import zernike_orders
from phasejax.tasks.diffract import make_model


def test_a_disc_gives_the_airy_pattern():
    spread = np.asarray(pj.psf(pj.disc((512, 512), 40)))[256, 256:300]
    x = 2 * np.pi * 40 * np.arange(1, 44) / 512
    np.testing.assert_allclose(spread[1:] / spread[0], (2 * special.j1(x) / x) ** 2, atol=1e-3)


def test_a_disc_has_the_closed_form_mtf():
    f = np.arange(100) / 100
    expected = 2 / np.pi * (np.arccos(f) - f * np.sqrt(1 - f**2))
    np.testing.assert_allclose(pj.otf(pj.disc((256, 256), 50))[128, 128:228], expected, atol=5e-3)


@pytest.mark.parametrize("charge", [1, -1, 3])
def test_a_vortex_pupil_gives_a_symmetric_doughnut(charge):
    pupil = pj.disc((65, 65), 12) * pj.vortex((65, 65), charge)
    spread = np.asarray(pj.psf(pupil))
    assert pupil[32, 32] == 0
    assert spread[32, 32] < 1e-10 * spread.max()
    np.testing.assert_allclose(spread, np.rot90(spread), atol=1e-7)
    assert (spread.sum(), pj.otf(pupil)[32, 32]) == pytest.approx((1, 1), abs=1e-5)


def test_the_vortex_turns_about_a_fractional_centre():
    np.testing.assert_allclose(pj.vortex((10, 10), centre=(4.5, 4.5)), ref.open_and_vortex(10)[1], atol=1e-6)


@given(ref.shapes, ref.shapes, st.sampled_from([1e-6, 1.0, 1e6]))
def test_diffraction_matches_float64_and_keeps_the_power(grid, extra, scale):
    detector = grid[0] + extra[0], grid[1] + extra[1]
    field, masks = scale * ref.random_field((2, *grid)), ref.random_field((3, *grid), 1)
    found, expected = pj.diffract(field, detector, masks), ref.diffract(field[:, None] * masks, detector)
    np.testing.assert_allclose(found, expected, atol=1e-5 * expected.max())
    assert found.sum() == pytest.approx(np.sum(np.abs(field[:, None] * masks) ** 2), rel=1e-4)


@pytest.mark.parametrize("grid", [(17, 19), (8, 9)])
@pytest.mark.parametrize("near", [False, True])
def test_operators_have_their_adjoints(grid, near):
    optics = pj.Planes([20.0, 45.0], 0.5, 1.0) if near else ref.random_field((2, *grid))
    operator, x = make_model(optics, grid, (45, 32))[0], jnp.asarray(ref.random_field(grid, 1))
    fields = operator.forward(x)
    y = jnp.asarray(ref.random_field(fields.shape, 2))
    assert np.vdot(fields, y) == pytest.approx(np.vdot(x, operator.adjoint(y)), rel=1e-3)


@given(ref.shapes, st.tuples(st.integers(1, 8), st.integers(1, 8)), st.sampled_from(["reflect", "periodic"]))
def test_blur_matches_scipy_for_every_parity(shape, size, boundary):
    image, kernel = ref.random_field(shape).real, np.abs(ref.random_field(size))
    odd = np.pad(kernel / kernel.sum(), [(0, 1 - n % 2) for n in size])
    expected = ndimage.convolve(image, odd, mode="wrap" if boundary == "periodic" else "reflect")
    np.testing.assert_allclose(pj.blur(image, kernel, boundary), expected, atol=1e-5)


def test_blur_treats_colour_channels_apart():
    image = np.random.default_rng(0).random((12, 14, 3))
    np.testing.assert_allclose(pj.blur(image, ref.shake(5))[..., 1], pj.blur(image[..., 1], ref.shake(5)), atol=1e-6)


@pytest.mark.parametrize("mean", [0.05, 3.0, 11.9, 12.1, 200.0, 1e7])
def test_photon_counts_are_poisson(mean):
    counts = np.asarray(pj.poisson_noise(np.full((400, 400), mean), mean * 400**2), np.float64).round()
    levels = stats.poisson.ppf([0.01, 0.2, 0.5, 0.8, 0.99], mean)
    np.testing.assert_allclose([np.mean(counts <= k) for k in levels], stats.poisson.cdf(levels, mean), atol=4e-3)
    assert counts.var() == pytest.approx(mean, rel=0.04)


def test_noise_passes_on_the_gradients_of_its_mean_and_variance():
    flat = jnp.ones((300, 300))
    assert jax.grad(lambda a: pj.poisson_noise(a * flat, 4.5e6).mean())(1.0) == pytest.approx(1, rel=0.01)
    variance = jax.grad(lambda photons: pj.poisson_noise(flat, photons).var())(4.5e6)
    assert variance == pytest.approx(-(300**2) / 4.5e6**2, rel=0.05)
    assert jax.grad(lambda sigma: pj.gaussian_noise(flat, sigma).std())(0.1) == pytest.approx(1, rel=0.01)


def test_zernikes_follow_the_published_tables():
    noll = [(0, 0), (1, 1), (1, -1), (2, 0), (2, -2), (2, 2), (3, -1), (3, 1), (3, -3), (3, 3), (4, 0), (4, 2), (4, -2)]
    assert [zernike_orders(j) for j in range(1, 14)] == noll
    assert all(j == (n * (n + 2) + m) // 2 for j in range(40) for n, m in [zernike_orders(j, "ansi")])
    modes = np.asarray(pj.zernike((201, 201), 100, range(1, 23)))
    rho, angle = np.hypot(30, 50) / 100, np.arctan2(30, 50)
    coma = np.sqrt(8) * (3 * rho**3 - 2 * rho) * np.sin(angle)
    spherical = np.sqrt(7) * (20 * rho**6 - 30 * rho**4 + 12 * rho**2 - 1)
    np.testing.assert_allclose(modes[[6, 21], 130, 150], [coma, spherical], atol=1e-5)
    inside = modes[:, modes[0] > 0]
    np.testing.assert_allclose(inside @ inside.T / inside.shape[1], np.eye(22), atol=0.02)


def test_the_microscope_psf_is_the_airy_pattern():
    spread = np.asarray(pj.microscope_psf(1.2, 0.5, 0.05, (32, 33)))
    x = 2 * np.pi * 1.2 / 0.5 * 0.05 * np.arange(1, 16)
    np.testing.assert_allclose(spread[16, 17:32] / spread[16, 16], (2 * special.j1(x) / x) ** 2, atol=3e-3)


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda: pj.diffract(np.ones((9, 9)), (8, 8)), "larger than the detector"),
        (lambda: pj.diffract(np.ones((4, 4)), (8, 8), np.ones((5, 5))), "masks have shape"),
        (lambda: pj.diffract(np.full((4, 4), np.inf), (8, 8)), "infinite"),
        (lambda: pj.psf(np.zeros((4, 4))), "zero everywhere"),
        (lambda: pj.blur(np.ones((8, 8)), np.zeros((3, 3))), "positive sum"),
        (lambda: pj.blur(np.ones((8, 8)), np.ones((3, 3)), "zero"), "boundary"),
        (lambda: pj.microscope_psf(1.2, 532, 0.08), "one unit"),
    ],
)
def test_bad_optics_name_their_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import references as ref
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, optimize
from skimage.restoration import denoise_tv_chambolle

import phasejax as pj

TIME, NOISE = np.linspace(0, 1, 120, dtype=np.float32), np.random.default_rng(0).normal(size=(120,))
SCENE = np.kron(ref.smooth_noise((6, 6), 0.5), np.ones((4, 4)))
BLURRED = ndimage.uniform_filter(SCENE, 3, mode="wrap") + 0.02 * ref.random_field((24, 24)).real


def decay(p):
    return p["height"] * jnp.exp(-TIME * p["rate"]) + p["floor"]


def box_blur(image):
    return pj.blur(image, np.ones((3, 3)), "periodic")


@given(st.sampled_from([1e-9, 1.0, 1e9]))
def test_a_curve_in_any_unit_is_fitted_as_scipy_fits_it(unit):
    values = 5 * np.exp(-3 * TIME) + 1 + 0.02 * NOISE
    expected, spread = optimize.curve_fit(lambda t, a, b, c: a * np.exp(-b * t) + c, TIME, values)
    result = pj.solve(decay, unit * values, {"height": unit, "rate": 1.0, "floor": 0.0})
    found = np.array([result.object[name] for name in ("height", "rate", "floor")]) / [unit, 1, unit]
    assert np.all(np.abs(found - expected) < np.sqrt(np.diag(spread))) and result.consistent


def test_a_wrong_model_and_noise_are_not_consistent():
    start = {"height": 1.0, "rate": 1.0, "floor": 0.0}
    assert not pj.solve(decay, 2 + np.sin(12 * TIME) + 0.01 * NOISE, start).checks["misfit"]
    assert not pj.solve(decay, NOISE, start).checks["signal"]


@pytest.mark.parametrize("method", [None, optax.adam(0.02)])
def test_complex_unknowns_are_found_from_the_valid_pixels(method):
    truth, masks = np.exp(1j * SCENE[:12, :12]), np.exp(1j * np.angle(ref.random_field((5, 12, 12))))
    valid = ref.random_field((5, 12, 12), 1).real < 1.5
    measured = np.where(valid, ref.diffract(truth * masks, (12, 12)), 1e6)
    start = np.ones((12, 12), complex)
    result = pj.solve(lambda field: pj.diffract(field, (12, 12), masks), measured, start, valid=valid, method=method)
    assert pj.object_error(result.object, truth) < 0.02


def test_priors_regularise_and_are_obeyed():
    prior = {"image": [pj.TV(), pj.Constraint(nonnegative=True)]}
    result = pj.solve(lambda p: box_blur(p["image"]), BLURRED, {"image": 0 * BLURRED}, prior=prior)
    assert np.std(result.object["image"] - SCENE) < 0.5 * np.std(BLURRED - SCENE)
    assert result.object["image"].min() >= 0 and result.consistent


def test_the_prox_of_total_variation_matches_scikit_image():
    expected = denoise_tv_chambolle(BLURRED, 0.02, eps=1e-9, max_num_iter=3000)
    np.testing.assert_allclose(pj.TV().prox(jnp.asarray(BLURRED), 0.04), expected, atol=2e-3)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ((box_blur, BLURRED[1:], SCENE), "gives shape"),
        ((jnp.fft.fft2, BLURRED, SCENE), "complex values"),
        ((jnp.log, BLURRED, -SCENE), "NaN or infinity"),
        ((box_blur, np.nan * BLURRED, SCENE), "no measured value"),
        ((SCENE, BLURRED, SCENE), "must be a function"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        pj.solve(*arguments)


def sharpened(strength):
    return pj.deblur(BLURRED, np.ones((3, 3)), method=pj.TV(strength, 4), boundary="periodic", noise=0.02).object


def retrieved(beta):
    return pj.retrieve(ref.diffract(SCENE[:8, :8], (16, 16)), np.ones((8, 8)), method=pj.HIO(3, beta)).object.real


@pytest.mark.parametrize("function", [sharpened, retrieved])
def test_a_sweep_compiles_once_and_has_a_gradient(function, caplog):
    first = function(0.5)
    with jax.log_compiles():
        others = [function(value) for value in (0.49, np.float32(0.51), 1)]
    assert not [record for record in caplog.records if "Compiling" in record.message]
    slope = jax.grad(lambda value: jnp.sum(function(value) * first))(0.5)
    assert slope == pytest.approx(float(np.sum((others[1] - others[0]) * first) / 0.02), rel=0.05)


def test_every_stage_counts():
    def restored(*method):
        return pj.deblur(BLURRED, np.ones((3, 3)), method=method, boundary="periodic").object

    assert np.abs(restored(pj.TV(iterations=4), pj.Wiener()) - restored(pj.Wiener())).max() > 0.01


def test_a_sparse_history_holds_every_so_many_residuals_and_changes_nothing():
    pattern, support = pj.diffract(pj.sample("garments")[0, ::2, ::2], (32, 32)), np.ones((14, 14))
    every, sparse = (pj.retrieve(pattern, support, method=pj.HIO(8), history=step) for step in (True, 3))
    np.testing.assert_allclose(sparse.history, every.history[np.array([2, 2, 2, 5, 5, 5, 7, 7])], rtol=1e-4)
    np.testing.assert_allclose(sparse.object, every.object, atol=1e-4)

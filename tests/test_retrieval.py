import jax
import numpy as np
import pytest
import references as ref
from hypothesis import given
from hypothesis import strategies as st

import phasejax as pj

TRUTH = np.exp(2j * ref.smooth_noise((16, 16), 1.5))
SUPPORT, MASKS, DETECTOR = np.ones((16, 16)), ref.open_and_vortex(16), (40, 41)
SHOTS = ref.diffract(TRUTH * MASKS, DETECTOR)
PHASE_OBJECT = pj.Constraint(unit_modulus=True, phase=(0, 2))


def fit_amplitude(field, intensity):
    spectrum = np.fft.fft2(field, DETECTOR, norm="ortho")
    return np.fft.ifft2(np.sqrt(np.fft.ifftshift(intensity)) * np.exp(1j * np.angle(spectrum)), norm="ortho")


def test_the_papers_solver_matches_a_textbook_loop():
    obj = start = ref.random_field((16, 16))
    for shot in [0, 1] * 4 + [0] * 2:
        obj = fit_amplitude(obj * MASKS[shot], SHOTS[shot])[:16, :16] * MASKS[shot].conj()
    result = pj.retrieve(SHOTS, SUPPORT, MASKS, method=[pj.GS(4), pj.ER(2, shots=(0,))], initial=start)
    np.testing.assert_allclose(result.object, obj, atol=2e-3)
    misfit = np.sqrt(ref.diffract(obj * MASKS, DETECTOR)) - np.sqrt(SHOTS)
    assert result.residual == pytest.approx(np.linalg.norm(misfit) / np.sqrt(SHOTS.sum()), rel=1e-3)


def test_hio_matches_fienups_form():
    start = ref.random_field((16, 16))
    field, inside = np.pad(start, ((0, 24), (0, 25))), np.pad(SUPPORT, ((0, 24), (0, 25))) > 0
    for _ in range(4):
        field = np.where(inside, fitted := fit_amplitude(field, SHOTS[0]), field - 0.9 * fitted)
    result = pj.retrieve(SHOTS[0], SUPPORT, method=pj.HIO(4), initial=start)
    np.testing.assert_allclose(result.object, fit_amplitude(field, SHOTS[0])[:16, :16], atol=5e-3)


@pytest.mark.parametrize("method", [pj.HIO(150), pj.RAAR(150), pj.DifferenceMap(150)])
def test_every_method_lets_unmeasured_pixels_float(method):
    valid = np.asarray(pj.disc(DETECTOR, 1.5)) == 0
    result = pj.retrieve(np.where(valid, SHOTS, 1e9), SUPPORT, MASKS, valid=valid, method=[method, pj.FastER(60)])
    assert pj.object_error(result.object, TRUTH) < 0.01 and result.consistent


@given(st.sampled_from([1e-12, 1.0, 1e12]), st.sampled_from([">f4", "<f8"]), st.sampled_from("CF"))
def test_the_default_keeps_the_scale_of_any_array(scale, dtype, order):
    shots = np.array(scale * SHOTS, dtype, order=order)
    shots.flags.writeable = False
    result = pj.retrieve(shots, SUPPORT, MASKS)
    assert pj.object_error(result.object, TRUTH) < 0.01
    assert np.abs(result.object).mean() == pytest.approx(np.sqrt(scale), rel=0.01)


@pytest.mark.parametrize(
    "dtype, flag", [(np.int32, -1), (np.uint32, 2**32 - 1), (np.float32, np.nan), (np.float32, -1)]
)
def test_flagged_gaps_are_unmeasured(dtype, flag):
    shots = np.rint(1e5 * SHOTS).astype(dtype)
    shots[..., 24] = flag
    assert pj.object_error(pj.retrieve(shots, SUPPORT, MASKS).object, TRUTH) < 0.01


def test_a_masked_array_is_unmeasured_where_it_is_masked():
    hidden = np.broadcast_to(np.arange(41) == 24, SHOTS.shape)
    shots = np.ma.array(np.where(hidden, 1e3, SHOTS), mask=hidden)
    assert pj.object_error(pj.retrieve(shots, SUPPORT, MASKS, calibrate=False).object, TRUTH) < 0.01


def test_starts_of_a_named_method_add_no_steps():
    result = pj.retrieve(SHOTS, SUPPORT, MASKS, method=pj.ER(3), starts=3, history=True)
    assert result.residual == pytest.approx(float(result.history[2]), rel=1e-4) and len(result.history) == 3


def test_a_volume_is_retrieved():
    truth = np.exp(1j * ref.smooth_noise((6, 7, 8), 1))
    pattern = np.fft.fftshift(np.abs(np.fft.fftn(truth, (14, 16, 17), (0, 1, 2), norm="ortho")) ** 2)
    result = pj.retrieve(pattern, np.ones(truth.shape), constraint=PHASE_OBJECT)
    assert pj.align(result.object, truth, 3).overlap > 0.999 and result.consistent


def test_a_batch_gives_the_same_eagerly_and_under_jit():
    batch = np.stack([SHOTS, ref.diffract(TRUTH.T * MASKS, DETECTOR)])[None]

    def solve(shots):
        return pj.retrieve(shots, SUPPORT, MASKS, method=pj.RAAR(5), key=3)

    assert solve(batch).residual.shape == (1, 2)
    np.testing.assert_allclose(jax.jit(solve)(batch).object, solve(batch).object, atol=1e-3)


def test_one_shot_of_a_phase_object_is_enough_and_a_wrong_model_is_flagged():
    noisy = pj.poisson_noise(SHOTS[0], 1e7)
    result = pj.retrieve(noisy, SUPPORT, constraint=PHASE_OBJECT)
    assert pj.object_error(result.object, TRUTH, allow_twin=True) < 0.02 and result.consistent
    assert result.noise == pytest.approx(np.sqrt(40 * 41 / 4 / 1e7), rel=0.25)
    other = pj.poisson_noise(ref.diffract(TRUTH * (0.3 + ref.smooth_noise((16, 16), 2, 5)), DETECTOR), 1e7)
    assert not pj.retrieve(other, SUPPORT, constraint=PHASE_OBJECT, calibrate=False).consistent


def test_too_small_a_support_is_not_taken_for_noise():
    assert not pj.retrieve(SHOTS[0], np.ones((6, 6)), method=pj.ER(50)).consistent


def test_constraints_are_projections():
    field, inside = jax.numpy.asarray(ref.random_field((12, 12))), np.asarray(pj.disc((12, 12), 5)) > 0
    np.testing.assert_allclose(pj.Constraint(nonnegative=True).project(field, inside), inside * field.real.clip(0))
    constraint = pj.Constraint(unit_modulus=True, absorption=0.3, phase=(0.5, 2))
    once = np.asarray(constraint.project(field, inside))
    assert np.angle(once[inside]).min() >= 0.4999 and np.angle(once[inside]).max() <= 2.0001
    assert np.abs(once[inside]).min() / np.abs(once).max() == pytest.approx(0.7, abs=1e-4)
    np.testing.assert_allclose(constraint.project(once, inside), once, atol=0.02)


def test_history_and_early_stopping():
    method = pj.FastER(405, tolerance=1e-4)
    result = pj.retrieve(SHOTS, SUPPORT, MASKS, method=method, initial=TRUTH + 0.1, history=True)
    taken = np.asarray(result.history)[np.isfinite(result.history)]
    assert 10 < len(taken) < 400 and taken[-1] < taken[0] / 100
    assert taken[-1] == pytest.approx(float(result.residual), abs=1e-6)


def test_poisson_refinement_raises_the_likelihood():
    counts = np.random.default_rng(0).poisson(SHOTS * 20).astype(float)

    def surprise(method):
        obj = pj.retrieve(counts, SUPPORT, MASKS, method=method, initial=TRUTH * 20**0.5).object
        model = ref.diffract(np.asarray(obj) * MASKS, DETECTOR)
        return np.sum(model - counts * np.log(model))

    assert surprise([pj.ER(30), pj.Poisson(30)]) < surprise(pj.ER(60)) - 10


def test_the_support_is_found_behind_a_beamstop():
    truth = ref.blob()
    pattern = pj.poisson_noise(ref.diffract(truth, truth.shape), 1e7)
    result = pj.retrieve(pattern, valid=pj.disc(truth.shape, 1.5) == 0)
    assert pj.object_error(pj.align(result.object, truth).object, truth) < 0.05
    assert result.consistent and result.agreement > 0.99
    assert np.median(result.prtf) > 0.8 and np.median(result.frc) > 0.9
    assert result.support[24, 24] and result.support.sum() < 2 * (truth > 0).sum()

    nonsense = pj.retrieve(np.random.default_rng(0).exponential(size=truth.shape).astype(np.float32))
    assert nonsense.agreement < 0.9 and not nonsense.consistent
    assert np.median(nonsense.prtf) < 0.3 and nonsense.resolution == np.inf


def test_shrinkwrap_grows_a_support_to_its_target_area():
    method = pj.HIO(60, shrinkwrap=pj.Shrinkwrap(area=0.1))
    result = pj.retrieve(ref.diffract(ref.blob(), (48, 48)), pj.disc((48, 48), 3), method=method)
    assert result.support.mean() == pytest.approx(0.1, abs=0.005)


def test_holograms_at_several_distances_use_the_same_solver():
    planes = pj.Planes([15.0, 40.0, 70.0], 0.5, 1.0)
    holograms = pj.diffract(TRUTH, (32, 32), planes)
    expected = np.abs(pj.propagate(np.pad(TRUTH, 8), 40.0, 0.5, 1.0)) ** 2
    np.testing.assert_allclose(holograms[1], expected, rtol=3e-3, atol=1e-3)  # the two canvases differ
    assert pj.object_error(pj.retrieve(holograms, SUPPORT, planes).object, TRUTH) < 0.02


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ((np.zeros(DETECTOR), SUPPORT), "all zero"),
        ((np.full(DETECTOR, np.nan), SUPPORT), "no measured pixel"),
        ((np.full(DETECTOR, np.inf), SUPPORT), "infinite"),
        ((np.fft.ifftshift(SHOTS[0]), SUPPORT), "corner"),
        ((np.fft.ifftshift(SHOTS, (1, 2)), SUPPORT, MASKS), "corner"),
        ((SHOTS[0], np.ones((36, 36))), "too large for the sampling"),
        ((SHOTS[0], 0 * SUPPORT), "support is empty"),
        ((SHOTS[:1], SUPPORT, MASKS), "2 shots"),
        ((SHOTS[0] + 0j, SUPPORT), "must be real"),
        ((np.ones(5),), "rows, columns"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        pj.retrieve(*arguments)

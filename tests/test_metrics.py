import numpy as np
import pytest
import references as ref
from scipy import ndimage
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import phasejax as pj


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_scores_match_scikit_image_at_any_scale(scale):
    truth = ref.smooth_noise((40, 33), 2)
    image = truth + 0.05 * ref.random_field(truth.shape).real
    options = {"data_range": 1, "gaussian_weights": True, "use_sample_covariance": False}
    assert pj.ssim(scale * image, scale * truth) == pytest.approx(
        structural_similarity(image, truth, **options), abs=1e-4
    )
    assert pj.psnr(scale * image, scale * truth) == pytest.approx(peak_signal_noise_ratio(truth, image), abs=1e-3)


def test_ssim_is_per_image_and_at_most_one():
    flat = np.full((2, 16, 16), 200, np.uint8)
    scores = pj.ssim(flat + np.array([1e-4, -150])[:, None, None], flat)
    assert 0.999 < scores[0] <= 1 and scores[1] < 0.6
    with pytest.raises(ValueError, match="11x11"):
        pj.ssim(np.ones((8, 8)), np.ones((8, 8)))


def test_object_error_forgives_phase_and_scale_but_not_the_twin_or_nan():
    truth = ref.random_field((9, 9))
    assert pj.object_error(1e12j * truth, truth) < 1e-6
    assert pj.object_error(pj.twin(truth), truth) > 0.9
    assert pj.object_error(pj.twin(truth), truth, allow_twin=True) < 1e-6
    assert pj.object_error(truth * np.nan, truth) == pj.object_error(0 * truth, truth) == 1


@pytest.mark.parametrize("flipped", [False, True])
def test_alignment_undoes_shift_phase_and_twin(flipped):
    truth = ndimage.gaussian_filter(ref.blob(), 1.5) * np.exp(2j * ref.smooth_noise((48, 48), 4))
    moved = 1j * np.fft.ifft2(ndimage.fourier_shift(np.fft.fft2(truth), (3.25, -5.5)))
    aligned = pj.align(pj.twin(moved) if flipped else moved, truth)
    assert aligned.twin == flipped
    np.testing.assert_allclose(aligned.shift, (-3.25, 5.5), atol=0.02)
    np.testing.assert_allclose(aligned.object, truth, atol=5e-3)


def test_ring_correlation_finds_the_shared_band():
    common = ndimage.gaussian_filter(ref.random_field((64, 64)), 3, mode="wrap")
    curve = pj.fourier_ring_correlation(*(common + 0.01 * ref.random_field((64, 64), seed) for seed in (1, 2)))
    assert curve[1:6].min() > 0.99 and np.abs(curve[20:]).max() < 0.25

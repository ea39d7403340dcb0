import jax
import numpy as np
import pytest
import references as ref
from scipy import ndimage, signal
from skimage.restoration import richardson_lucy

import phasejax as pj

PSF, SPOTS = ref.airy(25, 0.14), np.zeros((128, 128))
PLACES = np.stack(np.meshgrid(*[np.arange(14, 120, 20)] * 2), -1).reshape(-1, 2)
SPOTS[*PLACES.T] = np.geomspace(300, 2e4, len(PLACES))
SCENE = ndimage.gaussian_filter(SPOTS, 0.7) + 3
FRAME, TRUTH = ref.camera(ndimage.convolve(SCENE, PSF)), 2 * SCENE + 100
PHOTO = 200 * pj.sample("photograph")[20:172, 50:202].astype(float)
BLURRED = signal.convolve(PHOTO, PSF, "valid") + 0.5 * ref.random_field((128, 128)).real


def score(image, psf=PSF, truth=TRUTH, **options):
    return float(pj.psnr(pj.deblur(image, psf, **options).object, truth))


@pytest.mark.slow
def test_fluorescence_beats_tuned_richardson_lucy_and_reports_the_camera():
    result = pj.deblur(FRAME, PSF)
    peers = (richardson_lucy(np.maximum(FRAME - 106, 0), PSF, steps, clip=False) + 106 for steps in (10, 30, 100))
    assert pj.psnr(result.object, TRUTH) > max(pj.psnr(peer, TRUTH) for peer in peers) + 3
    fitted = result.instrument
    assert fitted["sparse"] and result.consistent and fitted["width"] == 1 and not fitted["bad_pixels"].any()
    assert fitted["gain"] == pytest.approx(2, rel=0.15) and fitted["offset"] == pytest.approx(100, abs=4)
    assert result.object.min() > 103 and result.object.sum() == pytest.approx(FRAME.sum(), rel=2e-3)


def test_faint_stars_keep_their_flux():
    flux = 6 * 30 / PSF.max()
    sky = 900 + np.linspace(-40, 40, 128)
    image = np.random.default_rng(0).poisson(ndimage.convolve(flux * (SPOTS > 0), PSF) + sky)
    found = np.asarray(pj.deblur(image, PSF).object) - sky
    assert np.median([found[r - 3 : r + 4, c - 3 : c + 4].sum() for r, c in PLACES]) == pytest.approx(flux, rel=0.15)
    assert np.median(ndimage.maximum_filter(found, 3)[*PLACES.T]) > 1.5 * 6 * 30


@pytest.mark.parametrize("image, truth", [(FRAME, TRUTH), (BLURRED, PHOTO[12:-12, 12:-12])], ids=["spots", "photo"])
def test_hot_pixels_and_dead_lines_are_found(image, truth):
    spoilt, bad = image.copy(), np.zeros(image.shape, bool)
    bad[45], bad[5, 7], bad[80, 100:102] = True, True, True
    spoilt[bad], spoilt[45] = 65535, 0
    np.testing.assert_array_equal(pj.deblur(spoilt, PSF).instrument["bad_pixels"], bad)
    assert score(spoilt, truth=truth) > score(image, truth=truth) - 0.3


@pytest.mark.parametrize("method", [None, pj.Wiener(), pj.RichardsonLucy(20)])
def test_valid_nan_and_masked_arrays_mark_the_same_pixels(method):
    valid, truth = ref.random_field((128, 128), 1).real < 2, PHOTO[12:-12, 12:-12]
    spoilt = np.where(valid, BLURRED, 150)
    marked = score(spoilt, truth=truth, method=method, valid=valid)
    assert marked > score(BLURRED, truth=truth, method=method) - 0.3
    for image in (np.where(valid, spoilt, np.nan), np.ma.array(spoilt, mask=~valid)):
        assert score(image, truth=truth, method=method) == pytest.approx(marked, abs=1e-3)


def test_a_very_bright_bead_and_saturation_do_only_local_harm():
    glaring, far = PHOTO.copy(), np.s_[50:, 50:]
    glaring[15, 30] = 2e5
    clean, truth = pj.deblur(BLURRED, PSF), PHOTO[12:-12, 12:-12]
    assert not clean.instrument["sparse"]
    for image in (BLURRED + signal.convolve(glaring - PHOTO, PSF, "valid"), np.minimum(BLURRED, 165)):
        assert pj.psnr(pj.deblur(image, PSF).object[far], truth[far]) > pj.psnr(clean.object[far], truth[far]) - 0.5


def raw_beads(*places):
    points = np.zeros((90, 100))
    points[*np.transpose(places)] = 2e5
    return ref.camera(ndimage.shift(ndimage.convolve(points, PSF), (0.3, -0.4), order=5) + 2, 1)


@pytest.mark.parametrize("psf", [raw_beads((30, 61)), raw_beads((20, 20), (66, 40), (30, 78)), np.fft.ifftshift(PSF)])
def test_raw_beads_and_a_corner_origin_serve_as_they_are(psf):
    kernel = pj.prepare_psf(psf)
    middle = kernel[tuple(slice(n // 2 - 8, n // 2 + 9) for n in kernel.shape)] / kernel.sum()
    np.testing.assert_allclose(middle, PSF[4:-4, 4:-4], atol=0.03 * PSF.max())


@pytest.mark.parametrize("kernel", [PSF, ref.shake(21), np.ones((15, 15)), np.roll(np.pad(PSF, 9), 4, 0), np.eye(13)])
def test_clean_kernels_are_left_alone(kernel):
    np.testing.assert_allclose(pj.prepare_psf(kernel), kernel, rtol=1e-6)


@pytest.mark.parametrize("factor", [0.65, 1.6])
def test_a_wrong_width_is_fitted_for_an_airy_pattern_and_flagged_for_another(factor):
    result = pj.deblur(BLURRED, ref.airy(25, 0.14 / factor))
    assert result.instrument["width"] == pytest.approx(1 / factor, rel=0.1) and result.consistent
    other = ndimage.gaussian_filter(np.pad([[1.0]], 12), 1.55 * factor**2)
    assert not pj.deblur(BLURRED, other).checks["spectrum"]


@pytest.mark.slow
def test_the_default_has_a_gradient_whichever_prior_it_takes():
    def total(gain):
        return pj.deblur(gain * FRAME[:48, :48].astype(np.float32), ref.shake(5), noise=5.0).object.mean()

    assert jax.grad(total)(1.0) == pytest.approx(FRAME[:48, :48].mean(), rel=0.1)


def test_colour_is_scored_and_lit_by_image():
    picture = np.stack([PHOTO[:20, :30]] * 3, -1)
    assert pj.psnr(picture + 2, picture, 200) == pytest.approx(40, abs=1e-3)
    assert pj.ssim(picture, picture).shape == ()
    assert np.mean((pj.poisson_noise(picture, picture.sum()) - picture) ** 2 / picture) == pytest.approx(1, rel=0.15)


def through_focus(pupil, phases, seed=0):
    """On a camera whose pixels sum 3x3 samples."""
    fine = np.abs(np.fft.fftshift(np.fft.ifft2(pupil * np.exp(1j * phases), (192, 192)), (1, 2))) ** 2
    light = np.roll(fine, (5, -4), (1, 2)).reshape(-1, 64, 3, 64, 3).sum((2, 4))
    return ref.camera(3e5 * light / light[0].sum() + 3, seed)


@pytest.mark.parametrize("radius, waves", [(0.24, 0.4), (0.47, 0.2)])
@pytest.mark.slow
def test_a_bead_gives_a_strong_aberration_also_on_a_coarse_camera(radius, waves):
    pupil, modes = (
        np.asarray(pj.disc((64, 64), 64 * radius)),
        np.asarray(pj.zernike((64, 64), 64 * radius, range(4, 12))),
    )
    direction = ref.random_field(8).real
    phase, diversity = (
        np.tensordot(2 * np.pi * waves * direction / np.linalg.norm(direction), modes, 1),
        [[[0]], [[1.8]]] * modes[0],
    )
    sensed = pj.sense_wavefront(through_focus(pupil, phase + diversity), pupil, diversity, modes=range(4, 12))
    assert np.std((sensed.phase - phase)[pupil > 0]) < 0.02 * 2 * np.pi and sensed.consistent


@pytest.mark.slow
def test_a_stack_gives_the_pupils_amplitude_and_a_clean_psf(run):
    optics = (64, 64), 0.9, 0.5, 0.12
    row, column = np.indices((64, 64)) - 32
    pupil = np.asarray(pj.microscope_pupil(*optics)) * np.exp(-(row**2 + (column - 4) ** 2) / 250)
    coma = 0.5 * np.asarray(pj.zernike((64, 64), 64 * 0.9 * 0.12 / 0.5, [7])[0])
    np.save("bead.npy", through_focus(pupil, coma + np.asarray(pj.defocus_phase(*optics, [-0.8, -0.4, 0, 0.4, 0.8]))))
    line = "wavefront bead.npy --na 0.9 --wavelength 0.5 --pixel 0.12 --step 0.4 --last-mode 8 -o found.npz"
    assert "--index" in run(line)[1][0]
    assert run(f"{line} --index 1") == (0, [])
    found, psf = np.load("found.npz"), pj.psf(pupil * np.exp(1j * coma))
    assert np.corrcoef(found["amplitude"][pupil > 0], pupil[pupil > 0])[0, 1] > 0.95
    assert np.corrcoef(found["psf"].ravel(), psf.ravel())[0, 1] > 0.99

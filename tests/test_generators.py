import json
import shutil

import numpy as np
import pytest
from scipy import ndimage, signal

import phasejax as pj
from phasejax.demo import bench
from phasejax.generators.checkpoints import SHIPPED

PHOTO, CROP = pj.sample("photograph"), np.s_[31:160, 60:207]


def test_one_pattern_gives_the_vortex_shot_and_the_right_twin(coherent):
    truth = coherent.system.object(pj.sample("garments"))
    first, second = np.moveaxis(1e9 * coherent.system.shots(truth), 1, 0)
    result, generated = coherent.solve(first)
    assert pj.object_error(result.object, truth).max() < 0.02 and result.consistent.all()
    assert np.abs(result.object).mean() == pytest.approx(1e9**0.5, rel=1e-3)
    assert pj.psnr(pj.compress(generated), pj.compress(second)).mean() > 50


def test_noise_and_a_beamstop_are_borne(coherent):
    truth = coherent.system.object(pj.sample("garments")[:4])
    valid = np.asarray(pj.disc((256, 256), 2)) == 0
    result = coherent.reconstruct(valid * pj.poisson_noise(pj.diffract(truth, (256, 256)), 1e7), valid=valid)
    assert pj.object_error(result.object, truth).max() < 0.05 and result.consistent.all()


@pytest.mark.slow
def test_unfamiliar_objects_are_solved_or_flagged(coherent):
    truth = np.stack([coherent.system.object(PHOTO), pj.coherent_system(absorption=0.6).object(PHOTO)])
    result = coherent.reconstruct(pj.poisson_noise(pj.diffract(truth, (256, 256)), 1e8))
    assert pj.object_error(result.object[0], truth[0], allow_twin=True) < 0.05
    assert result.consistent.tolist() == [True, False]


def test_one_image_gives_the_vortex_shot_and_beats_total_variation(incoherent):
    clean, second = incoherent.system.shots(PHOTO)
    image = pj.gaussian_noise(clean, 0.01)
    result, generated = incoherent.solve(image)  # that the frame wraps is seen in the data
    assert pj.psnr(generated, second, 1) > 51 and result.consistent
    control = pj.deblur(image, incoherent.system.psfs[0], boundary="periodic")
    assert pj.psnr(result.object, PHOTO, 1) > pj.psnr(control.object, PHOTO, 1) + 0.5


@pytest.mark.slow
def test_a_crop_in_any_unit_scores_like_the_whole(incoherent):
    image, part = pj.gaussian_noise(pj.blur(PHOTO, incoherent.system.psfs[0]), 0.02), CROP
    whole, crop = incoherent.reconstruct(image).object[part], incoherent.reconstruct(4e4 * image[part]).object / 4e4
    assert pj.psnr(crop, PHOTO[part], 1) > pj.psnr(whole, PHOTO[part], 1) - 0.5


@pytest.mark.slow
def test_a_frame_from_other_optics_is_refused_or_doubted(coherent, incoherent):
    with pytest.raises(ValueError, match=r"\(256, 256\) detector"):
        coherent.second_shot(np.ones((128, 128)))
    with pytest.raises(ValueError, match="takes no psf, only support"):
        coherent.second_shot(np.ones((256, 256)), psf=np.ones((3, 3)))
    with pytest.raises(ValueError, match="knows phase objects"):
        coherent.reconstruct(np.ones((256, 256)), constraint=pj.Constraint(nonnegative=True))
    for scene in (PHOTO, ndimage.uniform_filter(PHOTO, 2), ndimage.gaussian_filter(PHOTO, 3)):
        assert not incoherent.reconstruct(4e4 * pj.gaussian_noise(scene, 0.003)[CROP]).consistent


@pytest.mark.slow
def test_any_psf_in_any_unit_with_bad_pixels(incoherent):
    kernel = ndimage.gaussian_filter(np.eye(11)[:, ::-1] + np.eye(11) * (np.arange(11) > 5), 0.6)
    truth = 900 * PHOTO[CROP] + 100
    image = signal.fftconvolve(900 * PHOTO + 100, kernel / kernel.sum(), "same")[CROP]
    image += np.random.default_rng(0).normal(0, 9, image.shape)
    image[40, 50], image[70, 20:30] = 4095, np.nan
    result, shot = incoherent.solve(image, psf=kernel)
    assert pj.psnr(result.object, truth) > pj.psnr(pj.deblur(image, kernel).object, truth) + 0.7
    assert result.consistent and result.instrument["bad_pixels"][40, 50]
    np.testing.assert_allclose(shot, result.object, rtol=1e-4)  # a lone PSF says nothing of a pupil


@pytest.mark.slow
def test_a_pupil_gives_its_vortex_shot(incoherent):
    pupil = pj.disc((64, 64), 9) * np.exp(0.7j * pj.zernike((64, 64), 9, [6])[0])
    spreads = np.abs(np.fft.fftshift(np.fft.ifft2([pupil, pupil * pj.vortex((64, 64))]), (1, 2))) ** 2
    first, second = (signal.fftconvolve(PHOTO, spread[1:, 1:] / spread.sum(), "same")[CROP] for spread in spreads)
    shot = incoherent.second_shot(pj.gaussian_noise(first, 0.01), pupil=pupil)
    assert pj.psnr(shot[16:-16, 16:-16], second[16:-16, 16:-16], 1) > 47


@pytest.mark.slow
def test_filaments_gain_and_the_background_stays_flat(incoherent):
    rng, (row, column) = np.random.default_rng(0), np.indices((160, 160))
    arcs = [np.hypot(row - y, column - x) - radius for y, x, radius in ((-90, 40, 170), (70, 300, 220), (250, 0, 180))]
    scene = 4 + sum(120 * np.exp(-(arc**2)) for arc in arcs)
    psf = np.asarray(pj.microscope_psf(1.2, 0.52, 0.065, (33, 33)))
    image = 2 * rng.poisson(signal.fftconvolve(scene, psf, "valid")) + rng.normal(100, 3, (128, 128))
    truth = 2 * scene[16:-16, 16:-16] + 100
    plain, learned = pj.deblur(image, psf).object, incoherent.reconstruct(image, psf=psf).object
    flat = ndimage.binary_erosion(truth < 108.1, iterations=3)
    assert pj.psnr(learned, truth) > pj.psnr(plain, truth) + 1 and learned[flat].std() < 1.05 * plain[flat].std()


@pytest.mark.slow
def test_the_learned_prior_serves_any_model(incoherent):
    truth, rng = 50 * PHOTO[60:124, 90:154], np.random.default_rng(0)
    measured, valid = truth + rng.normal(0, 2, truth.shape), rng.random(truth.shape) < 0.6
    learned, plain = (
        pj.psnr(pj.solve(lambda x: x, measured, np.full_like(truth, 25), prior=prior, valid=valid).object, truth)
        for prior in (incoherent.prior, pj.TV())
    )
    assert learned > plain


@pytest.mark.parametrize("absorption", [0, 0.5])
@pytest.mark.slow
def test_any_bench_gives_the_object_and_the_vortex_shot_on_its_detector(coherent, absorption):
    garments = pj.sample("garments")
    frames, support, _, truth = bench.record(garments[1], 3, 128, 22.3, darkening=absorption * garments[4])
    constraint = pj.Constraint(unit_modulus=True, absorption=absorption)
    result, shot = coherent.solve(frames[0], support=np.pad(support, ((0, 6), (4, 0))), constraint=constraint)
    assert bench.field_error(result.object[:-6, 4:], truth, twin=True)[0] < 0.08 and result.consistent
    assert shot.shape == (128, 128) and shot.sum() == pytest.approx(frames[0].sum(), rel=0.03)
    # A vortex's pattern is dark in its middle, and its centroid lies where the measured one's does.
    middle = ndimage.center_of_mass(np.asarray(shot))
    np.testing.assert_allclose(middle, ndimage.center_of_mass(frames[0]), atol=0.4)
    assert shot[*np.rint(middle).astype(int)] < 0.5 * shot.max()


@pytest.mark.parametrize("damage", ["cut", "flip", "manifest", "version", "missing"])
def test_a_damaged_checkpoint_names_the_cause(damage, tmp_path):
    folder = shutil.copytree(SHIPPED / "coherent", tmp_path / "copy")
    largest = max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    data, manifest = bytearray(largest.read_bytes()), folder / "generator.json"
    if damage == "cut":
        largest.write_bytes(data[:1000])
    elif damage == "flip":
        data[len(data) // 2] ^= 0xFF
        largest.write_bytes(data)
    elif damage == "manifest":
        manifest.write_text("{")
    elif damage == "version":
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    else:
        manifest.unlink()
    with pytest.raises(
        ValueError, match={"version": "format version 99", "missing": "not a generator"}.get(damage, "damaged")
    ):
        pj.load_generator(folder)

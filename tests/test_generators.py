import json
import shutil

import numpy as np
import pytest

import phasejax as pj
from phasejax.generators.checkpoints import SHIPPED

PHOTO = pj.sample("photograph")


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


def test_a_crop_in_any_unit_scores_like_the_whole(incoherent):
    image, part = pj.gaussian_noise(pj.blur(PHOTO, incoherent.system.psfs[0]), 0.02), np.s_[31:160, 60:207]
    whole, crop = incoherent.reconstruct(image).object[part], incoherent.reconstruct(4e4 * image[part]).object / 4e4
    assert pj.psnr(crop, PHOTO[part], 1) > pj.psnr(whole, PHOTO[part], 1) - 0.5


def test_a_frame_from_other_optics_is_refused(coherent):
    with pytest.raises(ValueError, match=r"\(256, 256\) detector"):
        coherent.second_shot(np.ones((128, 128)))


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

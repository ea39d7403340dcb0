import gzip
import io
import shutil
import struct
from dataclasses import replace

import jax
import numpy as np
import pytest
import references as ref
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import phasejax as pj
from phasejax.generators import checkpoints, training
from phasejax.generators.synthesis.draws import Draws
from phasejax.generators.synthesis.exposures import expose
from phasejax.generators.synthesis.patterns import on_any_bench

IMAGES = np.stack([ref.smooth_noise((16, 16), 1.5, seed) for seed in range(24)])
BLUR = pj.incoherent_system(pupil=pj.disc((16, 16), 3), shape=(16, 16))
FAR_FIELD = pj.coherent_system(pj.disc((12, 12), 6), (32, 32), ref.random_field((2, 12, 12)), absorption=0.2)


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    recipe = pj.Recipe(width=6, stages=2, epochs=3, passes=2, batch=4, noise=(0.03, 0.03))
    steps = {}  # compile the step once for the three runs
    make_step = training.make_step
    monkeypatch.setattr(training, "make_step", lambda optimiser: steps.setdefault("step", make_step(optimiser)))
    whole = pj.train(IMAGES, BLUR, tmp_path / "whole", recipe, progress=False)

    killed = tmp_path / "runs [2027]" / "killed"

    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "save_generator", die)
        pj.train(IMAGES, BLUR, killed, recipe, progress=False)
    pj.train(IMAGES, BLUR, killed, recipe, progress=False)
    shutil.rmtree(killed / "resume")
    with monkeypatch.context() as patch:  # a finished run is left as it is
        patch.setattr(training, "save_generator", die)
        pj.train(IMAGES, BLUR, killed, recipe, progress=False)
    resumed = pj.load_generator(killed)
    jax.tree.map(np.testing.assert_array_equal, resumed.params, whole.params)
    history = resumed.training["history"]
    assert len(history) == 3 and history[-1]["loss"] < history[0]["loss"] and history[-1]["psnr"] > 30
    rounded = replace(BLUR, psfs=BLUR.psfs * (1 + 3e-7))  # as another machine would compute them
    assert pj.train(IMAGES, rounded, tmp_path / "whole", recipe, progress=False).training == whole.training
    with pytest.raises(ValueError, match="different optics"):
        pj.train(IMAGES, replace(BLUR, psfs=BLUR.psfs[::-1]), tmp_path / "whole", recipe, progress=False)
    with pytest.raises(ValueError, match="different data"):
        pj.train(IMAGES[::-1], BLUR, tmp_path / "whole", recipe, progress=False)


def test_a_folder_with_a_shipped_generators_name_is_not_passed_over(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(checkpoints.SHIPPED / "incoherent", "coherent")
    with pytest.raises(ValueError, match='"shipped:coherent" or "./coherent"'):
        pj.load_generator("coherent")
    assert [pj.load_generator(name).system.kind for name in ("shipped:coherent", "./coherent")] == [
        "coherent",
        "incoherent",
    ]


@pytest.mark.slow
def test_the_coherent_generator_adapts_to_other_optics(coherent, tmp_path):
    recipe = pj.Recipe(epochs=2, batch=4, learning_rate=1e-3)
    pj.train(IMAGES, FAR_FIELD, tmp_path, recipe, start=coherent, progress=False)
    generator, truth = pj.load_generator(tmp_path), FAR_FIELD.object(ref.smooth_noise((16, 16), 1.5, 99))
    first, last = generator.training["history"]
    assert last["training_loss"] < first["training_loss"]
    result, shots = generator.solve(pj.diffract(truth, (32, 32)))
    assert result.residual < 0.01
    np.testing.assert_allclose(shots, FAR_FIELD.shots(result.object)[1:], atol=1e-3)


@pytest.mark.parametrize("system", [BLUR, FAR_FIELD], ids=["incoherent", "coherent"])
@settings(max_examples=40)
@given(seed=st.integers(0, 2**31 - 1))
@pytest.mark.slow
def test_any_optics_pose_a_problem_that_their_truth_solves(system, seed):
    misfit, noise = synthesised(system, IMAGES[seed % 24], IMAGES[seed % 23], jax.random.key(seed))
    assert misfit < noise


@jax.jit
def synthesised(system, image, other, key):
    """The truth's misfit, and what noise and the solver's flawed knowledge may account for."""
    if system.kind == "coherent":
        truth, _, problem = on_any_bench(Draws(key), [image, other], (1e8, 1e9))
        return problem.residual(truth), 0.06
    shot = expose(Draws(key), replace(system, shape=(64, 64)), image, (0.01, 0.05), general=True)
    clean = pj.blur(shot.truth, shot.psf, "periodic")
    return ((shot.frame - clean) / (shot.camera.deviation(clean) + 0.01 * clean)).std(), 1.3


@pytest.mark.parametrize("system", [BLUR, FAR_FIELD], ids=["incoherent", "coherent"])
@pytest.mark.slow
def test_training_for_any_optics_takes_several_sources(system, tmp_path):
    for name, images in (("a.npy", IMAGES[:8]), ("b.npy", IMAGES[8:12, :9])):
        np.save(tmp_path / name, images)
    recipe = pj.Recipe(width=3, stages=2, general=True, epochs=1, passes=2, batch=2)
    trained = pj.train([tmp_path / "a.npy", tmp_path / "b.npy"], system, tmp_path / "run", recipe, progress=False)
    last = trained.params.get("finisher", trained.params)["Dense_5"]["kernel"]  # which starts at zero
    assert np.abs(last).max() > 0 and 0 < trained.training["history"][0]["loss"] < 2


def test_several_sources_are_drawn_equally_often_and_never_from_the_held_out():
    held, kept = training._split([100, 20], pj.Recipe())
    assert np.sum(kept < 100) == np.sum(kept >= 100) == 85 and np.sum(held < 100) == np.sum(held >= 100) == 3
    assert not set(held) & set(kept)


def test_the_papers_unet_has_its_layers():
    generator, _ = training.untrained(BLUR, pj.Recipe(architecture="unet", width=2))
    kernels = [generator.params[f"Conv_{n}"]["kernel"].shape for n in range(18)]
    assert [k[0] for k in kernels] == [3] * 10 + [2] * 8
    assert [k[3] for k in kernels[::2]] == [2, 4, 8, 16, 32, 16, 8, 4, 2]
    assert [k[2] for k in kernels[10::2]] == [32, 16, 8, 4]  # each decoder stage takes its skip too


@pytest.mark.slow
def test_the_papers_unet_learns_from_measured_pairs(tmp_path):
    system = pj.coherent_system(np.ones((6, 6)), (16, 16))
    shots = np.asarray(500 * system.shots(system.object(IMAGES)))
    for side in (0, 1):
        (tmp_path / str(side)).mkdir()
        for number, pair in enumerate(shots):
            np.save(tmp_path / str(side) / f"{number}.npy", pair[side])
    pairs, recipe = (
        pj.Pairs(tmp_path / "0", tmp_path / "1"),
        pj.Recipe(architecture="unet", width=4, epochs=2, passes=20),
    )
    generator = pj.train(pairs, system, tmp_path / "run", recipe, progress=False)
    result, generated = generator.solve(shots[0, 0])
    assert pj.ssim(pj.compress(generated), pj.compress(shots[0, 1])) > 0.5
    misfit = np.sqrt(pj.diffract(result.object, (16, 16))) - np.sqrt(shots[0, 0])
    assert result.residual == pytest.approx(np.linalg.norm(misfit) / np.sqrt(shots[0, 0].sum()), abs=1e-4)
    (tmp_path / "1" / "3.npy").unlink()
    with pytest.raises(ValueError, match="no partner"):
        pj.train(pairs, system, tmp_path / "other", recipe)


def test_idx_files_and_folders_are_sources(tmp_path):
    stored = np.rint(255 * IMAGES).astype(np.uint8)
    (tmp_path / "a-idx3-ubyte.gz").write_bytes(
        gzip.compress(struct.pack(">4I", 0x803, *stored.shape) + stored.tobytes())
    )
    np.testing.assert_allclose(pj.load_images(tmp_path / "a-idx3-ubyte.gz", limit=5), stored[:5] / 255, atol=1e-6)
    (tmp_path / "folder").mkdir()
    Image.fromarray(stored[0]).convert("RGB").save(tmp_path / "folder" / "2.PNG")
    Image.new("L", (30, 20), 51).save(tmp_path / "folder" / "10.bmp")
    expected = np.stack([stored[0] / 255, np.full((16, 16), 0.2)])
    np.testing.assert_allclose(pj.load_images(tmp_path / "folder", (16, 16)), expected, atol=1e-5)


def test_tensorflow_datasets_are_read_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    tfds = pytest.importorskip("tensorflow_datasets")

    class Swatches(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict({"image": tfds.features.Image(shape=(8, 8, 1))})
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for level in (0, 51, 255):
                Image.new("L", (8, 8), level).save(png := io.BytesIO(), "PNG")
                yield level, {"image": io.BytesIO(png.getvalue())}

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    Swatches(file_format="array_record").download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    np.testing.assert_allclose(np.sort(pj.load_images("tfds:swatches").mean((1, 2))), [0, 0.2, 1], atol=1e-6)

"""Generators and training folders of format version 1."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import phasejax as pj

RELEASED = Path(__file__).parent / "version-1"
KINDS = "coherent", "incoherent"


@pytest.mark.parametrize("kind", KINDS)
def test_a_released_generator_gives_the_same_shots(kind):
    generator, stored = pj.load_generator(RELEASED / kind), np.load(RELEASED / "shots.npz")
    expected, tolerance = stored[f"{kind}_object"], 1e-4
    result, shot = generator.solve(stored[f"{kind}_y1"])
    np.testing.assert_allclose(result.object, expected, atol=tolerance)
    np.testing.assert_allclose(shot, stored[f"{kind}_shot"], atol=tolerance * stored[f"{kind}_shot"].max())
    silent = replace(
        generator, params=generator.params | {"Dense_5": {"kernel": 0 * generator.params["Dense_5"]["kernel"]}}
    )
    assert np.abs(silent.reconstruct(stored[f"{kind}_y1"]).object - expected).max() > 10 * tolerance


def test_a_released_generator_refuses_another_psf():
    with pytest.raises(ValueError, match="one stage takes no psf"):
        pj.load_generator(RELEASED / "incoherent").reconstruct(np.eye(16), psf=np.ones((3, 3)))


@pytest.mark.slow
def test_a_released_run_goes_on(tmp_path):
    folder = shutil.copytree(RELEASED / "incoherent", tmp_path / "run")
    images = np.load(RELEASED / "shots.npz")["images"]
    earlier, recipe = pj.load_generator(folder), pj.Recipe(width=3, epochs=2, passes=8, batch=4, learning_rate=0.03)
    pj.train(images, earlier.system, folder, recipe, progress=False)
    first, last = pj.load_generator(folder).training["history"]
    assert first["psnr"] == earlier.training["history"][0]["psnr"] and last["loss"] < first["loss"]

import subprocess
import sys

import numpy as np
import pytest
import references as ref
import tifffile
from PIL import Image

import phasejax as pj

TRUTH = np.exp(2j * ref.smooth_noise((16, 16), 1.5))
TWO_SHOTS = "--support 16 --mask open --mask vortex"


def test_help_and_import_load_no_jax():
    code = "import sys, phasejax.cli; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_simulated_shots_are_retrieved(run, tmp_path):
    np.save("object.npy", TRUTH)
    assert run(f"simulate object.npy --detector 40 {TWO_SHOTS} --photons 1e8 -o shots.tif") == (0, [])
    assert run(f"retrieve shots.tif {TWO_SHOTS} -o found.cxi") == (0, [])
    assert pj.object_error(pj.read("found.cxi", "entry_1/data_1/data"), TRUTH) < 0.02
    assert (tmp_path / "found.figure.png").exists()

    first, second = pj.read("shots.tif")
    tifffile.imwrite("0.tif", first)
    tifffile.imwrite("1.tif", second.T)  # one file per shot, the second from another object
    code, errors = run(f"retrieve 0.tif 1.tif {TWO_SHOTS} --no-calibrate -o wrong.npz")
    assert code == 0 and "NOT CONSISTENT" in errors[0] and "Failed misfit" in errors[0]


def test_raw_exposures_become_an_object_with_its_pixel_size(run):
    flat = 0.5 + ref.smooth_noise((40, 40), 2, 3)
    light = ref.diffract(TRUTH * ref.open_and_vortex(16), (40, 40))[:, None] * flat * [[[20]], [[2000]]]
    np.save("raw.npy", np.minimum(light, 4000).reshape(4, 40, 40) ** (1 / 2.2))
    np.save("flat.npy", flat ** (1 / 2.2))
    camera = "--gamma 2.2 --flat flat.npy --saturation 43 --exposure 1 --exposure 100"
    geometry = "--wavelength 0.5 --detector-distance 8000 --pixel 10 --unwrap"
    assert run(f"retrieve raw.npy {TWO_SHOTS} {camera} {geometry} -o found.npz") == (0, [])
    found = np.load("found.npz")
    assert pj.object_error(pj.read("found.npz", "object"), TRUTH) < 0.01 and found["checks/misfit"]
    assert found["pixel_size"] == pytest.approx(10) and np.std(found["phase"] - np.angle(TRUTH)) < 0.01


def test_a_generator_gives_the_object_and_the_second_shot(run, coherent):
    Image.fromarray(np.rint(255 * pj.sample("garments")[2]).astype(np.uint8)).save("garment.png")
    assert run("simulate garment.png -o pattern.npz --no-figure") == (0, [])
    assert run("retrieve pattern.npz --generator coherent -o found.npz") == (0, [])
    found, truth = np.load("found.npz"), coherent.system.object(pj.sample("garments")[2])
    assert pj.object_error(found["object"], truth) < 0.02
    assert pj.ssim(pj.compress(found["second_shot"]), pj.compress(coherent.system.shots(truth)[1])) > 0.98


@pytest.mark.parametrize("output", ["found.npz", "found.tif", "found.cxi"])
def test_bad_frames_of_a_stack_do_not_lose_the_rest(run, output):
    stack = np.tile(ref.diffract(TRUTH * ref.open_and_vortex(16), (40, 40)), (5, 1, 1, 1)).astype(np.float32)
    stack[0], stack[3, 1, 4, 4] = 0, np.inf
    np.save("stack.npy", stack)
    code, errors = run(f"retrieve stack.npy {TWO_SHOTS} -o {output}")
    assert code == 3 and len(errors) == 2 and "frame 0" in errors[0] and "frame 3" in errors[1]
    found = pj.load(output).result.object
    assert (pj.object_error(found, TRUTH) < 0.01).tolist() == [False, True, True, False, True]


@pytest.mark.parametrize("command", ["retrieve", "deblur --na 1 --wavelength 0.5 --pixel 0.2"])
@pytest.mark.parametrize("fault", ["empty", "cut off", "no such file", "no 2-D frame", "all zero"])
def test_a_bad_file_gets_one_line_and_no_output(run, tmp_path, command, fault):
    path = tmp_path / "bad.tif"
    if fault != "no such file":
        tifffile.imwrite(path, np.zeros((1, 64) if fault == "no 2-D frame" else (64, 64), np.uint16))
        path.write_bytes(path.read_bytes()[: {"empty": 0, "cut off": 2000}.get(fault)])
    code, errors = run(f"{command} bad.tif -o out.npz")
    assert code == 1 and len(errors) == 1 and "bad.tif" in errors[0] and fault in errors[0]
    assert set(tmp_path.iterdir()) <= {path}


def test_inputs_are_never_overwritten(run):
    for name in ("image.tif", "psf.tif"):
        tifffile.imwrite(name, np.eye(9))
    for name in ("image.tif", "psf.tif"):
        code, errors = run(f"deblur image.tif --psf psf.tif -o {name} --overwrite")
        assert code == 1 and "is an input" in errors[0]
        np.testing.assert_array_equal(pj.read(name), np.eye(9))


def test_a_folder_of_colour_pictures_is_deblurred_into_a_folder(run, tmp_path):
    truth = 255 * pj.sample("photograph")[40:104, 90:160, None] * np.array([1, 0.8, 0.5], np.float32)
    blurred = np.rint(pj.blur(truth, ref.shake())).astype(np.uint8)
    (tmp_path / "in").mkdir()
    Image.fromarray(blurred).save("in/a.png")
    (tmp_path / "in" / "b.png").write_text("not a picture")
    np.save("psf.npy", ref.shake())
    code, errors = run("deblur in --psf psf.npy -o out")
    assert code == 3 and "b.png" in errors[-1]
    assert np.std(pj.read("out/a.tif") - truth) < np.std(blurred - truth) / 2

"""Every snippet and example runs, on small files."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import references as ref
import tifffile
from PIL import Image

import phasejax as pj
from benchmarks import simulations as sim

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))
NUMBER = r"-?\d+(?:\.\d+)?"
BRIEFLY = " --epochs 1 --passes 1 --batch 2 --limit 4"


def snippets(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


def commands(page):
    return re.findall(r"^phasejax (.*)", snippets(page, "sh").replace("\\\n", ""), re.MULTILINE)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def files():
    """The inputs that the manual's commands name."""
    scenes = pj.sample("photograph").reshape(4, 64, 256)[..., 100:164]
    optics = (64, 64), 1.2, 0.532, 0.08
    pupil = np.asarray(pj.microscope_pupil(*optics))
    psfs = np.asarray(pj.psf(pupil * np.exp(1j * pj.defocus_phase(*optics, [0, 0.5], 1.33))))
    pair = np.asarray(pj.gaussian_noise(pj.blur(scenes[1], psfs), 0.005))
    obj = pj.disc((32, 32), 4) + pj.disc((32, 32), 2, (14, 19))
    raw = np.asarray(pj.diffract(obj, (320, 320)))
    system = pj.coherent_system()
    shots = np.asarray(system.shots(system.object(pj.sample("garments")[:4])))
    pinhole = pj.disc((20, 20), 10, (9.5, 9.5)) * np.exp(2j * ref.smooth_noise((20, 20), 2))
    bench = ref.diffract(np.asarray(pinhole) * ref.open_and_vortex(20), (48, 48))
    stored = {
        "ring_raw pattern": np.rint(5e4 * raw / raw.max()).astype(np.uint16),
        "sample": np.asarray(pj.diffract(pj.disc((50, 50), 25, (24.5, 24.5)), (128, 128))),
        "open": bench[0],
        "vortex": bench[1],
        "image blurred a": pair[0],
        "hologram": np.abs(1 + pj.propagate(-0.5 * pj.disc((48, 48), 3), 250.0, 0.5, 2.0)) ** 2,
        "background": np.ones((48, 48)),
        "b": pair[1],
        "stack": pair,
        "psf a-psf": psfs[0],
        "b-psf": psfs[1],
    }
    positions, lamps = 8 + sim.raster(6, 4.0, 0), 0.4 * np.indices((5, 5)).reshape(2, -1).T - 0.8
    stored["scan"] = sim.scan(sim.texture((80, 80), 0), sim.beam((32, 32), 3), positions, 1e6)
    stored["tilted"] = sim.microscope(sim.texture((192, 192), 0), 32, lamps, 0.3, 1e4)
    np.savetxt("positions.csv", 0.1 * positions, delimiter=",")
    np.savetxt("lamps.csv", 8 * lamps, delimiter=",")
    for names, array in stored.items():
        for name in names.split():
            tifffile.imwrite(f"{name}.tif", array)
    bead = pj.stack_psf(1.2, 0.52, (0.25, 0.08, 0.08), 1.33, (8, 24, 24))
    for name, photons in (("bead", 3e5 * bead + 2), ("cell", 1e4 * (bead + np.roll(bead, 5, 2)) + 2)):
        scale = {"resolution": (12.5, 12.5), "metadata": {"axes": "ZYX", "spacing": 0.25, "unit": "um"}}
        tifffile.imwrite(f"{name}.tif", ref.camera(photons).astype(np.uint16), imagej=True, **scale)
    folders = {"images": scenes, "photos": scenes, "folder": pair}
    for folder, arrays in (folders | {"first": shots[:, 0], "second": shots[:, 1]}).items():
        Path(folder).mkdir(parents=True, exist_ok=True)
        for number, array in enumerate(arrays):
            np.save(f"{folder}/{number}.npy", array)
    np.save("pupil.npy", pj.disc((256, 256), 40))
    np.save("defocus.npy", np.exp(3j * pj.zernike((50, 50), 25, [4])[0]))
    garments = np.rint(255 * pj.sample("garments")).astype(np.uint8)
    Image.fromarray(garments[0]).save("garment.png")


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page, "python")], ids=lambda page: page.name)
@pytest.mark.slow
def test_snippets_print_what_their_comments_show(page, capsys):
    """Numbers may differ by one in their last digit, or by 3%: another machine rounds and searches a little apart."""
    code = snippets(page, "python")
    exec(code, {})
    shown = re.findall(r"^print\(.*  # (.*)", code, re.MULTILINE)
    for printed, promised in zip(capsys.readouterr().out.splitlines(), shown, strict=True):
        assert re.sub(NUMBER, "", printed) == re.sub(NUMBER, "", promised), printed
        for ours, theirs in zip(re.findall(NUMBER, printed), re.findall(NUMBER, promised), strict=True):
            digit = 10.0 ** -len(theirs.partition(".")[2])
            assert float(ours) == pytest.approx(float(theirs), rel=0.03, abs=1.01 * digit), printed


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
@pytest.mark.slow
def test_commands_write_finite_results(page, files, run):
    for line in commands(page):
        output, trains = Path(re.search(r"-o (\S+)", line)[1]), line.startswith("train")
        shutil.rmtree(output, ignore_errors=True)  # the lines are alternatives, and reuse their names
        code, errors = run(line + (BRIEFLY + " --width 2" * ("unet" in line) if trains else " --overwrite"))
        assert code == 0, (line, errors)
        if trains:
            assert np.isfinite(pj.load_generator(output).training["history"][0]["loss"])
        else:
            path = next(output.glob("*.tif")) if output.is_dir() else output
            assert np.ptp(np.abs(pj.read(path))) > 0


@pytest.mark.parametrize("line", ["coherent.py", "incoherent.py", "design_mask.py --steps 4 --size 12 --budgets 10"])
@pytest.mark.slow
def test_examples_draw_their_figures(line, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", line.split())
    runpy.run_path(str(ROOT / "examples" / sys.argv[0]))
    assert Path(sys.argv[0]).with_suffix(".png").exists() and "nan" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kind", "score", "low", "high"), [("coherent", r"error (\S+),", 0, 0.5), ("incoherent", r"(\S+) dB", 20, 60)]
)
@pytest.mark.slow
def test_the_own_optics_example_trains_and_scores(kind, score, low, high, monkeypatch, capsys):
    images = pj.sample("garments")[:4] if kind == "coherent" else pj.sample("photograph").reshape(2, 128, 256)
    np.save("images.npy", images)
    monkeypatch.setattr(sys, "argv", ["own_optics.py", kind, "images.npy", "images.npy", "run", "--passes", "1"])
    runpy.run_path(str(ROOT / "examples" / "own_optics.py"))
    scores = [float(value) for value in re.findall(score, capsys.readouterr().out)]
    assert len(scores) == 2 and all(low < value < high for value in scores)


@pytest.mark.parametrize(
    ("name", "score", "low", "high"),
    [
        ("bench", r"error (\S+),", 0, 0.06),
        ("depth_of_field", r"learned dB: (\S+)", 22, 40),
        ("spots", r"ity (\S+);", 0.99, 1),
    ],
)
@pytest.mark.slow
def test_the_examples_of_optical_systems_reach_their_scores(name, score, low, high, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert low < float(re.search(score, capsys.readouterr().out)[1]) <= high and Path(f"{name}.png").exists()


def test_the_api_reference_holds_every_public_name():
    assert set(pj.__all__) <= set(re.findall(r"^::: .*\.(\w+)$", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE))

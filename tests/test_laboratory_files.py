"""Files as laboratories save them, through the commands."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import pytest
import references as ref
import tifffile
from astropy.io import fits
from PIL import Image
from scipy.io import savemat

import phasejax as pj
from phasejax.io.frames import read_shown
from phasejax.io.reading import in_order

BASE = (8 * np.arange(24)[:, None] + np.arange(32)).astype(np.uint8)
STACK = np.stack([BASE + k for k in range(10)])
COLOUR = np.stack([BASE, BASE // 2, BASE // 3], -1)
AS_IT_IS = "--psf point.npy --method wiener --boundary periodic --noise 0"
TRUTH = np.exp(2j * ref.smooth_noise((16, 16), 1.5))
SHOTS, OPTICS = ref.diffract(TRUTH * ref.open_and_vortex(16), (40, 40)), "--support 16 --mask open --mask vortex"


@pytest.fixture(autouse=True)
def point(run):
    np.save("point.npy", np.pad([[1.0]], 1))


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(BASE)).save(path, exif=exif)


def masked(path):
    with h5py.File(path, "w") as file:
        detector = file.create_group("entry_1/instrument_1/detector_1")
        file["cxi_version"], detector["data"], detector["mask"] = 160, BASE, np.where(BASE % 50 == 0, 4, 0x1000)
        file["entry_1/data_1/data"] = h5py.SoftLink(detector["data"].name)


def nexus(path):
    with h5py.File(path, "w") as file:
        file["real/plot/counts"], file["real/plot/errors"], file["scan"] = BASE, BASE // 9, h5py.SoftLink("/real")
        file.attrs["default"], file["real"].attrs["default"], file["real/plot"].attrs["signal"] = (
            "scan",
            "plot",
            "counts",
        )


def master(path):
    with h5py.File(path, "w") as file:
        file["entry/instrument/detector/flatfield"] = np.ones(BASE.shape)
        for number, frames in enumerate((STACK[:4], STACK[4:]), 1):
            file[f"entry/data/data_00000{number}"] = h5py.ExternalLink(f"run_{number}.h5", "data")
            with h5py.File(f"run_{number}.h5", "w") as run:
                run["data"] = frames


SHOWN = {
    "frames.mat": (lambda p: savemat(p, {"frames": np.moveaxis(STACK, 0, -1)}), STACK),
    "palette.tif": (
        lambda p: tifffile.imwrite(p, 255 - BASE, colormap=np.tile(257 * np.arange(256, dtype="u2")[::-1], (3, 1))),
        BASE,
    ),
    "white.tif": (lambda p: tifffile.imwrite(p, 255 - BASE, photometric="miniswhite"), BASE),
    "alpha.tif": (lambda p: Image.fromarray(BASE).convert("LA").save(p), BASE),
    "planar.tif": (
        lambda p: tifffile.imwrite(p, np.moveaxis(COLOUR, -1, 0), photometric="rgb", planarconfig="separate"),
        COLOUR,
    ),
    "deep.png": (lambda p: Path(p).write_bytes(imagecodecs.png_encode(COLOUR * np.uint16(19))), COLOUR * np.uint16(19)),
    "turned.png": (turned, BASE),
    "masked.cxi": (masked, np.where(BASE % 50 == 0, np.nan, BASE)),
    "scan.nxs": (nexus, BASE),
    "master.h5": (master, STACK),
}


@pytest.mark.parametrize("name", SHOWN)
def test_commands_see_what_a_file_shows(name):
    write, expected = SHOWN[name]
    write(name)
    np.testing.assert_array_equal(read_shown(name), expected)


def test_missing_data_are_named(run):
    master("master.h5")
    layout = h5py.VirtualLayout(BASE.shape, BASE.dtype)
    layout[:] = h5py.VirtualSource("run_2.h5", "data", (6, 24, 32))[0]
    with h5py.File("virtual.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    np.testing.assert_array_equal(pj.read("virtual.h5"), STACK[4])
    Path("run_2.h5").unlink()
    for name in ("master.h5", "virtual.h5"):
        code, [error] = run(f"deblur {name} {AS_IT_IS} -o out.npz")
        assert code == 1 and "run_2.h5, which is missing" in error


def test_imagej_and_ome_keep_their_axes_and_scale(run):
    notes = {"axes": "TCYX", "unit": "um", "finterval": 2.0, "Info": "my notes"}
    tifffile.imwrite("a.tif", STACK.reshape(5, 2, 24, 32), imagej=True, resolution=(12.5, 12.5), metadata=notes)
    notes = {
        "axes": "CZYX",
        "PhysicalSizeX": 0.065,
        "PhysicalSizeY": 0.065,
        "PhysicalSizeZ": 0.2,
        "Channel": {"Name": ["a<b", "c"]},
    }
    tifffile.imwrite("b.ome.tif", STACK.reshape(2, 5, 24, 32), metadata=notes)
    assert run(f"deblur a.tif {AS_IT_IS} -o a-out.tif --figure-format svg") == (0, [])
    assert run(f"deblur b.ome.tif {AS_IT_IS} --ndim 2 -o b-out.tif --no-figure") == (0, [])
    with tifffile.TiffFile("a-out.tif") as a, tifffile.TiffFile("b-out.tif") as b:
        assert (a.series[0].axes, a.pages[0].resolution, a.imagej_metadata["finterval"]) == ("TCYX", (12.5, 12.5), 2)
        assert a.imagej_metadata["unit"] == "um" and a.imagej_metadata["Info"].startswith("my notes")
        assert b.series[0].axes == "CZYX" and 'PhysicalSizeZ="0.2"' in b.ome_metadata and "a&lt;b" in b.ome_metadata
        np.testing.assert_allclose(b.asarray().reshape(STACK.shape), STACK, atol=0.01)
    saved = pj.load("a-out.tif")
    assert (
        saved.sources[3] == "a.tif frame 1,1"
        and saved.steps["X"] == (0.08, "um")
        and saved.result.residual.shape == (5, 2)
    )
    assert "500 nm" in Path("a-out.figure.svg").read_text()


def test_channels_have_their_own_psfs_and_depths_are_no_shots(run):
    np.save("moved.npy", np.pad([[1.0]], ((1, 1), (2, 0))))
    for axes in ("CYX", "ZYX"):
        tifffile.imwrite(f"{axes}.tif", STACK[:2], imagej=True, metadata={"axes": axes})
    assert run(f"deblur CYX.tif {AS_IT_IS} --psf moved.npy -o out.npz --no-figure") == (0, [])
    np.testing.assert_allclose(pj.read("out.npz"), [STACK[0], np.roll(STACK[1], -1, 1)], atol=0.01)
    code, [error] = run(f"deblur ZYX.tif {AS_IT_IS} --psf point.npy --ndim 2 -o z.npz --no-figure")
    assert code == 1 and "--axes" in error
    assert run(f"deblur ZYX.tif {AS_IT_IS} --psf point.npy --axes KYX -o z.npz --no-figure")[0] == 0
    assert pj.read("z.npz").shape == BASE.shape


def test_fits_keeps_its_header(run):
    Path("in").mkdir()
    fits.writeto("in/a.fits.gz", BASE.astype(np.uint16) + 40000, fits.Header({"OBJECT": "M1", "CRPIX1": 3.5}))
    assert run(f"deblur in {AS_IT_IS} -o out --no-figure") == (0, [])
    with fits.open(next(Path("out").glob("*.fits"))) as units:
        units.verify("exception")
        assert units[0].header["OBJECT"] == "M1" and units[0].header["CRPIX1"] == 3.5
        np.testing.assert_allclose(units[0].data, BASE + 40000.0, atol=0.5)


def test_a_cxi_files_flags_and_geometry_count_and_a_tiff_holds_modulus_and_phase(run):
    with h5py.File("a.cxi", "w") as file:
        image = file.create_group("entry_1/image_1")
        file["cxi_version"], image["data"] = 160, np.fft.ifftshift(np.sqrt(SHOTS), (1, 2))
        image["is_fft_shifted"], image["data_type"] = 1, "unphased amplitude"
        image["detector_1/distance"], image["detector_1/x_pixel_size"] = 0.8, 1e-5
        file["entry_1/instrument_1/source_1/energy"] = 1.98644586e-25 / 1e-9
        file["entry_1/data_1/data"] = h5py.SoftLink(image["data"].name)
    assert run(f"retrieve a.cxi {OPTICS} -o out.tif") == (0, [])
    modulus, phase = pj.read("out.tif")
    assert pj.object_error(modulus * np.exp(1j * phase), TRUTH) < 0.01
    saved = pj.load("out.tif")
    assert pj.object_error(saved.result.object, TRUTH) < 0.01 and saved.result.instrument["support"].all()
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages[0].resolution == pytest.approx((0.5, 0.5)) and file.imagej_metadata["unit"] == "um"
        assert json.loads(file.imagej_metadata["Info"])["consistent"]


def test_files_of_several_shots_are_not_paired_across(run):
    np.save("a.npy", SHOTS)
    np.save("b.npy", ref.diffract(TRUTH.T * ref.open_and_vortex(16), (40, 40)))
    assert run(f"retrieve a.npy b.npy {OPTICS} -o out.npz --no-figure") == (0, [])
    assert np.all(pj.object_error(pj.read("out.npz"), [TRUTH, TRUTH.T]) < 0.01)


@pytest.mark.parametrize(
    "names", ["z-10 z-0.5 z0 z0.5 z2 z10", "shot-1 shot-2 shot-10", "a_-2 a_1 b_-3", "2027-01-02 2027-01-10"]
)
def test_files_are_in_the_order_of_their_numbers(names):
    files = [Path(f"{name}.tif") for name in names.split()]
    assert in_order(files[::-1]) == files


def test_a_folder_leaves_out_our_outputs_and_each_file_has_its_own_noise(run):
    Path("in").mkdir()
    for name in "ab":
        np.save(f"in/{name}.npy", BASE)
    for _ in range(2):
        assert run("simulate in --psf point.npy --noise 1 -o in --overwrite") == (0, [])
    assert len(list(Path("in").iterdir())) == 6
    assert np.std(pj.read("in/a.tif") - pj.read("in/b.tif")) == pytest.approx(2**0.5, rel=0.1)


def test_what_is_past_a_limit_is_refused_at_once(run):
    with h5py.File("many.h5", "w") as file:
        file.create_dataset("data", (10**8, 8, 8), np.uint8, chunks=(1, 8, 8))
    np.save("a.npy", SHOTS[0])
    Path("bad").mkdir()
    Path("bad/a.tif").write_text("no picture")
    for line in ("many.h5", "a.npy --starts 100000", f"a.npy --method ER:{10**23}", "bad"):
        code, errors = run(f"retrieve {line} -o out{'' if line == 'bad' else '.npz'}")
        assert code == 1 and len(errors) == 1 + (line == "bad"), errors


@pytest.mark.parametrize("name", ["a.cxi", "a.tif"])
def test_a_full_disk_is_an_error_and_leaves_nothing(name):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))"
    code = f"{limit}; import numpy as np, phasejax as pj"
    code += f"\ntry: pj.write('{name}', np.ones((9, 99, 99)))\nexcept OSError: exit(7)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 7
    assert [path.name for path in Path().iterdir()] == ["point.npy"]


def test_an_ome_set_of_several_files_is_read_once(run):
    Path("in").mkdir()
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in (0, 1)
    )
    sizes = 'SizeX="32" SizeY="24" SizeZ="2" SizeC="1" SizeT="1"'
    pixels = f'<Pixels DimensionOrder="XYZCT" Type="uint8" {sizes}>{planes}</Pixels>'
    for z in (0, 1):
        xml = f'<?xml version="1.0"?><OME UUID="urn:uuid:{z}"><Image ID="Image:0">{pixels}</Image></OME>'
        tifffile.imwrite(f"in/{z}.ome.tif", STACK[z], description=xml, metadata=None)
    for inputs in ("in", "in/0.ome.tif in/1.ome.tif"):
        assert run(f"deblur {inputs} {AS_IT_IS} --ndim 2 -o out.npz --no-figure --overwrite") == (0, [])
        np.testing.assert_allclose(pj.read("out.npz"), STACK[:2], atol=0.01)


def test_a_terminated_command_leaves_nothing_behind():
    np.save("a.npy", np.tile(SHOTS[0], (200, 1, 1)))
    line = "-m phasejax retrieve a.npy --support 16 --method ER:2000 -o out.npz"
    with subprocess.Popen([sys.executable, *line.split()]) as command:
        while command.poll() is None and not any(Path().glob(".phasejax-*")):
            time.sleep(0.05)
        command.terminate()
    assert command.returncode == 143 and not any(Path().glob(".phasejax-*")) and not Path("out.npz").exists()


def test_a_forked_worker_is_told_what_to_do(monkeypatch):
    pj.retrieve(SHOTS[0], np.ones((16, 16)), method=pj.ER(1))
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(ValueError, match="spawn"):
        pj.retrieve(SHOTS[0], np.ones((16, 16)), method=pj.ER(1))

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fabio
import h5py
import hdf5plugin
import jax
import mrcfile
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from PIL import Image
from scipy.io import savemat

import phasejax as pj

STACK = (np.arange(5 * 6 * 7).reshape(5, 6, 7) * 300).astype(np.uint16)


def write_hdf5(path, array, **filters):
    with h5py.File(path, "w") as file:
        file.create_dataset("entry/detector/data", data=array, **filters)
        file["entry/distance"] = 0.5
        file["entry/data"] = h5py.SoftLink("/entry/detector/data")


def write_pages(path, array):
    for page in array:
        tifffile.imwrite(path, page, append=True)


def write_with(save):
    def write(path, array):
        with path.open("wb") as file:
            save(file, array)

    return write


WRITERS = {
    "plain.TIF": lambda path, a: tifffile.imwrite(path, a, byteorder=">"),
    "lzw.tiff": lambda path, a: tifffile.imwrite(path, a, compression="lzw"),
    "imagej.tif": lambda path, a: tifffile.imwrite(path, a, imagej=True),
    "z.ome.tif": tifffile.imwrite,
    "pages.tif": write_pages,
    "a.NPY": write_with(lambda file, a: np.save(file, np.asfortranarray(a.astype(">u2")))),
    "a.npz": write_with(lambda file, a: np.savez_compressed(file, frames=a, exposure=0.1)),
    "a.H5": write_hdf5,
    "a.cxi": write_hdf5,
    "a.mat": lambda path, a: savemat(path, {"frames": a}),
    "a.FITS": fits.writeto,
    "a.mrc": mrcfile.write,
    "a.mrc.gz": lambda path, a: mrcfile.write(path, a),
    "a.fits.fz": lambda path, a: fits.CompImageHDU(a).writeto(path),
    "packed.h5": lambda path, a: write_hdf5(path, a, **hdf5plugin.Bitshuffle()),
}


@pytest.mark.parametrize("name", WRITERS)
def test_values_are_read_as_stored_and_a_cut_off_file_is_named(name, tmp_path):
    WRITERS[name](path := tmp_path / name, STACK)
    found = pj.read(path)
    np.testing.assert_array_equal(found, STACK, strict=True)
    assert found.flags.writeable
    WRITERS[name](path := tmp_path / f"cut-{name}", np.random.default_rng(0).integers(0, 9999, (5, 60, 70), np.uint16))
    for share in (0.9, 0.5, 0.01):
        path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
        with pytest.raises(ValueError, match=f"cut-{name}"):
            pj.read(path)


def test_pictures_give_intensities_not_palette_indices(tmp_path):
    Image.fromarray(STACK[4]).save(tmp_path / "deep.png")
    np.testing.assert_array_equal(pj.read(tmp_path / "deep.png"), STACK[4], strict=True)
    Image.new("RGB", (9, 8), (10, 200, 30)).quantize().save(tmp_path / "palette.png")
    assert pj.read(tmp_path / "palette.png")[0, 0].tolist() == [10, 200, 30]


def test_several_datasets_are_listed(tmp_path):
    np.savez(path := tmp_path / "two.npz", data=STACK, mask=STACK[0] > 0)
    with pytest.raises(ValueError, match=r"data \(5, 6, 7\), mask \(6, 7\)"):
        pj.read(path)
    assert pj.read(path, "mask").sum() == 41


def test_pickles_are_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    np.save(tmp_path / "a.npy", np.array([Trap()]))
    np.savez(tmp_path / "a.npz", a=np.array([Trap()]))
    for name in ("a.npy", "a.npz"):
        with pytest.raises(ValueError, match="Python objects"):
            pj.read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("shape", [(200_000, 200_000), (100_000, 1024, 1024)])
def test_a_huge_array_is_refused_before_it_is_allocated(shape, tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("data", shape, np.float32, chunks=True)
    with pytest.raises(ValueError, match="limit"):
        pj.read(tmp_path / "huge.h5")


@pytest.mark.parametrize("name, dataset", [("a.npz", "object"), ("a.tif", None), ("a.CXI", "entry_1/data_1/data")])
def test_results_come_back_whole_and_are_not_overwritten(name, dataset, tmp_path):
    result = pj.Result((STACK[0] * 1j).astype(np.complex64), np.float32(0.1), np.True_, np.float32(0.1))
    pj.write(path := tmp_path / name, result, {"seed": 7})
    np.testing.assert_array_equal(pj.read(path, dataset), result.object, strict=True)
    before = path.read_bytes()
    assert pj.__version__.encode("utf-32-le" if name == "a.npz" else "ascii") in before
    with pytest.raises(ValueError, match="exists"):
        pj.write(path, STACK)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
    if name == "a.npz":
        assert json.loads(str(np.load(path)["settings"]))["settings"] == {"seed": 7}


@pytest.mark.parametrize("name", ["a.edf", "a.cbf", "a.fits.gz"])
def test_detector_frames_are_read(name, tmp_path):
    frame, path = STACK[3].astype(np.int32), tmp_path / name
    kinds = {"a.edf": fabio.edfimage.EdfImage, "a.cbf": fabio.cbfimage.CbfImage}
    kinds[name](data=frame).write(str(path)) if name in kinds else fits.writeto(path, frame)
    np.testing.assert_array_equal(pj.read(path), frame)


@pytest.mark.parametrize("name", ["a.npz", "a.tif", "a.cxi", "a.fits"])
def test_load_gives_back_all_that_was_written(name, tmp_path):
    checks, fitted = pj.Checks(misfit=np.array([True, False])), {"centre": np.ones((2, 1, 2), np.float32)}
    field, scores = np.exp(1j * STACK[:2]).astype(np.complex64), np.float32([0.1, np.nan])
    result = pj.Result(
        field, scores, checks["misfit"], scores, support=STACK[:2] > 900, instrument=fitted, checks=checks
    )
    pj.write(tmp_path / name, result, {"seed": 7, "level": np.nan})
    saved = pj.load(tmp_path / name)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6, strict=True), saved.result, result)
    assert saved.settings == {"seed": 7, "level": None}


@pytest.mark.parametrize("name", ["result.npz", "result.tif", "result.cxi"])
def test_files_of_format_version_1_open(name):
    saved = pj.load(Path(__file__).parent / "version-1" / name)
    np.testing.assert_array_equal(saved.result.object, 1j * STACK[0])
    assert saved.result.residual == 0.25 and saved.result.consistent and saved.settings == {"seed": 7}


def test_of_racing_writers_one_succeeds(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        attempts = [pool.submit(pj.write, tmp_path / "a.npz", STACK + number) for number in range(8)]
    (winner,) = (number for number, attempt in enumerate(attempts) if attempt.exception() is None)
    np.testing.assert_array_equal(pj.read(tmp_path / "a.npz"), STACK + winner)

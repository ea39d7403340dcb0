"""Scans and tilted light, against simulations that share no code with the library."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import phasejax as pj
from benchmarks import simulations as sim
from phasejax.calibration.lanes import deal, in_order
from phasejax.io.tables import read_points
from phasejax.methods import sweep
from phasejax.optics.shifting import REACH, shift_inside, widened

SHAPE, TRUTH = (32, 32), sim.texture((128, 128), 0)
NOMINAL = 24 + sim.raster(10, 4.0, 0)
CORNERS = NOMINAL + 0.5 * np.random.default_rng(1).normal(size=NOMINAL.shape)
PATTERNS, GUESS = sim.scan(TRUTH, sim.beam(SHAPE, 3), CORNERS, 1e6), sim.beam(SHAPE, 2)[0]


def error(result, corners=CORNERS):
    return sim.scan_error(result.object, result.positions, TRUTH, corners + np.array(result.probe.shape[1:]) // 2)


@pytest.fixture(scope="module")
def solved():
    return pj.ptychography(PATTERNS, NOMINAL, GUESS)


def test_a_scan_gives_the_object_the_positions_and_the_modes(solved):
    assert solved.consistent and error(solved) < 0.06 and "axes" not in solved.instrument
    assert (solved.positions - CORNERS).std(0).max() < 0.1
    assert (solved.instrument["corrections"] + NOMINAL - CORNERS).std(0).max() < 0.1
    light, wanted = (np.sum(np.abs(modes) ** 2, (1, 2)) for modes in (solved.probe, sim.beam(SHAPE)))
    np.testing.assert_allclose(light / light.sum(), [*wanted / wanted.sum(), 0], atol=0.015)


def test_the_result_alone_predicts_the_counts(solved):
    corners = solved.positions - 16 + 8
    predicted = sim.scan(np.pad(solved.object, 8), solved.probe, corners, PATTERNS.sum((1, 2)).mean())
    assert np.linalg.norm(predicted**0.5 - PATTERNS**0.5) / np.linalg.norm(PATTERNS**0.5) < 2 * solved.noise
    assert np.sum(np.abs(solved.probe) ** 2) == pytest.approx(1e6, rel=0.1)


def test_fewer_photons_give_a_coarser_resolution(solved):
    faint = pj.ptychography(sim.scan(TRUTH, sim.beam(SHAPE, 3), CORNERS, 3e3), NOMINAL, GUESS)
    assert faint.consistent and 1.3 * solved.resolution < faint.resolution < 16


@pytest.mark.parametrize("turn", [[[0, 1], [1, 0]], [[1, 0], [0, -1]], [[-1, 0], [0, -1]]])
@pytest.mark.slow
def test_swapped_or_negated_axes_are_found(turn):
    result = pj.ptychography(PATTERNS, NOMINAL @ np.array(turn) + 1e4, GUESS)
    assert result.consistent and error(result) < 0.06
    np.testing.assert_array_equal(result.instrument["axes"], turn)


@pytest.mark.parametrize("kind", ["lens", "pinhole"])
@pytest.mark.slow
def test_no_guess_of_the_probe_is_needed(kind):
    modes = sim.beam(SHAPE, -4) if kind == "lens" else pj.propagate(pj.disc(SHAPE, 7)[None], 12.0, 1.0, 1.0)
    result = pj.ptychography(sim.scan(TRUTH, np.asarray(modes), CORNERS, 1e6), NOMINAL)
    assert result.consistent and error(result) < 0.1


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.slow
def test_gaps_blank_frames_flicker_and_the_unit_do_no_harm(unit):
    flicker = np.random.default_rng(0).uniform(0.7, 1.3, len(PATTERNS))
    patterns = (unit * PATTERNS * flicker[:, None, None]).astype(np.float32)
    patterns[:, 20], patterns[:, :, 5], patterns[44], patterns[71] = np.nan, 99 * patterns.max(), 0, np.nan
    result = pj.ptychography(patterns, NOMINAL, GUESS / unit, valid=np.ones(SHAPE) * np.arange(32) != 5)
    assert result.consistent and error(result) < 0.15
    assert np.std(np.delete(result.instrument["exposure"] / flicker, [44, 71])) < 0.4 * flicker.std()


@pytest.mark.slow
def test_odd_and_oblong_patterns_in_double_precision(x64):
    shape = 33, 40
    result = pj.ptychography(sim.scan(TRUTH, sim.beam(shape, 3), CORNERS, 1e6), NOMINAL, method=pj.PIE())
    assert result.consistent and result.object.dtype == np.complex128 and error(result) < 0.1


@pytest.mark.slow
def test_the_near_field_of_a_speckled_beam():
    corners = 24 + sim.raster(6, 5.0, 0)
    patterns = sim.scan(TRUTH, sim.texture((48, 48), 5)[None] ** 2, corners, 1e8, near=10.0)
    result = pj.ptychography(patterns, corners, near=pj.Planes(80.0, 0.5, 2.0), modes=1)
    assert result.consistent and error(result, corners) < 0.1 and result.pixel_size[0] == 2


@pytest.mark.slow
def test_mini_batches_reach_the_same_object(monkeypatch):
    monkeypatch.setattr(sweep, "on_cpu", lambda: False)
    result = pj.ptychography(PATTERNS[:96], NOMINAL[:96], GUESS, method=pj.PIE())
    assert result.consistent and error(result, CORNERS[:96]) < 0.08


@pytest.mark.skipif(os.environ["JAX_PLATFORMS"] != "cpu", reason="its devices are CPUs")
@pytest.mark.slow
def test_three_devices_share_the_patterns():
    script = "from test_ptychography import *; print(error(pj.ptychography(PATTERNS, NOMINAL, GUESS)))"
    settings = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "PYTHONPATH": os.pathsep.join(sys.path)}
    assert float(subprocess.check_output([sys.executable, "-c", script], env=settings)) < 0.06


def test_what_is_not_to_be_fitted_stays():
    modes = sim.beam(SHAPE, 3)
    result = pj.ptychography(PATTERNS, CORNERS, modes, modes=2, method=pj.PIE(30, False, False, False, False))
    assert np.abs(result.instrument["corrections"]).max() < 1e-4 and (result.instrument["exposure"] == 1).all()
    np.testing.assert_allclose(*(np.abs(probe) / np.abs(probe).max() for probe in (result.probe, modes)), atol=1e-4)
    assert len(result.history) <= 30 and result.resolution is None and error(result) < 0.1


@pytest.mark.parametrize(
    ("check", "patterns", "positions"),
    [
        ("positions", PATTERNS, np.random.default_rng(0).permutation(NOMINAL)),
        ("positions", PATTERNS, 1.5 * NOMINAL),
        ("signal", np.random.default_rng(0).poisson(PATTERNS[[0] * 100]), NOMINAL),
    ],
)
@pytest.mark.slow
def test_a_scan_that_fixes_no_object_fails_the_check_that_says_why(check, patterns, positions):
    result = pj.ptychography(patterns, positions, GUESS)
    assert not result.consistent and check in result.checks.advice


@pytest.mark.slow
def test_too_little_overlap_is_named():
    corners = 8 + sim.raster(7, 12.0, 0)
    result = pj.ptychography(sim.scan(TRUTH, sim.beam(SHAPE, 3), corners, 1e6), corners, GUESS)
    assert "overlap" in result.checks.advice


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"positions": NOMINAL[1:]}, "for each of the 100 frames"),
        ({"positions": 1e-8 * NOMINAL}, "in the object's pixels"),
        ({"positions": 10 * NOMINAL}, "too little overlap"),
        ({"positions": np.where(NOMINAL > 60, np.nan, NOMINAL)}, "finite"),
        ({"patterns": PATTERNS[0]}, "rows, columns"),
        ({"patterns": 0 * PATTERNS}, "all zero"),
        ({"patterns": np.fft.ifftshift(PATTERNS, (1, 2))}, "corner"),
        ({"probe": GUESS[1:]}, "probe has shape"),
        ({"probe": 0 * GUESS}, "light"),
        ({"near": pj.Planes(1e5, 0.5, 2.0)}, "distance is too long"),
        ({"method": pj.HIO(5)}, "PIE"),
    ],
)
def test_bad_scans_are_refused_with_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        pj.ptychography(**{"patterns": PATTERNS, "positions": NOMINAL, "probe": GUESS} | change)


@given(st.integers(3, 9), st.integers(3, 9), st.floats(-0.5, 0.5), st.floats(-0.5, 0.5))
def test_the_shift_moves_a_wave_and_its_opposite_is_its_adjoint(rows, columns, down, right):
    offset, (y, x) = np.float32([down, right]), np.indices((rows + 2 * REACH, columns + 2 * REACH))
    wave, other = np.float32(np.cos(1.9 * y - 0.7 * x)), np.float32(np.sin(y * x))[:rows, :columns]
    moved, back = jax.jit(lambda: (shift_inside(wave, offset), shift_inside(widened(other, 2 * REACH), -offset)))()
    wanted = np.cos(1.9 * (y + down) - 0.7 * (x + right))[REACH:-REACH, REACH:-REACH]
    np.testing.assert_allclose(moved, wanted, atol=0.02)
    assert np.vdot(moved, other) == pytest.approx(np.vdot(wave, back), abs=1e-4)


@given(st.integers(4, 900))
def test_lanes_hold_each_pattern_once(count):
    dealt = deal(np.random.default_rng(count).normal(size=(count, 2)))
    np.testing.assert_array_equal(in_order(dealt, dealt), np.arange(count))


SAMPLE = sim.texture((288, 288), 1)
LAMPS = (np.indices((9, 9)).reshape(2, -1).T - 4) * 0.43 + [0.05, -0.03]
TRUE_LAMPS = LAMPS + 0.02 * np.random.default_rng(0).normal(size=LAMPS.shape)
BRIGHTNESS = np.random.default_rng(1).uniform(0.8, 1.2, len(LAMPS))
IMAGES = sim.microscope(SAMPLE, 48, TRUE_LAMPS, 0.3, 2e4) * BRIGHTNESS[:, None, None]


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
@pytest.mark.slow
def test_tilted_light_gives_the_object_the_pupil_and_the_lamps(order):
    result = pj.fourier_ptychography(IMAGES, 0.1 * LAMPS[:, order], 0.1, 0.5, 1.5)
    assert result.consistent and sim.pupil_error(result.pupil, 0.3) < 0.02
    assert (result.instrument["directions"] / 0.1 - TRUE_LAMPS).std() < 0.7 * (LAMPS - TRUE_LAMPS).std()
    assert np.corrcoef(result.instrument["brightness"], BRIGHTNESS)[0, 1] > 0.7
    assert result.resolution * result.pixel_size[0] < 0.5 / 0.1 / 2
    assert np.mean(np.abs(result.object) ** 2) == pytest.approx(2e4 * np.mean(np.abs(SAMPLE) ** 2), rel=0.1)
    spectrum = np.pad(np.fft.fftshift(np.fft.fft2(result.object)), (192 - len(result.object)) // 2)
    found, box = np.fft.ifft2(np.fft.ifftshift(spectrum)), np.array([[24, 24], [168, 168]])
    assert sim.scan_error(found, box, SAMPLE, box + 48) < 0.3


def test_lamps_in_the_wrong_order_fail():
    shuffled = np.r_[np.random.default_rng(0).permutation(LAMPS)]
    assert not pj.fourier_ptychography(IMAGES, 0.1 * shuffled, 0.1, 0.5, 1.5).consistent


@pytest.mark.parametrize(
    ("directions", "pixel", "message"),
    [(4 * LAMPS, 1.5, "sines"), (0.1 * LAMPS, 6.5, "pixel must be"), (0.5 * LAMPS, 1.5, "too little overlap")],
)
def test_bad_microscopes_are_refused_with_the_cause(directions, pixel, message):
    with pytest.raises(ValueError, match=message):
        pj.fourier_ptychography(IMAGES, directions, 0.1, 0.5, pixel)


def test_the_command_takes_all_from_a_cxi_file(run):
    with h5py.File("scan.cxi", "w") as file:
        detector = file.create_group("entry_1/instrument_1/detector_1")
        detector.update(data=np.where(np.arange(32) == 3, 10**7, PATTERNS), distance=2.0, x_pixel_size=1e-4)
        detector["mask"] = np.ones(SHAPE, np.uint32) * (np.arange(32) == 3)
        file["cxi_version"], file["entry_1/instrument_1/source_1/energy"] = 160, 1.98644586e-25 / 1.6e-10
        file["entry_1/sample_1/geometry_1/translation"] = 1e-7 * np.c_[NOMINAL[:, ::-1], np.zeros(100)]
        file["entry_1/data_1/data"] = h5py.SoftLink(detector["data"].name)
    assert run("ptychography scan.cxi -o out.npz") == (0, [])
    result = pj.load("out.npz").result
    assert error(result) < 0.1 and "axes" not in result.instrument and Path("out.figure.png").exists()
    np.testing.assert_allclose(result.pixel_size, 1e-7, rtol=1e-5)


def test_the_command_takes_a_grid_of_frames_off_centre_and_a_table_of_lengths(run):
    np.save("scan.npy", np.pad(PATTERNS + 7, [(0, 0), (3, 9), (8, 2)], constant_values=7).reshape(10, 10, 44, 42))
    rows = "".join(f"{n};{x:.4f};{y:.4f}\r\n".replace(".", ",") for n, (y, x) in enumerate(0.1 * NOMINAL))
    Path("motors.csv").write_text("frame;x (µm);y (µm)\r\n" + rows, "utf-8-sig")
    options = "--dark 7 --size 32 --wavelength 1.6e-4 --distance 2e6 --pixel 100 --unit um --no-figure"
    assert run(f"ptychography scan.npy --positions motors.csv {options} -o out.npz") == (0, [])
    assert error(pj.load("out.npz").result) < 0.1
    code, [message] = run("ptychography scan.npy -o other.npz")
    assert code == 1 and "give --positions" in message


def test_the_command_takes_the_places_of_the_lamps(run):
    np.save("images.npy", IMAGES)
    np.savetxt("lamps.txt", 80 * 0.1 * LAMPS / np.sqrt(1 - np.sum((0.1 * LAMPS) ** 2, 1, keepdims=True)))
    options = "--directions lamps.txt --height 80 --na 0.1 --wavelength 0.5 --pixel 1.5"
    assert run(f"fourier-ptychography images.npy {options} -o out.npz") == (0, [])
    assert sim.pupil_error(pj.load("out.npz").result.pupil, 0.3) < 0.02 and Path("out.figure.png").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2\n30 0.25\n",
        "1.5, -2\n\n3e1, .25",
        "# x y\n -2  1.5\n0.25  30\n# end",
        'Scan 12\n\n"n","X (µm)","Y (µm)",\n1,"-2","1,5",\n2,"0,25","30",\n,,,\n',
        "row;column\r\nmm;mm\r\n1,5;-2\r\n30;0,25\r\n",
        "\tpos_x\tpos_y\n0\t-2\t1.5\n1\t0.25\t30\n",
        "x [mm] y [mm] z [mm]\n-2 1.5 0\n0.25 30 0",
    ],
)
def test_tables_as_users_save_them(text, encoding, tmp_path):
    (tmp_path / "table.csv").write_bytes(text.encode(encoding))
    np.testing.assert_array_equal(read_points(tmp_path / "table.csv"), [[1.5, -2], [30, 0.25]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no line"),
        ("1,2,3\n4,5,6", "3 columns"),
        ("1,2\n3,\n5,6", "line 2"),
        ("x,y\n#N/A,2\n3,4", "line 2"),
        ("x,y\nn/a,2\n3,4", "line 2"),
        ("1,234\t20\n500\t2,000", "thousands"),
        ("1,5;2.5", "thousands"),
    ],
)
def test_an_ambiguous_table_is_refused(text, message, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_points(tmp_path / "table.csv")

"""Holograms in a wide wave, against a finer simulation that shares no code with the library."""

import numpy as np
import pytest

import phasejax as pj

SIZE, WAVELENGTH, PIXEL = 64, 0.5, 2.0


def record(distances, source=None):
    """Cells and a grain, sampled twice as finely as the camera and on three times its width."""
    zoom = 1 if source is None else 1 + distances[0] / source
    x = (np.arange(6 * SIZE) - 3 * SIZE + 0.5) * PIXEL / 2
    sample = np.ones((len(x), len(x)), complex)
    for row, column, radius, depth in ((-25, 10, 11, 1.1j), (22, -20, 8, 0.9j - 0.2), (18, 28, 7, -2)):
        sample *= np.exp(depth * np.sqrt(np.maximum(1 - ((x[:, None] - row) ** 2 + (x - column) ** 2) / radius**2, 0)))
    f = np.fft.fftfreq(len(x), PIXEL / 2 / zoom)
    delays = (np.exp(-1j * np.pi * WAVELENGTH * z / zoom * (f[:, None] ** 2 + f**2)) for z in distances)

    def camera(plane):
        return plane[2 * SIZE : 4 * SIZE, 2 * SIZE : 4 * SIZE].reshape(SIZE, 2, SIZE, 2).mean((1, 3))

    light = [camera(np.abs(np.fft.ifft2(np.fft.fft2(sample) * delay)) ** 2) for delay in delays]
    return np.random.default_rng(0).poisson(4000 * np.array(light)).astype(np.float32), camera(sample)


def error(found, truth):
    """As a share of the sample's contrast."""
    return np.linalg.norm(found * np.vdot(found, truth) / np.vdot(found, found) - truth) / np.linalg.norm(truth - 1)


ONE, TRUTH = record([250.0])


@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_one_hologram_gives_the_sample_without_its_twin_and_the_distance(unit):
    frame = np.where(np.arange(SIZE) == 9, np.nan, unit * ONE[0])
    result = pj.retrieve(frame, masks=pj.Planes(275.0, WAVELENGTH, PIXEL))
    found = np.asarray(result.object, complex)
    assert result.consistent and error(found, TRUTH) < 0.15
    assert result.instrument["distances"][0] == pytest.approx(250, rel=0.01)
    assert np.median(np.abs(found) ** 2) == pytest.approx(4000 * unit, rel=0.02)


def test_each_of_several_has_its_own_distance_and_exposure():
    frames = record([200.0, 320.0])[0] * [[[1]], [[0.6]]]
    result = pj.retrieve(frames, masks=pj.Planes([185.0, 350.0], WAVELENGTH, PIXEL))
    assert result.consistent and error(np.asarray(result.object), TRUTH) < 0.1
    np.testing.assert_allclose(result.instrument["distances"], [200, 320], rtol=0.01)
    np.testing.assert_allclose(result.instrument["exposure"], [1, 0.6], rtol=0.01)


@pytest.mark.slow
def test_a_distance_of_zero_and_one_that_is_not_doubted_are_kept():
    frames = record([0.0, 250.0])[0]
    for doubt in (0.0, 0.2):
        result = pj.retrieve(frames, masks=pj.Planes([0.0, 250.0], WAVELENGTH, PIXEL, doubt=doubt))
        assert result.checks["focus"] and error(np.asarray(result.object), TRUTH) < 0.15
        np.testing.assert_allclose(result.instrument["distances"], [0, 250], rtol=doubt / 10)


def test_the_command_divides_by_a_background_and_searches_a_range_behind_a_point_source(run):
    background = 1 + 0.2 * np.random.default_rng(1).random((SIZE, SIZE))
    np.save("hologram.npy", record([100.0], 50)[0][0] * background)
    np.save("background.npy", background)
    optics = f"--distance-range 70 115 --source 50 --wavelength {WAVELENGTH} --pixel {PIXEL}"
    assert run(f"retrieve hologram.npy --flat background.npy {optics} -o out.npz") == (0, [])
    result = pj.load("out.npz").result
    assert error(result.object, TRUTH) < 0.15
    np.testing.assert_allclose([result.instrument["distances"][0], *result.pixel_size], [100, 2 / 3, 2 / 3], rtol=0.01)


def test_planes_too_near_to_show_the_frames_edge_get_the_usual_search():
    planes = pj.Planes([2.0, 6.0], WAVELENGTH, PIXEL)
    result = pj.retrieve(
        pj.diffract(TRUTH, TRUTH.shape, planes), masks=planes, constraint=pj.Constraint(phase=(0, 1.2))
    )
    assert result.checks["surround"] and result.residual < 0.01


@pytest.mark.slow
def test_what_is_not_solved_is_not_consistent():
    planes = pj.Planes(250.0, WAVELENGTH, PIXEL)
    assert not pj.retrieve(ONE[0], masks=planes._replace(distances=400.0)).checks["focus"]
    assert not pj.retrieve(np.random.default_rng(0).poisson(4000, (SIZE, SIZE)), masks=planes).checks["signal"]
    assert not pj.retrieve(ONE[0], masks=planes, method=pj.ER(3)).checks["surround"]
    with pytest.raises(ValueError, match="more than the camera holds"):
        pj.retrieve(ONE[0], masks=planes._replace(wavelength=500))

"""Chains of elements, against Gaussian optics, HCIPy and a simulation that shares no code with them."""

import hcipy
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import references as ref
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special

import phasejax as pj

COLOURS, WEIGHTS = np.array([4.5e-4, 5.5e-4, 6.5e-4]), np.array([1.0, 3.0, 2.0])  # millimetres
X = np.arange(64) - 32


def miss(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def grid_of(count, spacing):
    return hcipy.make_uniform_grid([count] * 2, [count * spacing] * 2, has_center=True)


def gaussian(field, wavelength, steps, waist):
    """By the law of the complex beam parameter, through (focal length, distance) pairs."""
    q, gain = -1j * np.pi * waist**2 / wavelength, 1
    for focal_length, distance in steps:
        q = 1 / (1 / q - 1 / focal_length)
        q, gain = q + distance, gain * q / (q + distance)
    rows, columns = np.ix_(*((np.arange(n) - n // 2) * float(field.spacing) for n in field.shape))
    scale = gain * float(field.spacing) * (2 / np.pi) ** 0.5 / waist
    return scale * np.exp(1j * np.pi * (rows**2 + columns**2) * (1 / q - float(field.curvature)) / wavelength)


@pytest.mark.parametrize(
    "steps",
    [[(f, z)] for f, z in ((50, 0), (50, 20), (50, 49), (50, 50), (50, 50.5), (50, 130), (-30, 400), (50, -70))]
    + [[(50, 50), (np.inf, 100), (100, 100)], [(50, 80), (20, 300)], [(1e5, 2e4), (np.inf, -2e4)]],
)
def test_a_gaussian_beam_through_lenses_that_no_grid_could_sample(steps):
    parts = [part for f, z in steps for part in ([pj.Lens(f)] if f < np.inf else []) + [pj.Space(z)]]
    field = pj.chain(pj.Source(COLOURS, (65, 64), 0.125, waist=1.0), *parts)()
    assert max(miss(field.values[i], gaussian(field, c, steps, 1.0)) for i, c in enumerate(COLOURS)) < 1e-3


@given(st.floats(-200, 200).filter(lambda f: abs(f) > 5), st.floats(0, 400), st.sampled_from([1e-3, 1, 1e6]))
def test_any_lens_and_distance_in_any_unit(focal_length, distance, unit):
    source = pj.Source(5e-4 * unit, 64, 0.125 * unit, waist=unit)
    field = pj.chain(source, pj.Lens(focal_length * unit), pj.Space(distance * unit))()
    assert miss(field.values[0], gaussian(field, 5e-4 * unit, [(focal_length * unit, distance * unit)], unit)) < 1e-3


def test_a_broadband_psf_agrees_with_hcipy():
    pupil, height = np.asarray(pj.disc((64, 64), 30)), 6e-4 * ref.smooth_noise((64, 64), 5)
    glass = pj.Plate(height, lambda wavelength: 1.5 + 4e-9 / wavelength**2)
    start = pj.Source(COLOURS, 64, 0.1, WEIGHTS, power=64**2), pj.Mask(pupil), glass
    focus, grid, wanted = hcipy.FraunhoferPropagator(grid_of(64, 0.1), grid_of(48, 0.003), 100), grid_of(64, 0.1), 0
    for colour, weight in zip(COLOURS, WEIGHTS / WEIGHTS.sum(), strict=True):
        plate = hcipy.SurfaceApodizer(hcipy.Field(height.ravel(), grid), 1.5 + 4e-9 / colour**2)
        wanted += weight * focus(plate(hcipy.Wavefront(hcipy.Field(10 * pupil.ravel(), grid), colour))).power.shaped
    for optics in ([pj.Focus(100, 0.003, 48)], [pj.Lens(100), pj.Space(100, 0.003, 48)]):
        assert miss(pj.chain(*start, *optics, pj.Camera())(), wanted) < 1e-4


def test_a_filtered_4f_relay_agrees_with_hcipy():
    obj = np.exp(-(X[:, None] ** 2 + (X - 4) ** 2) / 60 + 2j * ref.smooth_noise((64, 64), 2))
    stop = np.exp(-(X[:, None] ** 2 + (X - 3) ** 2) / 40)
    grids = grid_of(64, 0.05), grid_of(64, 0.015), grid_of(64, 0.1)
    wave = hcipy.FraunhoferPropagator(*grids[:2], 100)(hcipy.Wavefront(hcipy.Field(obj.ravel(), grids[0]), 5e-4))
    wave = hcipy.FraunhoferPropagator(*grids[1:], 200)(hcipy.Apodizer(hcipy.Field(stop.ravel(), grids[1]))(wave))
    start, wanted = (pj.Source(5e-4, 64, 0.05, power=64**2), pj.Mask(obj)), 2 * wave.electric_field.shaped
    ideal = pj.Focus(100, 0.015), pj.Mask(stop), pj.Focus(200, 0.1)
    first = pj.Space(100), pj.Lens(100), pj.Space(100, 0.015), pj.Mask(stop)
    for relay in (ideal, (*first, pj.Space(200), pj.Lens(200), pj.Space(200, 0.1, 64))):
        assert miss(pj.chain(*start, *relay)().flattened().values[0], wanted) < 1e-3


def test_an_objective_gives_airys_pattern_and_defocus_undoes_a_distance():
    point = pj.Source(0.5, 64, 0.2), pj.Mask(np.outer(X == 0, X == 0))
    sharp = pj.chain(*point, pj.Objective(0.3, 20))()
    v = 2 * np.pi * 0.3 / 0.5 * 0.2 * np.arange(1, 20)
    np.testing.assert_allclose(
        sharp.intensity[32, 33:52] / sharp.intensity[32, 32], (2 * special.j1(v) / v) ** 2, atol=2e-3
    )
    assert sharp.spacing == pytest.approx(4)
    blurred, mended = (pj.chain(*point, pj.Space(5, shape=64), pj.Objective(0.3, 20, (a,)))() for a in (0, 0.0665))
    assert blurred.intensity.max() < 0.6 * sharp.intensity.max() < 0.63 * mended.intensity.max()


def test_slices_of_a_graded_rod_guide_its_own_mode():
    waist, squared = 8.0, X[:, None] ** 2 + X**2
    path = np.broadcast_to(-2 * 0.5**2 * squared / (2 * np.pi) ** 2 / waist**4 / 1.5 * 20, (60, 64, 64))
    source = pj.Source(0.5, 64, 1.0, waist=waist)
    guided = pj.chain(source, pj.Sample(path, 0.01, step=20, index=1.5))()
    assert miss(guided.intensity, np.exp(-1.2) * source().intensity) < 0.02
    free = pj.chain(source, pj.Sample(0 * path[:20], step=20, index=1.5))()
    assert miss(free.values, pj.chain(source, pj.Space(380, index=1.5))().values) < 1e-3


def test_a_vortex_plate_is_dark_in_the_middle_only_at_its_own_wavelength():
    optics = pj.Vortex((0, 1), 5.5e-4, lambda colour: 1.5 + 4e-9 / colour**2), pj.Focus(100, 0.003, 9)
    light = np.abs(pj.chain(pj.Source(COLOURS, 129, 0.05), pj.Aperture(6), *optics)().values[..., 4, 4]) ** 2
    charges = 5.5e-4 / COLOURS * (0.5 + 4e-9 / COLOURS**2) / (0.5 + 4e-9 / 5.5e-4**2)
    np.testing.assert_allclose(light[1] / light[0], np.sinc(charges) ** 2, atol=3e-3)


@pytest.mark.parametrize("levels", [2, 4])
def test_a_modulators_grating_has_the_efficiency_of_its_levels(levels):
    ramp = np.broadcast_to(2 * np.pi * np.arange(18) / levels, (18, 18)) + 0.2
    system = pj.chain(pj.Source(5e-4, 256, 0.01), pj.Modulator(ramp, levels, pixel=0.16), pj.Focus(100, 0.05 / 2.56))
    assert system().intensity[128, 128 + 16 // levels] == pytest.approx(np.sinc(1 / levels) ** 2, rel=0.02)
    assert (
        np.abs(jax.grad(lambda p: system(p).intensity[128, 128])({"modulator.phase": ramp})["modulator.phase"]).max()
        > 0
    )


@pytest.mark.parametrize("pixel", [0.04, 0.37, 1.5])
def test_a_camera_sums_the_light_over_its_pixels(pixel):
    frame = pj.chain(pj.Source(5e-4, 48, 0.2, waist=1, power=7), pj.Camera(pixel, (9, 8), (0.1, 0), 2, 0.5))()
    edges = (np.arange(10) - 4.5) * pixel
    rows, columns = (np.diff(special.erf(2**0.5 * x)) / 2 for x in (edges - 0.1, edges[:-1]))
    assert miss(frame - 0.5, 14 * np.outer(rows, columns)) < 1e-3


def test_a_tilted_source_focuses_off_the_axis_and_a_slit_passes_its_area():
    field = pj.chain(pj.Source(5e-4, 64, 0.1, tilt=(1e-3, -5e-4)), pj.Aperture((3.33, 2.0), (0.4, 0)))
    assert field().power == pytest.approx(3.33 * 2 / 6.4**2, rel=0.05)
    assert np.unravel_index(pj.Focus(100, 0.005)(field()).intensity.argmax(), (64, 64)) == (52, 22)


@pytest.mark.slow
def test_a_chain_goes_to_solve_and_to_optax():
    optics = pj.Aperture(5.0), pj.Lens(200), pj.Space(203, 0.005, 32), pj.Camera()
    system = pj.chain(pj.Source(COLOURS, 64, 0.1, power=1e7), *optics)
    result = pj.solve(
        system, pj.poisson_noise(system(), system().sum()), {"space.distance": 202, "aperture.width": 4.5}
    )
    assert result.consistent and result.object == pytest.approx({"space.distance": 203, "aperture.width": 5}, rel=2e-3)
    optimiser, parameters = optax.adam(0.2, 0.5), {"lens.focal_length": jnp.array(system["lens.focal_length"])}
    state, slope = optimiser.init(parameters), jax.jit(jax.grad(lambda p: -system(p)[16, 16]))
    for _ in range(40):
        update, state = optimiser.update(slope(parameters), state)
        parameters = optax.apply_updates(parameters, update)
    assert parameters["lens.focal_length"] == pytest.approx(203, abs=0.1)
    assert system.up_to("aperture")().power == pytest.approx(1e7 * np.pi * 2.5**2 / 6.4**2, rel=0.03)


def test_double_precision_and_vmap(x64):
    system = pj.chain(pj.Source(5e-4, 64, 0.125, waist=1.0), pj.Lens(50), pj.Space(10, 0.02), pj.Camera())
    distances = np.array([0.0, 40, 50])
    frames = jax.vmap(lambda z: system({"space.distance": z}))(distances)
    np.testing.assert_allclose(frames[1], system({"space.distance": 40}), atol=1e-12)
    assert frames.dtype == np.float64


SOURCE = pj.Source(5e-4, 32, 0.1, waist=0.4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pj.chain(SOURCE, pj.Space(2e4)), "space: the light spreads beyond"),
        (lambda: pj.chain(SOURCE, pj.Lens(10), pj.Objective(0.1)), "too curved"),
        (lambda: pj.chain(SOURCE, pj.Focus(100, 0.1)), "too coarse"),
        (lambda: pj.chain(SOURCE, pj.Aperture(0.01)), "narrower"),
        (lambda: pj.chain(SOURCE.replace(tilt=(0.01, 0))), "too steep"),
        (lambda: pj.chain(SOURCE, pj.Mask(np.ones((8, 8)))), "give its `pixel`"),
        (lambda: pj.chain(SOURCE, pj.Plate(np.ones((32, 32)), [1.5, 1.6])), "one for each wavelength"),
        (lambda: pj.chain(SOURCE.replace(weights=[1, 2])), "one weight for each"),
        (lambda: pj.chain(SOURCE.replace(spacing=-1)), "must be positive"),
        (lambda: pj.chain(SOURCE, pj.Lens(0)), "must not be zero"),
        (lambda: pj.chain(SOURCE, pj.Space(np.nan)), "finite"),
        (lambda: pj.chain(pj.Lens(1)), "begin with a Source"),
        (lambda: pj.chain(SOURCE, pj.Camera(), pj.Lens(1)), "come last"),
        (lambda: pj.chain(SOURCE, pj.Lens(1)).set({"lens.focus": 2}), "has focal_length"),
        (lambda: pj.chain(SOURCE, pj.Lens(1)).set({"lens2.focal_length": 2}), "source, lens"),
    ],
)
def test_what_a_grid_cannot_represent_is_refused_with_the_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build()()


def test_solve_names_what_a_chain_refuses():
    with pytest.raises(ValueError, match="spreads beyond"):
        pj.solve(pj.chain(SOURCE, pj.Space(1.0), pj.Camera()), np.ones((32, 32)), {"space.distance": 2e4})


def thrown(hologram, beam, shape):
    light = np.abs(np.fft.fftshift(np.fft.fft2(beam * np.exp(1j * np.asarray(hologram.phase)), shape))) ** 2
    return light / light.sum()


@pytest.mark.parametrize(("levels", "least"), [(None, 0.99), (256, 0.99), (8, 0.93)])
def test_spots_get_their_shares(levels, least):
    target, beam = np.zeros((128, 127)), np.exp(-(X[:, None] ** 2 + X[1:] ** 2) / 900 + 1j * X[1:] ** 2 / 300)
    target[30:80:10, 70:120:10] = 1e9 * np.linspace(1, 2, 5)
    hologram = pj.design_hologram(target, beam, levels=levels)
    light = thrown(hologram, beam, target.shape)
    ratio = light[target > 0] / target[target > 0]
    assert 1 - np.ptp(ratio) / (ratio.max() + ratio.min()) == pytest.approx(float(hologram.uniformity), abs=1e-4)
    assert hologram.uniformity > least and hologram.efficiency == pytest.approx(light[target > 0].sum(), rel=1e-4)
    assert hologram.efficiency > 0.8 * beam.size / target.size * np.abs(beam).mean() ** 2 / np.mean(np.abs(beam) ** 2)
    assert levels is None or len(np.unique(hologram.phase)) <= levels


@pytest.mark.parametrize(("levels", "most"), [(None, 0.02), (256, 0.03), (8, 0.15)])
@pytest.mark.slow
def test_a_picture_is_true_within_its_signal(levels, most):
    target, signal = np.pad(pj.sample("photograph")[::8, ::8], 48), np.pad(np.ones((44, 44), bool), 42)
    target = ndimage.gaussian_filter(target, 1.5)
    beam = np.exp(-(X[:, None] ** 2 + X**2) / 600)
    hologram = pj.design_hologram(target, beam, signal=signal, levels=levels)
    light = thrown(hologram, beam, target.shape) * signal
    assert miss(light * target.sum() / light.sum(), target) == pytest.approx(float(hologram.error), rel=0.1)
    assert hologram.error < most and hologram.efficiency > 0.4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": np.zeros((8, 8))}, "must have light"),
        ({"beam": np.ones((9, 8))}, "no larger"),
        ({"beam": np.zeros((8, 8))}, "dark"),
        ({"signal": np.ones((4, 4))}, "signal has shape"),
        ({"levels": 1}, "levels"),
        ({"method": pj.HIO(3)}, "WGS"),
    ],
)
def test_a_bad_hologram_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        pj.design_hologram(**{"target": np.eye(8)} | options)

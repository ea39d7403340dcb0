"""The fast forms of transforms, convolutions and batches agree with the plain ones."""

import os
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import references as ref
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import ndimage

import phasejax as pj
from phasejax.backend import batching, cores
from phasejax.backend.convolution import conv, pointwise
from phasejax.backend.fourier import centring_tilt, cropped_ifft, padded_fft
from phasejax.generators.networks import max_pool
from phasejax.optics.grids import phasor

SIDE = st.integers(1, 33)


@given(shape=st.tuples(SIDE, SIDE), spare=st.tuples(st.integers(0, 40), st.integers(0, 40)))
@example(shape=(32, 32), spare=(32, 32))
@example(shape=(9, 9), spare=(0, 0))
@example(shape=(9, 5), spare=(0, 8))
@example(shape=(4, 7, 6), spare=(5, 0, 9))
@example(shape=(4, 7, 6), spare=(37, 33, 39))  # by matrix products
@example(shape=(33, 4, 3), spare=(5, 3, 9))
def test_the_pruned_transform_is_the_padded_fft(shape, spare):
    canvas, axes = tuple(np.add(shape, spare).tolist()), tuple(range(1, len(shape) + 1))
    small, large = ref.random_field((2, *shape)), ref.random_field((2, *canvas))
    centred = padded_fft(small * centring_tilt(shape, canvas, np.complex64), canvas)
    np.testing.assert_allclose(centred, np.fft.fftshift(np.fft.fftn(small, canvas, axes), axes), atol=1e-3)
    np.testing.assert_allclose(
        cropped_ifft(large, shape), np.fft.ifftn(large, axes=axes)[:, *map(slice, shape)], atol=1e-5
    )


@given(
    size=st.integers(1, 3), shape=st.tuples(st.integers(1, 3), SIDE, SIDE, st.integers(1, 20)), out=st.integers(1, 20)
)
@example(size=2, shape=(1, 37, 32, 3), out=4)  # paired pixels, and blocks that do not divide the rows
@example(size=3, shape=(2, 23, 31, 17), out=5)
def test_the_convolution_and_its_gradients_are_flaxs(size, shape, out):
    ours, plain = (pointwise(out), nn.Dense(out)) if size == 1 else (conv(out, size), nn.Conv(out, (size, size)))
    random = np.random.default_rng(0)
    x, pull = (random.normal(size=s).astype(np.float32) for s in (shape, (*shape[:3], out)))
    params = plain.init(jax.random.key(0), x)

    def outcome(layer):
        value, backward = jax.vjp(layer.apply, params, x)
        return value, backward(pull)

    found, expected = (jax.jit(outcome, static_argnums=0)(layer) for layer in (ours, plain))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4 * np.abs(b).max()), found, expected)


def test_pooling_takes_the_largest_and_passes_its_gradient_on_once():
    x = np.random.default_rng(0).integers(0, 3, (2, 6, 4, 3)).astype(np.float32)  # with many ties
    np.testing.assert_array_equal(max_pool(x), x.reshape(2, 3, 2, 2, 2, 3).max((2, 4)))
    slopes = jax.grad(lambda x: max_pool(x).sum())(x)
    np.testing.assert_array_equal(slopes.reshape(2, 3, 2, 2, 2, 3).sum((2, 4)), 1)


def _affine(shared, item):
    return shared * item[0] + item[1], item[0].sum() > 0


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize("batch", [(), (1,), (3,), (2, 5), (131,)])
@pytest.mark.parametrize("passes", [1, 10**7])
def test_every_item_comes_back_in_its_place_on_any_number_of_cores(count, batch, passes, monkeypatch):
    monkeypatch.setattr(cores, "CORES", count)
    first, second = np.random.default_rng(0).normal(size=(2, *batch, 3)).astype(np.float32)
    values, signs = batching.map_batch(_affine, 2.0, (first, second), batch, 3, passes)
    np.testing.assert_allclose(values, 2 * first + second, atol=1e-6)
    np.testing.assert_array_equal(signs, first.sum(-1) > 0)


@pytest.mark.parametrize("count", [16, 64])
@pytest.mark.slow
def test_many_workers_give_the_results_of_few(count):
    script = """
import numpy as np, phasejax as pj, references as ref
from phasejax.backend.cores import CORES
images = np.stack([ref.smooth_noise((24, 24), 1.5, seed) for seed in range(150)])
def solve(some): return np.asarray(pj.deblur(some, np.ones((3, 3)), method=pj.RichardsonLucy(30)).object)
print(CORES, np.abs(solve(images) - [solve(image) for image in images]).max())
"""
    settings = os.environ | {"PHASEJAX_CORES": str(count), "PYTHONPATH": os.pathsep.join(sys.path)}
    workers, difference = subprocess.check_output([sys.executable, "-c", script], env=settings).split()
    assert int(workers) == count and float(difference) < 1e-4


@pytest.mark.parametrize("text", ["0", "two", "-1"])
def test_a_bad_number_of_cores_is_refused(text, monkeypatch):
    monkeypatch.setenv("PHASEJAX_CORES", text)
    with pytest.raises(ValueError, match="PHASEJAX_CORES"):
        cores._count_cores()


@pytest.mark.parametrize("count", [1, 3, 64])
def test_shares_cover_the_batch_once_on_any_number_of_cores(count, monkeypatch):
    monkeypatch.setattr(cores, "CORES", count)
    assert batching.share_count(6) == min(count, 6)
    assert batching.sum_shares(lambda scale, share: scale * jnp.sum(share), 2.0, np.arange(6.0)) == 30


@given(shape=st.tuples(st.integers(12, 24), st.integers(12, 24)))
@example(shape=(15, 16))
@example(shape=(16, 15))
@pytest.mark.parametrize("method", [pj.Wiener(0.05), pj.RichardsonLucy(3, background=0.2)])
def test_a_periodic_residual_is_the_misfit_of_the_blurred_object(shape, method):
    spread = np.outer([1, 2, 4], [3, 2, 1]) / 42
    image = 1 + np.random.default_rng(0).random(shape)
    result = pj.deblur(image, spread, method=method, boundary="periodic", noise=0.1)
    made = ndimage.convolve(np.asarray(result.object, float), spread, mode="wrap") + getattr(method, "background", 0)
    assert result.residual == pytest.approx(np.linalg.norm(made - image) / np.linalg.norm(image), rel=1e-3)


@pytest.mark.parametrize("reach", [1e-3, 7, 3e4])
def test_the_series_for_cosine_and_sine(reach):
    angles = np.float32(np.linspace(-reach, reach, 10001))
    waves = np.exp(1j * angles.astype(float))
    values, slopes = jax.jit(lambda x: jax.jvp(phasor, (x,), (1 + 0 * x,)))(angles)
    np.testing.assert_allclose([values, slopes], [waves, 1j * waves], atol=1e-6)
    assert np.isnan(phasor(np.array([np.nan, np.inf]))).all()

"""Several devices and several hosts give the results of one."""

import os
import re
import socket
import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import references as ref

import phasejax as pj
from phasejax.backend import accelerators, batching, subsets
from phasejax.generators import steps, training

IMAGES = np.stack([ref.smooth_noise((16, 16), 1.5, seed) for seed in range(8)])


def small_optics():
    return pj.incoherent_system(pupil=pj.disc((16, 16), 3), shape=(16, 16))


def work(folder):
    masks = ref.open_and_vortex(16)
    shots = ref.diffract(np.exp(2j * IMAGES[:, None]) * masks, (40, 40))
    result = pj.retrieve(shots, np.ones((16, 16)), masks, method=pj.GS(3))
    recipe = pj.Recipe(architecture="unet", width=2, epochs=1, batch=3)
    averaged = pj.retrieve(shots[0], np.ones((16, 16)), masks, method=pj.GS(3), starts=4).object
    start = training.untrained(small_optics(), recipe)[0]
    start.params["Dense_4"]["kernel"] *= 1000  # SSIM's gradient at a flat output is mostly rounding
    generator = pj.train(IMAGES, small_optics(), folder, recipe, start=start, progress=False)
    return result.object, averaged.addressable_data(0), generator


@pytest.mark.skipif(os.environ["JAX_PLATFORMS"] != "cpu", reason="its devices are CPUs")
@pytest.mark.slow
def test_two_devices_and_two_hosts_match_one(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    runs = [("devices", "0", {"JAX_NUM_CPU_DEVICES": "2"}), ("hosts", "0", {}), ("hosts", "1", {})]
    processes = [
        subprocess.Popen([sys.executable, __file__, str(tmp_path), name, rank, str(port)], env=os.environ | extra)
        for name, rank, extra in runs
    ]
    try:
        objects, averaged, generator = work(tmp_path / "one")
        assert [process.wait(280) for process in processes] == [0, 0, 0]
    finally:
        for process in processes:
            process.kill()
    for name in ("devices", "hosts"):
        halves = [np.load(tmp_path / f"{name}-{start}.npy") for start in (0, 4)]
        np.testing.assert_allclose(np.concatenate(halves), objects, atol=1e-3)
        np.testing.assert_allclose(np.load(tmp_path / f"{name}-starts-0.npy"), averaged, atol=1e-3)
        theirs = pj.load_generator(tmp_path / name).params
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-4), theirs, generator.params)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Take the branches that an accelerator takes, on the CPU."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(accelerators, "device_bytes", lambda: 2**23)
    jax.clear_caches()
    yield
    jax.clear_caches()


def test_an_accelerators_chunks_give_the_results_of_the_cores(request):
    masks = ref.open_and_vortex(16)
    shots = ref.diffract(np.exp(2j * IMAGES[:, None]) * masks, (40, 40))

    def solve():
        retrieved = pj.retrieve(shots, np.ones((16, 16)), masks, method=pj.GS(3))
        return retrieved.object, pj.deblur(IMAGES, np.ones((3, 3)), method=pj.Wiener(), boundary="periodic").object

    on_cores = solve()
    request.getfixturevalue("as_on_a_gpu")
    np.testing.assert_allclose(solve(), on_cores, atol=2e-3)


def _outer(_, vector):
    return jnp.sort(vector[:, None] * vector, 1)[:, 0]


def test_chunks_fit_the_memory_and_share_their_programs(as_on_a_gpu):
    sizes = []

    def spy(function, chunked, compiled=accelerators._compiled):
        def call(shared, chunk):
            sizes.append(len(chunk))
            return compiled(function, chunked)(shared, chunk)

        call.lower = compiled(function, chunked).lower
        return call

    vectors = np.random.default_rng(0).normal(size=(64, 400)).astype(np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(accelerators, "_compiled", spy)
        for count in (33, 47, 64):  # each claims one pixel, and needs 640 kB
            found = batching.map_items(_outer, None, vectors[:count], 1)
            np.testing.assert_allclose(found, (vectors[:count, :, None] * vectors[:count, None]).min(2), rtol=1e-6)
    assert len(set(sizes)) == 1 and 1 < sizes[0] * 640_000 <= 2**22


@pytest.mark.slow
def test_only_unfinished_items_search_on_and_starts_run_only_their_opening(request, monkeypatch):
    masks = ref.open_and_vortex(16)
    shots = ref.diffract(np.exp(2j * IMAGES[:4, None]) * masks, (40, 40))
    shots[2, 1] = shots[3, 1]  # no object explains this pair
    blob = ref.diffract(np.asarray(pj.disc((12, 12), 5)) * IMAGES[0, :12, :12], (32, 32))

    def solve():
        return pj.retrieve(shots, np.ones((16, 16)), masks, calibrate=False), pj.retrieve(blob, calibrate=False)

    expected = solve()
    request.getfixturevalue("as_on_a_gpu")
    batches, chunked = [], batching.map_in_chunks
    monkeypatch.setattr(batching, "map_in_chunks", lambda *given: batches.append(given[3]) or chunked(*given))
    due, update = [], subsets.update_where
    monkeypatch.setattr(subsets, "update_where", lambda *given: due.append(given[0].tolist()) or update(*given))
    pairs, alone = solve()
    assert due == [[False, False, True, False]] and batches.count((3,)) == 8  # four openings, in two rounds
    assert np.all(pj.object_error(pairs.object, expected[0].object)[pairs.consistent] < 0.01)
    assert pairs.consistent.tolist() == [True, True, False, True]
    assert pj.align(alone.object, expected[1].object).overlap > 0.99


def test_an_accelerators_networks_have_forward_derivatives(incoherent, as_on_a_gpu):
    features = np.random.default_rng(0).normal(size=(16, 16, incoherent.channels)).astype(np.float32)
    value, slope = jax.jvp(incoherent.apply, (features,), (features,))
    np.testing.assert_allclose(slope, value, atol=1e-2 * np.abs(value).max())  # it has no biases


@pytest.mark.slow
def test_the_solvers_and_training_lower_for_cuda(coherent, as_on_a_gpu):
    unet = training.untrained(small_optics(), pj.Recipe(architecture="unet", width=2, dtype="bfloat16"))[0]
    optimiser = unet.optimiser(1e-3, 1)

    def work(patterns, images):
        state = replace(unet, params=None), unet.params, optimiser.init(unet.params)
        updated = steps.make_step(optimiser)(*state, images, jax.random.PRNGKey(0), np.arange(4), np.arange(4))
        return coherent.reconstruct(patterns).object, pj.deblur(images, np.ones((3, 3))).object, updated

    traced = jax.jit(work).trace(np.ones((2, 256, 256), np.float32), IMAGES.astype(np.float32))
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.fft" in program and re.search(r"stablehlo.convolution.*bf16", program)
    assert "LayoutConstraint" not in program  # the CPU's tuning stays on the CPU


if __name__ == "__main__":
    folder, name, rank, port = sys.argv[1:]
    if name == "hosts":
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address, 2, int(rank), cluster_detection_method="deactivate", coordinator_bind_address=address
        )
    objects, averaged, generator = work(f"{folder}/{name}")
    np.save(f"{folder}/{name}-starts-{rank}.npy", averaged)
    for shard in objects.addressable_shards:
        assert len(shard.data) == 4  # no device holds the whole batch
        np.save(f"{folder}/{name}-{shard.index[0].start}.npy", shard.data)
    assert pj.load_generator("incoherent").width == 48  # saved on one device, opened on two

"""Several devices and several hosts give the results of one."""

import os
import socket
import subprocess
import sys

import jax
import numpy as np
import references as ref

import phasejax as pj


def work(folder):
    images = np.stack([ref.smooth_noise((16, 16), 1.5, seed) for seed in range(8)])
    masks = ref.open_and_vortex(16)
    shots = ref.diffract(np.exp(2j * images[:, None]) * masks, (40, 40))
    result = pj.retrieve(shots, np.ones((16, 16)), masks, method=pj.GS(3))
    system = pj.incoherent_system(pupil=pj.disc((16, 16), 3), shape=(16, 16))
    recipe = pj.Recipe(architecture="unet", width=2, epochs=1, batch=3)
    return result.object, pj.train(images, system, folder, recipe, progress=False)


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
        objects, generator = work(tmp_path / "one")
        assert [process.wait(280) for process in processes] == [0, 0, 0]
    finally:
        for process in processes:
            process.kill()
    for name in ("devices", "hosts"):
        halves = [np.load(tmp_path / f"{name}-{start}.npy") for start in (0, 4)]
        np.testing.assert_allclose(np.concatenate(halves), objects, atol=1e-3)
        theirs = pj.load_generator(tmp_path / name).params
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-4), theirs, generator.params)


def test_the_solvers_lower_for_cuda(coherent):
    def solve(pattern, image):
        return coherent.reconstruct(pattern).object, pj.deblur(image, np.ones((3, 3))).object

    traced = jax.jit(solve).trace(np.ones((2, 256, 256), np.float32), np.ones((32, 32), np.float32))
    assert "stablehlo.fft" in traced.lower(lowering_platforms=("cuda",)).as_text()


if __name__ == "__main__":
    folder, name, rank, port = sys.argv[1:]
    if name == "hosts":
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address, 2, int(rank), cluster_detection_method="deactivate", coordinator_bind_address=address
        )
    objects, generator = work(f"{folder}/{name}")
    for shard in objects.addressable_shards:
        assert len(shard.data) == 4  # no device holds the whole batch
        np.save(f"{folder}/{name}-{shard.index[0].start}.npy", shard.data)
    assert pj.load_generator("incoherent").width == 48  # saved on one device, opened on two

"""Learn the second shot's phase mask for ten iterations at 10^7 photons, and compare it with the vortex."""

import argparse
from pathlib import Path

import numpy as np

import phasejax as pj
from phasejax import plot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("fashion", nargs="?", type=Path, help="Fashion-MNIST's folder; default: the 8 shipped garments")
parser.add_argument("--steps", type=int, default=1000, help="for the free mask; the Zernike mask takes a quarter")
parser.add_argument("--size", type=int, default=100, help="the object's side; the detector's is 2.56 times that")
parser.add_argument("--budgets", type=int, nargs="+", default=[4, 7, 10, 20], help="iteration counts to score")
options = parser.parse_args()

if options.fashion:
    seen = pj.load_images(options.fashion / "train-images-idx3-ubyte.gz", limit=2000)
    unseen = pj.load_images(options.fashion / "t10k-images-idx3-ubyte.gz", limit=200)
else:
    seen, unseen = np.split(pj.sample("garments"), 2)
grid, detector = (options.size,) * 2, (round(2.56 * options.size),) * 2
system = pj.coherent_system(np.ones(grid), detector)
objects, truth = system.object(seen), system.object(unseen)

phases = {
    "vortex": np.angle(system.masks[0]),
    "random": np.random.default_rng(0).uniform(-np.pi, np.pi, grid),
    "Zernike": pj.design_mask(objects, detector, 1e7, 10, zernikes=63, steps=options.steps // 4).phase,
    "free": pj.design_mask(objects, detector, 1e7, 10, steps=options.steps).phase,
}

figure, [axes] = plot.grid(1, 5)
budgets = options.budgets
for panel, (name, phase) in zip(axes, phases.items(), strict=False):
    masks = np.exp(1j * np.stack([0 * phase, phase]))
    shots = pj.poisson_noise(pj.diffract(truth, detector, masks), 1e7)
    found = [pj.retrieve(shots, system.support, masks, method=pj.short_solver(n)).object for n in budgets]
    errors = [np.median(pj.object_error(obj, truth)) for obj in found]
    print(f"{name:8} median error after", ", ".join(f"{n}: {e:.4f}" for n, e in zip(budgets, errors, strict=True)))
    plot.show(panel, np.angle(masks[1]), name, cmap="twilight")
    axes[4].semilogy(budgets, errors, "o-", label=name)
axes[4].set(xlabel="iterations", ylabel="median object error")
axes[4].legend()
figure.savefig("design_mask.png")

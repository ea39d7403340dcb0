"""Learn a plate with which one deblurring filter serves every depth. Lengths are in millimetres."""

import jax
import numpy as np
import optax

import phasejax as pj
from phasejax import plot

front = pj.Source([5e-4, 5.5e-4, 6e-4], 64, 0.08), pj.Aperture(5.0), pj.Plate(np.zeros((64, 64)), index=1.5)
camera = pj.chain(*front, pj.Lens(50.0), pj.Space(50.0, spacing=0.0025, shape=41), pj.Camera())
shapes, distances = 1e-4 * pj.zernike((64, 64), 32, range(4, 29)), 50 + np.linspace(-0.35, 0.35, 5)
seen, unseen = np.split(pj.sample("photograph")[32:224, 80:176], 2)[::-1]


def restore(weights, scene, key):
    height = jax.numpy.tensordot(weights, shapes, 1)
    psfs = jax.vmap(lambda z: camera({"plate.height": height, "space.distance": z}))(distances)
    shots = pj.gaussian_noise(pj.blur(scene, psfs), 0.003, key=key)
    images = pj.deblur(shots, psfs.mean(0), method=pj.Wiener(1e-3)).object
    return images, jax.vmap(pj.psnr, (0, None))(images, scene)


slope = jax.jit(jax.grad(lambda weights, key: -restore(weights, seen, key)[1].mean()))
optimiser, weights = optax.adam(0.1), np.random.default_rng(0).normal(0, 0.3, len(shapes))
state = optimiser.init(weights)
for key in jax.random.split(jax.random.key(0), 150):
    update, state = optimiser.update(slope(weights, key), state)
    weights = optax.apply_updates(weights, update)

figure, axes = plot.grid(2, 4)
for row, name, plate in zip(axes, ("clear", "learned"), (0 * weights, weights), strict=True):
    images, scores = restore(plate, unseen, 1)
    print(name, "dB:", *(f"{score:.1f}" for score in scores))
    plot.show_with_bar(row[0], 1e3 * np.tensordot(plate, shapes, 1), f"{name} plate (µm)", cmap="RdBu_r")
    for panel, index in zip(row[1:], (0, 2, 4), strict=True):
        plot.show(panel, images[index], f"at {distances[index]:.2f} mm", vmin=0, vmax=1)
figure.savefig("depth_of_field.png")

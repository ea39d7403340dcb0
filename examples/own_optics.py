"""Adapt a shipped generator to other optics, and compare it with the best solver that has no network."""

import argparse

import numpy as np

import phasejax as pj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("kind", choices=["coherent", "incoherent"])
parser.add_argument("training", help="a folder or stack of images")
parser.add_argument("test", help="another, never trained on")
parser.add_argument("folder", help="where the generator goes")
parser.add_argument("--passes", type=int, help="through the training images, in each of two epochs")
options = parser.parse_args()

if options.kind == "coherent":
    # A round sample that absorbs a little, a 128x128 detector, and a defocused second shot.
    centre = (24.5, 24.5)
    defocus = np.exp(3j * pj.zernike((50, 50), 25, [4], centre=centre)[0])
    system = pj.coherent_system(pj.disc((50, 50), 25, centre), (128, 128), defocus, absorption=0.2)
    recipe = pj.Recipe(epochs=2, passes=options.passes or 1, limit=5000, learning_rate=2e-3)
else:
    # A smaller pupil with astigmatism, coma and spherical aberration.
    aberration = np.tensordot([0.5, 0.4, 0.3], pj.zernike((256, 256), 40, [6, 7, 11]), 1)
    system = pj.incoherent_system(pupil=pj.disc((256, 256), 40) * np.exp(1j * aberration))
    recipe = pj.Recipe(epochs=2, passes=options.passes or 2, learning_rate=3e-4)

generator = pj.train(options.training, system, options.folder, recipe, start=pj.load_generator(options.kind))
truth = system.object(pj.load_images(options.test, system.object_shape, limit=200))

if options.kind == "coherent":
    pattern = pj.poisson_noise(pj.diffract(truth, system.shape), 1e7)
    control = pj.retrieve(pattern, system.support, constraint=system.constraint)
    for name, result in (("no network", control), ("generator", generator.reconstruct(pattern))):
        error = pj.object_error(result.object, truth)
        print(f"{name:11} median error {np.median(error):.4f}, {np.mean(error < 0.05):.1%} under 0.05")
else:
    inner = np.s_[:, 16:-16, 16:-16]  # a real frame, whose scene goes on past its edges
    image = pj.gaussian_noise(pj.blur(truth, system.psfs[0]), 0.01)[inner]
    for name, result in (("no network", pj.deblur(image, system.psfs[0])), ("generator", generator.reconstruct(image))):
        print(f"{name:11} {pj.psnr(result.object, truth[inner], 1).mean():.2f} dB")

"""100 optical traps from an 8-bit modulator, checked in a model of the bench. Lengths are in millimetres."""

import numpy as np

import phasejax as pj
from phasejax import plot

wavelength, pitch, focal_length = 1064e-6, 0.0125, 200.0
laser = pj.Source(wavelength, shape=256, spacing=pitch, waist=1.4)
target = np.zeros((512, 512))
target[150:250:10, 270:370:10] = 1  # beside the axis, where a real modulator leaves a spot of its own

hologram = pj.design_hologram(target, laser().values[0], levels=256)

focal_pixel = wavelength * focal_length / (512 * pitch)
optics = pj.Modulator(hologram.phase, levels=256), pj.Lens(focal_length), pj.Space(focal_length, focal_pixel, 512)
light = pj.chain(laser, *optics, pj.Camera())()
spots, in_view = light[target > 0], light[140:250, 260:370]
print(f"uniformity {1 - np.ptp(spots) / (spots.max() + spots.min()):.4f}; {in_view.sum():.0%} of the light")

figure, [axes] = plot.grid(1, 2)
plot.show_with_bar(axes[0], hologram.phase, "modulator (rad)", cmap="twilight")
plot.show_with_bar(axes[1], in_view, "focal plane", cmap="magma")
plot.scale_bar(axes[1], focal_pixel, "mm")
figure.savefig("spots.png")

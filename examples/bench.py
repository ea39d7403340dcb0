"""The paper's bench in millimetres, with a source 5% wide in colour: from the light to the sample."""

import numpy as np

import phasejax as pj
from phasejax import plot

wavelength, pitch = 633e-6, 0.025
bench = pj.chain(
    pj.Source(wavelength * np.linspace(0.98, 1.02, 5), shape=64, spacing=pitch, power=1e8),
    pj.Aperture(1.4),
    pj.Sample(wavelength / 3 * pj.sample("photograph").reshape(64, 4, 64, 4).mean((1, 3))),
    pj.Vortex(charge=(0, 1), wavelength=wavelength),  # two shots: without the plate, and with it
    pj.Lens(100.0),
    pj.Space(100.0, spacing=0.024, shape=104),
    pj.Camera(pixel=0.024, shape=100),
)
clean = bench()
shots = pj.poisson_noise(clean, clean[0].sum())

start = {"sample.path": np.zeros((64, 64)), "aperture.width": 1.45}
result = pj.solve(bench, shots, start, method=pj.LBFGS(200))
truth, found = (system.up_to("sample")().values[2] for system in (bench, bench.set(result.object)))
print(f"error {pj.object_error(found, truth):.3f}, pinhole {result.object['aperture.width']:.3f} mm; {result.checks}")

figure, [axes] = plot.grid(1, 4)
plot.show_with_bar(axes[0], plot.phase_of(truth), "sample (rad)", vmin=-1, vmax=1)
plot.show_pattern(axes[1], shots[0], "open shot")
plot.show_pattern(axes[2], shots[1], "vortex shot")
plot.show_with_bar(axes[3], plot.phase_of(found), "found (rad)", vmin=-1, vmax=1)
figure.savefig("bench.png")

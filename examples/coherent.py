"""One noisy diffraction pattern behind a beamstop, to its vortex shot and its object."""

import phasejax as pj

generator = pj.load_generator("coherent")
truth = generator.system.object(pj.sample("garments")[0])

pattern = pj.poisson_noise(pj.diffract(truth, (256, 256)), photons=1e7)
valid = pj.disc((256, 256), 2) == 0

result, vortex_shot = generator.solve(pattern, valid=valid)
print(f"object error {pj.object_error(result.object, truth):.3f}; {result.checks}")
print(f"the generated shot holds {vortex_shot.sum() / pattern.sum():.3f} of the measured one's light")
pj.draw(result, pattern, title="one shot").savefig("coherent.png")

"""One blurred crop of a photograph, restored with and without the network."""

import phasejax as pj

generator = pj.load_generator("incoherent")
psf, scene = generator.system.psfs[0], pj.sample("photograph")

truth = scene[20:220, 30:240]
image = pj.gaussian_noise(pj.blur(scene, psf), sigma=0.01)[20:220, 30:240]

result = generator.reconstruct(image)
print(f"as measured     {pj.psnr(image, truth, 1):.1f} dB")
print(f"total variation {pj.psnr(pj.deblur(image, psf).object, truth, 1):.1f} dB")
print(f"generator       {pj.psnr(result.object, truth, 1):.1f} dB")
pj.draw(result, image, title="one shot").savefig("incoherent.png")

"""The whole pipeline on the shipped samples, beside the classical single-shot result."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import phasejax as pj
from phasejax import plot
from phasejax.demo.bench import field_error, record


def run() -> tuple[list[tuple[str, str]], Figure]:
    """Return the scores as (what, value) and the figure."""
    figure, axes = plot.grid(3, 6)
    return _bench(axes[0]) + _coherent(axes[1]) + _incoherent(axes[2]), figure


def _bench(axes: np.ndarray) -> list[tuple[str, str]]:
    frames, support, masks, truth = record(pj.sample("garments")[1])
    results = {
        "two shots, ideal model": pj.retrieve(frames, support, masks, calibrate=False),
        "two shots, phasejax": pj.retrieve(frames, support, masks),
        "open shot alone, phasejax": pj.retrieve(frames[0], support, constraint=pj.Constraint(unit_modulus=True)),
    }

    def show_phase(panel: Axes, field: np.ndarray, title: str) -> None:
        plot.show(panel, np.where(np.abs(truth) > 0.3, np.angle(field), np.nan), title, vmin=0, vmax=2.1)

    show_phase(axes[0], truth, "true phase, on a faulty bench")
    plot.show_pattern(axes[1], frames[0], "raw open frame")
    plot.show_pattern(axes[2], frames[1], "raw vortex frame")
    scores = [("A faulty bench's raw frames: object error", "")]
    for panel, (name, result) in zip(axes[3:], results.items(), strict=True):
        error, field = field_error(result.object, truth, twin="alone" in name)
        show_phase(panel, field, f"{name}\nerror {error:.2g}")
        scores.append((f"  {name}", f"{error:.2g}, {'consistent' if result.consistent else 'not consistent'}"))
    return scores


def _coherent(axes: np.ndarray) -> list[tuple[str, str]]:
    generator = pj.load_generator("shipped:coherent")
    system = generator.system
    truth = system.object(pj.sample("garments"))
    first, second = np.moveaxis(system.shots(truth), 1, 0)
    generated, ours = generator.second_shot(first), generator.reconstruct(first).object
    classical = pj.retrieve(first, system.support, method=[pj.HIO(500), pj.ER(25)]).object
    pair = pj.compress(generated), pj.compress(second)
    psnr, ssim = pj.psnr(*pair), pj.ssim(*pair)
    errors = pj.object_error(classical, truth), pj.object_error(ours, truth)

    limits = {"vmin": system.phase[0], "vmax": system.phase[1]}
    plot.show(axes[0], np.angle(truth[0]), "true phase", **limits)
    plot.show_pattern(axes[1], first[0], "measured pattern")
    plot.show_pattern(axes[2], generated[0], f"generated vortex shot\n{psnr[0]:.1f} dB")
    plot.show_pattern(axes[3], second[0], "true vortex shot")
    for panel, name, obj, error in zip(
        axes[4:], ("HIO, support only", "phasejax"), (classical, ours), errors, strict=True
    ):
        plot.show(panel, plot.phase_of(obj[0], truth[0]), f"{name}\nerror {error[0]:.2g}", **limits)
    return [
        ("Diffraction, 8 garments: generated shot", f"{psnr.mean():.1f} dB, SSIM {ssim.mean():.4f}"),
        ("  median object error, HIO with support only", f"{np.median(errors[0]):.2g}"),
        ("  median object error, phasejax", f"{np.median(errors[1]):.2g}"),
    ]


def _incoherent(axes: np.ndarray) -> list[tuple[str, str]]:
    generator, truth = pj.load_generator("shipped:incoherent"), pj.sample("photograph")
    clean, second = generator.system.shots(truth)
    first = pj.gaussian_noise(clean, 0.01)
    generated, ours = (
        generator.second_shot(first, boundary="periodic"),
        generator.reconstruct(first, boundary="periodic").object,
    )
    classical = pj.deblur(first, generator.system.psfs[0], method=pj.Wiener(), boundary="periodic").object
    blurred, shot, wiener, best = (
        f"{pj.psnr(image, target, 1):.1f} dB"
        for image, target in ((first, truth), (generated, second), (classical, truth), (ours, truth))
    )

    panels = {
        "true scene": truth,
        f"measured image\n{blurred}": first,
        f"generated vortex shot\n{shot}": generated,
        "true vortex shot": second,
        f"Wiener filter\n{wiener}": classical,
        f"phasejax\n{best}": ours,
    }
    for panel, (title, image) in zip(axes, panels.items(), strict=True):
        plot.show(panel, image, title, vmin=0, vmax=1)
    return [
        ("Blur, 1 photograph: generated shot", f"{shot}, SSIM {pj.ssim(generated, second, 1):.4f}"),
        ("  object, Wiener filter", wiener),
        ("  object, phasejax", best),
    ]

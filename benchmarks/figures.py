"""Our versions of the paper's figures, numbered as there."""

from pathlib import Path
from typing import Any

import numpy as np

import phasejax as pj
from phasejax.plot.panels import grid, show, show_pattern

GREY, PHASE = {"vmin": 0, "vmax": 1}, {"vmin": 0, "vmax": 2 * np.pi / 3}


def save(figure: Any, folder: Path, number: str) -> None:
    figure.savefig(folder / f"figure-{number}.png")


def transfer_functions(folder: Path) -> None:
    figure, [axes] = grid(1, 3)
    pupil = pj.disc((256, 256), 50)
    for panel, name, plate in zip(axes, ("open", "vortex"), (1, pj.vortex((256, 256))), strict=False):
        magnitude = np.abs(pj.otf(pupil * plate))
        show(panel, magnitude, f"|OTF|, {name} aperture", cmap="viridis")
        axes[2].plot(np.arange(-128, 128), magnitude[128], label=name)
    axes[2].set(xlabel="frequency sample")
    axes[2].legend()
    save(figure, folder, "2")


def incoherent_workflow(truth: Any, shots: Any, single: Any, pair: Any, folder: Path) -> None:
    figure, [axes] = grid(1, 5)
    titles = "object", "open aperture", "vortex aperture", "one shot: Wiener", "two shots: generalized Wiener"
    for panel, title, image in zip(axes, titles, (truth, *shots, single, pair), strict=True):
        show(panel, image, title, **GREY)
    save(figure, folder, "3a")


def coherent_workflow(truth: Any, shots: Any, single: Any, pair: Any, folder: Path) -> None:
    figure, [axes] = grid(1, 5)
    show(axes[0], np.angle(truth), "object's phase", **PHASE)
    show_pattern(axes[1], shots[0], "plane wave")
    show_pattern(axes[2], shots[1], "vortex illumination")
    show(axes[3], single, "one shot: HIO", **PHASE)
    show(axes[4], pair, "two shots: GS", **PHASE)
    save(figure, folder, "3b")


def filter_profiles(psfs: Any, folder: Path) -> None:
    """Each filter's spectrum is that of its answer to a point."""
    figure, [axes] = grid(1, 3)
    point = np.asarray(pj.disc((256, 256), 0))
    filters = {"generalized Wiener": pj.Wiener(0.01), "cascaded": pj.CascadedWiener(0.01)}

    def profile(panel: Any, name: str, shots: Any, optics: Any, method: Any = None) -> None:
        options: dict[str, Any] = {"boundary": "periodic", "noise": 0.01, "register": False}
        image = shots if method is None else pj.deblur(shots, optics, method=method, **options).object
        panel.plot(np.abs(np.fft.fft2(image))[0, 1:128], label=name)

    for shot, title in enumerate(("filters, open aperture", "filters, vortex aperture")):
        profile(axes[shot], "Wiener", point, psfs[shot], pj.Wiener(0.01))
        for name, method in filters.items():
            profile(axes[shot], name, point * np.eye(2)[shot][:, None, None], psfs, method)
        axes[shot].set(title=title)
    profile(axes[2], "open OTF", psfs[0], None)
    for name, method in filters.items():
        profile(axes[2], name, psfs, psfs, method)
    profile(axes[2], "vortex OTF", psfs[1], None)
    axes[2].set(title="a point, through both")
    for panel in axes:
        panel.set(xlabel="frequency sample")
        panel.legend(fontsize=7)
    save(figure, folder, "6")


def incoherent_examples(truth: Any, shots: Any, seconds: dict, restored: dict, ours: Any, folder: Path) -> None:
    figure, axes = grid(4, 6)
    for item in range(2):
        top = {"object": truth, "measured shot": shots[:, 0]} | {f"{n} second shot": y for n, y in seconds.items()}
        bottom = {
            f"{filter_name}, {name} pair": image
            for name, images in restored.items()
            for filter_name, image in zip(("Wiener", "cascade"), images, strict=True)
        }
        for panel, (title, images) in zip(axes[2 * item :].flat, (top | {"ours": ours} | bottom).items(), strict=False):
            show(panel, images[item], title, **GREY)
    save(figure, folder, "7")


def line_profiles(truth: Any, restored: list, ours: Any, folder: Path) -> None:
    figure, axes = grid(2, 1)
    figure.set_figwidth(10)
    lines = {"object": truth, "generalized Wiener, UNet pair": restored[0], "cascade": restored[1], "ours": ours}
    for item, [panel] in enumerate(axes):
        for name, images in lines.items():
            panel.plot(images[item][128, 64:192], label=name, linewidth=1)
    axes[0, 0].legend(fontsize=8)
    axes[1, 0].set(xlabel="pixel along the middle row")
    save(figure, folder, "8")


def coherent_examples(truth: Any, shots: Any, true_pair: Any, pipelines: dict, folder: Path) -> None:
    figure, axes = grid(4, 4)
    for item in range(2):
        patterns = {"measured": shots[:, 0], "true second": shots[:, 1]} | {n: p[0] for n, p in pipelines.items()}
        phases = {"object": np.angle(truth), "from the true pair": true_pair} | {n: p[1] for n, p in pipelines.items()}
        for panel, (name, pattern) in zip(axes[2 * item], patterns.items(), strict=True):
            show(panel, pattern[item][96:160, 96:160] ** 0.15, f"shot: {name}", cmap="magma")
        for panel, (name, phase) in zip(axes[2 * item + 1], phases.items(), strict=True):
            show(panel, phase[item], f"phase: {name}", **PHASE)
    save(figure, folder, "9")

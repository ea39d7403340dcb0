"""The paper's Table 1 and figures, by its own pipeline and by ours, beside the controls.

The paper's UNets are trained first, unless --runs already holds them: at width 64 for 50 epochs on a GPU,
and otherwise at width 16 for 10, which takes about an hour of two cores.
"""

from pathlib import Path
from typing import Any

import jax
import numpy as np

import phasejax as pj
from benchmarks import figures
from benchmarks.common import Table, garments, make_parser, quartiles, spread, timed
from phasejax.generators.paper import PAPER_SOLVER
from phasejax.plot.panels import phase_of

PERIODIC: dict[str, Any] = {"boundary": "periodic"}


def paper_unet(kind: str, data: Any, system: Any, runs: Path) -> pj.Generator:
    width, epochs = (16, 10) if jax.default_backend() == "cpu" else (64, 50)
    recipe = pj.Recipe(architecture="unet", width=width, epochs=epochs, limit=6000 if kind == "coherent" else None)
    return pj.train(data, system, runs / f"unet-{kind}", recipe)


def label(unet: pj.Generator) -> str:
    epochs = len(unet.training["history"])
    return f"the paper's pipeline (width {unet.width}, {epochs} epoch{'s' * (epochs > 1)})"


def linear_filter(first: np.ndarray, second: np.ndarray) -> Any:
    """The least-squares convolution from one shot to the other, about their means."""
    means = first.mean(0), second.mean(0)
    source, target = np.fft.rfft2(first - means[0]), np.fft.rfft2(second - means[1])
    gain = (target * source.conj()).sum(0) / ((np.abs(source) ** 2).sum(0) + 1e-9)
    return lambda y: means[1] + np.fft.irfft2(gain * np.fft.rfft2(y - means[0]), y.shape[-2:]).astype(np.float32)


def coherent(options: Any, summary: list) -> None:
    ours = pj.load_generator("coherent")
    system = ours.system
    unet = paper_unet("coherent", options.fashion / "train-images-idx3-ubyte.gz", system, options.runs)
    truth = system.object(garments(options.fashion, "t10k", options.count))
    shots = np.asarray(system.shots(truth))
    first, support, masks = shots[:, 0], system.support, system.all_masks
    seen = np.asarray(pj.compress(system.shots(system.object(garments(options.fashion, "train", 500)))))
    mean_shot, filtered = seen[:, 1].mean(0) ** 20, linear_filter(seen[:, 0], seen[:, 1])

    def by_paper_solver(y1: Any, y2: Any) -> tuple[Any, Any]:
        y2 = np.broadcast_to(y2, y1.shape)
        return pj.retrieve(np.stack([y1, y2], 1), support, masks, method=PAPER_SOLVER), y2

    def rendered(result: pj.Result) -> tuple[Any, Any]:
        return result, pj.diffract(result.object, system.shape, masks[1])

    def classical(y: Any, mask: Any = None) -> pj.Result:
        return pj.retrieve(y, support, mask, constraint=system.constraint)

    rows = {
        "constant guess, the paper's solver": lambda y: by_paper_solver(y[:, 0], mean_shot),
        "linear filter, the paper's solver": lambda y: by_paper_solver(
            y[:, 0], np.maximum(filtered(np.asarray(pj.compress(y[:, 0]))), 0) ** 20
        ),
        "one shot, no network, same constraints": lambda y: rendered(classical(y[:, 0])),
        "one vortex shot, no network, same constraints": lambda y: (classical(y[:, 1], masks[1]), None),
        label(unet): lambda y: unet.solve(y[:, 0]),
        "ours": lambda y: ours.solve(y[:, 0]),
        "two true shots, the paper's solver": lambda y: (by_paper_solver(y[:, 0], y[:, 1])[0], None),
        "two true shots, our default solver": lambda y: (pj.retrieve(y, support, masks), None),
    }
    columns = "shot PSNR, dB", "shot SSIM", "object error: median (quartiles)", "under 0.01", "under 0.05"
    table = Table(options.output, "coherent", "method", *columns, "under 0.05, twin allowed", "ms each")
    phases, generated, similarity = {}, {}, {}
    for name, solve in rows.items():
        (result, shot), milliseconds = timed(solve, shots)
        scores = "", ""
        if shot is not None:
            pair = pj.compress(shot), pj.compress(shots[:, 1])
            generated[name], similarity[name] = np.asarray(shot[:2]), np.asarray(pj.ssim(*pair))
            scores = spread(pj.psnr(*pair), 2), spread(similarity[name], 4)
        error, either = (pj.object_error(result.object, truth, allow_twin=twin) for twin in (False, True))
        shares = (f"{np.mean(passed):.1%}" for passed in (error < 0.01, error < 0.05, either < 0.05))
        table.add(name, *scores, quartiles(error), *shares, round(milliseconds))
        phases[name] = np.nan_to_num([phase_of(*pair) for pair in zip(np.asarray(result.object), truth, strict=True)])

    for name, reference in ((label(unet), "the paper's solver"), ("ours", "our default solver")):
        between = pj.ssim(phases[name], phases[f"two true shots, {reference}"], 2 * np.pi / 3)
        trained = (ours if name == "ours" else unet).training["images"]
        summary.append(("coherent", name, trained, len(truth), spread(similarity[name], 4), spread(between, 4)))
    single = pj.retrieve(first[0], support, method=[pj.HIO(500), pj.ER(25)]).object
    true_pair = phases["two true shots, the paper's solver"]
    figures.coherent_workflow(truth[0], shots[0], phase_of(single, truth[0]), true_pair[0], options.output)
    compared = {"UNet": label(unet), "ours": "ours"}
    pipelines = {short: (generated[name], phases[name]) for short, name in compared.items()}
    figures.coherent_examples(truth, shots, true_pair, pipelines, options.output)


def incoherent(options: Any, summary: list) -> None:
    ours = pj.load_generator("incoherent")
    system, psfs = ours.system, ours.system.psfs
    unet = paper_unet("incoherent", options.photos / "train", system, options.runs)
    truth = system.object(pj.load_images(options.photos / "test", system.shape, options.count))
    clean = system.shots(truth)
    shots = np.asarray(pj.gaussian_noise(clean, 0.01))
    seen = system.shots(system.object(pj.load_images(options.photos / "train", system.shape)))
    filtered = linear_filter(np.asarray(pj.gaussian_noise(seen[:, 0], 0.01, 1)), np.asarray(seen[:, 1]))

    def by_wiener(y1: Any, y2: Any, method: Any = None) -> tuple[Any, Any]:
        y2 = np.broadcast_to(y2, y1.shape)
        pair = np.stack([y1, y2], 1)
        return pj.deblur(pair, psfs, method=method or pj.Wiener(), noise=0.01, register=False, **PERIODIC), y2

    def rendered(result: pj.Result) -> tuple[Any, Any]:
        return result, pj.blur(result.object, psfs[1], "periodic")

    rows = {
        "constant guess, generalized Wiener": lambda y: by_wiener(y[:, 0], seen[:, 1].mean(0)),
        "linear filter, generalized Wiener": lambda y: by_wiener(y[:, 0], filtered(y[:, 0])),
        "one shot, Wiener": lambda y: rendered(pj.deblur(y[:, 0], psfs[0], method=pj.Wiener(), **PERIODIC)),
        "one shot, no network (TV)": lambda y: rendered(pj.deblur(y[:, 0], psfs[0], **PERIODIC)),
        "one vortex shot, no network (TV)": lambda y: (pj.deblur(y[:, 1], psfs[1], **PERIODIC), None),
        label(unet): lambda y: unet.solve(y[:, 0], **PERIODIC),
        "the same with the cascade": lambda y: (
            by_wiener(y[:, 0], unet.second_shot(y[:, 0]), pj.CascadedWiener())[0],
            None,
        ),
        "our shot, generalized Wiener": lambda y: by_wiener(y[:, 0], ours.second_shot(y[:, 0], **PERIODIC)),
        "ours": lambda y: ours.solve(y[:, 0], **PERIODIC),
        "two true shots, generalized Wiener": lambda y: (by_wiener(y[:, 0], y[:, 1])[0], None),
        "two true shots, TV": lambda y: (pj.deblur(y, psfs, **PERIODIC), None),
    }
    columns = "shot PSNR, dB", "shot SSIM", "against the noisy shot", "object PSNR, dB", "ms each"
    table = Table(options.output, "incoherent", "method", *columns)
    objects, generated = {}, {}
    for name, solve in rows.items():
        (result, shot), milliseconds = timed(solve, shots)
        objects[name], generated[name], scores = result.object, shot, ("", "", "")
        if shot is not None:
            noisy = f"{pj.psnr(shot, shots[:, 1], 1).mean():.2f} dB, {pj.ssim(shot, shots[:, 1], 1).mean():.3f}"
            scores = spread(pj.psnr(shot, clean[:, 1], 1), 2), spread(pj.ssim(shot, clean[:, 1], 1), 4), noisy
        table.add(name, *scores, spread(pj.psnr(result.object, truth, 1), 2), round(milliseconds))

    for generator, name, solved in ((unet, label(unet), label(unet)), (ours, "ours", "our shot, generalized Wiener")):
        between = pj.ssim(objects[solved], objects["two true shots, generalized Wiener"], 1)
        similarity = pj.ssim(generated[name], clean[:, 1], 1)
        summary.append(
            ("incoherent", name, generator.training["images"], len(truth), spread(similarity, 4), spread(between, 4))
        )
    figures.transfer_functions(options.output)
    figures.filter_profiles(psfs, options.output)
    single, pair = objects["one shot, Wiener"], objects["two true shots, generalized Wiener"]
    figures.incoherent_workflow(truth[0], shots[0], single[0], pair[0], options.output)
    seconds = {"true": shots[:2, 1], "UNet": generated[label(unet)][:2], "our": generated["ours"][:2]}
    restored = {
        name: [by_wiener(shots[:2, 0], second, method)[0].object for method in (pj.Wiener(), pj.CascadedWiener())]
        for name, second in seconds.items()
    }
    figures.incoherent_examples(truth, shots, seconds, restored, objects["ours"], options.output)
    figures.line_profiles(truth, restored["UNet"], objects["ours"], options.output)


def main() -> None:
    parser = make_parser(__doc__, "fashion", "photos")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where the paper's UNets are kept")
    parser.add_argument("--count", type=int, default=1000, help="test objects")
    parser.add_argument("--only", choices=["coherent", "incoherent"])
    options = parser.parse_args()
    summary: list = []
    for part in (coherent, incoherent):
        if options.only in (None, part.__name__):
            part(options, summary)
    columns = "training images", "test images", "shot SSIM", "SSIM between the objects from the true and generated pair"
    table = Table(options.output, "table-1", "imaging", "pipeline", *columns)
    for row in summary:
        table.add(*row)


if __name__ == "__main__":
    main()

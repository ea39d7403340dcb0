"""Ptychography beside pty-chi, and Fourier ptychography beside PtyLab, on measured data and on simulations."""

import contextlib
import io
import logging
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy import fft, spatial

import phasejax as pj
from benchmarks import simulations as sim
from benchmarks.common import Table, make_parser
from benchmarks.speed.timing import clock

NA, WAVELENGTH, PIXEL = 0.1, 0.532, 1.845  # the blood smear's


def second(call: Callable[[], Any]) -> tuple[Any, float]:
    call()
    return clock(call)


def pty_chi(counts: np.ndarray, positions: np.ndarray, guess: np.ndarray, batch: int) -> tuple[float, float]:
    """The residual after 15 epochs of LSQML, and the seconds of those alone."""
    import torch
    from ptychi import api
    from ptychi.api.task import PtychographyTask

    options, centred = api.LSQMLOptions(), positions - (positions.min(0) + positions.max(0)) / 2
    settings = options.reconstructor_options
    settings.num_epochs, settings.batch_size, settings.default_device = 15, batch, api.Devices.CPU
    options.probe_position_options.optimizable = False
    task = PtychographyTask(
        options,
        diffraction_data=counts.astype(np.float32),
        object_data=np.ones((1, *(np.ptp(positions, axis=0) + counts.shape[1:] + 20).astype(int)), np.complex64),
        probe_data=guess[None, None].astype(np.complex64),
        probe_position_y_px=centred[:, 0].astype(np.float32),
        probe_position_x_px=centred[:, 1].astype(np.float32),
    )
    seconds = clock(task.run)[1]
    model = task.reconstructor.forward_model
    with torch.no_grad():
        predicted = np.concatenate([model(part).numpy() for part in torch.arange(len(counts)).split(batch)])
    return float(np.linalg.norm(fft.fftshift(predicted, (1, 2)) ** 0.5 - counts**0.5) / counts.sum() ** 0.5), seconds


def star(options: Any) -> None:
    data = np.load(options.measured / "star_scan.npz")
    counts, positions, guess = data["counts"], data["positions_px"], data["probe_guess"]
    table = Table(options.output, "star", "run", "residual", "seconds")
    for name, probe in (("defaults", guess), ("defaults, no guess", None)):
        result, seconds = second(partial(pj.ptychography, counts, positions, probe))
        table.add(name, f"{result.residual:.4f}", seconds)
    pj.draw(result, counts).savefig(options.output / "star.png")
    for passes in (1, 2, 3):
        result, seconds = second(partial(pj.ptychography, counts, positions, guess, method=pj.PIE(passes)))
        table.add(f"PIE({passes})", f"{result.residual:.4f}", seconds)
    residual, seconds = pty_chi(counts, positions, guess, batch=32)  # of 8, 32 and 96, the quickest
    table.add("pty-chi", f"{residual:.4f}", seconds)


def pty_lab(images: np.ndarray, sines: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The centred spectrum, the pupil, and the seconds of qNewton's default 50 passes."""
    import PtyLab

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        with h5py.File(path := Path(folder) / "images.hdf5", "w") as file:
            places = -0.1 * sines / np.sqrt(1 - np.sum(sines**2, 1, keepdims=True))
            file.update(ptychogram=images.astype(np.float32), encoder=places, zled=[0.1], magnification=[1.0])
            file.update(wavelength=[WAVELENGTH * 1e-6], dxd=[PIXEL * 1e-6], NA=[NA])
        _, found, _, _, solver, _ = PtyLab.easyInitialize(path, PtyLab.Engines.qNewton, "FPM", True)
        seconds = clock(solver.reconstruct)[1]
    return np.squeeze(found.object), np.squeeze(found.probe), seconds


def held_out(spectrum: np.ndarray, pupil: np.ndarray, images: np.ndarray, sines: np.ndarray, glare: Any = 0) -> float:
    """The residual of the amplitudes, with the lamps where they were said to be, and one scale for all."""
    size = len(pupil)
    corners = np.rint(sines * size * PIXEL / WAVELENGTH).astype(int) + len(spectrum) // 2 - size // 2
    patches = np.array([spectrum[row : row + size, column : column + size] for row, column in corners])
    light, measured = np.abs(fft.ifft2(patches * pupil)) ** 2, np.sqrt(np.maximum(images, 0))
    scale = np.sum(np.sqrt(light) * measured) / light.sum()
    return float(np.linalg.norm(np.sqrt(scale**2 * light + glare) - measured) / np.linalg.norm(measured))


def blood(options: Any) -> None:
    data = np.load(options.measured / "blood_leds.npz")
    images, sines = data["images"].astype(float), data["spectrum_centre_na_yx"]
    table = Table(options.output, "blood", "first left out", "run", "held-out residual", "with glare", "seconds")
    for first in (0, 5, 9):
        out = np.arange(len(images)) % 10 == first
        result, seconds = second(partial(pj.fourier_ptychography, images[~out], sines[~out], NA, WAVELENGTH, PIXEL))
        score = partial(held_out, fft.fftshift(fft.fft2(result.object)), result.pupil, images[out], sines[out])
        glare = np.median(result.instrument["background"][spatial.KDTree(sines[~out]).query(sines[out], 4)[1]], 1)
        table.add(first, "defaults", score(), score(glare[:, None, None]), seconds)
        spectrum, pupil, seconds = pty_lab(images[~out], sines[~out])
        turned = np.roll(fft.fftshift(images[out], (1, 2))[:, ::-1, ::-1], 1, (1, 2))  # as its transform has them
        table.add(first, "PtyLab", held_out(spectrum, pupil, turned, sines[out]), "", seconds)
    pj.draw(result, images, unit="um").savefig(options.output / "blood.png")


def simulated(options: Any) -> None:
    table = Table(options.output, "scans", "patterns", "error", "positions, pixels", "consistent", "seconds")
    for count, size in ((12, 48), (26, 64), (40, 128)):
        nominal, shape = 12 + sim.raster(count, size / 9, count), (size, size)
        corners = nominal + np.random.default_rng(0).normal(size=nominal.shape)
        truth = sim.texture((int(nominal.max()) + size + 12,) * 2, count)
        patterns = sim.scan(truth, sim.beam(shape), corners, 250 * size**2)
        result, seconds = second(partial(pj.ptychography, patterns, nominal))
        error = sim.scan_error(result.object, result.positions, truth, corners + size // 2)
        off = float((result.positions - corners).std(0).max())
        table.add(f"{count**2} of {size}²", error, off, bool(result.consistent), seconds)
    table = Table(options.output, "pupils", "images", "pupil, waves RMS", "consistent", "seconds")
    for count, size in ((9, 50), (15, 100), (13, 256)):
        lamps = (np.indices((count, count)).reshape(2, -1).T - count // 2) * 0.37 + 0.04
        true = lamps + 0.02 * np.random.default_rng(0).normal(size=lamps.shape)
        images = sim.microscope(sim.texture((6 * size, 6 * size), size), size, true, 0.33, 1e4)
        result, seconds = second(partial(pj.fourier_ptychography, images, 0.1 * lamps, 0.1, 0.5, 1.65))
        table.add(f"{count**2} of {size}²", sim.pupil_error(result.pupil, 0.33), bool(result.consistent), seconds)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parser = make_parser(__doc__, "measured")
    parser.add_argument("parts", nargs="*", default=["star", "blood", "simulated"])
    options = parser.parse_args()
    for part in (star, blood, simulated):
        if part.__name__ in options.parts:
            part(options)

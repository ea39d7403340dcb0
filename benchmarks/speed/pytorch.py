"""PyTorch versions of the paper's loops and network, to be timed beside ours."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.benchmark = True
warnings.filterwarnings("ignore", "Using padding=.same. with even kernel")


def _captured(function: Callable[[], Any]) -> Callable[[], Any]:
    """On a GPU, the function as one CUDA graph, which is waited for."""
    if DEVICE == "cpu":
        return function
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()  # plans and workspaces must exist before the capture
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        value = function()

    def replay() -> Any:
        graph.replay()
        torch.cuda.synchronize()
        return value

    return replay


def _amplitudes(patterns: Any) -> torch.Tensor:
    return torch.tensor(np.sqrt(np.fft.ifftshift(patterns, (-2, -1))), device=DEVICE)


def gerchberg_saxton(shots: Any, masks: np.ndarray, start: np.ndarray, sweeps: int, pruned: bool) -> Callable:
    """Batched, in complex64, with shifts, roots and conjugates hoisted out of the loop."""
    amplitudes = _amplitudes(shots).transpose(0, 1).contiguous()
    plates, first = (torch.tensor(a, dtype=torch.complex64, device=DEVICE) for a in (masks, start))
    conjugates, size, side = plates.conj().resolve_conj(), shots.shape[-1], masks.shape[-1]

    @torch.inference_mode()
    def run() -> torch.Tensor:
        obj = first
        for _ in range(sweeps):
            for plate, conjugate, amplitude in zip(plates, conjugates, amplitudes, strict=True):
                if pruned:
                    field = torch.fft.fft(torch.fft.fft(obj * plate, size), size, -2).sgn_().mul_(amplitude)
                    obj = torch.fft.ifft(torch.fft.ifft(field, dim=-2)[:, :side])[..., :side] * conjugate
                else:
                    field = torch.fft.fft2(obj * plate, (size, size)).sgn_().mul_(amplitude)
                    obj = torch.fft.ifft2(field)[:, :side, :side] * conjugate
        return obj

    return _captured(run)


def hio(pattern: Any, side: int, starts: int, steps: int) -> Callable:
    """Fienup's loop in place, on a batch of starts, with the support in the corner."""
    amplitude = _amplitudes(pattern)
    first = torch.randn(starts, *amplitude.shape, dtype=torch.complex64, device=DEVICE)

    @torch.inference_mode()
    def run() -> torch.Tensor:
        obj = first.clone()
        for _ in range(steps):
            fitted = torch.fft.ifft2(torch.fft.fft2(obj).sgn_().mul_(amplitude))
            obj.sub_(fitted, alpha=0.9)[:, :side, :side] = fitted[:, :side, :side]
        return obj

    return _captured(run)


class UNet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()

        def double(inputs: int, outputs: int, size: int) -> nn.Module:
            first, second = (nn.Conv2d(n, outputs, size, padding="same") for n in (inputs, outputs))
            return nn.Sequential(first, nn.ReLU(True), second, nn.ReLU(True))

        widths = [width << stage for stage in range(5)]
        self.down = nn.ModuleList(double(a, b, 3) for a, b in zip([1, *widths], widths, strict=False))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in widths[3::-1])
        self.merge = nn.ModuleList(double(2 * n, n, 2) for n in widths[3::-1])
        self.out = nn.Conv2d(width, 1, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return torch.sigmoid(self.out(x))


def unet(images: np.ndarray, width: int, training: bool) -> Callable:
    """Inference, or one Adam step on the squared error; our step also synthesises its pairs and takes their SSIM."""
    layout: Any = {"device": DEVICE, "memory_format": torch.channels_last}
    network, batch = UNet(width).to(**layout), torch.tensor(images[:, None]).to(**layout)
    optimiser = torch.optim.Adam(network.parameters(), fused=True)

    @torch.inference_mode()
    def infer() -> torch.Tensor:
        return network(batch)

    def step() -> float:
        optimiser.zero_grad()
        (loss := nn.functional.mse_loss(network(batch), batch)).backward()
        optimiser.step()
        return loss.item()

    return step if training else _captured(infer)

"""The residual network of Dreissigacker et al., Phys. Rev. D 100, 044009 (2019), and its weights file."""

import math
from pathlib import Path
from typing import Annotated, Any

import torch
from jaxtyping import Complex, Float
from torch import Tensor, nn
from torch.nn import functional

from cw_dnn.data.settings import Settings, within
from cw_dnn.io.tensors import Format
from cw_dnn.io.weights import StoredNetwork

SIDEREAL_HZ = 1 / 86164.1
ROTATION_SPEED, ORBITAL_SPEED, ORBITAL_RAD_S = 1.34e-6, 1.02e-4, 2.06e-7  # the greatest, for our detectors
TRAINED_F1DOT_HZ_S = (-1e-10, 0.0)
_MAXIMUM_GAIN = 30


class ResNetSettings(Settings, frozen=True):
    """The search that a resnet is built for, and its size."""

    span_s: Annotated[float, within(5e4, 2e6)] = 1e5
    freq_hz: tuple[Annotated[float, within(10, 2001)], Annotated[float, within(10, 2001)]] = (
        20.0,
        20.05,
    )  # of the training signals
    window: Annotated[int, within(0, 2**20)] = 0  # in bins; 0 stands for twice the widest training signal
    kernel: Annotated[int, within(2, 1024)] = 32  # of the stem, in bins
    filters: Annotated[int, within(2, 2048)] = 64  # complex filters in the stem
    stride: Annotated[int, within(1, 512)] = 1
    maximum: Annotated[int, within(0, 1)] = 0  # 1 gives the stem a further channel: the soft maximum of the others
    positions: Annotated[int, within(4, 4096)] = 64  # the stem's output is averaged down to about this length
    width: Annotated[int, within(4, 512)] = 32
    blocks: Annotated[int, within(1, 64)] = 6


def widest_signal_bins(span_s: float, freq_hz: float) -> float:
    """Bound a signal's width: Doppler shifts, spin-down, the antenna pattern's sidebands and leakage."""
    doppler = 2 * ROTATION_SPEED + 2 * ORBITAL_SPEED * math.sin(ORBITAL_RAD_S * span_s / 2)
    return span_s * (freq_hz * doppler - TRAINED_F1DOT_HZ_S[0] * span_s + 4 * SIDEREAL_HZ) + 2


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    # Two-dimensional layers of height 1 have the faster CPU kernels.
    layer = nn.Conv2d(inputs, outputs, (1, kernel), (1, stride), (0, kernel // 2), bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


def one_detector_each(filters: int, detectors: int) -> Float[Tensor, "filter detector 1"]:
    """Return a mask that gives the filters to the detectors in turn."""
    return torch.eye(detectors)[torch.arange(filters) % detectors, :, None]


class Block(nn.Module):
    """Two convolutions and a shortcut (He et al. 2016). It starts as the shortcut alone."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_convolution(width, width, 3, stride), nn.ReLU(), _convolution(width, width, 3))
        self.shortcut = nn.AvgPool2d((1, 3), (1, 2), (0, 1)) if stride > 1 else nn.Identity()
        nn.init.zeros_(self.body.get_parameter("2.1.weight"))

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.shortcut(x) + self.body(x))


class Stem(nn.Module):
    """A wide complex convolution, then its squared modulus, since a signal's overall phase says nothing."""

    def __init__(self, settings: ResNetSettings, detectors: int) -> None:
        super().__init__()
        self.stride, self.maximum = settings.stride, settings.maximum
        self.pool = max(1, round(settings.window / settings.stride / settings.positions))
        # A tone across frequency bins picks out one stretch of time.
        position = (torch.arange(settings.kernel) + 0.5) / settings.kernel
        times = (torch.arange(settings.filters) + 0.5) / settings.filters - 0.5
        tones = torch.exp(-2j * torch.pi * times[:, None] * torch.arange(settings.kernel)) * torch.sin(
            torch.pi * position
        )
        self.filters = nn.Parameter(torch.empty(settings.filters, detectors, settings.kernel, 2))
        self.floor = nn.Parameter(torch.zeros(settings.filters))
        self.start_from(tones[:, None] * one_detector_each(settings.filters, detectors), 0.0)

    @torch.no_grad()
    def start_from(self, shapes: Complex[Tensor, "filter detector bin"], floor: float) -> None:
        """Make each filter match a shape, and pass only the power above `floor`."""
        self.filters.copy_(torch.view_as_real(shapes / shapes.abs().square().sum((1, 2), keepdim=True).sqrt()))
        self.floor.fill_(floor)

    def forward(self, parts: Float[Tensor, "batch detector bin 2"]) -> Float[Tensor, "batch position channel"]:
        real, imag = functional.normalize(self.filters.flatten(1)).view_as(self.filters).unbind(-1)
        matrix = torch.cat([torch.stack([real, imag], -1), torch.stack([-imag, real], -1)]).flatten(1)
        kernel = real.shape[-1]
        edge = max(0, kernel - self.stride) // 2
        padded = functional.pad(parts.flatten(2), (2 * edge, 2 * edge))
        pieces = padded.unfold(2, 2 * kernel, 2 * self.stride).transpose(1, 2).flatten(2)
        power = (pieces @ matrix.T).square().unflatten(2, (2, -1))
        count = power.shape[1] // self.pool
        power = power[:, : count * self.pool].unflatten(1, (count, self.pool)).mean((2, 3)) * 2
        excess = power - self.floor
        if not self.maximum:
            return functional.relu(excess)
        # Once the filters match whole signals, this is their likelihood ratio, so it starts out dominant.
        return torch.cat([functional.relu(excess), _MAXIMUM_GAIN * (0.9 * excess).logsumexp(2, keepdim=True)], 2)


class ResNet(StoredNetwork):
    """Classifies a window of the span's spectrum as noise or as a signal in noise."""

    form = Format("resnet weights", 1)
    table, settings_type, stored_as = "resnet", ResNetSettings, torch.float16

    def __init__(self, settings: ResNetSettings, detectors: tuple[str, ...], seed: int = 0) -> None:
        super().__init__()
        if not settings.window:
            half = widest_signal_bins(settings.span_s, settings.freq_hz[1])
            settings = settings.changed(window=2 * settings.stride * math.ceil(half / settings.stride))
        self.settings, self.detectors = settings, detectors
        halve_at = {settings.blocks // 6, settings.blocks // 2}
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.stem = Stem(settings, len(detectors))
            self.mix = nn.Sequential(_convolution(settings.filters + settings.maximum, settings.width, 1), nn.ReLU())
            self.blocks = nn.Sequential(*(Block(settings.width, 1 + (i in halve_at)) for i in range(settings.blocks)))
            self.dense = nn.Linear(settings.width, 2)

    @torch.no_grad()
    def start_by_pooling_times(self) -> None:
        """Let each channel start as the power in one stretch of the span, which a stem of tones gives in order."""
        filters = self.settings.filters
        stretch = torch.arange(filters) * self.settings.width // filters
        weight = self.mix.get_parameter("0.0.weight").mul_(0.3)
        weight[stretch, torch.arange(filters)] += math.sqrt(self.settings.width / filters)

    def forward(self, spectra: Complex[Tensor, "batch detector bin"]) -> Float[Tensor, "batch 2"]:
        """Return the logits of noise and of signal, whose softmax is the paper's output."""
        return self.from_parts(torch.view_as_real(spectra))

    def from_parts(self, parts: Float[Tensor, "batch detector bin 2"]) -> Float[Tensor, "batch 2"]:
        """The same, from real and imaginary parts, since torch compiles no complex numbers."""
        features = self.blocks(self.mix(self.stem(parts)[:, None].permute(0, 3, 1, 2)))
        with torch.autocast(features.device.type, enabled=False):
            return self.dense(features.float().flatten(2).logsumexp(2))

    def log_odds(self, spectra: Complex[Tensor, "batch detector bin"]) -> Float[Tensor, " batch"]:
        return self(spectra).diff(dim=1)[:, 0]

    @classmethod
    def described_by(cls, settings: Any, metadata: dict[str, Any]) -> "ResNet":
        return cls(settings, tuple(metadata["detectors"]))

    def save(self, path: Path, **provenance: Any) -> None:
        super().save(path, detectors=self.detectors, **provenance)

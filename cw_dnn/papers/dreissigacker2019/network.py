"""The residual network of Dreissigacker et al., Phys. Rev. D 100, 044009 (2019), and its weights file."""

import math
from pathlib import Path
from typing import Annotated, Any

import torch
from jaxtyping import Complex, Float
from torch import Tensor, nn
from torch.nn import functional

from cw_dnn.data.errors import InputError
from cw_dnn.data.settings import Settings, within
from cw_dnn.io.tensors import Format
from cw_dnn.io.weights import StoredNetwork
from cw_dnn.papers.dreissigacker2019.stems import Mixed, Parts, Rectified, Stem, tones

SIDEREAL_HZ = 1 / 86164.1
ROTATION_SPEED, ORBITAL_SPEED, ORBITAL_RAD_S = 1.34e-6, 1.02e-4, 2.06e-7  # the greatest, for our detectors
TRAINED_F1DOT_HZ_S = (-1e-10, 0.0)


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
    mixtures: Annotated[int, within(0, 1024)] = 0  # channels of a `Mixed` stem; 0 stands for a `Rectified` one
    tracks: Annotated[int, within(0, 8192)] = 0  # outputs at each position; 0 stands for two in all


def widest_signal_bins(span_s: float, freq_hz: float) -> float:
    """Bound a signal's width: Doppler shifts, spin-down, the antenna pattern's sidebands and leakage."""
    doppler = 2 * ROTATION_SPEED + 2 * ORBITAL_SPEED * math.sin(ORBITAL_RAD_S * span_s / 2)
    return span_s * (freq_hz * doppler - TRAINED_F1DOT_HZ_S[0] * span_s + 4 * SIDEREAL_HZ) + 2


def steepest_signal_bins(span_s: float, freq_hz: float) -> float:
    """Return about the greatest slope of a signal's frequency, in bins a span."""
    doppler = 2 * math.pi * SIDEREAL_HZ * ROTATION_SPEED + ORBITAL_RAD_S * ORBITAL_SPEED / 2
    return span_s**2 * (freq_hz * doppler - TRAINED_F1DOT_HZ_S[0] / 2)


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    # Two-dimensional layers of height 1 have the faster CPU kernels.
    layer = nn.Conv2d(inputs, outputs, (1, kernel), (1, stride), (0, kernel // 2), bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    """Two convolutions and a shortcut (He et al. 2016). It starts as the shortcut alone."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_convolution(width, width, 3, stride), nn.ReLU(), _convolution(width, width, 3))
        self.shortcut = nn.AvgPool2d((1, 3), (1, 2), (0, 1)) if stride > 1 else nn.Identity()
        nn.init.zeros_(self.body.get_parameter("2.1.weight"))

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.shortcut(x) + self.body(x))


class ResNet(StoredNetwork):
    """Classifies a window of the span's spectrum as noise or as a signal in noise."""

    form = Format("resnet weights", 2)
    table, settings_type, stored_as = "resnet", ResNetSettings, torch.float16

    def __init__(self, settings: ResNetSettings, detectors: tuple[str, ...], seed: int = 0) -> None:
        super().__init__()
        if settings.mixtures and settings.maximum:
            raise InputError("The recipe's maximum = 1 needs mixtures = 0.")
        if not settings.window:
            half = widest_signal_bins(settings.span_s, settings.freq_hz[1])
            settings = settings.changed(window=2 * settings.stride * math.ceil(half / settings.stride))
        self.settings, self.detectors = settings, detectors
        halve_at = {settings.blocks // 6, settings.blocks // 2}
        shapes = tones(settings.filters, len(detectors), settings.kernel)
        pool = max(1, round(settings.window / settings.stride / settings.positions))
        self.step_bins = settings.stride * pool * 2 ** len(halve_at)  # between the positions of the last block
        self.stem: Stem = (
            Mixed(shapes, settings.stride, pool, settings.mixtures)
            if settings.mixtures
            else Rectified(shapes, settings.stride, pool, bool(settings.maximum))
        )
        channels = settings.mixtures or settings.filters + settings.maximum
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.mix = nn.Sequential(_convolution(channels, settings.width, 1), nn.ReLU())
            self.blocks = nn.Sequential(*(Block(settings.width, 1 + (i in halve_at)) for i in range(settings.blocks)))
            self.dense = nn.Linear(settings.width, settings.tracks or 2)

    @torch.no_grad()
    def start_by_pooling_times(self) -> None:
        """Let each channel start as the power in one stretch of the span, which a stem of tones gives in order."""
        filters = self.settings.mixtures or self.settings.filters
        stretch = torch.arange(filters) * self.settings.width // filters
        weight = self.mix.get_parameter("0.0.weight").mul_(0.3)
        weight[stretch, torch.arange(filters)] += math.sqrt(self.settings.width / filters)

    def forward(self, parts: Parts) -> Float[Tensor, "batch position track"]:
        """Return the log-odds of each track at each position. Torch compiles no complex numbers, hence `parts`."""
        features = self.blocks(self.mix(self.stem(parts)[:, None].permute(0, 3, 1, 2))).flatten(2).transpose(1, 2)
        with torch.autocast(features.device.type, enabled=False):
            if self.settings.tracks:
                return self.dense(features.float()) - math.log(features.shape[1] * self.settings.tracks)
            return self.dense(features.float().logsumexp(1, keepdim=True)).diff(dim=2)

    def log_odds(self, spectra: Complex[Tensor, "batch detector bin"]) -> Float[Tensor, " batch"]:
        """Return the log-odds of any signal. Their logistic function is the paper's output."""
        return self(torch.view_as_real(spectra)).logsumexp((1, 2))

    @classmethod
    def described_by(cls, settings: Any, metadata: dict[str, Any]) -> "ResNet":
        return cls(settings, tuple(metadata["detectors"]))

    def save(self, path: Path, **provenance: Any) -> None:
        super().save(path, detectors=self.detectors, **provenance)

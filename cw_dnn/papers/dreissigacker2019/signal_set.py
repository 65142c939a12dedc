"""The fixed set of signals that resnet learns from, and the windows of noise made with them."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from cw_dnn.data.observation import DetectorStates, Timestamps
from cw_dnn.data.region import Band, Region
from cw_dnn.data.series import Sampling
from cw_dnn.data.sources import Sources
from cw_dnn.papers.dreissigacker2019.network import TRAINED_F1DOT_HZ_S, ResNetSettings
from cw_dnn.papers.dreissigacker2019.signals import SignalGenerator
from cw_dnn.papers.dreissigacker2019.windows import SpanTransform
from cw_dnn.signal.phase import IsolatedStar
from cw_dnn.training.steps import noise_on

_FOCUSED_SHARE = 0.8


def _spectra(
    rng: np.random.Generator, states: DetectorStates, settings: ResNetSettings, count: int, device: torch.device
) -> Tensor:
    """Return (count, detector, window / 2): the middle of the spectra of sources with h0 = sqrt(Sn)."""
    span_s, window = settings.span_s, settings.window
    timestamps = Timestamps.from_gps({name: states.gps[3:4] for name in states.detectors}, span_s)
    sampling = Sampling(timestamps, np.ones(len(timestamps)), window, window)
    region = Region(f1dot_hz_s=TRAINED_F1DOT_HZ_S)
    model = IsolatedStar(states, timestamps, timestamps.middle_gps, region)
    generator = SignalGenerator(model, sampling, device)
    transform = SpanTransform(sampling, device)
    parts, batch = [], max(1, min(256, (2**18 if device.type == "cpu" else 2**22) // window))
    for first in range(0, count, batch):
        freq_hz = rng.uniform(*settings.freq_hz)
        band = Band(freq_hz, freq_hz + 1 / span_s)
        sources = Sources.draw(rng, min(batch, count - first), band, region, 1.0, timestamps.middle_gps)
        centred = replace(sources, freq_hz=sources.freq_hz**2 / model.mean_hz(sources.doppler))
        spectra = transform(generator(centred, freq_hz - window / 2 / span_s))
        parts.append(spectra[..., window // 4 :][..., : window // 2] * math.sqrt(sampling.step_s / 2))
    return torch.cat(parts)


class Windows(NamedTuple):
    spectra: Tensor  # (window, detector, bin)
    chosen: Tensor  # the signal in each of the first half
    shifts: Tensor  # the bin at which it starts


@dataclass(frozen=True, eq=False)
class SignalSet:
    spectra: Tensor  # (signal, detector, bin)
    support: NDArray[np.int64]  # (signal, 2): the bins between which lies 96% of each signal's power
    faintest_first: NDArray[np.int64]

    @classmethod
    def draw(
        cls,
        seed: list[int],
        epochs: list[DetectorStates],
        settings: ResNetSettings,
        count: int,
        pool: Executor,
        device: torch.device,
    ) -> "SignalSet":
        def part(index: int) -> tuple[Tensor, Tensor, Tensor]:
            size = len(range(index, count, len(epochs)))
            spectra = _spectra(np.random.default_rng([*seed, index]), epochs[index], settings, size, device)
            power = spectra.abs().square().sum(1).cumsum(1)
            support = torch.searchsorted(power, power[:, -1:] * power.new_tensor([0.02, 0.98]))
            return spectra, support, power[:, -1].clone()

        spectra, support, power = map(torch.cat, zip(*pool.map(part, range(min(count, len(epochs)))), strict=True))
        return cls(spectra, support.cpu().numpy(), power.argsort().cpu().numpy())

    def choose(self, rng: np.random.Generator, count: int, focus: tuple[float, float]) -> NDArray[np.int64]:
        """Pick signals, mostly between two quantiles of their power. Those far from the threshold teach little."""
        quantile = np.where(rng.random(count) < _FOCUSED_SHARE, rng.uniform(*focus, count), rng.random(count))
        return self.faintest_first.take((quantile * len(self.spectra)).astype(int), mode="clip")

    def windows(self, rng: np.random.Generator, chosen: NDArray, depth: float, window: int) -> Windows:
        """Return windows of fresh noise: one with each chosen signal anywhere inside it, then as many without."""
        device, half = self.spectra.device, self.spectra.shape[2]
        out = noise_on(device, rng, 2 * len(chosen), self.spectra.shape[1], window)
        low, high = self.support[chosen].T
        table = np.stack([chosen, np.arange(len(chosen)), ((window - high + low) * rng.random(len(chosen))) - low])
        picks, rows, shifts = torch.from_numpy(np.floor(table).astype(np.int64)).to(device, non_blocking=True)
        padded = pad(self.spectra[picks], (window, window + half))
        out[: len(chosen)].add_(padded.unfold(2, window, 1)[rows, :, window - shifts], alpha=1 / depth)
        return Windows(out, picks, shifts)

    def pieces(self, rng: np.random.Generator, count: int, kernel: int) -> Tensor:
        """Return stretches of `kernel` bins cut from random signals."""
        chosen = rng.permutation(max(count, len(self.spectra)))[:count] % len(self.spectra)
        pieces = []
        for index in chosen:
            low, high = self.support[index].tolist()
            slack = max(0, high - low - kernel)
            start = round((low + high + kernel) / 2 + slack * (rng.random() - 0.5))
            pieces.append(pad(self.spectra[index], (kernel, kernel))[:, start : start + kernel])
        return torch.stack(pieces).cpu()

"""Training resnet as its paper does: a fixed set of signals, shifted at random, in fresh noise."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import DetectorStates, Timestamps
from cw_dnn.data.region import Band, Region
from cw_dnn.data.series import Sampling
from cw_dnn.data.settings import within
from cw_dnn.data.sources import Sources
from cw_dnn.papers.dreissigacker2019.network import TRAINED_F1DOT_HZ_S, ResNet, ResNetSettings
from cw_dnn.papers.dreissigacker2019.signals import SignalGenerator
from cw_dnn.papers.dreissigacker2019.windows import SpanTransform
from cw_dnn.signal.phase import IsolatedStar
from cw_dnn.training.loop import Given, Recipe, Training, TrainingTask

MAX_SIGNAL_BYTES = 2**33
_TRAINING, _VALIDATION, _STEM, _ROUND = range(4)  # separate streams of random numbers
_FILTER_FLOOR = 3.0  # a filter that matches a signal starts out deaf to ordinary noise


class ResNetTraining(Training, frozen=True):
    depth: Annotated[float, within(0.1, 1000)] = 11.4
    loud_start: Annotated[float, within(1, 100)] = 1.0  # signals start this many times louder, and fade by half time
    signals: Annotated[int, within(1, 10**6)] = 10000
    validation_signals: Annotated[int, within(10, 10**6)] = 1000
    stem_from_signals: Annotated[int, within(0, 1)] = 1  # 1 starts the stem as pieces of signals, 0 as pure tones
    stem_rate: Annotated[float, within(0, 10)] = 0.1  # the stem's learning rate, relative to the rest
    noise_weight: Annotated[float, within(0.01, 1000)] = 4.0  # of a noise window in the loss, beside a signal window
    bfloat16: Annotated[int, within(0, 1)] = (
        0  # 1 is about twice as fast on processors that have it, and slower on others
    )
    steps_per_round: Annotated[int, within(1, 10**6)] = 100
    batch: Annotated[int, within(2, 10**5)] = 128


def _spectra(rng: np.random.Generator, states: DetectorStates, settings: ResNetSettings, count: int) -> Tensor:
    """Return (count, detector, window / 2): the middle of the spectra of sources with h0 = sqrt(Sn)."""
    span_s, window = settings.span_s, settings.window
    timestamps = Timestamps.from_gps({name: states.gps[3:4] for name in states.detectors}, span_s)
    sampling = Sampling(timestamps, np.ones(len(timestamps)), window, window)
    region = Region(f1dot_hz_s=TRAINED_F1DOT_HZ_S)
    model = IsolatedStar(states, timestamps, timestamps.middle_gps, region)
    generator = SignalGenerator(model, sampling)
    transform = SpanTransform(sampling)
    parts, batch = [], max(1, min(32, 2**18 // window))
    for first in range(0, count, batch):
        freq_hz = rng.uniform(*settings.freq_hz)
        band = Band(freq_hz, freq_hz + 1 / span_s)
        sources = Sources.draw(rng, min(batch, count - first), band, region, 1.0, timestamps.middle_gps)
        centred = replace(sources, freq_hz=sources.freq_hz**2 / model.mean_hz(sources.doppler))
        spectra = transform(generator(centred, freq_hz - window / 2 / span_s))
        parts.append(spectra[..., window // 4 :][..., : window // 2] * math.sqrt(sampling.step_s / 2))
    return torch.cat(parts)


@dataclass(frozen=True, eq=False)
class SignalSet:
    spectra: Tensor  # (signal, detector, bin)
    support: Tensor  # (signal, 2): the bins between which lies 96% of each signal's power

    @classmethod
    def draw(
        cls, seed: list[int], epochs: list[DetectorStates], settings: ResNetSettings, count: int, pool: Executor
    ) -> "SignalSet":
        def part(index: int) -> tuple[Tensor, Tensor]:
            size = len(range(index, count, len(epochs)))
            spectra = _spectra(np.random.default_rng([*seed, index]), epochs[index], settings, size)
            power = spectra.abs().square().sum(1).cumsum(1)
            return spectra, torch.searchsorted(power, power[:, -1:] * torch.tensor([0.02, 0.98]))

        return cls(*map(torch.cat, zip(*pool.map(part, range(min(count, len(epochs)))), strict=True)))

    def windows(self, rng: torch.Generator, chosen: Tensor, depth: float, window: int, device: torch.device) -> Tensor:
        """Return windows of fresh noise: one with each chosen signal anywhere inside it, then as many without."""
        shape = 2 * len(chosen), self.spectra.shape[1], window
        seed = int(torch.randint(2**62, (), generator=rng))
        out = torch.view_as_complex(
            torch.randn(*shape, 2, generator=torch.Generator(device).manual_seed(seed), device=device)
        )
        out *= math.sqrt(0.5)
        low, high = self.support[chosen].T
        shifts = ((window - high + low) * torch.rand(len(chosen), generator=rng)).long() - low
        for target, spectrum, shift in zip(out, self.spectra[chosen].to(device), shifts.tolist(), strict=False):
            inside = spectrum[:, max(0, -shift) : window - shift]
            target[:, max(0, shift) :][:, : inside.shape[1]].add_(inside, alpha=1 / depth)
        return out

    def pieces(self, rng: np.random.Generator, count: int, kernel: int) -> Tensor:
        """Return stretches of `kernel` bins cut from random signals."""
        chosen = rng.permutation(max(count, len(self.spectra)))[:count] % len(self.spectra)
        pieces = []
        for index in chosen:
            low, high = self.support[index].tolist()
            slack = max(0, high - low - kernel)
            start = round((low + high + kernel) / 2 + slack * (rng.random() - 0.5))
            pieces.append(torch.nn.functional.pad(self.spectra[index], (kernel, kernel))[:, start : start + kernel])
        return torch.stack(pieces)


def _warm_start(network: ResNet, model: Path) -> bool:
    """Copy the tensors that fit. Return whether the stem's did; its filters suit only their own frequency."""
    start, own = ResNet.load(model), network.state_dict()
    fitting = {
        name: tensor for name, tensor in start.state_dict().items() if name in own and own[name].shape == tensor.shape
    }
    if not any(name.startswith("blocks.") and tensor.ndim for name, tensor in fitting.items()):
        raise InputError(f"`model`: {model} has width = {start.settings.width}. Set the same in the recipe.")
    same_stem = "stem.filters" in fitting and start.settings.window == network.settings.window
    network.load_state_dict(
        {name: tensor for name, tensor in fitting.items() if same_stem or not name.startswith("stem.")}, False
    )
    return same_stem


class ResNetTask(TrainingTask):
    network_type, training_type = ResNet, ResNetTraining

    @staticmethod
    def span_s(recipe: Recipe) -> float:
        return recipe.settings.span_s

    def __init__(self, recipe: Recipe, given: Given) -> None:
        (epochs, model, device, pool, _), training = given, recipe.training
        self.recipe = training
        self.network = ResNet(recipe.settings, recipe.detectors, training.seed)
        settings, self.device = self.network.settings, torch.device(device)
        if settings.window < max(8, 2 * settings.stride):
            raise InputError(
                f"The recipe's window of {settings.window} bins is too short. Give at least 8, and twice the stride."
            )
        size = (training.signals + training.validation_signals) * len(recipe.detectors) * settings.window * 4
        if size > MAX_SIGNAL_BYTES:
            raise InputError(
                f"The recipe's signals would take {size / 2**30:.0f} GB, "
                f"over the limit of {MAX_SIGNAL_BYTES // 2**30}. Lower 'signals'."
            )
        self.signals, self.held_out = (
            SignalSet.draw(self._seed(stream), epochs, settings, count, pool)
            for stream, count in ((_TRAINING, training.signals), (_VALIDATION, training.validation_signals))
        )
        if not (model and _warm_start(self.network, model)) and training.stem_from_signals:
            pieces = self.signals.pieces(np.random.default_rng(self._seed(_STEM)), settings.filters, settings.kernel)
            self.network.stem.start_from(pieces, _FILTER_FLOOR)
        self.network.stem.requires_grad_(training.stem_rate > 0)
        self.network.to(device)

    def _seed(self, *stream: int) -> list[int]:
        return [0x2019, self.recipe.seed, *stream]

    def _generator(self, *stream: int) -> torch.Generator:
        return torch.Generator().manual_seed(int(np.random.default_rng(self._seed(*stream)).integers(2**62)))

    def parameter_groups(self) -> list[dict[str, Any]]:
        stem, rate = self.network.stem, self.recipe.learning_rate
        return [
            {
                "params": [p for p in self.network.parameters() if p is not stem.filters],
                "lr": rate,
                "weight_decay": 0.01,
            },
            {"params": [stem.filters], "lr": rate * self.recipe.stem_rate, "weight_decay": 0.0},
        ]

    def _log_odds(self, signals: SignalSet, rng: torch.Generator, chosen: Tensor, depth: float) -> Tensor:
        """Return (2, signal): with each chosen signal, and without."""
        windows = signals.windows(rng, chosen, depth, self.network.settings.window, self.device)
        with torch.autocast(
            self.device.type, torch.bfloat16, enabled=bool(self.recipe.bfloat16) and self.network.training
        ):
            return self.network.log_odds(windows).view(2, -1)

    def _loss(self, log_odds: Tensor) -> Tensor:
        """Cross-entropy, weighted towards noise because a search reads only the tail of its scores."""
        return softplus(-log_odds[0]).mean() + self.recipe.noise_weight * softplus(log_odds[1]).mean()

    def losses(self, index: int) -> Iterator[Tensor]:
        rng = self._generator(_ROUND, index)
        depth = self.recipe.depth / self.recipe.loud_start ** max(0, 1 - 2 * index / self.recipe.rounds)
        for _ in range(self.recipe.steps_per_round):
            chosen = torch.randint(len(self.signals.spectra), (self.recipe.batch // 2,), generator=rng)
            yield self._loss(self._log_odds(self.signals, rng, chosen, depth))

    def validate(self) -> dict[str, float]:
        rng = self._generator(_VALIDATION)
        batches = torch.arange(len(self.held_out.spectra)).split(self.recipe.batch // 2)
        log_odds = torch.cat([self._log_odds(self.held_out, rng, chosen, self.recipe.depth) for chosen in batches], 1)
        found = (log_odds[0] > log_odds[1].quantile(0.99)).float().mean()
        # The training loss would hang on the few loudest noise windows here, so undo its weighting.
        even = log_odds + math.log(self.recipe.noise_weight)
        return {"loss": (softplus(-even[0]) + softplus(even[1])).mean().item(), "found_at_1%_per_window": found.item()}

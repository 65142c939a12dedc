"""Training resnet as its paper does: a fixed set of signals, shifted at random, in fresh noise."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from cw_dnn.core.errors import InputError
from cw_dnn.core.observation import DetectorStates, Timestamps
from cw_dnn.core.region import Band, Region
from cw_dnn.core.series import Sampling
from cw_dnn.core.settings import ResNetSettings
from cw_dnn.core.sources import Sources
from cw_dnn.features.spectrum import SpanTransform
from cw_dnn.geometry.motion import Motion
from cw_dnn.networks.resnet import TRAINED_F1DOT_HZ_S, ResNet
from cw_dnn.simulate.signals import SignalGenerator
from cw_dnn.training.recipe import Recipe

MAX_SIGNAL_BYTES = 2**33
_TRAINING, _VALIDATION, _STEM, _ROUND = range(4)  # separate streams of random numbers
_FILTER_FLOOR = 3.0  # a filter that matches a signal starts out deaf to ordinary noise


def _spectra(rng: np.random.Generator, states: DetectorStates, settings: ResNetSettings, count: int) -> Tensor:
    """Return (count, detector, window / 2): the middle of the spectra of sources with h0 = sqrt(Sn)."""
    span_s, window = settings.span_s, settings.window
    timestamps = Timestamps.from_gps({name: states.gps[3:4] for name in states.detectors}, span_s)
    sampling = Sampling(timestamps, np.ones(len(timestamps)), window, window)
    generator, motion = SignalGenerator(states, sampling), Motion(states, timestamps, timestamps.middle_gps)
    transform = SpanTransform(sampling)
    parts, batch = [], max(1, min(32, 2**18 // window))
    for first in range(0, count, batch):
        freq_hz = rng.uniform(*settings.freq_hz)
        band, region = Band(freq_hz, freq_hz + 1 / span_s), Region(f1dot_hz_s=TRAINED_F1DOT_HZ_S)
        sources = Sources.draw(rng, min(batch, count - first), band, region, 1.0, timestamps.middle_gps)
        seen_hz = motion.templates(sources.freq_hz, sources.alpha_rad, sources.delta_rad, sources.f1dot_hz_s)[:, 0]
        centred = replace(sources, freq_hz=sources.freq_hz**2 / seen_hz)
        spectra = transform(generator(centred, freq_hz - window / 2 / span_s))
        parts.append(spectra[..., window // 4 :][..., : window // 2] * math.sqrt(sampling.step_s / 2))
    return torch.cat(parts)


@dataclass(frozen=True, eq=False)
class SignalSet:
    spectra: Tensor  # (signal, detector, bin)
    support: Tensor  # (signal, 2): the bins between which lies 96% of each signal's power

    @classmethod
    def draw(
        cls,
        seed: list[int],
        epochs: list[DetectorStates],
        settings: ResNetSettings,
        count: int,
        pool: Executor,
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
        raise InputError(f"--model: {model} has width = {start.settings.width}. Set the same in the recipe.")
    same_stem = "stem.filters" in fitting and start.settings.window == network.settings.window
    network.load_state_dict(
        {name: tensor for name, tensor in fitting.items() if same_stem or not name.startswith("stem.")}, False
    )
    return same_stem


class ResNetTask:
    def __init__(
        self,
        recipe: Recipe,
        epochs: list[DetectorStates],
        model: Path | None,
        device: torch.device | str,
        pool: Executor,
    ) -> None:
        self.recipe = training = recipe.training
        self.rounds, self.validate_every = training.rounds, training.validate_every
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
        depth = self.recipe.depth / self.recipe.loud_start ** max(0, 1 - 2 * index / self.rounds)
        for _ in range(self.recipe.steps_per_round):
            chosen = torch.randint(len(self.signals.spectra), (self.recipe.batch // 2,), generator=rng)
            yield self._loss(self._log_odds(self.signals, rng, chosen, depth))

    def validate(self) -> dict[str, float]:
        rng, batches = (
            self._generator(_VALIDATION),
            torch.arange(len(self.held_out.spectra)).split(self.recipe.batch // 2),
        )
        log_odds = torch.cat([self._log_odds(self.held_out, rng, chosen, self.recipe.depth) for chosen in batches], 1)
        found = (log_odds[0] > log_odds[1].quantile(0.99)).float().mean()
        # The training loss would hang on the few loudest noise windows here, so undo its weighting.
        even = log_odds + math.log(self.recipe.noise_weight)
        return {"loss": (softplus(-even[0]) + softplus(even[1])).mean().item(), "found_at_1%_per_window": found.item()}

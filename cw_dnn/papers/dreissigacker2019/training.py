"""Training resnet as its paper does: a fixed set of signals, shifted at random, in fresh noise."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from cw_dnn.data.errors import InputError
from cw_dnn.data.settings import within
from cw_dnn.papers.dreissigacker2019.network import ResNet, steepest_signal_bins
from cw_dnn.papers.dreissigacker2019.signal_set import SignalSet
from cw_dnn.papers.dreissigacker2019.stems import Rectified, chirps, one_detector_each
from cw_dnn.papers.dreissigacker2019.teacher import Teacher
from cw_dnn.training.loop import Given, Recipe, Training, TrainingTask
from cw_dnn.training.steps import for_steps

MAX_SIGNAL_BYTES = 2**33
_TRAINING, _VALIDATION, _STEM, _ROUND = range(4)  # separate streams of random numbers
_FILTER_FLOOR = 3.0  # a filter that matches a signal starts out deaf to ordinary noise


class ResNetTraining(Training, frozen=True):
    depth: Annotated[float, within(0.1, 1000)] = 11.4
    loud_start: Annotated[float, within(1, 100)] = 1.0  # signals start this many times louder, and fade by half time
    focus: tuple[Annotated[float, within(0, 1)], Annotated[float, within(0, 1)]] = (0.0, 1.0)  # quantiles of power
    signals: Annotated[int, within(1, 10**6)] = 10000
    validation_signals: Annotated[int, within(10, 10**6)] = 1000
    stem_from_signals: Annotated[int, within(0, 1)] = 1  # 1 starts the stem as pieces of signals, 0 as pure tones
    stretches: Annotated[int, within(0, 1024)] = 0  # any number but 0 starts it as chirps in so many stretches instead
    teacher: Annotated[float, within(0, 100)] = 1.0  # the weight of a signal's track in the loss, until half time
    stem_rate: Annotated[float, within(0, 10)] = 0.1  # the stem's learning rate, relative to the rest
    noise_weight: Annotated[float, within(0.01, 1000)] = 4.0  # of a noise window in the loss, beside a signal window
    bfloat16: Annotated[int, within(0, 1)] = (
        0  # 1 is about twice as fast on processors that have it, and slower on others
    )
    steps_per_round: Annotated[int, within(1, 10**6)] = 100
    batch: Annotated[int, within(2, 10**5)] = 128


def _warm_start(network: ResNet, model: Path) -> bool:
    """Copy the tensors that fit. Return whether the stem's did; its filters suit only their own frequency."""
    start, own = ResNet.load(model), network.state_dict()
    fitting = {
        name: tensor for name, tensor in start.state_dict().items() if name in own and own[name].shape == tensor.shape
    }
    if not any(name.startswith("blocks.") and tensor.ndim for name, tensor in fitting.items()):
        raise InputError(f"`model`: {model} has width = {start.settings.width}. Set the same in the recipe.")
    same_stem = start.settings.window == network.settings.window and all(
        name in fitting for name in own if name.startswith("stem.")
    )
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
            SignalSet.draw(self._seed(stream), epochs, settings, count, pool, self.device)
            for stream, count in ((_TRAINING, training.signals), (_VALIDATION, training.validation_signals))
        )
        if not (training.stem_from_signals or training.stretches):
            self.network.start_by_pooling_times()
        if not (model and _warm_start(self.network, model)):
            self._start_stem()
        if not training.stem_rate:
            self.network.stem.fix()
        self.teacher = None
        if settings.tracks:
            self.teacher = Teacher(self.signals.spectra, settings.span_s, settings.tracks, self.network.step_bins)
        self._learning = for_steps(self.network.to(device), self.device, bool(training.bfloat16))

    def _start_stem(self) -> None:
        stem, settings, stretches = self.network.stem, self.network.settings, self.recipe.stretches
        detectors = len(self.network.detectors)
        if stretches:
            steepest = steepest_signal_bins(settings.span_s, settings.freq_hz[1])
            stem.start_from(chirps(settings.filters, detectors, settings.kernel, stretches, steepest))
        elif self.recipe.stem_from_signals:
            pieces = self.signals.pieces(np.random.default_rng(self._seed(_STEM)), settings.filters, settings.kernel)
            if not (settings.maximum or settings.mixtures):  # a piece is at another time in each detector
                pieces *= one_detector_each(settings.filters, detectors)
            stem.start_from(pieces)
            if isinstance(stem, Rectified):
                stem.floor.data.fill_(_FILTER_FLOOR)

    def _seed(self, *stream: int) -> list[int]:
        return [0x2019, self.recipe.seed, *stream]

    def parameter_groups(self) -> list[dict[str, Any]]:
        filters, rate = self.network.stem.filters, self.recipe.learning_rate
        rest = [parameter for parameter in self.network.parameters() if parameter is not filters]
        return [
            {"params": rest, "lr": rate, "weight_decay": 0.01},
            {"params": [filters], "lr": rate * self.recipe.stem_rate, "weight_decay": 0.0},
        ]

    def losses(self, index: int) -> Iterator[Tensor]:
        """Cross-entropy, weighted towards noise because a search reads only the tail of its scores."""
        recipe, rng = self.recipe, np.random.default_rng(self._seed(_ROUND, index))
        left = 2 * (1 - index / recipe.rounds)  # halves of the run
        depth = recipe.depth / recipe.loud_start ** max(0, left - 1)
        for _ in range(recipe.steps_per_round):
            chosen = self.signals.choose(rng, recipe.batch // 2, recipe.focus)
            windows = self.signals.windows(rng, chosen, depth, self.network.settings.window)
            odds = self._learning(torch.view_as_real(windows.spectra))
            signal, noise = odds.logsumexp((1, 2)).view(2, -1)
            loss = softplus(-signal).mean() + recipe.noise_weight * softplus(noise).mean()
            if self.teacher:
                taught = self.teacher.loss(odds[: len(chosen)], windows.chosen, windows.shifts)
                loss = loss + recipe.teacher * min(1, left) * taught
            yield loss

    def validate(self) -> dict[str, float]:
        recipe, rng, count = self.recipe, np.random.default_rng(self._seed(_VALIDATION)), len(self.held_out.spectra)
        batches = (
            self.held_out.windows(rng, chosen, recipe.depth, self.network.settings.window).spectra
            for chosen in np.array_split(np.arange(count), math.ceil(2 * count / recipe.batch))
        )
        log_odds = torch.cat([self.network.log_odds(windows).view(2, -1) for windows in batches], 1)
        found = (log_odds[0] > log_odds[1].quantile(0.99)).float().mean()
        # The training loss would hang on the few loudest noise windows here, so undo its weighting.
        even = log_odds + math.log(recipe.noise_weight)
        return {"loss": (softplus(-even[0]) + softplus(even[1])).mean().item(), "found_at_1%_per_window": found.item()}

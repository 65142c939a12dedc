"""What a head learns: to score signals above all else."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss, softplus

from cw_dnn.band.engine_statistic import EngineStatistic
from cw_dnn.data.errors import InputError
from cw_dnn.training.loop import Given, Recipe, Training, TrainingTask
from cw_dnn.training.searches import Example, HeadTraining, TrainingSearch

THRESHOLD = -2.0  # in any search, noise passes these log-odds in about one band of six
_LINE_COST = 0.2  # of judging lines wrongly, for a head that judges them
_SEARCHES, _TRAINING, _VALIDATION = range(3)  # separate streams of random numbers


def _surprise(margin: Tensor) -> Tensor:
    """The logistic loss, tamed so that one glitch a thousand times too loud does not swamp a step."""
    return 4 * torch.log1p(softplus(margin) / 4)


class HeadTask(TrainingTask):
    """A subclass names the statistic whose searches it learns from."""

    statistic: ClassVar[type[EngineStatistic]]
    training_type: ClassVar[type[Training]] = HeadTraining
    takes_recorded_noise = shares_pool = True

    @staticmethod
    def span_s(recipe: Recipe) -> float:
        return max(recipe.training.span_s)

    def __init__(self, recipe: Recipe, given: Given) -> None:
        kind: Any = self.network_type
        self.recipe, self.pool, count = recipe.training, given.pool, recipe.training.scenes
        self.network, untrained = (kind(recipe.settings, self.recipe.seed).to(given.device) for _ in range(2))
        if given.model:
            if (start := kind.load(given.model)).settings.hidden != recipe.settings.hidden:
                raise InputError(
                    f"`model`: {given.model} has hidden = {start.settings.hidden}. Set the same in the recipe."
                )
            self.network.load_state_dict(start.state_dict())

        def draw(index: int) -> TrainingSearch:
            """Each gets one frequency block of any recorded noise, some bands of which are for validation alone."""
            rng = self._rng(_SEARCHES, index)
            states = given.epochs[index % len(given.epochs)]
            noise = given.noise and given.noise.split(validation=index >= count).one_block(rng)
            return TrainingSearch(rng, states, self.recipe, self.statistic, untrained, noise)

        searches = list(self.pool.map(draw, range(count + self.recipe.validation_scenes)))
        self.searches = searches[:count]
        self.held_out = self._examples(searches[count:], self.recipe.validation_bands, _VALIDATION)

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([0x7EA1, self.recipe.seed, *stream])

    def _examples(self, searches: list[TrainingSearch], count: int, *stream: int) -> list[Example]:
        def make(index: int) -> Example:
            rng = self._rng(*stream, index)
            return searches[rng.integers(len(searches))].example(rng)

        return list(self.pool.map(make, range(count)))

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.network.head.parameters()), "lr": self.recipe.learning_rate, "weight_decay": 0.02}]

    def _margins(self, example: Example) -> tuple[Tensor, Tensor]:
        """Return how far above the threshold each found signal scores, and the noise band."""
        signal, noise = (self.network.head(each) - THRESHOLD for each in (example.signal, example.noise))
        return signal, noise.logsumexp(0)

    def _meddling(self, example: Example) -> Tensor:
        """Return how far the head moves signals from their Gaussian log-odds, other than by its bonus.

        Without this it hedges against faint glitches, which look like signals, and loses some of those.
        """
        signal, head = example.signal, self.network.head
        scale = 1 + (signal.log_odds - THRESHOLD).clamp(min=0) / 20
        moved = (head(signal) - head.bonus(signal) - signal.log_odds) / scale
        return torch.log1p(smooth_l1_loss(moved, torch.zeros_like(moved), reduction="none", beta=0.1)).sum() / max(
            len(moved), 1
        )

    def loss(self, example: Example) -> Tensor:
        signal, noise = self._margins(example)
        missed = _surprise(-signal).sum() / example.injected
        loss = missed + self.recipe.false_alarm_cost * _surprise(noise)
        line = torch.cat([self.network.head.line_odds(each) for each in (example.signal, example.noise)])
        if len(line) and not line.isnan().any():
            loss = loss + _LINE_COST * softplus(-line if example.disturbed else line).mean()
        return loss if example.disturbed else loss + self.recipe.meddling_cost * self._meddling(example)

    def losses(self, index: int) -> Iterator[Tensor]:
        examples = self._examples(self.searches, self.recipe.bands_per_round, _TRAINING, index)
        rng = self._rng(_TRAINING, index, len(examples))
        for _ in range(self.recipe.passes):
            for batch in np.array_split(rng.permutation(len(examples)), max(1, len(examples) // self.recipe.batch)):
                yield torch.stack([self.loss(examples[i]) for i in batch]).mean()

    def validate(self) -> dict[str, float]:
        figures = {"loss": float(np.mean([self.loss(example).item() for example in self.held_out]))}
        for name, glitchy in (("gaussian", False), ("glitchy", True)):
            examples = [example for example in self.held_out if example.disturbed == glitchy]
            if margins := [self._margins(example) for example in examples]:
                found = sum(int((signal > 0).sum()) for signal, _ in margins)
                figures[f"{name}_found"] = found / sum(example.injected for example in examples)
                figures[f"{name}_false"] = sum(bool(noise > 0) for _, noise in margins) / len(margins)
        return figures

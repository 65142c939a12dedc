"""What the heads of tracknet and the cascade learn: to score signals above all else."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss, softplus

from cw_dnn.core.observation import DetectorStates
from cw_dnn.networks.head import Evidence
from cw_dnn.training.recipe import TrackNetTraining
from cw_dnn.training.recorded import RecordedNoise
from cw_dnn.training.scenes import Example

_SCENES, _TRAINING, _VALIDATION = range(3)  # separate streams of random numbers


def _surprise(margin: Tensor) -> Tensor:
    """The logistic loss, tamed so that one glitch a thousand times too loud does not swamp a step."""
    return 4 * torch.log1p(softplus(margin) / 4)


def on_noise(draw: Callable, noise: RecordedNoise | None) -> Callable:
    """Give each scene one rung of any recorded noise, keeping some bands for validation alone."""
    return lambda rng, *rest, validation: draw(rng, *rest, noise and noise.split(validation).one_rung(rng))


class JudgingTask:
    """`draw_scene` makes a search at random, whose `example` method searches fresh bands."""

    def __init__(
        self, network: Any, recipe: TrackNetTraining, epochs: list[DetectorStates], pool: Executor, draw_scene: Callable
    ) -> None:
        self.network, self.recipe, self.pool = network, recipe, pool
        self.rounds, self.validate_every = recipe.rounds, recipe.validate_every
        untrained = type(network)(network.settings).to(network.head.states.device)

        def draw(index: int) -> Any:
            states = epochs[index % len(epochs)]
            return draw_scene(self._rng(_SCENES, index), states, recipe, untrained, validation=index >= recipe.scenes)

        scenes = list(pool.map(draw, range(recipe.scenes + recipe.validation_scenes)))
        self.scenes = scenes[: recipe.scenes]
        self.held_out = self._examples(untrained, scenes[recipe.scenes :], recipe.validation_bands, _VALIDATION)

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([0x7EA1, self.recipe.seed, *stream])

    def _examples(self, network: Any, scenes: list, count: int, *stream: int) -> list[Example]:
        def make(index: int) -> Example:
            rng = self._rng(*stream, index)
            return scenes[rng.integers(len(scenes))].example(rng, network, self.recipe)

        return list(self.pool.map(make, range(count)))

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.network.head.parameters()), "lr": self.recipe.learning_rate, "weight_decay": 0.02}]

    def _margins(self, example: Example) -> tuple[Tensor, Tensor]:
        """Return how far above the threshold each found signal scores, and the noise band."""
        scores = self.network.head(Evidence(*map(torch.cat, zip(example.signal, example.noise, strict=True))))
        signal, noise = (scores - example.threshold).split([len(example.source), len(example.noise.share)])
        best = signal.new_full((example.injected,), -torch.inf).scatter_reduce(0, example.source, signal, "amax")
        return best[best > -torch.inf], noise.logsumexp(0)

    def _meddling(self, example: Example) -> Tensor:
        """Return how far the head moves signals from their Gaussian log-odds, other than by its bonus.

        Without this it hedges against faint glitches, which look like signals, and loses some of those.
        """
        signal, head = example.signal, self.network.head
        scale = 1 + (signal.log_odds - example.threshold).clamp(min=0) / 20
        moved = (head(signal) - head.bonus(signal) - signal.log_odds) / scale
        return torch.log1p(smooth_l1_loss(moved, torch.zeros_like(moved), reduction="none", beta=0.1)).sum() / max(
            len(moved), 1
        )

    def loss(self, example: Example) -> Tensor:
        signal, noise = self._margins(example)
        missed = _surprise(-signal).sum() / example.injected
        loss = missed + self.recipe.false_alarm_cost * _surprise(noise)
        return loss if example.glitchy else loss + self.recipe.meddling_cost * self._meddling(example)

    def losses(self, index: int) -> Iterator[Tensor]:
        examples = self._examples(self.network, self.scenes, self.recipe.bands_per_round, _TRAINING, index)
        rng = self._rng(_TRAINING, index, len(examples))
        for _ in range(self.recipe.passes):
            for batch in np.array_split(rng.permutation(len(examples)), max(1, len(examples) // self.recipe.batch)):
                yield torch.stack([self.loss(examples[i]) for i in batch]).mean()

    def validate(self) -> dict[str, float]:
        figures = {"loss": float(np.mean([self.loss(example).item() for example in self.held_out]))}
        for name, glitchy in (("gaussian", False), ("glitchy", True)):
            examples = [example for example in self.held_out if example.glitchy == glitchy]
            if margins := [self._margins(example) for example in examples]:
                found = sum(int((signal > 0).sum()) for signal, _ in margins)
                figures[f"{name}_found"] = found / sum(example.injected for example in examples)
                figures[f"{name}_false"] = sum(bool(noise > 0) for _, noise in margins) / len(margins)
        return figures

"""What tracknet learns beyond its head: to pass signals on from the track layer."""

from concurrent.futures import Executor
from typing import Any

import torch
from torch import Tensor

from cw_dnn.core.observation import DetectorStates
from cw_dnn.networks.compressor import compress, significance
from cw_dnn.networks.tracknet import TrackNet
from cw_dnn.training.judging import JudgingTask, on_noise
from cw_dnn.training.recipe import TrackNetTraining
from cw_dnn.training.recorded import RecordedNoise
from cw_dnn.training.scenes import Example, Rows, Scene


class TrackNetTask(JudgingTask):
    def __init__(
        self,
        network: TrackNet,
        recipe: TrackNetTraining,
        epochs: list[DetectorStates],
        pool: Executor,
        noise: RecordedNoise | None = None,
    ) -> None:
        super().__init__(network, recipe, epochs, pool, on_noise(Scene.draw, noise))

    def parameter_groups(self) -> list[dict[str, Any]]:
        knee = list(self.network.compressor.parameters())
        return [*super().parameter_groups(), {"params": knee, "lr": 2 * self.recipe.learning_rate, "weight_decay": 0.0}]

    def _missed_by_tracks(self, example: Example) -> Tensor:
        """Return a smooth count of the signals that rank below the last peaks to be followed up."""
        assert example.signal_rows is not None
        assert example.marginal_rows is not None
        if not len(example.marginal_rows.power):
            return example.signal_rows.power.new_zeros(())
        knee, slope, mean, variance = self.network.compressor(example.signal_rows.power.shape[1])

        def height(rows: Rows) -> Tensor:
            return significance((compress(rows.power, knee, slope) * rows.weight).sum(1), rows.weight, mean, variance)

        return torch.sigmoid(2 * (height(example.marginal_rows).mean() - height(example.signal_rows))).mean()

    def loss(self, example: Example) -> Tensor:
        return super().loss(example) + self._missed_by_tracks(example)

"""From a recipe to a weights file: the job of `cwdnn_Train`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from cw_dnn.core.compute import thread_pool
from cw_dnn.core.errors import InputError
from cw_dnn.core.observation import DetectorStates
from cw_dnn.networks.cascade import Cascade
from cw_dnn.networks.doublefft import DoubleFFT
from cw_dnn.networks.tracknet import TrackNet
from cw_dnn.networks.weights import find_weights
from cw_dnn.store.tensors import read_digest
from cw_dnn.training.cascade import CascadeTask
from cw_dnn.training.doublefft import DoubleFFTTask
from cw_dnn.training.fourclass import FourClassTask
from cw_dnn.training.loop import Progress, Task, Trainer
from cw_dnn.training.recipe import Recipe
from cw_dnn.training.recorded import RecordedNoise
from cw_dnn.training.resnet import ResNetTask
from cw_dnn.training.tracknet import TrackNetTask


def checkpoint_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.ckpt")


def _starting(kind: Any, recipe: Recipe, model: Path | None) -> Any:
    network = kind(recipe.settings, recipe.training.seed)
    if model:
        start = kind.load(model)
        if start.settings.hidden != network.settings.hidden:
            raise InputError(f"--model: {model} has hidden = {start.settings.hidden}. Set the same in the recipe.")
        network.load_state_dict(start.state_dict())
    return network


def train(
    recipe: Recipe,
    epochs: list[DetectorStates],
    output: Path,
    model: Path | None = None,
    device: torch.device | str = "cpu",
    threads: int = 1,
    progress: bool = False,
    noise: RecordedNoise | None = None,
) -> Progress:
    """Train from scratch or from `model`, resuming from the checkpoint beside `output` if there is one."""
    model = model and find_weights(model)
    with thread_pool(threads) as pool:
        task: Task
        if recipe.network == "tracknet":
            task = TrackNetTask(_starting(TrackNet, recipe, model).to(device), recipe.training, epochs, pool, noise)
        elif recipe.network == "cascade":
            task = CascadeTask(_starting(Cascade, recipe, model).to(device), recipe.training, epochs, pool, noise)
        elif recipe.network == "doublefft":
            task = DoubleFFTTask(_starting(DoubleFFT, recipe, model).to(device), recipe.training, epochs, pool)
        else:
            task = (
                ResNetTask(recipe, epochs, model, device, pool)
                if recipe.network == "resnet"
                else FourClassTask(recipe.training, epochs, model, device)
            )
            torch.set_num_threads(threads)  # their time goes on large convolutions, which torch shares out
        start = read_digest(model) if model else None
        identity = {"detectors": recipe.detectors, "start": start, **asdict(recipe.settings), **asdict(recipe.training)}
        own = {"noise": noise.digest} if noise else {}
        record = Trainer(task, checkpoint_path(output), identity | own).run(progress)
    task.network.save(output, training=asdict(recipe.training), started_from=start, **own, **vars(record))
    checkpoint_path(output).unlink(missing_ok=True)
    return record

"""From a recipe to a weights file: the job of `cwdnn_Train`."""

from pathlib import Path

import torch

from cw_dnn.compute.threads import thread_pool
from cw_dnn.data.observation import DetectorStates
from cw_dnn.io.tensors import read_digest
from cw_dnn.io.weights import find_weights
from cw_dnn.training.loop import Given, Progress, Recipe, Trainer
from cw_dnn.training.recorded import RecordedNoise


def checkpoint_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.ckpt")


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
        task = recipe.task(recipe, Given(epochs, model, torch.device(device), pool, noise))
        torch.set_num_threads(1 if task.shares_pool else threads)
        start = read_digest(model) if model else None
        identity = {
            "detectors": recipe.detectors,
            "start": start,
            **recipe.settings.as_dict(),
            **recipe.training.as_dict(),
        }
        own = {"noise": noise.digest} if noise else {}
        record = Trainer(task, checkpoint_path(output), identity | own).run(progress)
    task.network.save(output, training=recipe.training.as_dict(), started_from=start, **own, **vars(record))
    checkpoint_path(output).unlink(missing_ok=True)
    return record

"""The training loop that every network shares: rounds, validation, checkpoints and the best state."""

import json
import math
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import DetectorStates
from cw_dnn.data.settings import Settings, within
from cw_dnn.io.tensors import Format, read_tensors, write_tensors
from cw_dnn.io.weights import StoredNetwork
from cw_dnn.training.recorded import RecordedNoise

CHECKPOINT = Format("a training checkpoint", 1)
CHECKPOINT_S = 20.0  # checked after each round, and the shipped recipes' rounds take under 30 s


class Training(Settings, frozen=True):
    seed: Annotated[int, within(0, 2**32)] = 0
    rounds: Annotated[int, within(1, 10**7)] = 40
    validate_every: Annotated[int, within(1, 10**7)] = 2
    learning_rate: Annotated[float, within(1e-7, 1)] = 2e-3
    epochs: Annotated[int, within(1, 366)] = 12  # start times, spread over a year
    first_gps: Annotated[float, within(6.4e8, 1.85e9)] = 1.0e9


@dataclass(frozen=True)
class Recipe:
    task: type["TrainingTask"]
    detectors: tuple[str, ...]
    settings: Any
    training: Any


class Given(NamedTuple):
    """What a task gets besides its recipe."""

    epochs: list[DetectorStates]
    model: Path | None  # the weights to start from
    device: torch.device
    pool: Executor
    noise: RecordedNoise | None


class TrainingTask:
    """What one kind of network learns from. A statistic's file lists its own as `TASKS`."""

    network_type: ClassVar[type[StoredNetwork]]
    training_type: ClassVar[type[Training]]
    takes_recorded_noise: ClassVar[bool] = False
    shares_pool: ClassVar[bool] = False  # whether its time goes on the pool, and not on layers that torch shares out
    network: Any
    recipe: Any  # its `training_type`

    def __init__(self, recipe: Recipe, given: Given) -> None:
        raise NotImplementedError

    @staticmethod
    def span_s(recipe: Recipe) -> float:
        """Return the longest span that it needs detector states for."""
        raise NotImplementedError

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return the optimiser's groups, each with its peak learning rate."""
        raise NotImplementedError

    def losses(self, index: int) -> Iterator[Tensor]:
        """Yield the loss of each step of a round. A round's data depend only on its index."""
        raise NotImplementedError

    def validate(self) -> dict[str, float]:
        """Return figures on held-out data. The state with the lowest 'loss' is the one kept."""
        raise NotImplementedError


@dataclass
class Progress:
    rounds_done: int = 0
    cpu_s: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)


def _arrays(prefix: str, tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
    return {f"{prefix}/{name}": tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def _tensors(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
    return {
        name.partition("/")[2]: torch.from_numpy(array)
        for name, array in arrays.items()
        if name.startswith(f"{prefix}/")
    }


class Trainer:
    """Runs a task to its end. `identity` says what is being trained; a checkpoint must agree on all that it has."""

    def __init__(self, task: TrainingTask, checkpoint: Path, identity: dict[str, Any]) -> None:
        self.task, self.checkpoint, self.identity = task, checkpoint, identity
        self.optimiser = torch.optim.AdamW(task.parameter_groups())
        self.peak_rates = [group["lr"] for group in self.optimiser.param_groups]
        self.progress = Progress()
        self.best: dict[str, Tensor] = {}
        if checkpoint.exists():
            self._resume()

    def _resume(self) -> None:
        arrays, metadata = read_tensors(self.checkpoint, CHECKPOINT)
        if not metadata["identity"].items() <= json.loads(json.dumps(self.identity)).items():
            raise InputError(
                f"{self.checkpoint} is from another recipe or starting weights. Run the same command as "
                "before to resume it, or choose another `output_file`, or delete it to start again."
            )
        self.task.network.load_state_dict(_tensors("now", arrays))
        self.best = _tensors("best", arrays)
        self.progress = Progress(**metadata["progress"])
        state = self.optimiser.state_dict()
        indices = (index for group in state["param_groups"] for index in group["params"])
        state["state"] = {index: moments for index in indices if (moments := _tensors(f"adam{index}", arrays))}
        self.optimiser.load_state_dict(state)

    def _save(self) -> None:
        arrays = _arrays("now", self.task.network.state_dict()) | _arrays("best", self.best)
        for index, moments in self.optimiser.state_dict()["state"].items():
            arrays |= _arrays(f"adam{index}", moments)
        write_tensors(self.checkpoint, CHECKPOINT, arrays, identity=self.identity, progress=vars(self.progress))

    def _validate(self) -> None:
        self.task.network.eval()
        with torch.no_grad():
            figures = {"round": self.progress.rounds_done, **self.task.validate()}
        if not self.best or all(figures["loss"] <= earlier["loss"] for earlier in self.progress.history):
            self.best = {name: tensor.clone() for name, tensor in self.task.network.state_dict().items()}
        self.progress.history.append(figures)

    def _round(self) -> None:
        index, network = self.progress.rounds_done, self.task.network.train()
        for group, peak in zip(self.optimiser.param_groups, self.peak_rates, strict=True):
            group["lr"] = peak * (1 + math.cos(math.pi * index / self.task.recipe.rounds)) / 2
        for loss in self.task.losses(index):
            if not loss.isfinite():
                raise InputError(f"Training diverged in round {index + 1}. Lower the recipe's learning_rate.")
            self.optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            self.optimiser.step()
        self.progress.rounds_done += 1

    def run(self, show: bool = False) -> Progress:
        """Train the remaining rounds, and leave the network in its best validated state."""
        progress, task = self.progress, self.task
        cpu_s = time.process_time() - progress.cpu_s
        saved = time.monotonic()
        if not progress.history:
            self._validate()
        with tqdm(
            desc="training", total=task.recipe.rounds, initial=progress.rounds_done, unit="round", disable=not show
        ) as bar:
            while progress.rounds_done < task.recipe.rounds:
                self._round()
                if progress.rounds_done % task.recipe.validate_every == 0 or progress.rounds_done == task.recipe.rounds:
                    self._validate()
                progress.cpu_s = time.process_time() - cpu_s
                if time.monotonic() - saved >= CHECKPOINT_S or progress.rounds_done == 1:
                    self._save()
                    saved = time.monotonic()
                bar.set_postfix({name: value for name, value in progress.history[-1].items() if name != "round"}, False)
                bar.update()
        task.network.load_state_dict(self.best)
        task.network.eval()
        return progress

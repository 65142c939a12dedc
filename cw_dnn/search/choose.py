"""From the names of statistics, and weights files, to statistics that are ready to run."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import torch

from cw_dnn.core.errors import InputError
from cw_dnn.core.region import Band
from cw_dnn.networks import resnet
from cw_dnn.networks.tracknet import TrackNet
from cw_dnn.search.mean2f import WeaveSearch
from cw_dnn.search.resnet import ResNetSearch
from cw_dnn.search.scorer import Setup, Statistic
from cw_dnn.search.tracknet import TrackNetSearch
from cw_dnn.store.tensors import read_kind

STATISTICS = ("tracknet", "resnet", "mean2F")

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]


def spelled(names: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """Return the names as `known` spells them, each once."""
    spellings = {name.lower(): name for name in known}
    given = [name.strip() for name in (names.split(",") if isinstance(names, str) else names)] or [""]
    if unknown := [name for name in given if name.lower() not in spellings]:
        raise InputError(f"--statistics names '{unknown[0]}'. Choose from: {', '.join(known)}.")
    return list(dict.fromkeys(spellings[name.lower()] for name in given))


@dataclass(frozen=True, eq=False)
class Choices:
    """How each statistic is to be run. A network that is not given has its shipped weights."""

    networks: dict[str, TrackNet | resnet.ResNet]
    device: torch.device
    toplist_limit: int = 1
    mismatch: float | None = None

    @staticmethod
    def load(models: Paths, statistics: Sequence[str]) -> dict[str, TrackNet | resnet.ResNet]:
        networks: dict[str, TrackNet | resnet.ResNet] = {}
        for path in map(Path, [models] if isinstance(models, str | PathLike) else models):
            name = "resnet" if read_kind(path) == resnet.WEIGHTS.kind else "tracknet"
            network = resnet.ResNet.load(path) if name == "resnet" else TrackNet.load(path)
            if name not in statistics:
                raise InputError(
                    f"--model: {path} holds {name} weights, but --statistics is {','.join(statistics)}. "
                    f"Add {name} to it, or choose another file."
                )
            if networks.setdefault(name, network) is not network:
                raise InputError(f"--model gives two sets of {name} weights. Give one.")
        return networks

    def build(self, name: str, setup: Setup, band: Band) -> Statistic:
        network = self.networks.get(name)
        if name == "mean2F":
            return WeaveSearch(setup, self.toplist_limit, self.mismatch)
        if name == "resnet":
            return ResNetSearch(setup, band, network if isinstance(network, resnet.ResNet) else None, self.device)
        return TrackNetSearch(setup, (network if isinstance(network, TrackNet) else TrackNet.load()).to(self.device))

"""From the names of statistics, and weights files, to statistics that are ready to run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from cw_dnn.core.errors import InputError
from cw_dnn.core.observation import SPAN_LIMITS_S
from cw_dnn.core.region import Band
from cw_dnn.geometry.plan import require_narrow, top_of
from cw_dnn.networks import cascade, doublefft, fourclass, resnet
from cw_dnn.networks.tracknet import TrackNet
from cw_dnn.networks.weights import StoredNetwork, find_weights
from cw_dnn.search.cascade import MOST_EFFORT, CascadeSearch
from cw_dnn.search.doublefft import DoubleFFTSearch
from cw_dnn.search.hierarchical.scan import HierarchicalScan
from cw_dnn.search.hierarchical.statistic import HierarchicalSearch
from cw_dnn.search.mean2f import WeaveSearch
from cw_dnn.search.resnet import ResNetSearch
from cw_dnn.search.scan import RungScan, Scan
from cw_dnn.search.scorer import Setup, Statistic
from cw_dnn.search.tracknet import TrackNetSearch
from cw_dnn.store.tensors import read_kind

EFFORT_LIMITS = (0.01, 1000.0)
_DEAR_BAND_S = 60.0
SHORT_STATISTICS = ("cascade", "tracknet", "resnet", "mean2F")  # for spans of days
STATISTICS = (*SHORT_STATISTICS, "doublefft")
_KINDS: dict[str, tuple[str, Any]] = {
    cascade.WEIGHTS.kind: ("cascade", cascade.Cascade),
    resnet.WEIGHTS.kind: ("resnet", resnet.ResNet),
    doublefft.WEIGHTS.kind: ("doublefft", doublefft.DoubleFFT),
    fourclass.WEIGHTS.kind: ("doublefft", fourclass.FourClass),
}

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]


def as_paths(paths: Paths) -> list[str]:
    return [fspath(path) for path in ([paths] if isinstance(paths, str | PathLike) else paths)]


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

    networks: dict[str, Any]
    device: torch.device
    toplist_limit: int = 1
    mismatch: float | None = None
    effort: float = 1.0
    threads: int = 1
    max_coherence_s: float | None = None

    def __post_init__(self) -> None:
        if not EFFORT_LIMITS[0] <= self.effort <= EFFORT_LIMITS[1]:
            least, most = EFFORT_LIMITS
            raise InputError(f"--effort is {self.effort:g}. Give a number from {least:g} to {most:g}, such as 1.")

    @staticmethod
    def load(models: Paths, statistics: Sequence[str] = STATISTICS) -> dict[str, Any]:
        networks: dict[str, Any] = {}
        for path in map(Path, as_paths(models)):
            name, kind = _KINDS.get(read_kind(find_weights(path)), ("tracknet", TrackNet))
            network = kind.load(find_weights(path))
            if name not in statistics:
                raise InputError(
                    f"--model: {path} holds {name} weights, but --statistics is {','.join(statistics)}. "
                    f"Add {name} to it, or choose another file."
                )
            if networks.setdefault(name, network) is not network:
                raise InputError(f"--model gives two sets of {name} weights. Give one.")
        return networks

    def weights(self, names: Sequence[str]) -> list[Any]:
        """Return the networks that these statistics may run."""
        shipped: dict[str, type[StoredNetwork]] = {
            "cascade": cascade.Cascade,
            "tracknet": TrackNet,
            "doublefft": doublefft.DoubleFFT,
        }
        chosen = [name for name in names if name in self.networks or name in shipped]
        return [self.networks.get(name) or shipped[name].load() for name in chosen]

    def _cascade(self, setup: Setup, network: cascade.Cascade, last: Band) -> Statistic:
        """Over days the engine has other stages, and lines are told from sources in another way."""
        timestamps, coherence_s = setup.timestamps, self.max_coherence_s or math.inf
        days = CascadeSearch(setup, network, min(self.effort, MOST_EFFORT))
        if timestamps.span_s <= min(SPAN_LIMITS_S[1] + timestamps.timebase_s, coherence_s) and days.holds(last):
            return days
        return HierarchicalSearch(setup, network, self.effort, coherence_s)

    def build(self, name: str, setup: Setup, band: Band, last: Band | None = None) -> Statistic:
        """The search runs from `band` to `last`."""
        network = self.networks.get(name)
        if name == "cascade":
            return self._cascade(setup, (network or cascade.Cascade.load()).to(self.device), last or band)
        require_narrow(setup.sweep, setup.region, last or band)
        if name == "mean2F":
            return WeaveSearch(setup, self.toplist_limit, self.mismatch)
        if name == "resnet":
            return ResNetSearch(setup, band, network, self.device)
        if name == "doublefft":
            network = (network or doublefft.DoubleFFT.load()).to(self.device)
            return DoubleFFTSearch(setup, network, min(self.effort, MOST_EFFORT), self.threads)
        return TrackNetSearch(setup, (network or TrackNet.load()).to(self.device))


def scan_of(setup: Setup, statistic: Statistic, band: Band, weight: NDArray) -> Scan:
    """A dear rung has too many peaks to hold at once, so it is searched as a whole run is, whatever its span."""
    if isinstance(statistic, CascadeSearch) and statistic.cpu_s(top_of(band)) > _DEAR_BAND_S:
        statistic = HierarchicalSearch(setup, statistic.network, statistic.effort)
    return (HierarchicalScan if isinstance(statistic, HierarchicalSearch) else RungScan)(setup, statistic, band, weight)


def chosen_names(statistics: str | Sequence[str] | None, models: Paths) -> list[str]:
    """Return the statistics to run: by default the networks whose weights are given, or else the cascade."""
    return (list(Choices.load(models)) or ["cascade"]) if statistics is None else spelled(statistics, STATISTICS)

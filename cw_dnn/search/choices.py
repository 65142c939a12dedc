"""From the names of statistics, and weights files, to statistics that are ready to run."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os import PathLike, fspath

from cw_dnn.band.setup import Setup
from cw_dnn.band.statistic import Options, Statistic
from cw_dnn.data.errors import InputError
from cw_dnn.io.weights import StoredNetwork
from cw_dnn.registry import DEFAULT, load_networks, spelled, statistics

EFFORT_LIMITS = (0.01, 1000.0)

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]


def as_paths(paths: Paths) -> list[str]:
    return [fspath(path) for path in ([paths] if isinstance(paths, str | PathLike) else paths)]


def chosen_names(names: str | Sequence[str] | None, models: Paths) -> list[str]:
    """Return the statistics to run: by default those whose weights are given, or else the default one."""
    return (list(load_networks(as_paths(models))) or [DEFAULT]) if names is None else spelled(names, statistics())


@dataclass(frozen=True, eq=False)
class Choices:
    """A statistic whose network is not given has its shipped weights."""

    networks: dict[str, StoredNetwork] = field(default_factory=dict)
    options: Options = field(default_factory=Options)

    def __post_init__(self) -> None:
        effort, (least, most) = self.options.effort, EFFORT_LIMITS
        if not least <= effort <= most:
            raise InputError(f"`effort` is {effort:g}. Give a number from {least:g} to {most:g}, such as 1.")

    def weights(self, names: Sequence[str]) -> list[StoredNetwork]:
        """Return the networks that these statistics run at every frequency."""
        usual = {name: kind.networks[0] for name, kind in statistics().items() if kind.networks}
        chosen = [name for name in names if name in self.networks or (name in usual and usual[name].shipped)]
        return [self.networks.get(name) or usual[name].load() for name in chosen]

    def build(self, name: str, setup: Setup) -> Statistic:
        return statistics()[name].build(setup, replace(self.options, network=self.networks.get(name)))

"""The statistics, which are whatever the files in `cw_dnn/statistics` name as their `STATISTIC`."""

import importlib
import pkgutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cw_dnn.band.statistic import Statistic
from cw_dnn.data.errors import InputError
from cw_dnn.io.tensors import read_kind
from cw_dnn.io.weights import StoredNetwork, find_weights

DEFAULT = "cascade"
_PACKAGE = "cw_dnn.statistics"


def modules() -> list[Any]:
    files = pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__)
    return [importlib.import_module(f"{_PACKAGE}.{file.name}") for file in files]


def statistics() -> dict[str, type[Statistic]]:
    return {module.STATISTIC.name: module.STATISTIC for module in modules()}


def spelled(names: str | Sequence[str], known: Iterable[str]) -> list[str]:
    """Return the names as `known` spells them, each once."""
    spellings = {name.lower(): name for name in known}
    given = [name.strip() for name in (names.split(",") if isinstance(names, str) else names)] or [""]
    if unknown := [name for name in given if name.lower() not in spellings]:
        raise InputError(f"`statistics` names '{unknown[0]}'. Choose from: {', '.join(spellings.values())}.")
    return list(dict.fromkeys(spellings[name.lower()] for name in given))


def load_networks(models: Iterable[str | Path], names: Sequence[str] | None = None) -> dict[str, StoredNetwork]:
    """Return the networks in weights files, each by the name of its statistic, which must be among any `names`."""
    kinds = {network.form.kind: (name, network) for name, kind in statistics().items() for network in kind.networks}
    networks: dict[str, StoredNetwork] = {}
    for path in (find_weights(Path(model)) for model in models):
        if (kind := read_kind(path)) not in kinds:
            raise InputError(f"`model`: {path} holds {kind}, and not a network's weights. Choose another file.")
        name, network = kinds[kind]
        if names is not None and name not in names:
            raise InputError(
                f"`model`: {path} holds {name} weights, but `statistics` is {','.join(names)}. "
                f"Add {name} to it, or choose another file."
            )
        if name in networks:
            raise InputError(f"`model` gives two sets of {name} weights. Give one.")
        networks[name] = network.load(path)
    return networks

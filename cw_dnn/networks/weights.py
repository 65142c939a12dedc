"""Weights files: a network's tensors, with the settings that rebuild it."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import torch
from torch import nn

from cw_dnn.core.errors import InputError
from cw_dnn.core.settings import read_settings
from cw_dnn.store.tensors import Format, read_tensors, write_tensors

SHIPPED = Path(__file__).parents[1] / "weights"

Network = TypeVar("Network", bound=nn.Module)
Stored = TypeVar("Stored", bound="StoredNetwork")


def find_weights(path: Path) -> Path:
    """Return the shipped file of that name, such as doublefft-paper, unless the path names one of the user's."""
    shipped = SHIPPED / f"{path.name}.safetensors"
    return shipped if len(path.parts) == 1 and shipped.is_file() and not path.exists() else path


def load_weights(path: Path, form: Format, settings: type, build: Callable[[Any, dict[str, Any]], Network]) -> Network:
    """Build a network from a file's settings and metadata, and give it the file's weights."""
    arrays, metadata = read_tensors(path, form)
    try:
        network = build(read_settings(settings, metadata["settings"], f"{path}: the settings"), metadata)
        network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    except (KeyError, RuntimeError) as error:
        raise InputError(f"{path} holds tensors that do not fit its own settings. Train it again.") from error
    if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
        raise InputError(f"{path} holds weights that are not finite. Train it again, at a lower rate.")
    return network.eval()


def save_weights(path: Path, form: Format, network: Any, **provenance: Any) -> None:
    arrays = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
    write_tensors(path, form, arrays, settings=asdict(network.settings), **provenance)


class StoredNetwork(nn.Module):
    """A network that is built from its settings alone, and that has shipped weights."""

    form: ClassVar[Format]
    settings_type: ClassVar[type]
    shipped: ClassVar[str]

    @classmethod
    def load(cls: type[Stored], path: Path | None = None) -> Stored:
        """Read a weights file, by default the shipped one."""
        path = path or SHIPPED / f"{cls.shipped}.safetensors"
        return load_weights(path, cls.form, cls.settings_type, lambda settings, _: cls(settings))

    def save(self, path: Path, **provenance: Any) -> None:
        save_weights(path, self.form, self, **provenance)


def digest(network: Any) -> str:
    """Return a SHA-256 of a network's settings and weights."""
    total = hashlib.sha256(repr(network.settings).encode())
    for tensor in network.state_dict().values():
        total.update(tensor.cpu().numpy().tobytes())
    return total.hexdigest()

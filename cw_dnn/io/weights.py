"""Weights files: a network's tensors, with the settings that rebuild it."""

import hashlib
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import nn

from cw_dnn.data.errors import InputError
from cw_dnn.data.settings import Settings
from cw_dnn.io.tensors import Format, read_tensors, write_tensors

SHIPPED = Path(__file__).parents[1] / "weights"


def find_weights(path: Path) -> Path:
    """Return the shipped file of that name, such as doublefft-paper, unless the path names one of the user's."""
    shipped = SHIPPED / f"{path.name}.safetensors"
    return shipped if len(path.parts) == 1 and shipped.is_file() and not path.exists() else path


class StoredNetwork(nn.Module):
    """A network that one file rebuilds, and that `cwdnn_Train` can train."""

    form: ClassVar[Format]
    table: ClassVar[str]  # the name of its settings in a recipe
    settings_type: ClassVar[type[Settings]]
    shipped: ClassVar[str | None] = None  # the name of the weights that it has by default
    stored_as: ClassVar[torch.dtype] = torch.float32  # the precision of its parameters in a file
    settings: Any

    @classmethod
    def described_by(cls, settings: Any, metadata: dict[str, Any]) -> Self:
        return cls(settings)

    @classmethod
    def load(cls, path: Path | None = None) -> Self:
        """Read a weights file, by default the shipped one."""
        path = path or SHIPPED / f"{cls.shipped}.safetensors"
        arrays, metadata = read_tensors(path, cls.form)
        try:
            network = cls.described_by(cls.settings_type.read(metadata["settings"], f"{path}: the settings"), metadata)
            network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
        except (KeyError, RuntimeError) as error:
            raise InputError(f"{path} holds tensors that do not fit its own settings. Train it again.") from error
        if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
            raise InputError(f"{path} holds weights that are not finite. Train it again, at a lower rate.")
        return network.eval()

    def save(self, path: Path, **provenance: Any) -> None:
        parameters = {name: tensor.detach().to(self.stored_as) for name, tensor in self.named_parameters()}
        arrays = {name: tensor.cpu().numpy() for name, tensor in (self.state_dict() | parameters).items()}
        write_tensors(path, self.form, arrays, settings=self.settings.as_dict(), **provenance)

    @property
    def digest(self) -> str:
        """A SHA-256 of its settings and weights."""
        total = hashlib.sha256(repr(self.settings).encode())
        for tensor in self.state_dict().values():
            total.update(tensor.cpu().numpy().tobytes())
        return total.hexdigest()

"""tracknet's learned parts, and its weights file."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cw_dnn.core.errors import InputError
from cw_dnn.core.settings import TrackNetSettings, read_settings
from cw_dnn.networks.compressor import Compressor
from cw_dnn.networks.head import Head
from cw_dnn.store.tensors import Format, read_tensors, write_tensors

WEIGHTS = Format("tracknet weights", 1)
SHIPPED = Path(__file__).parents[1] / "weights" / "tracknet.safetensors"


class TrackNet(nn.Module):
    """The weights hold no geometry, so one set serves any epoch, frequency, gaps and detectors."""

    def __init__(self, settings: TrackNetSettings | None = None, seed: int = 0) -> None:
        """Build the untrained network, which is the plain likelihood for Gaussian noise."""
        super().__init__()
        self.settings = settings or TrackNetSettings()
        self.compressor = Compressor()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.head = Head(self.settings.hidden)

    @classmethod
    def load(cls, path: Path = SHIPPED) -> "TrackNet":
        arrays, metadata = read_tensors(path, WEIGHTS)
        network = cls(read_settings(TrackNetSettings, metadata.get("settings"), f"{path}: the settings"))
        try:
            network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
        except RuntimeError as error:
            raise InputError(f"{path} holds tensors that do not fit its own settings. Train it again.") from error
        if not all(tensor.isfinite().all() for tensor in network.parameters()):
            raise InputError(f"{path} holds weights that are not finite. Train it again, at a lower rate.")
        return network

    def save(self, path: Path, **provenance: Any) -> None:
        arrays = {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}
        write_tensors(path, WEIGHTS, arrays, settings=asdict(self.settings), **provenance)

    def digest(self) -> str:
        """Return a SHA-256 of the settings and weights."""
        digest = hashlib.sha256(repr(self.settings).encode())
        for tensor in self.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

"""tracknet's learned parts, and its weights file."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from cw_dnn.core.settings import TrackNetSettings
from cw_dnn.networks.compressor import Compressor
from cw_dnn.networks.head import Head
from cw_dnn.networks.weights import SHIPPED, load_weights, save_weights
from cw_dnn.store.tensors import Format

WEIGHTS = Format("tracknet weights", 1)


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
    def load(cls, path: Path | None = None) -> "TrackNet":
        """Read a weights file, by default the shipped one."""
        path = path or SHIPPED / "tracknet.safetensors"
        return load_weights(path, WEIGHTS, TrackNetSettings, lambda settings, _: cls(settings))

    def save(self, path: Path, **provenance: Any) -> None:
        save_weights(path, WEIGHTS, self, **provenance)

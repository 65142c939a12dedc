"""A head with the settings of the stages before it, as a weights file holds them. The cascade's is the engine's own."""

from typing import Annotated, Any, ClassVar

import torch

from cw_dnn.data.settings import Settings, within
from cw_dnn.engine.head import Head
from cw_dnn.io.tensors import Format
from cw_dnn.io.weights import StoredNetwork


class StageSettings(Settings, frozen=True):
    """But for `hidden`, what counts is each one's ratio to its default. `Tuning.scaled` says what that scales."""

    segment_s: Annotated[float, within(1e4, 2.5e4)] = 2e4
    block_s: Annotated[float, within(5e4, 2e5)] = 1.5e5
    filter_step: Annotated[float, within(0.2, 2)] = 0.6
    track_step: Annotated[float, within(0.3, 2)] = 0.75
    block_step: Annotated[float, within(0.3, 2)] = 0.85
    merge_radius: Annotated[float, within(0.1, 2)] = 0.5
    reach_radius: Annotated[float, within(0.2, 1.5)] = 0.65
    peaks: Annotated[int, within(16, 10000)] = 64
    shortlist: Annotated[int, within(8, 256)] = 24
    hidden: Annotated[int, within(4, 512)] = 32


class CascadeSettings(StageSettings, frozen=True):
    filter_step: Annotated[float, within(0.2, 2)] = 0.5
    track_step: Annotated[float, within(0.3, 2)] = 0.65
    merge_radius: Annotated[float, within(0.1, 2)] = 0.3
    peaks: Annotated[int, within(16, 10**6)] = 3500
    shortlist: Annotated[int, within(8, 256)] = 32
    survivors: Annotated[int, within(8, 10**5)] = 300
    coherent_step: Annotated[float, within(0.3, 2)] = 0.8
    coherent_radius: Annotated[float, within(0.2, 1.5)] = 1.0


class HeadNetwork(StoredNetwork):
    """The weights hold no geometry, so one set serves any epoch, span, frequency, gaps and detectors."""

    head_type: ClassVar[type[Head]] = Head

    def __init__(self, settings: Any = None, seed: int = 0) -> None:
        """Build the untrained network, which gives the odds for Gaussian noise."""
        super().__init__()
        self.settings = settings or self.settings_type()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.head = self.head_type(self.settings.hidden)


class Cascade(HeadNetwork):
    form = Format("cascade weights", 1)
    table = shipped = "cascade"
    settings_type = CascadeSettings

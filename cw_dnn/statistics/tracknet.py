"""tracknet: a quick first look over days. It follows few peaks, on coarse lattices, and has a smaller head."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from cw_dnn.band.engine_statistic import EngineStatistic
from cw_dnn.data.observation import DAYS_S
from cw_dnn.data.region import Band
from cw_dnn.engine.days import DAYS
from cw_dnn.engine.features import Features
from cw_dnn.engine.fit import Fitting
from cw_dnn.engine.head import MOST_BONUS, Head
from cw_dnn.engine.network import HeadNetwork, StageSettings
from cw_dnn.io.tensors import Format
from cw_dnn.training.heads import HeadTask

# Its effort keeps it within about 1 point of the cascade at 1e5 s, and within 10 at 1e6 s.
_EFFORT, _DOUBLING_HZ = 0.02, 300.0
_SHORT_S = 2.5e4  # over the span, the least effort. Over a day, a search is mostly fixed costs


class TrackNetSettings(StageSettings, frozen=True):
    pass


class TrackHead(Head):
    """It reads no hints, and does not compare F between detectors or times."""

    summary_features = 15

    def add_hint_weights(self) -> None:
        self.continuity = nn.Parameter(torch.zeros(2))

    def bonus(self, features: Features) -> Tensor:
        return MOST_BONUS * torch.tanh(self.continuity[-1]).expand(len(features.log_odds))


class TrackNet(HeadNetwork):
    form = Format("tracknet weights", 1)
    table = shipped = "tracknet"
    settings_type, head_type = TrackNetSettings, TrackHead

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """A file may also hold a knee for the power in one segment, which the engine's sums have no use for."""
        own = {name: tensor for name, tensor in state_dict.items() if not name.startswith("compressor.")}
        return super().load_state_dict(own, *args, **kwargs)


class TrackNetSearch(EngineStatistic):
    name = "tracknet"
    spans_s = DAYS_S
    networks = (TrackNet,)
    reports_2f = False  # which would take longer than the search
    days_tuning = replace(
        DAYS, cell_size=0.6, peak_scale=0.45, finalists=6, fit=Fitting(stretch_s=DAYS.fit.stretch_s, steps=2)
    )

    def effort(self, band: Band) -> float:
        return max(_EFFORT * (1 + band.low_hz / _DOUBLING_HZ), _SHORT_S / self.setup.timestamps.span_s)


class TrackNetTask(HeadTask):
    statistic, network_type = TrackNetSearch, TrackNet


STATISTIC, TASKS = TrackNetSearch, [TrackNetTask]

"""cascade: the engine at its full depth, for any span."""

from typing import Any

from cw_dnn.band.engine_statistic import EngineStatistic
from cw_dnn.engine.network import Cascade
from cw_dnn.training.heads import HeadTask


class CascadeSearch(EngineStatistic):
    name = "cascade"
    stops_early = takes_targets = True


class CascadeTask(HeadTask):
    statistic, network_type = CascadeSearch, Cascade

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The few weights of the hints have far to go, on weak gradients."""
        (group,), hints = super().parameter_groups(), self.network.head.population
        rest = [parameter for parameter in group["params"] if parameter is not hints]
        return [group | {"params": rest}, {"params": [hints], "lr": 2 * group["lr"], "weight_decay": 0.0}]


STATISTIC, TASKS = CascadeSearch, [CascadeTask]

"""doublefft: sky patches over months, with the four classes of Yamamoto et al. (2022).

By default it is the engine, with a head that also judges lines. Given the paper's weights, it is the paper's method.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from cw_dnn.band.engine_statistic import EngineStatistic
from cw_dnn.band.setup import Setup
from cw_dnn.band.statistic import Options, Statistic
from cw_dnn.data.records import Doppler
from cw_dnn.data.region import Band
from cw_dnn.data.settings import Settings, within
from cw_dnn.engine.features import LINE_FEATURES, SUMMARY_FEATURES, Features
from cw_dnn.engine.fit import Fitting
from cw_dnn.engine.head import Head, zeroed
from cw_dnn.engine.network import HeadNetwork
from cw_dnn.engine.odds import Odds
from cw_dnn.engine.schedule import Tuning
from cw_dnn.io.tensors import Format
from cw_dnn.papers.yamamoto2022.network import FourClass
from cw_dnn.papers.yamamoto2022.skygrid import Point, SkyGrid
from cw_dnn.papers.yamamoto2022.statistic import COLUMNS, SPANS_S, PaperSearch, class_columns
from cw_dnn.papers.yamamoto2022.training import FourClassTask
from cw_dnn.training.heads import HeadTask
from cw_dnn.training.searches import MonthsTraining

_POINT_EFFORT = 0.1  # a single track in each bin loses nothing with short segments


class DoubleFFTSettings(Settings, frozen=True):
    """See `StageSettings`."""

    track_step: Annotated[float, within(0.3, 2)] = 0.8
    peaks: Annotated[int, within(2, 4096)] = 40
    coherent_step: Annotated[float, within(0.5, 2)] = 1.2
    coherent_radius: Annotated[float, within(0.3, 1.5)] = 0.85
    shortlist: Annotated[int, within(1, 64)] = 2
    hidden: Annotated[int, within(4, 512)] = 32


class LineHead(Head):
    """It is also told how much was subtracted as lines along the candidate's track."""

    summary_features = SUMMARY_FEATURES + LINE_FEATURES

    def __init__(self, hidden: int) -> None:
        super().__init__(hidden)
        output = zeroed(hidden // 2, 1)
        self.line = nn.Sequential(nn.Linear(LINE_FEATURES, hidden // 2), nn.SiLU(), output)

    def line_odds(self, features: Features) -> Tensor:
        """Untrained, they follow the power subtracted."""
        removed = features.summary[:, -LINE_FEATURES:]
        return 8 * removed[:, 0].clamp(max=1.5) - 4 + 4 * self.line(removed)[:, 0]


class DoubleFFT(HeadNetwork):
    form = Format("doublefft weights", 1)
    table = shipped = "doublefft"
    settings_type, head_type = DoubleFFTSettings, LineHead


class DoubleFFTSearch(EngineStatistic):
    name, spans_s, columns = "doublefft", SPANS_S, COLUMNS
    networks = DoubleFFT, FourClass
    # A patch has few templates for its cells, so fine lattices cost little.
    months_tuning = Tuning(
        cell_size=0.5,
        track_step=0.65,
        cpu_s=25.0,
        shortest_s=2e5,
        reference_s=4.3e5,
        least_cpu_s=0.03,
        peak_share=0.25,
        ladder_share=0.3,
        finalists=20,
        fit=Fitting(stretch_s=2.0**20),
    )

    @classmethod
    def build(cls, setup: Setup, options: Options) -> Statistic:
        return (PaperSearch if isinstance(options.network, FourClass) else cls)(setup, options)

    def effort(self, band: Band) -> float:
        return self.options.effort * (1 if np.ptp(self.setup.region.limits, axis=1).any() else _POINT_EFFORT)

    def further_columns(self, odds: Odds, doppler: Doppler, band: Band) -> dict[str, NDArray]:
        """A signal and a line are judged apart. The grid point is the one that the paper would have searched."""
        grid = SkyGrid(self.setup.region, band.block.high_hz, self.setup.timestamps.span_s)
        west = self.setup.region.alpha_rad[0] - 1e-9
        places = zip(west + (doppler["alpha"] - west) % (2 * np.pi), doppler["delta"], doppler["f1dot"], strict=True)
        points = np.reshape([grid.around(Point(*place))[1].point for place in places], (-1, 3))
        logits = np.column_stack([np.zeros(len(odds)), odds.score, odds.line, odds.score + odds.line])
        return class_columns(logits, points)


class DoubleFFTTask(HeadTask):
    statistic, network_type, training_type = DoubleFFTSearch, DoubleFFT, MonthsTraining
    takes_recorded_noise = False


STATISTIC, TASKS = DoubleFFTSearch, [DoubleFFTTask, FourClassTask]

"""Collecting band outcomes into the tables of a result."""

import numpy as np
from astropy.table import Table
from numpy.typing import NDArray

from cw_dnn.core.region import Band
from cw_dnn.geometry.physical import nearest_sources
from cw_dnn.geometry.plan import Plan
from cw_dnn.search.scan import BandOutcome

OK, BAD_SFTS = "ok", "unsearched: most SFTs are NaN or zero"


def _loudest(rows: NDArray, limit: int) -> NDArray:
    return rows[np.argsort(-rows[:, 0], kind="stable")[: limit or None]]


class Tables:
    """Keeps a row per band and the loudest candidates. A `limit` of 0 keeps all, as in Weave."""

    def __init__(self, statistic: str, sfts: int, false_alarm: float, limit: int) -> None:
        self.statistic, self.false_alarm, self.limit = statistic, false_alarm, limit
        self.left_out = np.zeros(sfts, bool)
        self._bands: list[tuple[float, float, str, int, float, float]] = []
        self._unplaced = [np.empty((0, 9))]  # score, p-value, band, template
        self._placed = np.empty((0, 6))  # score, p-value, freq, alpha, delta, f1dot

    def add(self, outcome: BandOutcome) -> None:
        band, scores = outcome.band, outcome.scores
        if scores is None:
            self._bands.append((*band, BAD_SFTS, 0, np.nan, np.nan))
            return
        self.left_out |= outcome.left_out
        used = int((~outcome.left_out).sum())
        self._bands.append((*band, OK, used, scores.score.max(initial=-np.inf), outcome.pvalue.min(initial=1)))
        edges = np.tile(band, (len(scores.score), 1))
        self._unplaced.append(np.column_stack([scores.score, outcome.pvalue, edges, scores.template]))
        if len(self._unplaced) > 100 and self.limit:
            self._unplaced = [_loudest(np.concatenate(self._unplaced), self.limit)]

    def place(self, plan: Plan) -> None:
        """Find the source parameters of the candidates added since the last call, which share a plan."""
        rows = _loudest(np.concatenate(self._unplaced), self.limit)
        sources = nearest_sources(plan, rows[:, 4:], [Band(*edges) for edges in rows[:, 2:4]]) if len(rows) else rows[:, :4]
        self._placed = _loudest(np.concatenate([self._placed, np.column_stack([rows[:, :2], sources])]), self.limit)
        self._unplaced = [rows[:0]]

    def bands(self) -> Table:
        name = self.statistic
        names = "freq_min", "freq_max", "status", "sfts", name, f"{name}_pvalue"
        table = Table(rows=self._bands, names=names, units={"freq_min": "Hz", "freq_max": "Hz"})
        table[f"{name}_detected"] = table[f"{name}_pvalue"] <= self.false_alarm
        return table

    def toplist(self) -> Table:
        names = "freq", "alpha", "delta", "f1dot", self.statistic, "pvalue"
        units = {"freq": "Hz", "alpha": "rad", "delta": "rad", "f1dot": "Hz/s"}
        return Table(self._placed[:, [2, 3, 4, 5, 0, 1]], names=names, units=units)

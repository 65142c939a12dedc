"""Collecting band outcomes into the tables of a result."""

from collections.abc import Mapping

import numpy as np
from astropy.table import Table
from numpy.typing import NDArray

from cw_dnn.core.region import Band
from cw_dnn.search.scan import BandOutcome
from cw_dnn.search.scorer import Scorer

OK, BAD_SFTS = "ok", "unsearched: most SFTs are NaN or zero"


def _loudest(rows: NDArray, limit: int) -> NDArray:
    return rows[np.argsort(-rows[:, 0], kind="stable")[: limit or None]]


class Tally:
    """Keeps one statistic's row for each band, and its loudest candidates. A `limit` of 0 keeps all.

    `extra` gives the names and units of what the statistic locates beyond a source's four parameters.
    """

    def __init__(self, name: str, sfts: int, limit: int, extra: Mapping[str, str | None] | None = None) -> None:
        self.name, self.limit, self.extra = name, limit, extra or {}
        self.left_out = np.zeros(sfts, bool)
        self.identities: set[str] = set()
        self.rows: list[tuple[int, float, float]] = []  # SFTs used, loudest score, its p-value
        self._unplaced = [np.empty((0, 4 + max(5, 4 + len(self.extra))))]  # score, p-value, band, coordinates
        self._placed = np.empty((0, 6 + len(self.extra)))  # score, p-value, freq, alpha, delta, f1dot, the rest

    def add(self, outcome: BandOutcome) -> None:
        scores = outcome.scores
        if scores is None:
            self.rows.append((0, np.nan, np.nan))
            return
        self.left_out |= outcome.left_out
        self.rows.append(
            (int((~outcome.left_out).sum()), scores.score.max(initial=-np.inf), outcome.pvalue.min(initial=1))
        )
        edges = np.tile(outcome.band, (len(scores.score), 1))
        self._unplaced.append(np.column_stack([scores.score, outcome.pvalue, edges, scores.coordinates]))
        if len(self._unplaced) > 100 and self.limit:
            self._unplaced = [_loudest(np.concatenate(self._unplaced), self.limit)]

    def place(self, scorer: Scorer, last: bool) -> None:
        """Find the source parameters of the candidates added since the last call, which came from `scorer`.

        `last` says that no more bands will come.
        """
        self.identities.add(scorer.identity)
        rows = _loudest(np.concatenate(self._unplaced), self.limit)
        self._unplaced = [rows[:0]]
        if len(rows):
            sources = scorer.locate(rows[:, 4:], [Band(*edges) for edges in rows[:, 2:4]])
            self._placed = _loudest(np.concatenate([self._placed, np.column_stack([rows[:, :2], sources])]), self.limit)

    def toplist(self) -> Table:
        names = "freq", "alpha", "delta", "f1dot", self.name, "pvalue", *self.extra
        units = {"freq": "Hz", "alpha": "rad", "delta": "rad", "f1dot": "Hz/s", **self.extra}
        return Table(self._placed[:, [2, 3, 4, 5, 0, 1, *range(6, len(names))]], names=names, units=units)


def band_table(bands: list[Band], tallies: list[Tally], false_alarm: float) -> Table:
    """Put the statistics side by side. A band counts as searched only if all of them could search it."""
    table = Table(np.array(bands), names=("freq_min", "freq_max"), units=("Hz", "Hz"))
    rows = np.array([tally.rows for tally in tallies])
    used = rows[..., 0].min(0).astype(np.int32)
    table["status"], table["sfts"] = np.where(used > 0, OK, BAD_SFTS), used
    for tally, (_, score, pvalue) in zip(tallies, rows.transpose(0, 2, 1), strict=True):
        table[tally.name], table[f"{tally.name}_pvalue"] = score, pvalue
        table[f"{tally.name}_detected"] = (pvalue <= false_alarm) & (used > 0)
    return table

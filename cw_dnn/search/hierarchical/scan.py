"""Searching the bands of one frequency block with the engine, whole or in pieces."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.region import Band
from cw_dnn.core.series import Spectra
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.cells import Cells
from cw_dnn.engine.hierarchy import Found
from cw_dnn.features.whiten import whiten
from cw_dnn.search.data import mostly_usable
from cw_dnn.search.hierarchical.conditioning import Conditioned
from cw_dnn.search.hierarchical.peeling import Peeled
from cw_dnn.search.hierarchical.statistic import HierarchicalScorer
from cw_dnn.search.hierarchical.verdict import settle
from cw_dnn.search.scan import BandOutcome, Scan
from cw_dnn.search.status import Status

_GROUP_S = 1.2  # the CPU time of the cells whose peaks go up the ladder together
_FINAL = -1  # stands for the stage in a finalist's row


def _as_rows(found: Found) -> NDArray[np.float64]:
    """Each row is a stage, a score and coordinates."""
    parts = [(_FINAL, found.finalists), *enumerate(found.loud)]
    return np.concatenate([np.column_stack([np.full(len(each), i), each.score, each.coordinates]) for i, each in parts])


def _from_rows(rows: NDArray, stages: int) -> Found:
    """The order of the rows changes nothing."""
    rows = rows[np.lexsort(rows.T)]
    finalists, *loud = (
        Candidates.at(rows[own, 2:], rows[own, 1]) for i in range(_FINAL, stages) for own in [rows[:, 0] == i]
    )
    return Found(finalists, loud)


class HierarchicalScan(Scan):
    """Threads may share one. The results do not depend on how a band is cut into pieces."""

    scorer: HierarchicalScorer

    def _calibrated(self, weight: NDArray) -> HierarchicalScorer:
        return self.scorer.reweighted(weight)

    def prepare(self, raw: Spectra, band: Band) -> Peeled | None:
        """Condition a band, and subtract its loud sources. Return None if its SFTs are unusable."""
        _ = self.scorer.levels  # measuring them takes a band's memory, so that comes first
        white = whiten(raw, self.setup.timestamps)
        return Peeled(Conditioned(self.scorer, raw, white, band)).scouted() if mostly_usable(white.usable) else None

    def _shared(self, raw: Spectra, band: Band) -> Peeled | None:
        """Prepare a band once for all of its pieces."""

        def with_tables() -> Peeled | None:
            peeled = self.prepare(raw, band)
            if peeled:
                peeled.data.hierarchy.fill_tables()
            return peeled

        return self.scorer.search.latest.get(band, with_tables)

    def groups(self, band: Band) -> tuple[list[Cells], float]:
        """Return a band's cells in groups of neighbours, and the share of the band that a group is."""
        cells = self.scorer.schedule.first.cells(band)
        count = min(math.ceil(self.scorer.schedule.cpu_s / _GROUP_S), len(cells))
        return [cells.take(own) for own in np.array_split(np.arange(len(cells)), count)], 1 / count

    def _rows(self, peeled: Peeled, piece: slice) -> Iterator[NDArray]:
        hierarchy, (groups, share) = peeled.data.hierarchy, self.groups(peeled.data.band)
        for cells in groups[piece]:
            yield _as_rows(hierarchy.search(cells, self.scorer.levels, share))

    def _no_rows(self) -> NDArray:
        return np.empty((0, 2 + len(self.scorer.schedule.first.whitening)))

    def piece(self, raw: Spectra, band: Band, piece: slice) -> NDArray:
        peeled = self._shared(raw, band)
        return np.concatenate([self._no_rows(), *(self._rows(peeled, piece) if peeled else ())])

    def outcome(self, raw: Spectra, band: Band, found: NDArray | None = None) -> BandOutcome:
        if not (peeled := self.prepare(raw, band) if found is None else self._shared(raw, band)):
            return BandOutcome(band, Status.BAD_SFTS, self.scorer, raw)
        rows = np.concatenate([self._no_rows(), *self._rows(peeled, slice(None))]) if found is None else found
        (status, scores, doubts), peeled = settle(peeled, _from_rows(rows, len(self.scorer.schedule.ladder)))
        data = peeled.data
        return BandOutcome(band, status, data.scorer, data.raw, data, scores, doubts)

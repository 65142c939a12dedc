"""What the cascade's candidates get after the scan: one band each, LALSuite's 2F, and amplitudes."""

import numpy as np
from astropy.table import Table
from numpy.typing import NDArray

from cw_dnn.core.candidates import Scores
from cw_dnn.core.region import Band
from cw_dnn.core.series import Spectra
from cw_dnn.features.whiten import whiten
from cw_dnn.lalio.fstat import MARGIN_BINS, measure
from cw_dnn.search.data import SearchData
from cw_dnn.search.scan import BandOutcome
from cw_dnn.search.scorer import Scorer, Setup
from cw_dnn.search.tables import Tally

_SAME_HZ = 5e-5  # in the mean frequency at the detector


def _without(outcome: BandOutcome, dropped: NDArray[np.bool_]) -> BandOutcome:
    assert outcome.scores is not None
    scores = Scores(*(values[~dropped] for values in outcome.scores))
    return outcome._replace(scores=scores, pvalue=outcome.pvalue[~dropped])


def share_out(setup: Setup, lower: BandOutcome, upper: BandOutcome) -> tuple[BandOutcome, BandOutcome]:
    """Leave a source that two neighbouring bands both found in the one where it scores higher.

    Their fits may differ in sky position, but not in the frequency at the detector, nor by much in 2F.
    """
    if lower.scores is None or upper.scores is None:
        return lower, upper
    below, above = lower.scores.coordinates, upper.scores.coordinates
    seen_below, seen_above = (setup.motion.templates(*rows[:, :4].T)[:, 0] for rows in (below, above))
    same = np.abs(seen_below[:, None] - seen_above) < _SAME_HZ
    same &= np.abs(below[:, 4:] - above[:, 4]) < 8 + 0.1 * above[:, 4]
    higher = lower.scores.score[:, None] >= upper.scores.score
    return _without(lower, (same & ~higher).any(1)), _without(upper, (same & higher).any(0))


class CascadeTally(Tally):
    """Holds each band back until the next has come."""

    def __init__(self, setup: Setup, limit: int) -> None:
        super().__init__("cascade", len(setup.timestamps), limit)
        self.setup = setup
        self._held: BandOutcome | None = None

    def add(self, outcome: BandOutcome) -> None:
        if self._held:
            done, outcome = share_out(self.setup, self._held, outcome)
            super().add(done)
        self._held = outcome

    def place(self, scorer: Scorer, last: bool) -> None:
        if last and self._held:
            super().add(self._held)
        super().place(scorer, last)


def add_measurements(toplist: Table, data: SearchData, setup: Setup, bands: list[Band]) -> None:
    """Add LALSuite's amplitudes and 2F to each row, from the SFTs that are usable around its band."""
    timestamps, sweep = setup.timestamps, setup.sweep
    sources = np.column_stack([toplist[name] for name in ("freq", "alpha", "delta", "f1dot")])
    names = ["h0", "cosi", "psi", "phi0", "mean2F", *(f"mean2F_{name}" for name in timestamps.detectors)]
    values = np.full((len(sources), len(names)), np.nan)
    home = np.maximum(np.searchsorted([band.low_hz for band in bands], sources[:, 0], "right") - 1, 0)
    groups = [np.flatnonzero(home == index) for index in np.unique(home)]
    reaches = []
    for rows in groups:
        band, freqs_hz = bands[home[rows[0]]], sources[rows, 0]
        low, high = sweep.reach(Band(min(band.low_hz, freqs_hz.min()), max(band.high_hz, freqs_hz.max())))
        slack_hz = 2 / timestamps.timebase_s + 1e-6 * high
        reaches.append(Band(low - slack_hz, high + slack_hz))
    wanted = [range(bins.start - MARGIN_BINS, bins.stop + MARGIN_BINS) for bins in map(sweep.with_leakage, reaches)]
    for rows, reach, raw in zip(groups, reaches, data.read(wanted), strict=True):
        if (usable := whiten(raw, timestamps.timebase_s).usable).any():
            kept = timestamps.take(usable)
            columns = [*range(5), *(names.index(f"mean2F_{name}") for name in kept.detectors)]
            spectra = Spectra(raw.bins[usable], raw.first_bin)
            values[rows[:, None], columns] = measure(kept, spectra, reach, sources[rows], setup.ref_time_gps)
    values[:, 0] /= data.files.window_gain
    for name, column in zip(names, values.T, strict=True):
        toplist[name] = column.astype(np.float32) if name.startswith("mean2F") else column
    toplist["psi"].unit = toplist["phi0"].unit = "rad"

"""One band's data made ready for the engine: whitened, tamed, and without its lines."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import find_objects, label, maximum_filter1d

from cw_dnn.core.region import Band
from cw_dnn.core.series import BandSeries, Spectra
from cw_dnn.engine.atoms import Colour
from cw_dnn.engine.hierarchy import Hierarchy
from cw_dnn.engine.schedule import Schedule
from cw_dnn.features.fine_lines import steady_energies, without_fine_lines
from cw_dnn.features.lines import without_lines
from cw_dnn.features.narrowband import Feature, excess_energy, overlap, widened
from cw_dnn.features.outliers import without_outliers
from cw_dnn.features.whiten import Whitened, whiten
from cw_dnn.search.cleaning import Doubt
from cw_dnn.search.hierarchical.statistic import HierarchicalScorer
from cw_dnn.search.line_tests import ANTENNA_RATIO, WITNESS_SHARE, is_local
from cw_dnn.search.scorer import suited
from cw_dnn.search.status import Status

_NOTABLE, _LOUD = 15.0, 100.0  # energy taken from a bin that makes it part of a feature, and from one that is judged
_STRAY_BINS = 3  # beyond where a wandering line was taken out, in which it may have left some power
_WIDE_BINS = 30  # a source that sweeps over more is taken for a line only if it is plain in every bin
_CORE = 0.1  # of a feature's greatest bin: where it ends, since a strong line leaks into many
_STEADY = 0.5  # the least share of its energy that a steady line has in one tone
_PLAIN = 1500.0  # energy from which a feature would show in the other detectors' SFTs, without being resolved


class Conditioned:
    """Most of the SFTs must be usable."""

    def __init__(self, usual: HierarchicalScorer, raw: Spectra, whitened: Whitened, band: Band) -> None:
        self.usual, self.setup, self.raw, self.band = usual, usual.setup, raw, band
        self.with_lines = without_outliers(whitened, self.setup.windows.spread)
        strong = without_lines(self.with_lines)
        self.white = strong.white  # without the lines that single SFTs show
        self.scorer = suited(usual, self.setup.weights(self.white.log_noise(self.setup.reach(self.white, band))))
        self.series_with_lines = self.scorer.series(self.with_lines.spectra, band)
        series = self.series_with_lines if strong.removed is None else self.scorer.series(self.white.spectra, band)
        fine = without_fine_lines(series.samples, self.scorer.sampling, self.setup.windows.spread)
        self.series = BandSeries(fine.samples, series.heterodyne_hz)
        self._noise = fine.noise
        self.hierarchy = self.bound(self.scorer.schedule, self.series)
        self.removed = self._in_window(fine.removed)  # (detector, bin): the energy that was taken out as lines
        if strong.removed is not None:
            detector = self.setup.timestamps.detector_index[strong.sfts]
            np.add.at(self.removed, detector, strong.removed * (self.white.usable.sum() / len(strong.sfts)))
        if not self.removed.any():
            self.series_with_lines = self.series

    def bound(self, schedule: Schedule, series: BandSeries) -> Hierarchy:
        """Bind a schedule to the series with lines, or to that without."""
        white, noise = (
            (self.white, self._noise) if series is self.series else (self.with_lines, np.ones_like(self._noise))
        )
        shape = white.log_shape - self.white.log_shape[:, self.setup.reach(white, self.band)].mean(1, keepdims=True)
        gain = np.exp(-shape / 2).take(np.array(self.scorer.bins(self.band)) - self.raw.first_bin, 1, mode="clip")
        return Hierarchy(schedule, series, Colour(gain, noise))

    def holding(self, raw: Spectra) -> "Conditioned":
        """Condition the same band afresh, from other values."""
        return Conditioned(self.usual, raw, whiten(raw, self.setup.timestamps), self.band)

    def _in_window(self, by_series_bin: NDArray) -> NDArray[np.float64]:
        index = np.arange(self.white.width) + self.raw.first_bin - self.scorer.bins(self.band).start
        return by_series_bin.take(index, 1, mode="clip") * ((index >= 0) & (index < by_series_bin.shape[1]))

    @cached_property
    def steady(self) -> NDArray[np.float64]:
        """(detector, bin): the energy of the strongest pure tone, before any were taken out."""
        return self._in_window(steady_energies(self.series_with_lines.samples, self.scorer.sampling))

    @cached_property
    def near_lines(self) -> NDArray[np.bool_]:
        """(detector, bin): where a line that was taken out may have strayed."""
        return maximum_filter1d(self.removed, 2 * _STRAY_BINS + 1) > _LOUD

    def _features(self) -> Iterator[tuple[int, slice, float]]:
        """Yield the detector, the bins and the energy of each line that was taken out."""
        for detector, removed in enumerate(self.removed):
            for (run,) in find_objects(label(removed > _NOTABLE)[0]):
                for (core,) in find_objects(label(removed[run] > _CORE * removed[run].max())[0]):
                    bins = slice(run.start + core.start, run.start + core.stop)
                    yield detector, bins, float(removed[bins].sum())

    @property
    def lines(self) -> int:
        return sum(energy > 4 * _NOTABLE for _, _, energy in self._features())

    def _line_status(self, detector: int, bins: slice, energy: float) -> Status:
        """A line is instrumental if it is steadier than any source, or if the other detectors do not have it."""
        setup, white, near = self.setup, self.with_lines, widened(bins, 1)
        if self.steady[detector, near].max() > _STEADY * energy:
            return Status.OK
        weight = np.bincount(setup.timestamps.detector_index, setup.weights(white.log_noise(near)))
        others = weight.sum() - weight[detector]
        if others < WITNESS_SHARE * weight.sum():
            return Status.AMBIGUOUS
        elsewhere = np.delete(self.removed[:, near], detector, 0).sum()
        if elsewhere > ANTENNA_RATIO * energy * min(others / weight[detector], 1):
            return Status.COINCIDENT
        in_sfts, error = excess_energy(white, white.rows(detector), near, setup.windows.spread)
        feature = Feature(detector, bins, in_sfts, error, np.nan, np.zeros(len(weight)))
        local = in_sfts < _PLAIN or is_local(setup, white, feature, np.zeros(len(white.usable), bool))
        return Status.OK if local else Status.AMBIGUOUS

    def doubts(self, explained: Callable[[slice], float]) -> list[Doubt]:
        """Return what was taken out of the band's reach and could be a source, beyond an energy `explained` there."""
        reach, doubts = self.setup.reach(self.white, self.band), []
        for detector, bins, energy in self._features():
            loud = energy > max(_LOUD, explained(bins)) and overlap(bins, reach)
            is_leakage = bins.stop - bins.start > _WIDE_BINS and self.removed[detector, bins].max() < _PLAIN
            if loud and not is_leakage and (status := self._line_status(detector, bins, energy)) is not Status.OK:
                seen_hz = (self.raw.first_bin + (bins.start + bins.stop - 1) / 2) / self.setup.timestamps.timebase_s
                doubts.append(Doubt(status, bins, np.array([seen_hz, np.nan, np.nan, np.nan])))
        return doubts

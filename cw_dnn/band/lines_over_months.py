"""Removing lines from months of data, over which nearly every source sweeps across many bins.

So whatever stays at one frequency is removed unasked. The search then looks at the data as they were too.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import find_objects, label, maximum_filter1d

from cw_dnn.band.data import EngineData
from cw_dnn.band.engine import Engine
from cw_dnn.band.line_tests import ANTENNA_RATIO, WITNESS_SHARE, is_local
from cw_dnn.band.status import Doubt, Status
from cw_dnn.conditioning.fine_lines import without_fine_lines
from cw_dnn.conditioning.line_patterns import without_line_patterns
from cw_dnn.conditioning.narrowband import Feature, excess_energy, overlap, widened
from cw_dnn.conditioning.whiten import Whitened
from cw_dnn.data.records import unlocated
from cw_dnn.data.region import Band
from cw_dnn.data.series import BandSeries, Spectra

_NOTABLE, _LOUD = 15.0, 100.0  # energy taken from a bin that makes it part of a feature, and from one that is judged
_COUNTED = 60.0  # and from one that is counted
_STRAY_BINS = 3  # beyond where a wandering line was taken out, in which it may have left some power
_WIDE_BINS = 30  # a source that sweeps over more is taken for a line only if it is plain in every bin
_CORE = 0.1  # of a feature's greatest bin: where it ends, since a strong line leaks into many
_STEADY = 0.5  # the least share of its energy that a steady line has in one tone
_PLAIN = 1500.0  # energy from which a feature would show in the other detectors' SFTs, without being resolved


class MonthsData(EngineData):
    def __init__(
        self, engine: Engine, raw: Spectra, whitened: Whitened, band: Band, crowd: NDArray | None = None
    ) -> None:
        super().__init__(engine, raw, whitened, band)
        patterns = without_line_patterns(self.with_lines)
        self.white = patterns.white
        series = self.series_of(self.white)
        fine = without_fine_lines(series.samples, self.stages.sampling, self.setup.windows.spread)
        self.series, self.kept = BandSeries(fine.samples, series.heterodyne_hz), fine.noise
        self.removed = self._in_window(fine.removed)
        if patterns.removed is not None:
            self.removed += patterns.removed
        if self.removed.any():
            self.series_with_lines = series if patterns.removed is None else self.series_of(self.with_lines)

    @cached_property
    def steady(self) -> NDArray[np.float64]:
        """The tones, before any were taken out."""
        return self.tones_in(self.series_with_lines or self.series)

    def is_near_line(
        self, detector: NDArray[np.int64], column: NDArray[np.int64], energy: float = 0.0
    ) -> NDArray[np.bool_]:
        return (maximum_filter1d(self.removed, 2 * _STRAY_BINS + 1) > max(_LOUD, energy))[detector, column]

    def tone_energy(self, stays: NDArray) -> float:
        if not self.removed[:, stays > 0].any():  # the cleaning takes out any tones that matter
            return -math.inf
        return float((self.steady.clip(0) * stays).max(1).sum())

    def _features(self) -> Iterator[tuple[int, slice, float]]:
        """Yield the detector, the bins and the energy of each line that was taken out."""
        for detector, removed in enumerate(self.removed):
            for (run,) in find_objects(label(removed > _NOTABLE)[0]):
                for (core,) in find_objects(label(removed[run] > _CORE * removed[run].max())[0]):
                    bins = slice(run.start + core.start, run.start + core.stop)
                    yield detector, bins, float(removed[bins].sum())

    def removed_lines(self) -> list[tuple[int, slice, float]]:
        return [feature for feature in self._features() if feature[2] > _COUNTED]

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
        doubts = []
        for detector, bins, energy in self._features():
            loud = energy > max(_LOUD, explained(bins)) and overlap(bins, self.reach)
            is_leakage = bins.stop - bins.start > _WIDE_BINS and self.removed[detector, bins].max() < _PLAIN
            if loud and not is_leakage and (status := self._line_status(detector, bins, energy)) is not Status.OK:
                seen_hz = (self.raw.first_bin + (bins.start + bins.stop - 1) / 2) / self.setup.timestamps.timebase_s
                doubts.append(Doubt(status, bins, unlocated(seen_hz)))
        return doubts

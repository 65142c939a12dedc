"""A user's SFTs as a search sees them: checked against the bands, and read a little at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.data import mostly_usable
from cw_dnn.band.setup import Setup
from cw_dnn.band.statistic import Statistic
from cw_dnn.conditioning.weights import rounded_weights
from cw_dnn.conditioning.whiten import noise_window, whiten
from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.region import Band, Region
from cw_dnn.data.series import Spectra
from cw_dnn.data.window import Windows
from cw_dnn.io.lal.injections import Injections
from cw_dnn.io.lal.sfts import SFTFiles
from cw_dnn.search.target import model_for

_READ_BYTES = 2**24  # LAL's cost per read is mostly per SFT, so neighbouring bands are read together
_PROBES, _PROBE_HZ = 4, 0.56


def setup_for(
    timestamps: Timestamps,
    region: Region | None = None,
    ref_time_gps: float | None = None,
    windows: Windows | None = None,
) -> Setup:
    """By default, the whole sky, with the reference time in the middle of the span, in rectangular SFTs."""
    return Setup(model_for(timestamps, region or Region(), ref_time_gps or timestamps.middle_gps), windows or Windows())


def probe_size(timestamps: Timestamps) -> int:
    return max(256, round(_PROBE_HZ * timestamps.timebase_s))


def probe_weights(probes: list[Spectra], timestamps: Timestamps, distinct_bins: int) -> NDArray[np.float64]:
    """Return each SFT's weight from its noise in a few stretches of frequency, ignoring any that are blank."""
    levels = np.array([whiten(probe, timestamps).log_level for probe in probes])
    levels = levels[[mostly_usable(np.isfinite(level)) for level in levels]]
    if not len(levels) or not mostly_usable(usable := np.isfinite(levels).all(0)):
        return np.ones(len(timestamps))
    # Each detector's share is its median over the probes, so that a bump in one does not set the whole block's.
    by_detector = np.array(
        [levels[:, own][:, usable[own]].sum(1) / max(usable[own].sum(), 1) for own in timestamps.by_detector]
    )
    by_detector -= by_detector[timestamps.detector_index[usable.argmax()]]
    log_noise = levels.mean(0) + (np.median(by_detector, 1) - by_detector.mean(1))[timestamps.detector_index]
    bins = min(len(levels) * probes[0].bins.shape[1], distinct_bins)
    return rounded_weights(log_noise, timestamps.detector_index, bins)


def _inside(bins: range, limits: range) -> range:
    """Slide `bins` to fit within `limits`, and crop them only if they cannot."""
    start = max(limits.start, min(bins.start, limits.stop - len(bins)))
    return range(start, min(start + len(bins), limits.stop))


@dataclass(frozen=True, eq=False)
class SearchData:
    files: SFTFiles
    available: range  # the run of bins that holds the whole search
    injections: Injections | None = None

    @classmethod
    def covering(
        cls, files: SFTFiles, statistics: list[Statistic], bands: list[Band], injections: Injections | None = None
    ) -> "SearchData":
        """Refuse files that lack any bin that the statistics need."""
        timestamps = files.timestamps
        ends = [each.needs(band) for each in statistics for band in (bands[0], bands[-1])]
        needed = range(min(bins.start for bins in ends), max(bins.stop for bins in ends))
        if run := files.run_holding(needed):
            if injections:
                injections.require_within(files.covered)
            return cls(files, run, injections)
        timebase_s = timestamps.timebase_s
        low = math.floor(1e4 * needed.start / timebase_s) / 1e4
        high = math.ceil(1e4 * needed.stop / timebase_s) / 1e4
        raise InputError(
            f"The SFTs are too narrow for `freq={bands[0].low_hz:.10g},{bands[-1].high_hz:.10g}`: with Doppler and "
            f"spin-down margins it needs {low:.4f} to {high:.4f} Hz, and together they cover "
            f"{files.in_hz(files.covered)}. Change `freq`, or use SFTs that cover the band needed."
        )

    def weights(self, block: Band) -> NDArray[np.float64]:
        """Return the usual noise weight of each SFT in a block, whichever of its bands are searched."""
        timestamps = self.files.timestamps
        size = probe_size(timestamps)
        low, high = np.clip(np.array(block) * timestamps.timebase_s, self.available.start, self.available.stop)
        count = int(np.clip(math.ceil((high - low) / size), 1, _PROBES))
        starts = (low + (high - low) * (np.arange(count) + 0.5) / count - size / 2).astype(int)
        probes = [_inside(range(start, start + size), self.available) for start in starts.tolist()]
        return probe_weights([self.files.read(bins) for bins in probes], timestamps, len(self.available))

    def read(self, series_bins: list[range]) -> Iterator[Spectra]:
        """Yield each of a rising list of bin ranges, widened for the estimate of its noise."""
        timestamps = self.files.timestamps
        windows = [_inside(noise_window(bins, timestamps.timebase_s), self.available) for bins in series_bins]
        held, chunk = range(0), None
        for index, window in enumerate(windows):
            if chunk is None or window.stop > held.stop or window.start < held.start:
                limit = window.start + _READ_BYTES // (8 * len(timestamps))
                within = [later for later in windows[index:] if later.stop <= limit]
                held = range(window.start, max(later.stop for later in (window, *within)))
                chunk = self.files.read(held)
                if self.injections:
                    self.injections.add_to(chunk)
            yield chunk.cut(window)

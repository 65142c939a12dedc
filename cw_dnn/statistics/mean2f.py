"""mean2F: the coherent F-statistic on the data as they are, by running `lalpulsar_Weave`."""

import math
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.data import Conditioned
from cw_dnn.band.setup import Setup
from cw_dnn.band.statistic import Options, Scan, Statistic
from cw_dnn.band.timing import Timing
from cw_dnn.calibration.distribution import NoiseDistribution, fit_distribution
from cw_dnn.calibration.runs import simulate_runs
from cw_dnn.compute.thinning import thin
from cw_dnn.conditioning.whiten import Whitened
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra
from cw_dnn.io.lal.weave_cost import default_mismatch, weave_cpu_s
from cw_dnn.signal.metric import SegmentMetric
from cw_dnn.signal.noise import complex_noise
from cw_dnn.signal.phase import IsolatedStar
from cw_dnn.signal.sweep import MOST_DOPPLER

_MOST_KEPT = 100_000  # templates in a band
_MEDIAN_BINS = 60  # Weave's running median and interpolation, on each side
_MEDIAN_SCALE = 1 + 1 / (101 * math.log(2) ** 2)  # the scatter in a median of 101 bins raises 2F by this much
_BRIEF_CPU_S = 10.0
_CALIBRATION_CPU_S, _START_S, _MOST_RUNS = 20.0, 0.2, 60
_FITTED, _TEMPLATES_PER_PEAK = 150, 400
_PEAK_BINS = 5  # within which templates belong to one peak, at the detector


def _dimensions(model: IsolatedStar, band: Band, coordinates: NDArray, level: float) -> float:
    """Return in how many directions Weave's templates spread wider than a noise peak of height F = `level`."""
    basis = model.basis(model.hourly)[0]
    whitening = SegmentMetric(basis, np.ones(len(basis)), np.zeros(len(basis), int)).whitening(band.high_hz)
    flat = (coordinates - coordinates.mean(0)) @ whitening
    variance = np.append(np.linalg.eigvalsh(np.cov(flat[:, 1:].T))[1:], flat[:, 0].var())
    return float((1 - 1 / (1 + 4 * level * variance.clip(0))).sum())


class WeaveScan(Scan):
    statistic: "WeaveSearch"

    def bins(self, band: Band) -> range:
        """Ask for more than the least, because Weave's lattice reaches past the search by a varying amount."""
        needed = self.statistic.needs(band)
        extra = round((1e-4 * band.high_hz + 0.02) * self.setup.timestamps.timebase_s) + _MEDIAN_BINS
        return range(max(1, needed.start - extra), needed.stop + extra)

    def condition(self, raw: Spectra, whitened: Whitened, band: Band, crowd: NDArray | None = None) -> Conditioned:
        return Conditioned(self.setup, raw, whitened, band)

    def _toplist(self, raw: Spectra, used: NDArray[np.bool_], band: Band, limit: int) -> NDArray:
        weave = self.statistic.weave
        if not used.all():
            weave = replace(weave, timestamps=self.setup.timestamps.take(used))
        brief = self.statistic.cpu_s(band) < _BRIEF_CPU_S
        return weave.search(Spectra(raw.bins[used], raw.first_bin), band, self.setup.region, limit, brief=brief).toplist

    def find(self, prepared: Conditioned, piece: slice) -> NDArray:
        limit = min(self.statistic.options.toplist_limit or _MOST_KEPT, _MOST_KEPT)
        return self._toplist(prepared.raw, prepared.white.usable, prepared.band, limit)

    def timed(self, raw: Spectra, band: Band) -> Timing:
        return Timing(self.statistic.cpu_s(band), 0.0)

    def _noise_peaks(self, rng: np.random.Generator, limit: int) -> tuple[NDArray, NDArray]:
        """Return the loudest templates in a band of noise, and the separate peaks among them."""
        bins, timestamps, used = self.bins(self.typical), self.setup.timestamps, self.weight > 0
        noise = complex_noise(rng, (len(timestamps), len(bins)))
        noise[used] *= 1e-22 / np.sqrt(self.weight[used, None])
        toplist = self._toplist(Spectra(noise, bins.start), used, self.typical, limit)
        seen_hz = self.setup.model.mean_hz(toplist)[:, None]
        return toplist, toplist[thin(seen_hz, toplist["score"], _PEAK_BINS / timestamps.span_s, limit)]

    def measure_noise(self, pool: Executor, progress: bool) -> dict[str, NoiseDistribution]:
        """Count noise peaks in as few as one band, and extend the count by its known shape.

        One template passes F as (1 + F) exp(-F). Where many templates share each peak, every dimension of the search
        adds a factor of root F, as for the maxima of any smooth random field, and a little more while F is not large.
        """
        runs = int(np.clip(_CALIBRATION_CPU_S / (self.statistic.cpu_s(self.typical) + _START_S), 1, _MOST_RUNS))
        limit = _TEMPLATES_PER_PEAK * _FITTED // runs
        found = simulate_runs(lambda rng: self._noise_peaks(rng, limit), runs, pool, progress)
        complete = max(toplist["score"][-1] if len(toplist) == limit else 0 for toplist, _ in found)
        templates, peaks = map(np.concatenate, zip(*found, strict=True))
        two_f = np.sort(peaks["score"][peaks["score"] >= complete])[::-1]
        base = two_f[fitted := min(_FITTED, len(two_f) // 2)]
        shared = 1 - (fitted + 1) / (templates["score"] >= base).sum()
        dimensions = _dimensions(self.setup.model, self.typical, self.setup.model.coordinates(peaks), base / 2)
        power = shared * dimensions * (0.5 + max(dimensions - 1, 0) / base)

        def log_shape(two_f: NDArray) -> NDArray:
            return power * np.log(two_f) + np.log(2 + two_f) - two_f / (2 * _MEDIAN_SCALE)

        return {"score": fit_distribution(two_f, np.full(len(two_f), 1 / runs), fitted, log_shape=log_shape)}

    def calibration_s(self, band_s: float) -> float:
        return max(_CALIBRATION_CPU_S, band_s)


class WeaveSearch(Statistic):
    name, scan_type, memory_mb = "mean2F", WeaveScan, 300.0

    def __init__(self, setup: Setup, options: Options) -> None:
        from cw_dnn.io.lal.weave import Weave  # only here, so that the statistics can be listed without LALSuite

        super().__init__(setup, options)
        self.weave = Weave(
            setup.timestamps, setup.ref_time_gps, options.mismatch or default_mismatch(setup.timestamps.span_s)
        )

    @property
    def identity(self) -> str:
        return self.weave.identity

    def needs(self, band: Band) -> range:
        """Weave loads the whole sky's Doppler range at any time of year, whatever is searched."""
        self.require_narrow(band)
        bins = replace(self.setup.sweep, doppler=(-MOST_DOPPLER, MOST_DOPPLER)).bins(band)
        return range(bins.start - _MEDIAN_BINS, bins.stop + _MEDIAN_BINS)

    def cpu_s(self, band: Band) -> float:
        return weave_cpu_s(self.setup.timestamps, self.setup.region, band, self.weave.mismatch)


STATISTIC = WeaveSearch

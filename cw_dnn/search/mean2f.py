"""The coherent F-statistic as a statistic on SFTs, by running `lalpulsar_Weave`."""

import math
from concurrent.futures import Executor
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cw_dnn.calibration.stored import simulate_runs, stored_tail
from cw_dnn.calibration.tail import Tail, count_tail
from cw_dnn.core.candidates import Scores
from cw_dnn.core.region import Band, Region
from cw_dnn.core.series import Spectra
from cw_dnn.features.whiten import Whitened
from cw_dnn.geometry.motion import NU, minimised, whitening
from cw_dnn.geometry.plan import middle_of
from cw_dnn.kernels.thinning import thin
from cw_dnn.lalio.parse import VERSIONS
from cw_dnn.lalio.weave import Weave
from cw_dnn.search.scorer import Setup

MOST_KEPT = 100_000  # templates per band
TEMPLATE_CPU_S = 1.3e-7  # per detector, on one core of a 2023 server
_MEDIAN_BINS = 60  # Weave's running median and interpolation, on each side
_MEDIAN_SCALE = 1 + 1 / (101 * math.log(2) ** 2)  # the scatter in a median of 101 bins raises 2F by this much
_BRIEF_CPU_S = 10.0
_CALIBRATION_CPU_S, _MOST_RUNS, _FITTED = 20.0, 60, 150


def default_mismatch(span_s: float) -> float:
    """The 2019 paper's: 0.1 at 1e5 s and 0.2 at 1e6 s."""
    return 0.1 if span_s < 3e5 else 0.2


def _dimensions(setup: Setup, band: Band, templates: NDArray, level: float) -> float:
    """Return in how many directions Weave's templates spread wider than a noise peak of height F = `level`."""
    motion = setup.motion
    metric = motion.metric(1, True, band.high_hz)
    flat = (templates - templates.mean(0))[:, 1:] @ whitening(minimised(metric, [NU])[0][1:, 1:])
    variance = np.append(np.linalg.eigvalsh(np.cov(flat.T))[1:], metric[NU, NU] * templates[:, NU].var())
    return float((1 - 1 / (1 + 4 * level * variance.clip(0))).sum())


class WeaveScorer:
    fits_sources = False

    def __init__(self, search: "WeaveSearch", band: Band, weight: NDArray) -> None:
        self.search, self._typical, self.weight, self._used = search, middle_of(band), weight, weight > 0
        self.weave = search.weave
        if not self._used.all():
            self.weave = replace(search.weave, timestamps=search.setup.timestamps.take(self._used))
        self.identity = f"Weave {VERSIONS['LALPulsar']}, mismatch {self.weave.mismatch}"

    def reweighted(self, weight: NDArray) -> Self:
        return type(self)(self.search, self._typical, weight)

    def bins(self, band: Band) -> range:
        """Ask for more than the least, because Weave's lattice reaches past the search by a varying amount."""
        needed = self.search.needs(band)
        extra = round((1e-4 * band.high_hz + 0.02) * self.weave.timestamps.timebase_s) + _MEDIAN_BINS
        return range(max(1, needed.start - extra), needed.stop + extra)

    def _toplist(self, spectra: Spectra, band: Band, limit: int) -> NDArray:
        brief = self.search.cpu_s(band) < _BRIEF_CPU_S
        return self.weave.search(spectra, band, self.search.setup.region, limit, brief=brief).toplist

    def __call__(self, raw: Spectra, white: Whitened, band: Band) -> Scores:
        spectra = Spectra(raw.bins[self._used], raw.first_bin)
        toplist = self._toplist(spectra, band, self.search.limit)
        return Scores(toplist[:, 0], toplist[:, [1, 2, 3, 4, 0]])

    def _noise_peaks(self, rng: np.random.Generator, limit: int) -> tuple[NDArray, NDArray, NDArray]:
        """Return 2F of the loudest templates in a band of noise, then 2F and template of the separate peaks."""
        band, setup, bins = self._typical, self.search.setup, self.bins(self._typical)
        noise = rng.standard_normal((len(self.weave.timestamps), 2 * len(bins)), np.float32).view(np.complex64)
        noise *= 1e-22 / np.sqrt(self.weight[self._used, None])
        toplist = self._toplist(Spectra(noise, bins.start), band, limit)
        templates = setup.motion.templates(*toplist[:, 1:].T)
        peaks = thin(templates[:, :1], toplist[:, 0], 5 / setup.timestamps.span_s, limit)
        return toplist[:, 0], toplist[peaks, 0], templates[peaks]

    def _measure(self, pool: Executor, progress: bool) -> Tail:
        """Count noise peaks in as few as one band, and extend the count by the known shape of its tail.

        One template's tail goes as (1 + F) exp(-F). Where many templates share each peak, every dimension of
        the search adds a factor of root F, as for the maxima of any smooth random field, and a little
        more while F is not large.
        """
        runs = int(np.clip(_CALIBRATION_CPU_S / (self.search.cpu_s(self._typical) + 0.2), 1, _MOST_RUNS))
        limit = 400 * _FITTED // runs
        found = simulate_runs(lambda rng: self._noise_peaks(rng, limit), runs, (), pool, progress)
        complete = max(loudest[-1] if len(loudest) == limit else 0 for loudest, *_ in found)
        templates, peaks, places = (np.concatenate(values) for values in zip(*found, strict=True))
        peaks = np.sort(peaks[peaks >= complete])[::-1]
        fitted = min(_FITTED, len(peaks) // 3 if len(peaks) < 2 * runs else len(peaks) - 1)
        base = peaks[fitted]
        shared = 1 - (fitted + 1) / (templates >= base).sum()
        dimensions = _dimensions(self.search.setup, self._typical, places, base / 2)
        power = shared * dimensions * (0.5 + max(dimensions - 1, 0) / base)
        return count_tail(peaks, runs, fitted, power, _MEDIAN_SCALE)

    def tail(self, pool: Executor, progress: bool) -> Tail:
        setup = self.search.setup
        search = self.identity, setup.region, self._typical, setup.ref_time_gps
        return stored_tail(search, setup.timestamps, self.weight, lambda: self._measure(pool, progress))

    def calibration_s(self, band_s: float) -> float:
        return max(_CALIBRATION_CPU_S, band_s)

    def locate(self, coordinates: NDArray, bands: list[Band]) -> NDArray:
        return coordinates[:, :4]


class WeaveSearch:
    name = "mean2F"

    def __init__(self, setup: Setup, limit: int = 1, mismatch: float | None = None) -> None:
        self.setup, self.limit = setup, min(limit or MOST_KEPT, MOST_KEPT)
        self.weave = Weave(setup.timestamps, setup.ref_time_gps, mismatch or default_mismatch(setup.timestamps.span_s))
        self._all_sky = setup.motion.sweep(Region(f1dot_hz_s=setup.region.f1dot_hz_s))

    def needs(self, band: Band) -> range:
        """Weave loads the whole sky's Doppler range at any time of year, whatever is searched."""
        bins = replace(self._all_sky, doppler=(-1.07e-4, 1.07e-4)).bins(band)
        return range(bins.start - _MEDIAN_BINS, bins.stop + _MEDIAN_BINS)

    def scorer(self, band: Band, weight: NDArray) -> WeaveScorer:
        return WeaveScorer(self, band, weight)

    def cpu_s(self, band: Band) -> float:
        """Estimate one band's cost from fits to Weave's template counts. It is good to a factor of about 3."""
        timestamps, region, mismatch = self.setup.timestamps, self.setup.region, self.weave.mismatch
        length, scale = max(timestamps.span_s, 81000) / 1e6, 0.2 / mismatch
        frequencies = 1 + band.width_hz * length * 2.9e6 * math.sqrt(scale)
        spins = 1 + np.ptp(region.f1dot_hz_s) * length**2 * 3e11 * math.sqrt(scale)
        sky = np.ptp(region.alpha_rad) * np.ptp(np.sin(region.delta_rad)) / (4 * math.pi)
        points = sky * band.high_hz**2 * scale * 0.55 * length ** (0.75 if length < 1 else 1.2)
        points += (16 + 8 * math.sqrt(points)) * (1 - sky) ** 2  # Weave pads a patch
        templates = frequencies * (spins if region.is_sky_point else (spins + 2) * (1 + points))
        return float(templates * TEMPLATE_CPU_S * len(timestamps.detectors))

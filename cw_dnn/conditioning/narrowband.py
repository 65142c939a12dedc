"""Finding narrow features in one band of whitened SFTs over days: bins with excess power, and pure tones."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.fft import fft
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from scipy.optimize import minimize_scalar
from scipy.special import gammainccinv

from cw_dnn.conditioning.outliers import WIDTHS
from cw_dnn.conditioning.rebuild import Rebuilder
from cw_dnn.conditioning.whiten import Whitened, power_of
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.series import BandSeries, Sampling, Spectra, fast_length

CHANCE = 1e-4  # that Gaussian noise passes for a feature, in one band and detector
_ONE_SOURCE = 3  # bins within which injections do not overlap
_HARMLESS = 3.0  # energy that may leak into the band from outside


class Feature(NamedTuple):
    """Energies are in units of F: half of the squared signal-to-noise ratio."""

    detector: int
    bins: slice  # of the window
    energy: float  # in those bins, beyond that of noise
    error: float
    tone_hz: float  # of the steady tone that fits it best
    tone_energies: NDArray[np.float64]  # (detector,): of a tone of that frequency

    @property
    def tone_energy(self) -> float:
        return float(self.tone_energies[self.detector])

    def touches(self, other: "Feature") -> bool:
        return self.detector == other.detector and overlap(self.bins, other.bins, 2)


def overlap(bins: slice, other: slice, margin: int = 0) -> bool:
    return max(bins.start - other.stop, other.start - bins.stop) < margin


def widened(bins: slice, margin: int) -> slice:
    return slice(max(bins.start - margin, 0), max(bins.stop + margin, 0))


def excess_energy(white: Whitened, rows: NDArray, bins: slice, spread: float) -> tuple[float, float]:
    """Return the power in some SFTs and bins beyond that of noise, and its error."""
    power = power_of(white.spectra.bins[rows, bins])
    return float(power.sum(dtype=float) - power.size), math.sqrt(power.size * (spread if power.shape[1] > 1 else 1))


def _amplitude_weights(white: Whitened) -> NDArray[np.float32]:
    """Return the size of a steady tone in each whitened SFT, with a unit sum of squares in each detector."""
    weights = np.zeros(len(white.log_level), np.float32)
    for rows in filter(len, map(white.rows, range(len(white.log_shape)))):
        size = np.exp((white.log_level[rows].min() - white.log_level[rows]) / 2)
        weights[rows] = size / np.linalg.norm(size)
    return weights


class FeatureFinder:
    """For bands whose signals reach over at most `count` bins. Threads may share one."""

    def __init__(self, timestamps: Timestamps, spread: float, count: int) -> None:
        """`spread` is that of the SFTs' windows."""
        self.timestamps, self._spread, self._count = timestamps, spread, fast_length(count)
        length = math.ceil(timestamps.span_s / timestamps.timebase_s * self._count) + 1
        self._rebuild = Rebuilder(Sampling(timestamps, np.ones(len(timestamps)), self._count, length))
        self._size = fast_length(2 * length)
        self._nearest = (np.arange(self._size) * (self._count / self._size) + 0.5).astype(int)  # each frequency's bin
        self._starts = np.searchsorted(self._nearest, np.arange(self._count))

    def _excess(
        self, white: Whitened, reach: slice, ignored: NDArray[np.bool_], crowd: NDArray | None
    ) -> tuple[int, slice] | None:
        """Return the detector and the run of bins whose power, summed over SFTs, is furthest beyond noise."""
        best, found, index = 1.0, None, np.arange(white.width)
        distance = np.maximum(np.maximum(reach.start - index, index + 1 - reach.stop), 1 / np.pi)
        for detector, own in enumerate(self.timestamps.by_detector):
            count = int(white.usable[own].sum())
            excess = power_of(white.spectra.bins[own]).sum(0, dtype=float) - count
            for width in WIDTHS if count else ():
                spread = self._spread if width > 1 else 1.0
                terms = count * width / spread
                limit = (gammainccinv(terms, CHANCE / white.width) - terms) * spread
                counted = excess - crowd[detector] if crowd is not None and width > _ONE_SOURCE else excess
                energy = width * uniform_filter1d(counted, width, mode="constant")
                rank = energy / limit * (energy > _HARMLESS * (np.pi * distance) ** 2)
                if ignored.any():
                    rank *= ~maximum_filter1d(ignored, width)
                if rank[at := int(rank.argmax())] > best:
                    best = rank[at]
                    found = detector, slice(max(at - width // 2, 0), min(at + width // 2 + 1, white.width))
        return found

    def _tones(self, weighted: Spectra, first: int) -> tuple[BandSeries, NDArray]:
        """Return the series from one bin on, and the energy of a tone at each frequency."""
        series = self._rebuild(weighted, weighted.first_bin + first)
        return series, power_of(fft(series.samples, self._size)) / self._count

    def _faint_tone(self, weighted: Spectra, reach: slice, ignored: NDArray[np.bool_]) -> tuple[int, slice] | None:
        """Return the detector and bin of a tone that is beyond noise, by itself or summed with the other detectors'."""
        energy = self._tones(weighted, reach.start)[1]
        bins = reach.start + np.arange(self._count)
        inside = (bins > reach.start) & (bins < min(reach.stop - 1, len(ignored)))  # the series' own edges ring
        each, summed = (np.maximum.reduceat(values, self._starts, -1) for values in (energy, energy.sum(0)))
        alone, together = gammainccinv([1, len(energy)], CHANCE / self._size)
        beyond = np.maximum(each.max(0) - alone, summed - together) * (inside & ~ignored.take(bins, mode="clip"))
        if beyond[at := int(beyond.argmax())] <= 0:
            return None
        return int(each[:, at].argmax()), slice(int(bins[at]), int(bins[at]) + 1)

    def _described(self, white: Whitened, weighted: Spectra, detector: int, bins: slice) -> Feature:
        first = (bins.start + bins.stop - self._count) // 2
        (series, energy), place = self._tones(weighted, first), first + self._nearest
        at = int((energy[detector] * ((bins.start - 1 <= place) & (place <= bins.stop))).argmax())
        sampling = self._rebuild.sampling
        step_hz = 1 / (self._size * sampling.step_s)
        rows = white.rows(detector)
        near = weighted.bins[rows, widened(slice(place[at], place[at] + 1), 1)]

        def loss(steps: float) -> float:
            cycles = (series.heterodyne_hz + (at + steps) * step_hz) * self.timestamps.offset_s[rows]
            return -float(np.linalg.norm(np.exp(-2j * np.pi * cycles) @ near))

        offset_hz = (at + minimize_scalar(loss, bounds=(-0.8, 0.8), options={"xatol": 1e-5}).x) * step_hz
        energies = np.abs(series.samples @ np.exp(-2j * np.pi * offset_hz * sampling.time_s)) ** 2 / self._count
        excess = excess_energy(white, rows, bins, self._spread)
        return Feature(detector, bins, *excess, series.heterodyne_hz + offset_hz, energies)

    def strongest(
        self, white: Whitened, reach: slice, ignored: NDArray[np.bool_], crowd: NDArray | None = None
    ) -> Feature | None:
        """`reach` and `ignored` count the window's bins. A feature outside the reach counts only if it leaks in.

        `crowd` is the energy, by detector and bin, of separate injections. Each may be found, but not their sum.
        """
        weighted = Spectra(white.spectra.bins * _amplitude_weights(white)[:, None], white.spectra.first_bin)
        if ignored.any():
            weighted.bins[:, ignored] = 0
        if found := self._excess(white, reach, ignored, crowd):
            return self._described(white, weighted, *found)
        if found := self._faint_tone(weighted, reach, ignored):
            feature = self._described(white, weighted, *found)
            # What is not there when seen from its own middle was an alias of something at the series' edge.
            return feature if feature.tone_energies.sum() > -math.log(CHANCE) else None
        return None

"""Finding narrow features in one band of whitened SFTs over days, and taking them out.

A line adds the same pattern of bins to every SFT, each time with its own amplitude. It is taken out by projecting every
bin off that series of amplitudes, which needs no knowledge of the SFTs' window. A steady line's series is a pure tone,
whose removal costs a source next to nothing. A wandering line's few series are found from the data, and take with them
whatever else is in those bins of that detector.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from scipy.optimize import minimize_scalar
from scipy.special import gammainccinv

from cw_dnn.core.observation import Timestamps
from cw_dnn.core.series import Sampling, fast_length
from cw_dnn.core.window import Windows
from cw_dnn.features.rebuild import Rebuilder
from cw_dnn.features.whiten import Whitened

CHANCE = 1e-4  # that Gaussian noise passes for a feature, in one band and detector
_WIDTHS = (1, 3, 9, 27)  # in bins
_CLIP = 10.0  # so that a glitch is no line
_HARMLESS = 3.0  # energy that may leak into the band from outside


class Feature(NamedTuple):
    """Energies are in units of F: half of the squared signal-to-noise ratio."""

    detector: int
    bins: slice  # of the window
    energy: float  # in those bins, beyond that of noise
    error: float
    tone_hz: float  # NaN outside the band
    tone_energy: float

    def touches(self, other: "Feature") -> bool:
        apart = max(self.bins.start - other.bins.stop, other.bins.start - self.bins.stop)
        return self.detector == other.detector and apart < 2


class Removal(NamedTuple):
    """A linear step, so that it can be applied to an injection too."""

    rows: NDArray[np.int64]
    series: NDArray[np.complex64]  # (row, component), orthonormal
    gain: NDArray[np.float32]  # (bin,)
    is_tone: bool

    def __call__(self, bins: NDArray[np.complex64]) -> NDArray[np.complex64]:
        own, out = bins[self.rows], bins.copy()
        out[self.rows] = (own - self.series @ (self.series.conj().T @ own)) * self.gain
        return out


class FeatureFinder:
    """For bands whose signals reach over at most `count` bins. Threads may share one."""

    def __init__(self, timestamps: Timestamps, windows: Windows, weight: NDArray, count: int) -> None:
        # A window raises the variance of a sum of neighbouring powers: 1.94 for Hann.
        self._spread = windows.gain.min() ** -3.3
        self.timestamps, count = timestamps, fast_length(count)
        length = math.ceil(timestamps.span_s / timestamps.timebase_s * count) + 1
        self._rebuild = Rebuilder(Sampling(timestamps, weight, count, length))
        self._exposure = self._rebuild.sampling.sample_weight.sum(1) + 1e-20
        self.rows = [
            np.flatnonzero((timestamps.detector_index == index) & (weight > 0))
            for index in range(len(timestamps.detectors))
        ]

    def _excess(self, white: Whitened, reach: slice, ignored: NDArray[np.bool_]) -> Feature | None:
        """Return the run of bins whose power, summed over one detector's SFTs, is furthest beyond noise."""
        bins, best, found = white.spectra.bins, 1.0, None
        index = np.arange(bins.shape[1])
        distance = np.maximum(np.maximum(reach.start - index, index + 1 - reach.stop), 1 / np.pi)
        for detector, rows in enumerate(self.rows):
            power = np.abs(bins[rows]) ** 2
            clipped, total = np.minimum(power, _CLIP).sum(0) - len(rows), power.sum(0) - len(rows)
            for width in _WIDTHS if len(rows) else ():
                spread = self._spread if width > 1 else 1.0
                terms = len(rows) * width / spread
                limit = (gammainccinv(terms, CHANCE / len(index)) - terms) * spread
                excess, energy = (width * uniform_filter1d(each, width, mode="constant") for each in (clipped, total))
                counts = (excess > limit) & (energy > _HARMLESS * (np.pi * distance) ** 2)
                rank = energy / limit * (counts & ~maximum_filter1d(ignored, width))
                if rank[at := int(rank.argmax())] > best:
                    best, place = rank[at], slice(max(at - width // 2, 0), at + width // 2 + 1)
                    found = Feature(detector, place, float(energy[at]), spread * math.sqrt(terms), math.nan, 0.0)
        return found

    def _series(self, white: Whitened, feature: Feature, freq_hz: float) -> NDArray[np.complex128]:
        rows = self.rows[feature.detector]
        level = white.log_level[rows]
        series = np.exp(2j * np.pi * freq_hz * self.timestamps.offset_s[rows] - (level - level.min()) / 2)
        return series / np.linalg.norm(series)

    def _sharpened(self, white: Whitened, feature: Feature, rough_hz: float) -> float:
        at = round(rough_hz * self.timestamps.timebase_s) - white.spectra.first_bin
        near, step_hz = (
            white.spectra.bins[self.rows[feature.detector], max(at - 1, 0) : at + 2],
            1 / self.timestamps.span_s,
        )

        def loss(offset: float) -> float:
            return -float(np.linalg.norm(self._series(white, feature, rough_hz + offset * step_hz).conj() @ near))

        return rough_hz + step_hz * minimize_scalar(loss, bounds=(-0.4, 0.4), options={"xatol": 1e-5}).x

    def strongest(self, white: Whitened, reach: slice, ignored: NDArray[np.bool_]) -> Feature | None:
        """`reach` and `ignored` count the window's bins."""
        feature, sampling = self._excess(white, reach, ignored), self._rebuild.sampling
        series = self._rebuild(white.spectra, white.spectra.first_bin + reach.start)
        size = fast_length(2 * sampling.length)
        spectrum = torch.fft.fft(torch.from_numpy(series.samples), size).numpy()
        power = (spectrum.real**2 + spectrum.imag**2) / self._exposure[:, None]
        if not feature and power.max() < (limit := math.log(size / CHANCE)):
            return None
        place = reach.start + np.round(np.arange(size) * sampling.bins / size).astype(int)
        allowed = np.zeros((len(power), len(ignored) + sampling.bins + 1), bool)
        if feature:
            allowed[feature.detector, max(feature.bins.start - 1, 0) : feature.bins.stop + 1] = True
        else:
            inner = slice(reach.start + 1, min(reach.stop - 1, len(ignored)))  # the series' own edges ring
            allowed[:, inner] = ~ignored[inner]
        power *= allowed[:, place]
        detector, at = map(int, np.unravel_index(power.argmax(), power.shape))
        if not power[detector, at] > (0 if feature else limit) or place[at] >= len(ignored):
            return feature
        feature = feature or Feature(detector, slice(place[at], place[at] + 1), 0.0, 0.0, math.nan, 0.0)
        tone_hz = self._sharpened(white, feature, series.heterodyne_hz + at / (size * sampling.step_s))
        total = series.samples[detector] @ np.exp(-2j * np.pi * (tone_hz - series.heterodyne_hz) * sampling.time_s)
        return feature._replace(tone_hz=tone_hz, tone_energy=abs(total) ** 2 / self._exposure[detector])

    def removal(self, white: Whitened, feature: Feature, may_be_steady: bool) -> Removal:
        bins, rows = white.spectra.bins, self.rows[feature.detector]
        gain = np.ones(bins.shape[1], np.float32)
        if may_be_steady and feature.tone_energy > 0.5 * feature.energy:
            return Removal(
                rows, self._series(white, feature, feature.tone_hz)[:, None].astype(np.complex64), gain, True
            )
        margin = 8 if feature.energy > 3 * len(rows) else 1
        near = bins[rows, max(feature.bins.start - margin, 0) : feature.bins.stop + margin]
        series, sizes, _ = np.linalg.svd(near, full_matrices=False)
        noise = 1.1 * self._spread * sum(np.sqrt(near.shape)) ** 2
        width = feature.bins.stop - feature.bins.start
        count = int((sizes**2 > max(noise, 1e-3 * sizes[0] ** 2)).sum())
        count += bool(count) or width <= 3  # the next may be lost in the noise here, and still be coherent
        if not count:  # a low, broad bump
            gain[feature.bins] = 1 / (1 + feature.energy / (width * len(rows)))
        return Removal(rows, series[:, :count], gain, False)

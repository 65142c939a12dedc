"""Bands of noise as hostile as a detector's, drawn at random. Amplitudes are in units of the local sqrt(Sn)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cw_dnn.benchmark.noise import LINE_AMPLITUDE, WANDER_HZ
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.region import Band
from cw_dnn.signal.disturbances import bursts, glitches, log_uniform
from cw_dnn.signal.noise import drifting_level
from cw_dnn.signal.tones import line_tones

SPECTRA = ("measured spectra", "a bump in one detector")  # Gaussian noise with a smooth spectrum
# Each of these is uniform in its log.
_UNEQUAL = (0.7, 1.4)  # a detector's noise amplitude
_MEASURED_HZ = (20.0, 2000.0)  # where a measured spectrum is read
_BUMP, _BUMP_HZ = (1.5, 30.0), (0.08, 1.0)  # its height in amplitude, and its half-width
_TOOTH, _COMB_HZ = (0.02, 1.0), (0.03, 1.0)
_FOREST_LINE, _FOREST_HZ = (0.1, 30.0), 0.2
_DEGREES = (3.0, 20.0)  # of freedom, of Student's t
_BURST_SNR = (10.0, 1e4)
_DRIFT = 0.2  # the scatter over time in the log of the noise amplitude


@dataclass(frozen=True, eq=False)
class HostileBand:
    """One band's window of SFTs, and the random numbers from which its noise is drawn."""

    rng: np.random.Generator
    timestamps: Timestamps
    bins: range
    reach: Band  # of the band's signals
    measured: Sequence[NDArray] = ()  # tables of frequency and ASD, which the detectors take in turn

    @property
    def freq_hz(self) -> NDArray[np.float64]:
        return np.array(self.bins) / self.timestamps.timebase_s

    @property
    def detectors(self) -> range:
        return range(len(self.timestamps.detectors))

    def line(self, detector: int, freq_hz: float, amplitude: float, wander_hz: float = 0.0) -> NDArray[np.complex64]:
        tones = line_tones(self.rng, self.timestamps, int(detector), freq_hz, amplitude, wander_hz)
        return tones.in_sfts(self.bins, self.timestamps.timebase_s)

    def amplitude(self, kind: str) -> NDArray[np.float64]:
        """Return (sft, bin): the size of the Gaussian noise, around 1."""
        rng, timestamps, offset_hz = self.rng, self.timestamps, self.freq_hz - np.mean(self.reach)
        shape = np.array([np.full(len(self.bins), log_uniform(rng, _UNEQUAL)) for _ in self.detectors])
        if kind == SPECTRA[0]:
            freq_hz = log_uniform(rng, _MEASURED_HZ) + offset_hz
            shape = np.array([np.interp(freq_hz, *self.measured[i % len(self.measured)].T) for i in self.detectors])
            shape /= np.median(shape, 1).min()
        elif kind == SPECTRA[1]:
            distance = offset_hz / log_uniform(rng, _BUMP_HZ) + rng.uniform(-1.3, 1.3)
            shape[rng.choice(self.detectors)] *= 1 + (log_uniform(rng, _BUMP) - 1) * np.exp(
                -(distance ** rng.choice([2, 6]))
            )
        level = drifting_level(rng, timestamps, _DRIFT)
        return level[:, None] * shape[timestamps.detector_index]


def _comb(band: HostileBand, noise: NDArray) -> NDArray:
    """Half of the combs are common to all detectors. One tooth is within the band's reach."""
    rng = band.rng
    amplitude = log_uniform(rng, _TOOTH)
    step_hz = log_uniform(rng, _COMB_HZ)
    tooth_hz = rng.uniform(*band.reach)
    first, last = (band.freq_hz[[0, -1]] - tooth_hz) / step_hz
    for detector in band.detectors if rng.random() < 0.5 else [rng.choice(band.detectors)]:
        for tooth in range(int(first), int(last) + 1):
            noise = noise + band.line(detector, tooth_hz + tooth * step_hz, amplitude * rng.uniform(0.7, 1.4))
    return noise


def _forest(band: HostileBand, noise: NDArray) -> NDArray:
    rng = band.rng
    for detector in band.detectors:
        for offset_hz in rng.uniform(-_FOREST_HZ, _FOREST_HZ, rng.integers(3, 9)):
            noise = noise + band.line(detector, np.mean(band.reach) + offset_hz, log_uniform(rng, _FOREST_LINE))
    return noise


def _wandering_line(band: HostileBand, noise: NDArray) -> NDArray:
    rng = band.rng
    sizes = log_uniform(rng, LINE_AMPLITUDE), log_uniform(rng, WANDER_HZ)
    return noise + band.line(rng.choice(band.detectors), rng.uniform(*band.reach), *sizes)


def _glitches(band: HostileBand, noise: NDArray) -> NDArray:
    """Add the long glitches of the `glitches` study, and a short burst every two hours."""
    rng, timebase_s = band.rng, band.timestamps.timebase_s
    short = [bursts(rng, band.bins, timebase_s, 0.5, log_uniform(rng, _BURST_SNR)) for _ in noise]
    return noise + glitches(rng, band.timestamps, len(band.bins)) + short


def _heavy_tails(band: HostileBand, noise: NDArray) -> NDArray:
    degrees = log_uniform(band.rng, _DEGREES)
    return noise * np.sqrt((degrees - 2) / band.rng.chisquare(degrees, noise.shape))


# Each turns Gaussian noise of unit power into its own kind.
DISTURBANCES: dict[str, Callable[[HostileBand, NDArray], NDArray]] = {
    **dict.fromkeys(SPECTRA, lambda _, noise: noise),
    "a comb": _comb,
    "a forest of lines": _forest,
    "a wandering line": _wandering_line,
    "glitches": _glitches,
    "heavy tails": _heavy_tails,
}

"""How far from its source's frequency a signal can appear at the detectors."""

from dataclasses import dataclass

import numpy as np

from cw_dnn.data.region import Band, unit_vectors
from cw_dnn.data.targets import Range
from cw_dnn.signal.phase import IsolatedStar

MOST_DOPPLER = 1.07e-4  # the greatest shift, beside the frequency, at any time of year
LEAKAGE_BINS = 8  # a tone leaves about 1% of its power farther than this from its SFT bin


@dataclass(frozen=True)
class Sweep:
    doppler: Range  # the least and greatest shift, beside the frequency
    model: IsolatedStar

    @classmethod
    def of(cls, model: IsolatedStar) -> "Sweep":
        region, (low, high) = model.region, model.motion.doppler
        alpha, delta = np.meshgrid(np.linspace(*region.alpha_rad, 129), np.linspace(*region.delta_rad, 65))
        velocities = model.hourly.velocity.T.astype(np.float32)
        shifts = [row @ velocities for row in unit_vectors(alpha, delta).astype(np.float32)]
        return cls((float(min(map(np.min, shifts))) + low, float(max(map(np.max, shifts))) + high), model)

    @property
    def timebase_s(self) -> float:
        return self.model.timestamps.timebase_s

    def reach(self, band: Band) -> Band:
        """Return the frequencies at the detector that a band's signals can have."""
        drift_hz = self.model.drift_hz(band)
        return Band(*(band[i] * (1 + self.doppler[i]) + drift_hz[i] for i in (0, 1)))

    def with_leakage(self, seen: Band) -> range:
        """Return the SFT bins that hold tones of those frequencies."""
        low, high = (round(edge * self.timebase_s) for edge in seen)
        return range(low - LEAKAGE_BINS, high + LEAKAGE_BINS + 1)

    def bins(self, band: Band) -> range:
        return self.with_leakage(self.reach(band))

"""A search, apart from its frequencies and the values in its SFTs."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cw_dnn.conditioning.weights import exact_weights
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.region import Band, Region
from cw_dnn.data.series import fast_length
from cw_dnn.data.sources import Sources
from cw_dnn.data.window import Windows
from cw_dnn.signal.phase import IsolatedStar, Positions
from cw_dnn.signal.sweep import Sweep
from cw_dnn.signal.waveform import SFTWaveform


@dataclass(frozen=True, eq=False)
class Setup:
    model: IsolatedStar
    windows: Windows = field(default_factory=Windows)

    @property
    def timestamps(self) -> Timestamps:
        return self.model.timestamps

    @property
    def region(self) -> Region:
        return self.model.region

    @property
    def ref_time_gps(self) -> float:
        return self.model.ref_time_gps

    @cached_property
    def sweep(self) -> Sweep:
        return Sweep.of(self.model)

    @cached_property
    def waveform(self) -> SFTWaveform:
        return SFTWaveform(self.model)

    @cached_property
    def within_sfts(self) -> Positions:
        """At a quarter of every SFT, then at a half, then at three quarters."""
        timestamps = self.timestamps
        time_s = timestamps.offset_s - timestamps.span_s / 2 + timestamps.timebase_s * np.array([[0.25], [0.5], [0.75]])
        return self.model.positions(np.tile(timestamps.detector_index, 3), time_s.ravel())

    @property
    def sft_tensor(self) -> NDArray[np.float64]:
        """(sft, 6): the response tensor."""
        return np.split(self.within_sfts.tensor, 3)[1]

    def weights(self, log_noise: NDArray) -> NDArray[np.float64]:
        """Return the best weights for SFTs with that noise."""
        return exact_weights(log_noise - 2 * np.log(self.windows.gain))

    def draw(self, rng: np.random.Generator, count: int, band: Band, h0: float) -> Sources:
        return Sources.draw(rng, count, band, self.region, h0, self.ref_time_gps)

    def tapers(self, bins: float, band: Band) -> NDArray:
        """Return the SFTs' windows for a waveform that has that many bins, beyond those that it sweeps in one SFT."""
        return self.windows.tapers(fast_length(bins + int(self.model.chirp_hz_s(band) * self.timestamps.timebase_s**2)))

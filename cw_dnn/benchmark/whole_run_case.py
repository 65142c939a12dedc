"""The whole-run case: an all-sky search of an observing run's segments, with LALSuite's sources."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.setup import Setup
from cw_dnn.benchmark.cases import SQRT_SN, bin_size
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.region import BAND_HZ, Band, Region
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.io.cache import digest_of
from cw_dnn.io.lal.fakedata import add_sources
from cw_dnn.io.tensors import Format, read_tensors, write_tensors
from cw_dnn.search.data import setup_for
from cw_dnn.signal.noise import complex_noise

REGION = Region(f1dot_hz_s=(-2.6e-9, 2.6e-10))  # Einstein@Home's range of spin-down
PATCH = Region((1.0, 1.5), (0.2, 0.7), REGION.f1dot_hz_s)  # for the studies of whole searches
LINE_DEPTH = 40.0  # of their sources beside lines
SURVEY = Band(20.0, 800.0)
FOUND_AT = 1e-4  # false alarms per band
TIMEBASE_S = 1800.0
PER_BAND = 20  # sources. At depth 60 they raise the noise by 0.5%, and are otherwise found or missed alone
_MARGIN_HZ = 0.05
_SIGNALS = Format("benchmark signals", 1)


@dataclass(frozen=True, eq=False)
class WholeRun:
    timestamps: Timestamps
    freq_hz: float

    @property
    def data(self) -> str:
        timestamps = self.timestamps
        return f"{'+'.join(timestamps.detectors)}, {len(timestamps):,} SFTs over {timestamps.span_s / 86400:.0f} days"

    @property
    def name(self) -> str:
        return f"{self.data}, {self.freq_hz:g} Hz"

    @cached_property
    def setup(self) -> Setup:
        return setup_for(self.timestamps, REGION)

    @property
    def band(self) -> Band:
        return Band(self.freq_hz, round(self.freq_hz + BAND_HZ, 9))

    def bins(self, band: Band) -> range:
        """Return the SFT bins to simulate for a search of some frequencies."""
        return self.setup.sweep.reach(band).widened(_MARGIN_HZ).bins(TIMEBASE_S)

    def noise(self, band: Band, seed: int) -> Spectra:
        bins = self.bins(band)
        rng = np.random.default_rng([0xBE7C, 12, round(band.low_hz * 1e3), seed])
        return Spectra(complex_noise(rng, (len(self.timestamps), len(bins))) * bin_size(self.timestamps), bins.start)

    def sources(self, band: Band, seed: int, count: int = PER_BAND) -> Sources:
        """They are at depth 1."""
        rng = np.random.default_rng([0xBE7C, 13, round(band.low_hz * 1e3), seed])
        return self.setup.draw(rng, count, band, SQRT_SN)

    def signals(self, seed: int, folder: Path) -> NDArray[np.complex64]:
        """Return the SFTs of one band's `sources`. They are kept in a folder, since they take longer than a search."""
        sources = self.sources(self.band, seed)
        bins = self.bins(self.band)
        path = folder / "signals" / f"{digest_of(self.timestamps.start_ns, sources.doppler, bins)}.safetensors"
        if not path.exists():
            spectra = Spectra(np.zeros((len(self.timestamps), len(bins)), np.complex64), bins.start)
            add_sources(spectra, self.timestamps, sources)
            path.parent.mkdir(exist_ok=True)
            write_tensors(path, _SIGNALS, {"bins": spectra.bins.view(np.float32)})
        return read_tensors(path, _SIGNALS)[0]["bins"].view(np.complex64)

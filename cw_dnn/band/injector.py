"""Adding sources to one band's data, and seeing which of them beat its loudest candidate."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.data import Conditioned
from cw_dnn.band.statistic import Outcome, Scan
from cw_dnn.band.status import Status
from cw_dnn.compute.thinning import thin
from cw_dnn.conditioning.whiten import power_of, whiten
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.signal.antenna import pattern_basis

_BINS = 64  # of each SFT, which hold all but 0.3% of a source's power
_PER_PASS = 20, 45  # the most injections that are searched for together, over days and over months
_CROWDING = 0.2  # over days, the share of a band's power that those may hold
_PER_SFT = 6.0  # over months, the sum of their squared signal-to-noise ratios for each SFT: 0.5% of the noise
_BATCH = 200  # transients
_APART = 2.5  # the least distance between them, beside that within which a candidate is one's own


class Injector:
    """A source's h0 is in units of `sqrt_sn`.

    Injections are cleaned and judged afresh, as real sources are. Only the estimate of the noise is kept, since
    several together would raise it.
    """

    def __init__(self, scan: Scan, outcome: Outcome) -> None:
        assert outcome.data is not None
        self.scan, self.setup, self.data = scan, scan.setup, outcome.data
        timestamps, white, timebase_s = self.setup.timestamps, self.data.white, self.setup.timestamps.timebase_s
        self.level, self.turn = scan.level_to_beat(outcome)
        self.sqrt_sn = np.nanmean(white.sqrt_sn(outcome.band) ** -2.0) ** -0.5
        self.apart_hz = _APART * scan.match_hz
        self.per_pass, self.capacity = _PER_PASS[1], _PER_SFT * len(timestamps)
        if self.setup.model.is_days:
            reach_hz = self.setup.sweep.reach(outcome.band).width_hz
            self.per_pass = _PER_PASS[0]
            self.capacity = _CROWDING * white.usable.sum() * timebase_s * reach_hz
        weight = np.nan_to_num(np.exp(2 * math.log(self.sqrt_sn * timebase_s) - white.log_level)) / 2
        tensor = self.setup.sft_tensor
        weighted = tensor * (weight * self.setup.windows.gain**2)[:, None]
        self._exposures = (weighted[:, :, None] * tensor[:, None]).reshape(len(tensor), -1)
        self._before = whiten(self.data.raw, timestamps)

    def draw(self, rng: np.random.Generator, count: int) -> Sources:
        return self.setup.draw(rng, count, self.data.band, 1.0)

    def draw_apart(self, rng: np.random.Generator, count: int) -> Sources:
        """Draw up to `count` sources that do not overlap at the detector."""
        sources = self.draw(rng, 4 * count)
        seen_hz = self.setup.model.mean_hz(sources.doppler)
        return sources.take(thin(seen_hz[:, None], -np.arange(len(sources), dtype=float), self.apart_hz, count))

    def snr(self, sources: Sources) -> NDArray:
        """Return each one's signal-to-noise ratio, in its own bins' noise."""
        white = self.data.white
        seen_bin = self.setup.model.mean_hz(sources.doppler) * white.timestamps.timebase_s - white.spectra.first_bin
        inverse_shape = np.exp(-white.log_shape.take(np.rint(seen_bin).astype(int), 1, mode="clip"))
        weights = np.einsum("sp,spc->sc", sources.mixture, pattern_basis(sources.alpha_rad, sources.delta_rad))
        products = (weights[:, :, None] * weights[:, None].conj()).real.reshape(len(sources), -1)
        by_detector = (self._exposure(sources) * products).sum(2)
        return np.sqrt((by_detector * inverse_shape).sum(0) + 1e-12)

    def _exposure(self, sources: Sources) -> NDArray[np.float64]:
        """Return (detector, source, 36): the weighted products of the response tensor. It broadcasts."""
        parts = np.array_split(np.arange(len(sources)), math.ceil(len(sources) / _BATCH))
        exposures = []
        for part in parts if self.setup.region.transient else parts[:1]:
            share = self.setup.waveform.envelope(sources.take(part), 1)[..., 0] ** 2 * np.ones(len(self._exposures))
            exposures.append([share[:, own] @ self._exposures[own] for own in self.setup.timestamps.by_detector])
        return np.concatenate(exposures, 1)

    def strain(self, sources: Sources) -> NDArray[np.complex64]:
        """Return what the sources add to the band's raw bins."""
        added = Spectra(np.zeros_like(self.data.raw.bins), self.data.raw.first_bin)
        self.setup.waveform.add_sources(
            added, replace(sources, h0=sources.h0 * self.sqrt_sn), self.setup.tapers(_BINS, self.data.band)
        )
        return added.bins

    def holding(self, sources: Sources) -> Conditioned:
        raw, before, added = self.data.raw, self._before, self.strain(sources)
        power = power_of(self.data.white.scaled(added))
        crowd = np.array([power[own].sum(0) for own in self.setup.timestamps.by_detector]) if len(sources) > 1 else None
        whitened = before.holding(before.spectra.bins + before.scaled(added))
        return self.scan.condition(Spectra(raw.bins + added, raw.first_bin), whitened, self.data.band, crowd)

    def louder(self, sources: Sources) -> NDArray[np.bool_]:
        data = self.holding(sources)
        return self.scan.wins(data, sources, self.level) & (data.status is Status.OK)

"""Finding the source that best accounts for what is in a few bins, whichever band that source belongs to."""

import math
import threading
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from cw_dnn.core.candidates import LoudFit
from cw_dnn.core.errors import InputError
from cw_dnn.core.region import Band
from cw_dnn.features.narrowband import excess_energy, overlap, widened
from cw_dnn.features.whiten import Whitened
from cw_dnn.networks.cascade import Cascade
from cw_dnn.networks.likelihood import f_statistic
from cw_dnn.search.along_track import AlongTrack, along_track
from cw_dnn.search.cascade import CascadeScorer, CascadeSearch
from cw_dnn.search.scorer import Scorer, Setup, suited

_EFFORT = 0.3
_EXPLAINED = 0.8  # the least share of a source's energy that its fit recovers, apart from the window's loss
_WHITENED_AWAY = 3e4  # energy for each SFT at which a source so distorts the noise estimate that half is recovered
_SIGMAS = 3.0


class Account(NamedTuple):
    """A source's fit, and how far it explains the bins that it crosses."""

    fit: LoudFit  # which need not be loud
    by_detector: NDArray  # F in each
    track: slice  # the bins of the window that it crosses
    complete: bool  # whether they hold no more energy than it has
    along: AlongTrack

    @property
    def filled(self) -> slice:
        """The bins beyond which its leakage is too weak to be found."""
        return widened(self.track, 2 + round(math.sqrt(self.fit.power / 100)))


class Judge:
    """Fits sources with the cascade, for the bands of any scorer. Threads may share one."""

    def __init__(self, setup: Setup, band: Band, scorer: Scorer) -> None:
        self.setup, self._band, self._weight = setup, band, scorer.weight
        self._cascade = scorer if isinstance(scorer, CascadeScorer) else None
        self._asked, self._lock = False, threading.Lock()

    @property
    def able(self) -> bool:
        """False if the region is beyond the cascade's limits."""
        with self._lock, suppress(InputError):
            if self._cascade is None and not self._asked:
                self._asked = True
                self.setup.timestamps.require_supported("tracknet")
                self._cascade = CascadeSearch(self.setup, Cascade.load(), _EFFORT).scorer(self._band, self._weight)
        return self._cascade is not None

    def _is_complete(self, white: Whitened, weight: NDArray, track: slice, power: float) -> bool:
        windows, rows = self.setup.windows, np.flatnonzero(weight > 0.05 * np.median(weight[weight > 0]))
        energy, error = excess_energy(white, rows, widened(track, 1), windows.spread)
        share = _EXPLAINED * windows.gain.min() ** 2 / (1 + math.sqrt(max(energy, 0) / len(rows) / _WHITENED_AWAY))
        return power > share * (energy - _SIGMAS * error)

    def __call__(self, white: Whitened, band: Band, bins: slice, weight: NDArray) -> Account | None:
        """Return the best source that crosses some bins of the window, if there is any."""
        assert self._cascade is not None
        timebase_s, first = self.setup.timestamps.timebase_s, white.spectra.first_bin
        seen = Band((first + bins.start - 1) / timebase_s, (first + bins.stop) / timebase_s)
        shift_hz = (sum(seen) - sum(self.setup.sweep.reach(band))) / 2
        around, cascade = Band(band.low_hz + shift_hz, band.high_hz + shift_hz), suited(self._cascade, weight)
        series = cascade.series(white.spectra, around)
        fits = cascade.statistic.behind(series.samples, around, Band(*np.subtract(seen, series.heterodyne_hz)))
        for index in np.argsort(-fits.power).tolist():
            ends_hz = series.heterodyne_hz + np.array(self.setup.motion.seen_hz(fits.template[index]))
            low, high = np.rint(ends_hz * timebase_s - first).astype(int).tolist()
            if overlap(track := slice(max(low, 0), max(high + 1, 0)), bins, 1):
                best = replace(fits.take([index]), log_inside=np.zeros(1))
                odds, gaussian_odds, power = cascade.statistic.scores(best)[0].tolist()
                by_detector = f_statistic(torch.from_numpy(best.sums[0].sum(1))).numpy()
                complete = self._is_complete(white, weight, track, power)
                fit = LoudFit(gaussian_odds, odds, power, best.rows[0])
                return Account(fit, by_detector, track, complete, along_track(self.setup, white, fit.source, weight))
        return None

"""Taking the lines out of a band, leaving its sources in, and recording what could be either."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.candidates import LOUD_ODDS
from cw_dnn.core.region import Band
from cw_dnn.features.narrowband import Feature, FeatureFinder, overlap, widened
from cw_dnn.features.outliers import without_outliers
from cw_dnn.features.removal import Removal, refitted, steady_line, wandering_line, without_leakage, without_transient
from cw_dnn.features.whiten import Whitened
from cw_dnn.geometry.plan import rung_of
from cw_dnn.search.judge import Account, Judge
from cw_dnn.search.line_tests import is_local, is_source, over_steady_line
from cw_dnn.search.scorer import Setup
from cw_dnn.search.status import Status

_MOST_STEPS = 60
_LOUD_TRANSIENT = 75.0  # something brief is a glitch, unless it gives a lasting source this F
_STRONG = 100.0  # energy for each SFT from which a line's leakage upsets the estimate of the noise
_LEAKING_SOURCE = 1000.0  # the F from which a source's leakage could be taken for a distant line's
_BLANKED = 7.0  # added to the log of a detector's noise where a wandering line was taken out of it
_STEADY = 0.5  # the least share of its energy that a steady line has in one tone
_SPARE_BINS, _FEWEST_BINS = 7, 24  # beyond a band's reach, and in all, in which tones are sought


class Doubt(NamedTuple):
    """Something loud that is neither accepted as a source nor shown to be instrumental."""

    status: Status
    bins: slice  # of the window
    source: NDArray[np.float64]  # the best fit's freq, alpha, delta and f1dot; without one, only the frequency seen
    coherence_s: float = math.nan  # of the longest segments that keep most of its energy, if that is measured


@dataclass(eq=False)
class Cleaned:
    white: Whitened
    status: Status = Status.OK  # any other means that no candidate can be trusted
    removed: list[Removal] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    sources: list[Account] = field(default_factory=list)  # of this band or another, which were left in

    @property
    def lines(self) -> int:
        """How many separate places in frequency and detector were cleaned."""
        features = [each.feature for each in self.removed]
        return sum(not any(map(feature.touches, features[:i])) for i, feature in enumerate(features))

    def blanked(self) -> NDArray[np.bool_]:
        """Return (detector, bin): where a source would have been taken out with a line."""
        blanked = np.zeros(self.white.log_shape.shape, bool)
        for feature in (each.feature for each in self.removed if each.blanks):
            blanked[feature.detector, widened(feature.bins, 1)] = True
        return blanked

    def blanked_in(self, bins: slice) -> NDArray[np.bool_]:
        """Return (sft,): whether its detector is blanked in any of some bins."""
        return self.blanked()[self.white.timestamps.detector_index, bins].max(1, initial=False)

    def log_noise(self, bins: slice) -> NDArray[np.float64]:
        """Return each SFT's noise in a few bins, which is as if far greater where they are blanked."""
        return self.white.log_noise(bins) + _BLANKED * self.blanked_in(bins)


class _Cleaning:
    """One band on its way through the cleaner."""

    def __init__(self, setup: Setup, white: Whitened, band: Band) -> None:
        self.setup, self.reach = setup, widened(setup.reach(white, band), 2)
        self.cleaned = Cleaned(white)
        self.filled = np.zeros(white.width, bool)  # the bins that sources account for
        self._lines: NDArray | float = 0.0  # what has been subtracted
        self._take(white)

    def _take(self, white: Whitened) -> None:
        self._with_outliers, self.cleaned.white = white, without_outliers(white, self.setup.windows.spread)

    def _doubt(self, status: Status, feature: Feature, account: Account | None) -> None:
        if overlap(feature.bins, self.reach):
            source = account.fit.source if account else np.array([feature.tone_hz, np.nan, np.nan, np.nan])
            self.cleaned.doubts.append(Doubt(status, feature.bins, source))

    def _is_local(self, feature: Feature) -> bool:
        return is_local(self.setup, self.cleaned.white, feature, self.cleaned.blanked_in(widened(feature.bins, 1)))

    def _removal(self, feature: Feature, account: Account | None) -> Removal:
        """Choose how to take out a line, and record a doubt unless it is shown to be one."""
        white, over_line = self.cleaned.white, over_steady_line(feature, account)
        fresh = not any(feature.touches(each.feature) for each in self.cleaned.removed if each.blanks)
        if fresh and over_line < 1 and feature.tone_energy > _STEADY * feature.energy:
            if over_line > -1:
                self._doubt(Status.AMBIGUOUS, feature, account)
            return steady_line(white, feature)
        removal = wandering_line(white, feature, self.setup.windows.spread)
        is_noise = not removal.series.size and not (account and account.fit.gaussian_odds > LOUD_ODDS)
        if not is_noise and not self._is_local(feature):
            self._doubt(Status.AMBIGUOUS if account and account.complete else Status.REJECTED, feature, account)
        return removal

    def _status(self) -> Status:
        cleaned, most_wandering = self.cleaned, max((self.reach.stop - self.reach.start) / 3, 4)
        for detector in range(len(self.setup.timestamps.detectors)):
            own = [each for each in cleaned.removed if each.feature.detector == detector]
            wandering = sum(each.series.shape[1] for each in own if not each.is_tone)
            lost = wandering + sum(each.is_tone for each in own)
            if lost > max(len(cleaned.white.rows(detector)) / 4, 2) or wandering > most_wandering:
                return Status.DISTURBED
        return Status.COINCIDENT if (cleaned.blanked()[:, self.reach].sum(0) > 1).any() else Status.OK

    def settle(self, feature: Feature, account: Account | None) -> None:
        """Leave a source in, blank a glitch, or subtract a line."""
        cleaned = self.cleaned
        if account and is_source(feature, account):
            cleaned.sources.append(account)
            self.filled[account.filled] = True
        elif transient := without_transient(cleaned.white, feature):
            without, power = transient
            if max(power, account.fit.power if account else 0) > _LOUD_TRANSIENT and not self._is_local(feature):
                self._doubt(Status.REJECTED, feature, account)
            cleaned.white = without
        else:
            cleaned.removed.append(self._removal(feature, account))
            cleaned.status = self._status()
            if cleaned.status is not Status.DISTURBED:
                # Glitches would spoil the fit of a line, but the leakage of a strong one may have passed for them.
                is_strong = feature.energy > _STRONG * len(cleaned.white.rows(feature.detector))
                white = self._with_outliers if is_strong else cleaned.white
                white, self._lines = refitted(white, self._lines, cleaned.removed)
                self._take(white)

    def turn_down_leakage(self) -> bool:
        """Say whether there was any. A loud source's own must stay, so that it can be subtracted whole."""
        if any(account.fit.power > _LEAKING_SOURCE for account in self.cleaned.sources):
            return False
        if (white := without_leakage(self.cleaned.white)) is not None:
            self._take(white)
        return white is not None


class LineCleaner:
    """For the bands of one rung. Threads may share one."""

    def __init__(self, setup: Setup, band: Band, judge: Judge) -> None:
        self.setup, self._judge, top_hz = setup, judge, rung_of(band).high_hz
        reach = setup.sweep.reach(Band(top_hz, top_hz + band.width_hz))
        count = max(math.ceil(reach.width_hz * setup.timestamps.timebase_s) + _SPARE_BINS, _FEWEST_BINS)
        self._finder = FeatureFinder(setup.timestamps, setup.windows.spread, count)

    def __call__(self, white: Whitened, band: Band, crowd: NDArray | None = None) -> Cleaned:
        """Offer each feature in turn to the judge, strongest first. See `FeatureFinder.strongest` for the `crowd`."""
        cleaning, leakage_is_down = _Cleaning(self.setup, white, band), False
        cleaned = cleaning.cleaned
        for _ in range(_MOST_STEPS):
            if not (feature := self._finder.strongest(cleaned.white, cleaning.reach, cleaning.filled, crowd)):
                if leakage_is_down or not (leakage_is_down := cleaning.turn_down_leakage()):
                    return cleaned
                continue
            if not self._judge.able:
                return replace(cleaned, status=Status.UNDECIDED)
            others = cleaned.white.holding(cleaned.white.spectra.bins * ~cleaning.filled)
            weight = self.setup.weights(cleaned.log_noise(feature.bins))
            cleaning.settle(feature, self._judge(others, band, feature.bins, weight))
            if cleaned.status is Status.DISTURBED:
                break
        return replace(cleaned, status=Status.DISTURBED)

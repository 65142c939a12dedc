"""Removing lines from a few days of data, in which a source can be as narrow as a line.

So each narrow feature is first put to the engine, and it stays if a source accounts for it better than any line.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.along_track import along_track
from cw_dnn.band.best_source import Account, best_source_at
from cw_dnn.band.data import BEYOND_REMAINS, EngineData
from cw_dnn.band.engine import Engine
from cw_dnn.band.line_tests import is_local, is_source, over_steady_line
from cw_dnn.band.status import Doubt, Status
from cw_dnn.conditioning.narrowband import Feature, overlap, widened
from cw_dnn.conditioning.outliers import without_outliers
from cw_dnn.conditioning.removal import (
    Removal,
    refitted,
    steady_line,
    wandering_line,
    without_leakage,
    without_transient,
)
from cw_dnn.conditioning.whiten import Whitened, whiten
from cw_dnn.data.records import Doppler, unlocated
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra
from cw_dnn.engine.odds import LOUD_ODDS

_MOST_STEPS = 60
_LOUD_TRANSIENT = 75.0  # something brief is a glitch, unless it gives a lasting source this F
_CLEAR_GLITCH = 150.0  # the energy from which a lone bell cannot be one lobe of a source
# By which a source must beat a fainter one, at two frequencies. At the lower, it has few more trials than a bell.
_OVER_GLITCH, _OVER_GLITCH_HZ = (0.0, 8.0), (20.0, 100.0)
_STRONG = 100.0  # energy for each SFT from which a line's leakage upsets the estimate of the noise
_LEAKING_SOURCE = 1000.0  # the F from which a source's leakage could be taken for a distant line's
_BLANKED = 7.0  # added to the log of a detector's noise where a wandering line was taken out of it
_STEADY = 0.5  # the least share of its energy that a steady line has in one tone
_REMAINS = 0.05  # the most of a subtracted line's energy that is left, if its amplitude drifts by 20%
_MOST_LOST_SFTS, _MOST_LOST_BINS = 1 / 4, 1 / 3  # of a detector's, and of the band's reach, that the removal may take
_MOST_LOOKS = 3  # under wandering lines


class DaysData(EngineData):
    def __init__(
        self, engine: Engine, raw: Spectra, whitened: Whitened, band: Band, crowd: NDArray | None = None
    ) -> None:
        """See `FeatureFinder.strongest` for the `crowd`."""
        super().__init__(engine, raw, whitened, band)
        self._reach = widened(self.reach, 2)
        self._removals: list[Removal] = []
        self._doubts: list[Doubt] = []
        self._sources: list[Account] = []  # of this band or another, which are left in
        self._filled = np.zeros(whitened.width, bool)  # the bins that those account for
        self._subtracted: NDArray | float = 0.0
        self._with_outliers = whitened
        if not self.setup.region.transient:
            without = engine.long_glitches.without(whitened, self._reach, self._beats_glitch)
            if without is not whitened:
                self._take(whiten(Spectra(without.unscaled(), raw.first_bin), self.setup.timestamps))
        self._clean(crowd)
        self.with_lines = self.white

    def _beats_glitch(self, white: Whitened, bins: slice, energy: float) -> bool:
        account = energy < _CLEAR_GLITCH and best_source_at(self.engine, white, bins, self.weight_in(bins))
        margin = np.interp(self.band.low_hz, _OVER_GLITCH_HZ, _OVER_GLITCH)
        return bool(account and account.power > energy + margin)

    def _clean(self, crowd: NDArray | None) -> None:
        """Settle each feature in turn, strongest first."""
        leakage_is_down = False
        for _ in range(_MOST_STEPS):
            if feature := self.engine.feature_finder.strongest(self.white, self._reach, self._filled, crowd):
                others = self.white.holding(self.white.spectra.bins * ~self._filled)
                self._settle(feature, best_source_at(self.engine, others, feature.bins, self.weight_in(feature.bins)))
                if self.status is Status.DISTURBED:
                    return
            elif leakage_is_down or not (leakage_is_down := self._turn_down_leakage()):
                return
        self.status = Status.DISTURBED

    def _take(self, white: Whitened) -> None:
        self._with_outliers = white
        self.white = without_outliers(white, self.setup.windows.spread)

    def _doubt(self, status: Status, feature: Feature, account: Account | None) -> None:
        if overlap(feature.bins, self._reach):
            source = account.source if account else unlocated(feature.tone_hz)
            self._doubts.append(Doubt(status, feature.bins, source, max(feature.energy, feature.tone_energy)))

    def _is_local(self, feature: Feature) -> bool:
        return is_local(self.setup, self.white, feature, self._by_sft(self._deaf(), widened(feature.bins, 1)))

    def _removal(self, feature: Feature, account: Account | None) -> Removal:
        """Choose how to take out a line, and record a doubt unless it is shown to be one."""
        white, over_line = self.white, over_steady_line(feature, account)
        fresh = not any(feature.touches(each.feature) for each in self._removals if each.blanks)
        if fresh and over_line < 1 and feature.tone_energy > _STEADY * feature.energy:
            if over_line > -1:
                self._doubt(Status.AMBIGUOUS, feature, account)
            return steady_line(white, feature)
        removal = wandering_line(white, feature, self.setup.windows.spread)
        is_noise = not removal.series.size and not (account and account.odds.gaussian[0] > LOUD_ODDS)
        if not is_noise and not self._is_local(feature):
            self._doubt(Status.AMBIGUOUS if account and account.complete else Status.REJECTED, feature, account)
        return removal

    def _status(self) -> Status:
        most_wandering = max(_MOST_LOST_BINS * (self._reach.stop - self._reach.start), 4)
        for detector in range(len(self.setup.timestamps.detectors)):
            own = [each for each in self._removals if each.feature.detector == detector]
            wandering = sum(each.series.shape[1] for each in own if not each.is_tone)
            lost = wandering + sum(each.is_tone for each in own)
            if lost > max(_MOST_LOST_SFTS * len(self.white.rows(detector)), 2) or wandering > most_wandering:
                return Status.DISTURBED
        return Status.COINCIDENT if (self._blanked()[:, self._reach].sum(0) > 1).any() else Status.OK

    def _settle(self, feature: Feature, account: Account | None) -> None:
        """Leave a source in, blank a glitch, or subtract a line."""
        if account and is_source(feature, account):
            self._sources.append(account)
            self._filled[account.filled] = True
        elif transient := without_transient(self.white, feature):
            without, power = transient
            if max(power, account.power if account else 0) > _LOUD_TRANSIENT and not self._is_local(feature):
                self._doubt(Status.REJECTED, feature, account)
            self.white = without
        else:
            self._removals.append(self._removal(feature, account))
            self.status = self._status()
            if self.status is not Status.DISTURBED:
                # Glitches would spoil the fit of a line, but the leakage of a strong one may have passed for them.
                is_strong = feature.energy > _STRONG * len(self.white.rows(feature.detector))
                white = self._with_outliers if is_strong else self.white
                white, self._subtracted = refitted(white, self._subtracted, self._removals)
                self._take(white)

    def _turn_down_leakage(self) -> bool:
        """Say whether there was any. A loud source's own must stay, so that it can be subtracted whole."""
        if any(account.power > _LEAKING_SOURCE for account in self._sources):
            return False
        if (white := without_leakage(self.white)) is not None:
            self._take(white)
        return white is not None

    def _blanked(self) -> NDArray[np.bool_]:
        """Return (detector, bin): where a source would have been taken out with a line."""
        blanked = np.zeros(self.white.log_shape.shape, bool)
        for feature in (each.feature for each in self._removals if each.blanks):
            blanked[feature.detector, widened(feature.bins, 1)] = True
        return blanked

    def _deaf(self) -> NDArray[np.bool_]:
        """The same for a loud source, which can go with a line from further off."""
        deaf = np.zeros(self.white.log_shape.shape, bool)
        for removal in (each for each in self._removals if each.blanks):
            deaf[removal.feature.detector, removal.fitted] = True
        return deaf

    def is_deaf(self, detector: NDArray[np.int64], column: NDArray[np.int64]) -> NDArray[np.bool_]:
        return self._deaf()[detector, column]

    def _by_sft(self, mask: NDArray[np.bool_], bins: slice) -> NDArray[np.bool_]:
        """Return (sft,): whether its detector is masked in any of some bins."""
        return mask[self.setup.timestamps.detector_index, bins].max(1, initial=False)

    def weight_in(self, bins: slice) -> NDArray[np.float64]:
        return self.setup.weights(self.white.log_noise(bins) + _BLANKED * self._by_sft(self._blanked(), bins))

    @property
    def log_shape(self) -> NDArray[np.float64]:
        return self.white.log_shape + _BLANKED * self._blanked()

    @property
    def hides_sources(self) -> bool:
        return bool(self._blanked().any())

    def removed_lines(self) -> list[tuple[int, slice, float]]:
        features = [each.feature for each in self._removals]
        apart = (each for i, each in enumerate(features) if not any(map(each.touches, features[:i])))
        return [(each.detector, each.bins, max(each.energy, each.tone_energy)) for each in apart]

    def leads(self) -> list[NDArray]:
        """Under a wandering line, a source is sought without that line's detector."""
        blanked = [widened(each.feature.bins, 1) for each in self._removals if each.blanks]
        places = [bins for bins in blanked if overlap(bins, self.reach)][:_MOST_LOOKS]
        under = (best_source_at(self.engine, self.white, bins, self.weight_in(bins)) for bins in places)
        loud = (each for each in under if each and each.odds.gaussian[0] > LOUD_ODDS)
        return [each.odds.coordinates for each in (*self._sources, *loud)]

    def may_be_line(self, source: Doppler, bins: slice, odds: float) -> bool:
        leave_remains = (each.feature for each in self._removals if _REMAINS * each.feature.energy > LOUD_ODDS)
        if odds < BEYOND_REMAINS and any(overlap(bins, feature.bins) for feature in leave_remains):
            return True
        return along_track(self.setup, self.white, source, self.weight_in(bins)).favours_line

    def doubts(self, explained: Callable[[slice], float]) -> list[Doubt]:
        return [doubt for doubt in self._doubts if doubt.energy > explained(doubt.bins)]

"""Taking the lines out of a band, leaving its sources in, and recording what could be either."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.candidates import LOUD_ODDS
from cw_dnn.core.region import Band
from cw_dnn.features.narrowband import Feature, FeatureFinder, excess_energy, overlap, widened
from cw_dnn.features.outliers import without_outliers
from cw_dnn.features.removal import Removal, refitted, steady_line, wandering_line, without_leakage, without_transient
from cw_dnn.features.whiten import Whitened, power_of
from cw_dnn.geometry.plan import rung_of
from cw_dnn.search.judge import Account, Judge
from cw_dnn.search.scorer import Setup
from cw_dnn.search.status import Status

_MOST_STEPS = 60
_LOUD_TRANSIENT = 75.0  # something brief is a glitch, unless it gives a lasting source this F
_STRONG = 100.0  # energy for each SFT from which a line's leakage upsets the estimate of the noise
_LEAKING_SOURCE = 1000.0  # the F from which a source's leakage could be taken for a distant line's
_BLANKED = 7.0  # added to the log of a detector's noise where a wandering line was taken out of it
# A source has five more parameters than a tone, so its F can pass a real line's by this much, and this share.
_FREEDOM, _MODEL_ERROR = 9.0, 0.02
_FAINT_TONE = 15.0  # a line has to be well above this energy to be given all of that doubt, since few are so faint
_CONSISTENT = 0.9  # the least share of the best single detector's F that a source has in all of them
_COHERENT = 1.3  # a source's F, over that of the best single detector, which no line in one of them reaches
_OWN_SHARE = 0.3  # of a feature's energy, the least that a source behind it has in that detector
_ANTENNA_RATIO = 0.2  # the least of a source's energy that an equal detector elsewhere on the Earth gets
_WITNESS_SHARE, _WITNESS_S = 0.25, 4 * 3600.0  # of the weight, to see a source under a line; and what counts as at once


class Doubt(NamedTuple):
    """Something loud that is neither accepted as a source nor shown to be instrumental."""

    status: Status
    bins: slice  # of the window
    source: NDArray[np.float64]  # the best fit's freq, alpha, delta and f1dot; without one, only the frequency seen


@dataclass(eq=False)
class Cleaned:
    white: Whitened
    status: Status = Status.OK  # any other means that no candidate can be trusted
    removed: list[Removal] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)

    @property
    def lines(self) -> int:
        """How many separate places in frequency and detector were cleaned."""
        features = [each.feature for each in self.removed]
        return sum(not any(map(feature.touches, features[:i])) for i, feature in enumerate(features))

    def doubt(self, status: Status, feature: Feature, account: Account | None) -> None:
        source = account.fit.source if account else np.array([feature.tone_hz, np.nan, np.nan, np.nan])
        self.doubts.append(Doubt(status, feature.bins, source))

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


def _over_line(feature: Feature, account: Account | None) -> float:
    """Return by how much a source fits better than a steady line does, in units of what chance allows."""
    line = feature.tone_energy + np.maximum(np.delete(feature.tone_energies, feature.detector) - 1, 0).sum()
    excess = (account.fit.power if account else 0) - line
    freedom = float(np.clip((line - _FAINT_TONE) / 3, 1e-3, _FREEDOM)) if excess > 0 else _FREEDOM
    return excess / (freedom + _MODEL_ERROR * line)


def _is_source(feature: Feature, account: Account) -> bool:
    """Say whether a fit accounts for a feature, and no detector contradicts it."""
    power, loudest = account.fit.power, account.by_detector.max()
    if power < _CONSISTENT * loudest - _FREEDOM or account.along.favours_line:
        return False
    if power > _COHERENT * loudest and account.fit.gaussian_odds > LOUD_ODDS and account.fit.accepted:
        return True
    return account.complete and account.by_detector[feature.detector] > _OWN_SHARE * (
        feature.energy - 2 * feature.error
    )


class LineCleaner:
    """For the bands of one rung. Threads may share one."""

    def __init__(self, setup: Setup, band: Band, judge: Judge) -> None:
        self.setup, self._judge, top_hz = setup, judge, rung_of(band).high_hz
        count = math.ceil(
            setup.sweep.reach(Band(top_hz, top_hz + band.width_hz)).width_hz * setup.timestamps.timebase_s
        )
        self._finder = FeatureFinder(setup.timestamps, setup.windows.spread, max(count + 7, 24))

    def _is_local(self, cleaned: Cleaned, feature: Feature) -> bool:
        """Say whether the other detectors would have seen a feature that came from the sky, and did not."""
        white, timestamps, bins = cleaned.white, self.setup.timestamps, widened(feature.bins, 1)
        weight, own = self.setup.weights(white.log_noise(bins)), timestamps.detector_index == feature.detector
        witness = ~own & white.usable & ~cleaned.blanked_in(bins)
        if weight[witness].sum() < _WITNESS_SHARE * weight.sum():
            return False
        stretch = (timestamps.offset_s // max(_WITNESS_S, 2 * timestamps.timebase_s)).astype(int)
        excess = (power_of(white.spectra.bins[:, bins]) - 1).sum(1) * white.usable
        energy, exposure, others = (
            np.bincount(stretch, each) for each in (excess * own, weight * own, weight * witness)
        )
        expected = energy @ np.minimum(others / np.maximum(exposure, 1e-30), others.sum() / exposure.sum())
        seen, error = excess_energy(white, np.flatnonzero(witness), bins, self.setup.windows.spread)
        return bool(seen + 2 * error < _ANTENNA_RATIO * expected)

    def _removal(self, cleaned: Cleaned, feature: Feature, account: Account | None) -> tuple[Removal, Status]:
        """Return how to take out a feature that is no clear source, and what that says of the bands that reach it."""
        fresh = not any(feature.touches(each.feature) for each in cleaned.removed if each.blanks)
        over_line = _over_line(feature, account)
        if fresh and over_line < 1 and feature.tone_energy > 0.5 * feature.energy:
            return steady_line(cleaned.white, feature), Status.OK if over_line < -1 else Status.AMBIGUOUS
        removal = wandering_line(cleaned.white, feature, self.setup.windows.spread)
        is_noise = not removal.series.size and not (account and account.fit.gaussian_odds > LOUD_ODDS)
        if is_noise or self._is_local(cleaned, feature):
            return removal, Status.OK
        return removal, Status.AMBIGUOUS if account and account.complete else Status.REJECTED

    def _status(self, cleaned: Cleaned, reach: slice) -> Status:
        for detector in range(len(self.setup.timestamps.detectors)):
            own = [each for each in cleaned.removed if each.feature.detector == detector]
            wandering = sum(each.series.shape[1] for each in own if not each.is_tone)
            lost = wandering + sum(each.is_tone for each in own)
            if lost > max(len(cleaned.white.rows(detector)) / 4, 2) or wandering > max(
                (reach.stop - reach.start) / 3, 4
            ):
                return Status.DISTURBED
        return Status.COINCIDENT if (cleaned.blanked()[:, reach].sum(0) > 1).any() else Status.OK

    def __call__(self, white: Whitened, band: Band) -> Cleaned:
        """Offer each feature to the judge, and leave it alone if it is a source in the search's region."""
        spread, reach = self.setup.windows.spread, widened(self.setup.reach(white, band), 2)
        cleaned, sources = Cleaned(without_outliers(white, spread)), np.zeros(white.width, bool)
        lines: NDArray | float = 0.0
        loudest, unleaked = 0.0, False
        for _ in range(_MOST_STEPS):
            if not (feature := self._finder.strongest(cleaned.white, reach, sources)):
                # A loud source's own leakage must stay, so that it can be subtracted whole.
                if loudest > _LEAKING_SOURCE or (white := without_leakage(cleaned.white)) is cleaned.white or unleaked:
                    return cleaned
                cleaned.white, unleaked = without_outliers(white, spread), True
                continue
            if not self._judge.able:
                cleaned.status = Status.UNDECIDED
                return cleaned
            others = cleaned.white.holding(cleaned.white.spectra.bins * ~sources)
            account = self._judge(others, band, feature.bins, self.setup.weights(cleaned.log_noise(feature.bins)))
            if account and _over_line(feature, account) >= 1 and _is_source(feature, account):
                sources[account.filled], loudest = True, max(loudest, account.fit.power)
                continue
            if (without := without_transient(cleaned.white, feature)) is not None:
                is_loud = account is not None and account.fit.power > _LOUD_TRANSIENT
                if is_loud and overlap(feature.bins, reach) and not self._is_local(cleaned, feature):
                    cleaned.doubt(Status.REJECTED, feature, account)
                cleaned.white = without
                continue
            removal, status = self._removal(cleaned, feature, account)
            if status is not Status.OK and overlap(feature.bins, reach):
                cleaned.doubt(status, feature, account)
            cleaned.removed.append(removal)
            cleaned.status = self._status(cleaned, reach)
            if cleaned.status is Status.DISTURBED:
                return cleaned
            # Glitches would spoil the fit of a line, but the leakage of a strong one may have passed for them.
            is_strong = feature.energy > _STRONG * len(white.rows(feature.detector))
            white, lines = refitted(white if is_strong else cleaned.white, lines, cleaned.removed)
            cleaned.white = without_outliers(white, spread)
        cleaned.status = Status.DISTURBED
        return cleaned

"""The tests that tell an instrumental line from a source."""

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.best_source import Account
from cw_dnn.band.setup import Setup
from cw_dnn.conditioning.narrowband import Feature, excess_energy, widened
from cw_dnn.conditioning.whiten import Whitened, power_of
from cw_dnn.engine.odds import LOUD_ODDS

# A source has five more parameters than a tone, so its F can pass a real line's by this much, which grows with the
# number of templates. At 20 Hz over 1e5 s, the first takes 0.6% of sources for lines, and the second would take 1.4%.
_FREEDOM, _FREEDOM_HZ = (5.0, 9.0), (20.0, 60.0)
_DRIFT = 0.015  # and by this share, if the line's amplitude drifts
# Few lines are as faint as this energy, and many sources are, so the doubt grows only slowly from here.
_FAINT_TONE, _DOUBT_SLOPE = 15.0, 1 / 3
_CONSISTENT = 0.9  # the least share of the best single detector's F that a source has in all of them
_COHERENT = 1.3  # a source's F over that of the best single detector, which no line in one of them reaches
_OWN_SHARE = 0.3  # of a feature's energy, the least that a source behind it has in that detector
ANTENNA_RATIO = 0.2  # the least of a source's energy that an equal detector elsewhere on the Earth gets
WITNESS_SHARE = 0.25  # of the weight, which the other detectors need to see a loud source under a line
_AT_ONCE_S = 4 * 3600.0
_SIGMAS = 2.0


def over_steady_line(feature: Feature, account: Account | None) -> float:
    """Return by how much a source fits better than a steady line. Between -1 and 1, chance could have done it."""
    line = feature.tone_energy + np.maximum(np.delete(feature.tone_energies, feature.detector) - 1, 0).sum()
    excess = (account.power if account else 0) - line
    freedom = _FREEDOM[1]
    if excess > 0:
        freedom = np.clip((line - _FAINT_TONE) * _DOUBT_SLOPE, 1e-3, np.interp(feature.tone_hz, _FREEDOM_HZ, _FREEDOM))
    return float(excess / (freedom + _DRIFT * line))


def is_source(feature: Feature, account: Account) -> bool:
    """Say whether a fit accounts for a feature better than any line, and no detector contradicts it."""
    odds, loudest = account.odds, account.by_detector.max()
    if over_steady_line(feature, account) < 1 or account.along.favours_line:
        return False
    if account.power < _CONSISTENT * loudest - _FREEDOM[1]:
        return False
    if account.power > _COHERENT * loudest and odds.gaussian[0] > LOUD_ODDS and odds.accepted[0]:
        return True
    least = _OWN_SHARE * (feature.energy - _SIGMAS * feature.error)
    return account.complete and account.by_detector[feature.detector] > least


def is_local(setup: Setup, white: Whitened, feature: Feature, blanked: NDArray[np.bool_]) -> bool:
    """Say whether the other detectors would have seen a feature that came from the sky, and did not.

    `blanked` marks the SFTs that cannot tell, because a line was taken out of them there.
    """
    timestamps, bins = setup.timestamps, widened(feature.bins, 1)
    weight = setup.weights(white.log_noise(bins))
    own = timestamps.detector_index == feature.detector
    witness = ~own & white.usable & ~blanked
    if weight[witness].sum() < WITNESS_SHARE * weight.sum():
        return False
    stretch = (timestamps.offset_s // max(_AT_ONCE_S, 2 * timestamps.timebase_s)).astype(int)
    excess = (power_of(white.spectra.bins[:, bins]) - 1).sum(1) * white.usable
    energy, exposure, others = (np.bincount(stretch, each) for each in (excess * own, weight * own, weight * witness))
    expected = energy @ np.minimum(others / np.maximum(exposure, 1e-30), others.sum() / exposure.sum())
    seen, error = excess_energy(white, np.flatnonzero(witness), bins, setup.windows.spread)
    return bool(seen + _SIGMAS * error < ANTENNA_RATIO * expected)

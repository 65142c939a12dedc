"""The verdicts of a band's candidates, once its sources are subtracted.

A candidate whose power goes with the lines is a line. Whatever is still loud, and not shown to be instrumental, is
unclear.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.evidence import Evidence
from cw_dnn.band.status import Status
from cw_dnn.compute.thinning import grouped
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.ladder import SAME
from cw_dnn.followup.climbing import LOUD, batches, track_bins
from cw_dnn.followup.reasons import Reason, codes_of
from cw_dnn.followup.settling import Settling

_MOST_GLANCED = 400
_ON_KNOWN_LINE = 0.2  # the share of the time from which a track stays on one


class Judged(NamedTuple):
    groups: NDArray  # records
    group: NDArray[np.int64]  # of each seed
    reason: NDArray[np.int64]
    expected: NDArray[np.float64]  # the 2F of a source with all the power that the seed had


def _glance(band: Settling, seed: int, was_line: bool) -> tuple[Reason, float]:
    """Say what something loud is that was not accepted, and for how long it keeps its phase."""
    reached, residual, is_whole = band.reached, band.residual, band.reached.is_whole[seed]
    evidence = Evidence(band.data, band.cleaned.hierarchy, (reached.fit if is_whole else reached.place)[seed])
    if evidence.energy < residual.echo_along(evidence) or residual.is_echo(evidence):
        return Reason.SIDELOBE, math.nan
    if evidence.is_local(reached.stage[seed] if reached.energy[seed] else band.ladders.coherent):
        return Reason.REMOVED if was_line else Reason.LOCAL, math.nan
    if not evidence.keeps_phase or not is_whole:
        reason = Reason.LOST_PHASE
    elif not evidence.in_all_detectors:
        reason = Reason.UNEVEN
    else:
        reason = Reason.AMBIGUOUS if evidence.may_be_line else Reason.REJECTED
    return reason, evidence.coherence_s


def _by_cleaning(band: Settling, seeds: NDArray[np.int64]) -> NDArray[np.int64]:
    """What was taken out as a line may have been a source, where the cleaning is in doubt."""
    away, doubts = band.cleaned_away[seeds], band.data.doubts(band.residual.echo_in)
    reason = np.where(away, Reason.REMOVED.code, Reason.NOISE.code)
    for own in batches(len(seeds)) if doubts else ():
        track = track_bins(band.model, band.seeds[seeds[own]]) - band.data.raw.first_bin
        for doubt in doubts:
            crosses = (track.max(1) > doubt.bins.start - 2) & (track.min(1) < doubt.bins.stop + 1)
            reason[own][crosses & away[own]] = Reason.AMBIGUOUS.code
    return reason


def _reasons(band: Settling, groups: NDArray, seeds: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the reason of each of the groups that have no source, whose loudest `seeds` are given."""
    reached, reason = band.reached, _by_cleaning(band, seeds)
    is_loud = (reached.log_count[seeds] < LOUD) | (reached.energy[seeds] > 0)
    loud = np.flatnonzero(is_loud | (groups["pvalue"] <= band.asked.false_alarm))
    loud = loud[np.argsort(-reached.loudness[seeds[loud]], kind="stable")]
    for index in loud[:_MOST_GLANCED].tolist():
        found, groups["coherence"][index] = _glance(band, seeds[index], reason[index] == Reason.REMOVED.code)
        reason[index] = found.code if reason[index] != Reason.AMBIGUOUS.code else reason[index]
    left = loud[_MOST_GLANCED:]
    reason[left[reason[left] == Reason.NOISE.code]] = Reason.DISTURBED.code
    reason[np.isin(reason, codes_of("unclear")) & (groups["known_line"] > _ON_KNOWN_LINE)] = Reason.KNOWN_LINE.code
    return reason


def judged(band: Settling) -> Judged:
    band.settle()
    reached, climber, rest = band.reached, band.cleaned, np.flatnonzero(band.source < 0)
    kept, member = grouped(reached.fit[rest] @ band.ladders.coherent.whitening, reached.power[rest], SAME)
    heads, count, parts = rest[kept], len(band.sources), list(band.sources)
    for own in batches(len(heads)):
        fits = climber.fitter.at(climber.fit_atoms, Candidates.at(reached.fit[heads[own]]))
        parts.append(band.described(climber, fits, heads[own]))
    groups, reason = np.concatenate(parts), band.reason
    reason[rest] = _reasons(band, groups[count:], heads)[member]
    band.attribute(rest[reason[rest] == Reason.SIDELOBE.code], reached.fit)
    group = band.source.copy()
    group[rest] = np.where(group[rest] < 0, count + member, group[rest])
    on_line = np.isin(reason, codes_of("signal")) & (groups["known_line"][group] > _ON_KNOWN_LINE)
    reason[on_line] = Reason.ON_KNOWN_LINE.code
    if band.status is not Status.OK:
        reason[:] = Reason.DISTURBED.code
    return Judged(groups, group, reason, 4 + 2 * band.given_energy)

"""Finding the source that best accounts for what is in a few bins, whichever band that source belongs to."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.along_track import AlongTrack, along_track
from cw_dnn.band.engine import Engine
from cw_dnn.band.setup import Setup
from cw_dnn.conditioning.narrowband import excess_energy, overlap, widened
from cw_dnn.conditioning.whiten import Whitened
from cw_dnn.data.records import Doppler
from cw_dnn.data.region import Band
from cw_dnn.engine.hierarchy import Hierarchy
from cw_dnn.engine.likelihood import f_statistic
from cw_dnn.engine.odds import Odds, odds_of

_EXPLAINED = 0.8  # the least share of a source's energy that its fit recovers, apart from the window's loss
_WHITENED_AWAY = 3e4  # energy for each SFT at which a source so distorts the noise estimate that half is recovered
_EXACT_POWER = 300.0  # the F from which a rough fit leaves enough to look like a wandering line
_SIGMAS = 3.0
_UNUSED_WEIGHT = 0.05  # beside the median, below which an SFT's energy is not counted
_LEAKING_POWER = 100.0  # the F at which a source's leakage can be found one bin further away
_ORBIT_PER_S = 2e-11  # the Earth's acceleration over c
_ROTATION = 1.6e-6  # and the speed of its equator


class Account(NamedTuple):
    """A source's fit, and how far it explains the bins that it crosses."""

    source: Doppler
    odds: Odds  # which need not be high
    by_detector: NDArray  # F in each
    track: slice  # the bins of the window that it crosses
    complete: bool  # whether they hold no more energy than it has
    along: AlongTrack

    @property
    def power(self) -> float:
        return float(self.odds.power[0])

    @property
    def filled(self) -> slice:
        """The bins beyond which its leakage is too weak to be found."""
        return widened(self.track, 2 + round(math.sqrt(self.power / _LEAKING_POWER)))


def is_complete(setup: Setup, white: Whitened, weight: NDArray, track: slice, power: float) -> bool:
    """Say whether a fit's F is about all of the energy in the bins that it crosses."""
    windows = setup.windows
    rows = np.flatnonzero(weight > _UNUSED_WEIGHT * np.median(weight[weight > 0]))
    energy, error = excess_energy(white, rows, widened(track, 1), windows.spread)
    share = _EXPLAINED * windows.gain.min() ** 2 / (1 + math.sqrt(max(energy, 0) / len(rows) / _WHITENED_AWAY))
    return power > share * (energy - _SIGMAS * error)


def best_source_at(engine: Engine, white: Whitened, bins: slice, weight: NDArray) -> Account | None:
    """Return the best source that crosses some bins of the window, if there is any."""
    setup, model, first = engine.setup, engine.setup.model, white.spectra.first_bin
    stages, timebase_s = engine.stages.suited(weight), setup.timestamps.timebase_s
    seen = Band((first + bins.start - 1) / timebase_s, (first + bins.stop) / timebase_s)
    drift_hz_s = _ORBIT_PER_S * seen.high_hz + model.chirp_hz_s(seen)
    sweep_hz = drift_hz_s * setup.timestamps.span_s / 2 + _ROTATION * seen.high_hz
    hierarchy = Hierarchy(stages.scout, stages.rebuild(white.spectra, engine.around(seen.bins(timebase_s)).start))
    if not len(finalists := hierarchy.crossing(seen.widened(sweep_hz))):
        return None
    fitter = stages.scout.fitter
    fits = fitter(hierarchy.atoms[fitter.grid], finalists)
    seen_bin = np.rint(fits.coordinates @ model.basis(model.hourly)[1].T * timebase_s).astype(int) - first
    for index in np.argsort(-fits.power).tolist():
        if overlap(track := slice(max(seen_bin[index].min(), 0), max(seen_bin[index].max() + 1, 0)), bins, 1):
            best = fits.take([index])
            if best.power[0] > _EXACT_POWER:
                best = fitter.exactly(hierarchy.atoms[fitter.grid], best.coordinates[0])
            source = model.doppler(best.coordinates)
            odds = odds_of(fitter, engine.head, best, engine.plan.planner.band)
            by_detector = f_statistic(best.sums.reshape(fitter.shape[0], -1, 7).sum(1))
            complete = is_complete(setup, white, weight, track, best.power[0])
            return Account(source, odds, by_detector, track, complete, along_track(setup, white, source, weight))
    return None

"""Taking the lines out of a band, and leaving its sources in."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray

from cw_dnn.core.errors import InputError
from cw_dnn.core.region import Band
from cw_dnn.features.narrowband import Feature, FeatureFinder, Removal
from cw_dnn.features.whiten import Whitened, whiten
from cw_dnn.geometry.plan import rung_of
from cw_dnn.networks.cascade import Cascade
from cw_dnn.networks.likelihood import f_statistic
from cw_dnn.search.cascade import CascadeScorer, CascadeSearch
from cw_dnn.search.scorer import Scorer, Setup
from cw_dnn.search.status import Status

_MOST_STEPS = 40
_JUDGE_EFFORT = 0.3
_CLEAR = 45.0  # an F that noise does not reach

Step = Callable[[NDArray[np.complex64]], NDArray[np.complex64]] | Removal


@dataclass(eq=False)
class Cleaned:
    white: Whitened
    steps: list[Step]  # what was done to the raw bins
    status: Status = Status.OK
    removed: list[tuple[Feature, Removal]] = field(default_factory=list)

    @classmethod
    def untouched(cls, white: Whitened) -> "Cleaned":
        return cls(white, [white.scaled])

    @property
    def lines(self) -> int:
        """How many separate places in frequency and detector were cleaned."""
        features = [feature for feature, _ in self.removed]
        return sum(not any(map(feature.touches, features[:i])) for i, feature in enumerate(features))

    def applied_to(self, raw: NDArray[np.complex64]) -> NDArray[np.complex64]:
        """Return what a signal would add to the band, if it were too faint to change how that is cleaned."""
        for step in self.steps:
            raw = step(raw)
        return raw

    def lost(self, detector: int, tones: bool) -> int:
        """Count the components taken out of a detector."""
        own = (removal for each, removal in self.removed if each.detector == detector)
        return sum(removal.series.shape[1] for removal in own if tones or not removal.is_tone)


class LineCleaner:
    """For the bands of one scorer. Threads may share one.

    Each feature is first offered to the cascade, and is left alone if a source in the search's region explains it.
    """

    def __init__(self, setup: Setup, band: Band, weight: NDArray, scorer: Scorer) -> None:
        self.setup, self._band, self._weight = setup, band, weight
        top_hz = rung_of(band).high_hz
        self._finder = FeatureFinder(
            setup.timestamps, setup.windows, weight, len(self._reach(Band(top_hz, top_hz + band.width_hz))) + 1
        )
        self._cascade, self._lock = scorer if isinstance(scorer, CascadeScorer) else None, threading.Lock()
        self._asked = False

    def _reach(self, band: Band) -> range:
        low, high = (round(edge * self.setup.timestamps.timebase_s) for edge in self.setup.sweep.reach(band))
        return range(low - 2, high + 3)

    def _judge(self) -> CascadeScorer | None:
        """Return None if the region is beyond the cascade's limits."""
        with self._lock, suppress(InputError):
            if self._cascade is None and not self._asked:
                self._asked, search = True, CascadeSearch(self.setup, Cascade.load(), _JUDGE_EFFORT)
                self._cascade = search.scorer(self._band, self._weight)
        return self._cascade

    def _explains(self, feature: Feature, power: float, by_detector: NDArray) -> bool:
        """Say whether a source with this F accounts for a feature. It has the benefit of any doubt."""
        own, loudest = by_detector[feature.detector], by_detector.max()
        if power < 0.9 * loudest - 6 or 1.02 * own + 5 < feature.tone_energy:
            return False
        if power > max(1.3 * loudest, _CLEAR):
            return True
        # A window keeps some of a source's energy from F, and so does the whitening if the source is very loud.
        per_sft = feature.energy / len(self._finder.rows[feature.detector])
        whole = 0.8 * self.setup.windows.gain.min() ** 2 * feature.energy / (1 + math.sqrt(per_sft / 3e4))
        return own > min(whole, 2 * feature.tone_energy + 0.3 * feature.energy) - 3 * feature.error

    def _source_bins(self, white: Whitened, band: Band, feature: Feature) -> slice | None:
        """Return the bins of the window that the source behind a feature fills, if there is such a source."""
        judge, timebase_s, first = self._judge(), self.setup.timestamps.timebase_s, white.spectra.first_bin
        assert judge is not None
        middle = first + (feature.bins.start + feature.bins.stop - 1) // 2
        if middle not in judge.bins(band):
            return None
        series = judge.series(white.spectra, band)
        fit = judge.statistic.behind(series.samples, band, middle / timebase_s - series.heterodyne_hz, feature.energy)
        if not len(fit):
            return None
        if not self._explains(feature, fit.power[0], f_statistic(torch.from_numpy(fit.sums[0].sum(1))).numpy()):
            return None
        low, high = (series.heterodyne_hz + np.array(judge.plan.motion.seen_hz(fit.template[0]))) * timebase_s - first
        leakage = 2 + math.sqrt(fit.power[0] / 100)
        if feature.bins.stop < low - leakage or feature.bins.start > high + leakage:
            return (
                slice(max(round(low - leakage), 0), max(round(high + leakage) + 1, 0))
                if fit.power[0] > _CLEAR
                else None
            )
        return slice(
            max(min(round(low - leakage), feature.bins.start), 0), max(round(high + leakage) + 1, feature.bins.stop)
        )

    def _remove(self, cleaned: Cleaned, feature: Feature) -> None:
        first_here = not any(feature.touches(other) for other, _ in cleaned.removed)
        white, removal = cleaned.white, self._finder.removal(cleaned.white, feature, first_here)
        cleaned.removed.append((feature, removal))
        cleaned.steps.append(removal)
        cleaned.white = replace(white, spectra=replace(white.spectra, bins=removal(white.spectra.bins)))
        if feature.energy < 3 * len(removal.rows):
            return
        # A loud line had raised the estimate of the noise. The new one must not count what was projected out.
        again, kept = whiten(cleaned.white.spectra, self.setup.timestamps.timebase_s), np.ones(len(white.log_level))
        for detector, rows in enumerate(self._finder.rows):
            kept[rows] = 1 - cleaned.lost(detector, True) / max(len(rows), 1)
            kept[rows] *= 1 - cleaned.lost(detector, False) / len(white.log_shape)
        kept = np.maximum(kept, 0.1)
        again.spectra.bins[:] *= np.sqrt(kept, dtype=np.float32)[:, None]
        again = replace(again, log_level=again.log_level - np.log(kept))
        cleaned.steps.append(again.scaled)
        cleaned.white = again.after(white)

    def _status(self, cleaned: Cleaned, reach: slice) -> Status:
        blanked = np.zeros((len(self._finder.rows), len(cleaned.white.log_shape)), bool)
        for feature, removal in cleaned.removed:
            if not removal.is_tone and removal.series.size:
                blanked[feature.detector, max(feature.bins.start - 1, 0) : feature.bins.stop + 1] = True
        for detector, rows in enumerate(self._finder.rows):
            too_many = cleaned.lost(detector, True) > max(len(rows) / 4, 2)
            if too_many or cleaned.lost(detector, False) > max((reach.stop - reach.start) / 3, 4):
                return Status.DISTURBED
        return Status.COINCIDENT if (blanked[:, reach].sum(0) > 1).any() else Status.OK

    def __call__(self, white: Whitened, band: Band) -> Cleaned:
        cleaned, first, seen = Cleaned.untouched(white), white.spectra.first_bin, self._reach(band)
        reach, ignored = slice(max(seen.start - first, 0), seen.stop - first), np.zeros(len(white.log_shape), bool)
        for _ in range(_MOST_STEPS):
            if not (feature := self._finder.strongest(cleaned.white, reach, ignored)):
                return cleaned
            if self._judge() is None:
                return replace(cleaned, status=Status.UNDECIDED)
            source = self._source_bins(cleaned.white, band, feature)
            if source and not ignored[source].all():
                ignored[source] = True
                continue
            self._remove(cleaned, feature)
            cleaned.status = self._status(cleaned, reach)
            if cleaned.status is Status.DISTURBED:
                break
        cleaned.status = Status.DISTURBED
        return cleaned

"""The cascade in a benchmark: its baselines, its shortcut, and the quality of its parameters."""

import threading
from concurrent.futures import Executor
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from cw_dnn.benchmark.cases import SQRT_SN, Case, Trial
from cw_dnn.benchmark.figures import FALSE_ALARM, proportion
from cw_dnn.benchmark.trials import Bench, Entrant
from cw_dnn.calibration.tail import Tail
from cw_dnn.core.candidates import Scores
from cw_dnn.core.region import Band, unit_vectors
from cw_dnn.core.series import Spectra
from cw_dnn.features.whiten import Whitened, noise_window
from cw_dnn.lalio.fstat import measure
from cw_dnn.search.cascade import CascadeScorer
from cw_dnn.search.choose import Choices
from cw_dnn.search.cleaning import Cleaned
from cw_dnn.search.scan import BandOutcome, RungScan
from cw_dnn.search.scorer import Scorer
from cw_dnn.search.status import Status
from cw_dnn.statistics.cascade import SCORES


class CascadeTrials:
    """Runs the cascade on a case. Above `limit_s` a band, it searches only near each source."""

    def __init__(self, case: Case, choices: Choices, limit_s: float) -> None:
        statistic = choices.build("cascade", case.setup, case.band)
        self.scan = RungScan(case.setup, statistic, case.band, np.ones(len(case.setup.timestamps)))
        scorer = self.scan.scorer
        assert isinstance(scorer, CascadeScorer)
        self.case, self.scorer, self.statistic = case, scorer, scorer.statistic
        self.near = self.statistic.cpu_s > limit_s and not case.glitchy
        self._last = threading.local()

    def _window(self, spectra: Spectra) -> Spectra:
        return spectra.cut(noise_window(self.scorer.bins(self.case.band), self.case.setup.timestamps.timebase_s))

    def samples(self, spectra: Spectra) -> NDArray:
        band = self.case.band
        return self.scorer.series(self.scan.clean(self._window(spectra), band).white.spectra, band).samples

    def search(self, spectra: Spectra, trial: Trial, near: bool) -> BandOutcome:
        band = self.case.band

        def around_source(scorer: Scorer, white: Whitened) -> Scores:
            assert isinstance(scorer, CascadeScorer)
            return scorer.near(scorer.series(white.spectra, band).samples, band, self.case.sources.take([trial.index]))

        return self.scan(self._window(spectra), band, around_source if near and trial.depth else None)

    def _scores(self, spectra: Spectra, trial: Trial, near: bool) -> list[float]:
        """Return the loudest of each of the `SCORES`. The baselines are vetoed only for what the line cleaner did."""
        outcome = self.search(spectra, trial, near)
        cleaned = cast(Cleaned | None, outcome.cleaned)
        if outcome.status is not Status.OK and (not cleaned or cleaned.doubts or cleaned.status is not Status.OK):
            return [-np.inf] * len(SCORES)
        two_f, untrained = outcome.scores.coordinates[:, 4:6].max(0, initial=-np.inf)
        return [outcome.trusted_score, untrained, two_f / 2]

    def entrant(self, name: str, near: bool, timed: bool = True) -> Entrant:
        """The three scores share one search of each trial, so only the first to ask for it can be timed."""
        column = SCORES.index(name)

        def score(spectra: Spectra, trial: Trial) -> float:
            if getattr(self._last, "key", None) != (trial, near):
                self._last.scores, self._last.key = self._scores(spectra, trial, near), (trial, near)
            return float(self._last.scores[column])

        def tail(pool: Executor, progress: bool) -> Tail:
            return self.scorer.tails(pool, progress)[column]

        return Entrant(name, self.scorer.identity + ", near" * near, score, tail, timed=timed, near=near)


def check_shortcut(bench: Bench, case: Case, count: int, limit_s: float) -> dict[str, Any]:
    """Search the same sources over the whole band, and only near each. `limit_s` plays no part."""
    runner, trials = CascadeTrials(case, bench.choices, limit_s), [Trial(index, case.depth) for index in range(count)]
    outcomes = bench.run(case, [runner.entrant("cascade", near) for near in (False, True)], trials)
    threshold = runner.scorer.tail(bench.pool, bench.progress).threshold(FALSE_ALARM)
    scores = np.array([[each[trial].score for trial in trials] for each in outcomes])
    whole, near = scores > threshold
    return {
        "case": case.name,
        "count": count,
        "both": int((whole & near).sum()),
        "same_score": int((np.ptp(scores[:, whole & near], 0) < 0.5).sum()),
        "whole_only": int((whole & ~near).sum()),
        "near_only": int((near & ~whole).sum()),
    }


def check_parameters(bench: Bench, case: Case, count: int, limit_s: float) -> dict[str, Any]:
    """Compare each detected source's parameters, and LAL's 2F there, with the truth."""
    runner, setup = CascadeTrials(case, bench.choices, limit_s), case.setup
    threshold = runner.scorer.tail(bench.pool, bench.progress).threshold(FALSE_ALARM)
    reach = setup.sweep.reach(Band(case.band.low_hz - 0.005, case.band.high_hz + 0.005))

    def errors(index: int) -> list[float]:
        trial, source = Trial(index, case.depth), case.sources.take([index])
        spectra = case.data(trial)
        outcome = runner.search(spectra, trial, runner.near)
        if outcome.trusted_score <= threshold:
            return []
        true, ours = source.rows[0], outcome.scores.coordinates[0, :4]
        found, expected = measure(setup.timestamps, spectra, reach, np.array([ours, true]), setup.ref_time_gps)
        sky = np.linalg.norm(unit_vectors(*ours[1:3]) - unit_vectors(*true[1:3]))
        h0 = found[0] * case.depth / SQRT_SN - 1
        return [found[4] / expected[4], *np.abs([*(ours - true)[[0, 3]], sky, h0, found[1] - source.cos_iota[0]])]

    rows = np.array(list(filter(None, bench.pool.map(errors, range(count))))).reshape(-1, 6)
    if not len(rows):
        return {"case": case.name, "recovered": None}
    medians = dict(zip(("freq", "f1dot", "sky", "h0", "cosi"), np.nanmedian(rows[:, 1:], 0).tolist(), strict=True))
    return {"case": case.name, "recovered": proportion(rows[:, 0] >= 0.9), "median_error": medians}

"""The cascade in a benchmark: its baselines, its shortcut, and the quality of its parameters."""

import threading
from concurrent.futures import Executor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cw_dnn.benchmark.cases import SQRT_SN, Case, Trial
from cw_dnn.benchmark.figures import FALSE_ALARM, proportion
from cw_dnn.benchmark.trials import Bench, Entrant
from cw_dnn.calibration.tail import Tail
from cw_dnn.core.region import Band, unit_vectors
from cw_dnn.core.series import Spectra
from cw_dnn.features.whiten import noise_window, whiten
from cw_dnn.lalio.fstat import measure
from cw_dnn.search.cascade import CascadeScorer
from cw_dnn.search.choose import Choices
from cw_dnn.search.scan import Searcher
from cw_dnn.search.status import Status
from cw_dnn.statistics.cascade import SCORES
from cw_dnn.statistics.fits import Fits


class CascadeTrials:
    """Runs the cascade on a case. Above `limit_s` a band, it searches only near each source."""

    def __init__(self, case: Case, choices: Choices, limit_s: float) -> None:
        statistic = choices.build("cascade", case.setup, case.band)
        self.searcher = Searcher(case.setup, statistic, case.band, np.ones(len(case.setup.timestamps)))
        scorer = self.searcher.scorer
        assert isinstance(scorer, CascadeScorer)
        self.case, self.scorer, self.statistic = case, scorer, scorer.statistic
        self.near = self.statistic.cpu_s > limit_s and not case.glitchy
        self._last = threading.local()

    def samples(self, spectra: Spectra) -> NDArray:
        band, timebase_s = self.case.band, self.case.setup.timestamps.timebase_s
        white = whiten(spectra.cut(noise_window(self.scorer.bins(band), timebase_s)), timebase_s)
        cleaned = self.searcher.clean(white, band)
        samples = self.scorer.series(cleaned.white.spectra, band).samples
        return samples if cleaned.status is Status.OK else 0 * samples  # a vetoed band detects nothing

    def fits(self, spectra: Spectra, trial: Trial, near: bool) -> Fits:
        statistic, band = self.statistic, self.case.band
        if not (near and trial.depth):
            return statistic.fits(self.samples(spectra), band)
        template = statistic.plan.templates(self.case.sources.take([trial.index]), band)
        return statistic.separate(statistic.near(statistic.gated(self.samples(spectra), band), template))

    def entrant(self, name: str, near: bool, timed: bool = True) -> Entrant:
        """The three scores share one search of each trial, so only the first to ask for it can be timed."""
        column = SCORES.index(name)

        def score(spectra: Spectra, trial: Trial) -> float:
            if getattr(self._last, "key", None) != (trial, near):
                self._last.scores = self.statistic.scores(self.fits(spectra, trial, near)).max(0, initial=-np.inf)
                self._last.key = trial, near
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
        fits = runner.fits(spectra, trial, runner.near)
        scores = runner.statistic.scores(fits)[:, 0]
        if scores.max(initial=-np.inf) <= threshold:
            return []
        true = source.rows[0]
        ours = np.append(fits.freq_hz[scores.argmax()], fits.source[scores.argmax(), 1:])
        ours[1] %= 2 * np.pi
        found, expected = measure(setup.timestamps, spectra, reach, np.array([ours, true]), setup.ref_time_gps)
        sky = np.linalg.norm(unit_vectors(*ours[1:3]) - unit_vectors(*true[1:3]))
        h0 = found[0] * case.depth / SQRT_SN - 1
        return [found[4] / expected[4], *np.abs([*(ours - true)[[0, 3]], sky, h0, found[1] - source.cos_iota[0]])]

    rows = np.array(list(filter(None, bench.pool.map(errors, range(count))))).reshape(-1, 6)
    if not len(rows):
        return {"case": case.name, "recovered": None}
    medians = dict(zip(("freq", "f1dot", "sky", "h0", "cosi"), np.nanmedian(rows[:, 1:], 0).tolist(), strict=True))
    return {"case": case.name, "recovered": proportion(rows[:, 0] >= 0.9), "median_error": medians}

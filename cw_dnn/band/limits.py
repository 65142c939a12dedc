"""A band's upper limit on h0, from injections into its own data.

Whether a source comes out louder than the band's loudest candidate hangs on its signal-to-noise ratio, and hardly on
anything else. So injections measure that one curve, where it turns, and the population is then summed over it.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit, log_expit, softmax
from scipy.stats import chi2, ncx2

from cw_dnn.band.injector import Injector
from cw_dnn.band.statistic import Outcome, Scan
from cw_dnn.band.status import Status

INJECTIONS, PASSES = 180, 12  # it stops at whichever comes first
_SPREAD = (-0.25, 0.5)  # of the log of their signal-to-noise ratio, around the turn
_POPULATION, _POPULATION_ERROR = 4000, 0.01  # sources, and the error in h0 that so few give
_WIDTHS = np.geomspace(0.01, 0.25, 12)  # of the turn, in that log
_CEILINGS = np.array([1, 0.98, 0.96, 0.93, 0.9, 0.85, 0.8, 0.7])  # the share that wins however loud it is


class Limit(NamedTuple):
    h0_limit: float
    h0_limit_error: float
    depth: float
    injections: np.int32


NO_LIMIT = Limit(math.nan, math.nan, math.nan, np.int32(0))


def _trials(injector: Injector, rng: np.random.Generator) -> tuple[NDArray, NDArray, float]:
    """Return each injection's log of its signal-to-noise ratio, whether it won, and about where that turns."""
    turn = math.log(max(injector.turn, 9)) / 2
    log_snr = np.empty(0)
    won = np.empty(0, bool)
    for index in range(PASSES):
        count = int(np.clip(injector.capacity / math.exp(2 * turn), 1, injector.per_pass))
        sources = injector.draw_apart(rng, count)
        wanted = turn + np.interp((rng.permutation(len(sources)) + rng.random()) / len(sources), (0, 1), _SPREAD)
        hits = injector.louder(replace(sources, h0=np.exp(wanted) / injector.snr(sources)))
        log_snr, won = np.append(log_snr, wanted), np.append(won, hits)
        if len(won) >= INJECTIONS:
            break
        aim = _SPREAD[1] / np.ptp(_SPREAD)
        turn += np.ptp(_SPREAD) * (aim - hits.mean()) * min(1, len(hits) / 4) / math.sqrt(1 + index)
    return log_snr, won, turn


def _template_limit(injector: Injector, two_f: float, confidence: float) -> Limit:
    """One template's 2F has a non-central chi-squared distribution, so nothing need be injected.

    A 2F below the median of noise counts as that, lest luck give a limit near zero.
    """
    unit = injector.snr(injector.draw(np.random.default_rng(0x11417), _POPULATION)) ** 2
    level = max(two_f, chi2.median(4))
    scale = math.sqrt(level / unit.mean())
    h0 = brentq(lambda h0: ncx2.sf(level, 4, unit * h0**2).mean() - confidence, 1e-3 * scale, 1e3 * scale, rtol=1e-5)
    return Limit(injector.sqrt_sn * h0, injector.sqrt_sn * h0 * _POPULATION_ERROR, 1 / h0, np.int32(0))


def upper_limit(scan: Scan, outcome: Outcome, confidence: float) -> Limit:
    """A band that is vetoed, or that holds anything unexplained, has none."""
    if outcome.status is not Status.OK or outcome.doubts:
        return NO_LIMIT
    injector = Injector(scan, outcome)
    if scan.is_template:
        return _template_limit(injector, float(outcome.candidates["twoF"][0]), confidence)
    rng = np.random.default_rng([0x11417, round(outcome.band.low_hz * 1e4)])
    log_snr, won, turn = _trials(injector, rng)
    grid = np.meshgrid(
        turn + np.linspace(-0.4, 0.4, 65), _WIDTHS, _CEILINGS[: None if injector.data.hides_sources else 1]
    )
    middle, width, ceiling = (values.ravel() for values in grid)
    above = (log_snr - middle[:, None]) / width[:, None]
    with np.errstate(divide="ignore"):
        lost = np.logaddexp(np.log1p(-ceiling)[:, None], np.log(ceiling)[:, None] + log_expit(-above[:, ~won]))
    log_likelihood = log_expit(above[:, won]).sum(1) + won.sum() * np.log(ceiling) + lost.sum(1)
    drawn = rng.choice(len(middle), 24, p=softmax(log_likelihood))

    unit = np.log(injector.snr(injector.draw(np.random.default_rng(0x11417), _POPULATION)))
    unit = np.sort(unit).reshape(-1, 20).mean(1)

    def log_h0(chosen: NDArray) -> float:
        def excess(value: float) -> float:
            found = ceiling[chosen] * expit((value + unit[:, None] - middle[chosen]) / width[chosen])
            return float(found.mean()) - confidence

        return (
            brentq(excess, turn - unit.max() - 3, turn - unit.min() + 3, xtol=1e-4) if excess(1e3) > 1e-3 else math.inf
        )

    best = log_h0(drawn)
    each = np.array([log_h0(drawn[i : i + 1]) for i in range(len(drawn))])
    if not math.isfinite(best) or not 0 < won.mean() < 1:
        return NO_LIMIT._replace(injections=np.int32(len(won)))
    h0 = injector.sqrt_sn * math.exp(best)
    return Limit(h0, h0 * float(np.std(np.minimum(each, best + 1))), math.exp(-best), np.int32(len(won)))

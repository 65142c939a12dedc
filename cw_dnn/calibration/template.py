"""The distribution of one template's scores in noise.

A fit's sums are Gaussian, so they are drawn directly. To reach the tail, signals are added to most of the draws, and
each is weighted by the inverse of its likelihood ratio.
"""

import numpy as np
from numpy.typing import NDArray

from cw_dnn.calibration.distribution import ODDS_SCALE, NoiseDistribution
from cw_dnn.calibration.importance import log_likelihood_ratio
from cw_dnn.data.region import Band
from cw_dnn.engine.fit import Fits, Fitter
from cw_dnn.engine.head import Head
from cw_dnn.engine.likelihood import f_statistic
from cw_dnn.engine.odds import odds_of
from cw_dnn.signal.noise import complex_noise

_DRAWS = 12_000
_ENERGIES = np.array([1e-6, 1e-6, 3.0, 7.0, 13.0, 22.0])
_PVALUES = np.r_[0.999, 0.99, 0.95, np.linspace(0.9, 0.3, 7), np.geomspace(0.2, 1e-10, 24)]


def _roots(gram: NDArray) -> NDArray[np.float64]:
    """Return the square roots of covariances that are given as aa, bb and ab."""
    variance, axes = np.linalg.eigh(gram[..., [[0, 2], [2, 1]]].astype(float))
    return axes * np.sqrt(variance.clip(0))[..., None, :]


def measure_template(fitter: Fitter, head: Head, fit: Fits, band: Band) -> dict[str, NoiseDistribution]:
    """Return that of each of `Odds.scores`. Only the place of the one `fit` counts, and not its data."""
    rng, gram = np.random.default_rng(0xCA1), fit.sums[0, :, 4:].reshape(-1, fitter.shape[2], 3).sum(1)
    noise = np.einsum("rij,drj->dri", _roots(gram), complex_noise(rng, (_DRAWS, len(gram), 2)))
    mixture = complex_noise(rng, (_DRAWS, 2))
    mixture *= np.sqrt(rng.choice(_ENERGIES, (_DRAWS, 1))) / np.linalg.norm(mixture, axis=1, keepdims=True)
    signal = np.einsum("rij,dj->dri", gram[:, [[0, 2], [2, 1]]], mixture @ np.linalg.pinv(_roots(gram.sum(0))))
    sums = np.concatenate([np.ascontiguousarray(noise + signal, complex).view(float), gram[None].repeat(_DRAWS, 0)], 2)
    power = f_statistic(sums.sum(1))
    weight = np.exp(-log_likelihood_ratio(power, _ENERGIES))
    coordinates, slope, curvature = (each.repeat(_DRAWS, 0) for each in (fit.coordinates, fit.slope, fit.curvature))
    fits = Fits(coordinates, power, slope, curvature, sums, np.zeros((_DRAWS, 1)))
    distributions = {}
    for name, score in odds_of(fitter, head, fits, band).scores.items():
        order = np.argsort(-score)
        levels = np.array(np.interp(_PVALUES, np.cumsum(weight[order]) / weight.sum(), score[order]))
        log_count = np.log(-np.log1p(-_PVALUES))
        distributions[name] = NoiseDistribution(
            np.r_[levels, levels[-1] + ODDS_SCALE], np.r_[log_count, log_count[-1] - 1]
        )
    return distributions

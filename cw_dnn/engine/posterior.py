"""Samples of one source's parameters, by differential evolution (ter Braak, Stat. Comput. 16, 239).

The walkers start from Laplace's approximation, at the fit and at its mirror image. Their likelihood is exp(F), and
their prior is even over the region. Each sample then gets its amplitudes from `signal.amplitudes`.
"""

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray
from scipy.special import softmax

from cw_dnn.data.records import Doppler, records
from cw_dnn.engine.atoms import Atoms
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.errors import FIXED, covariance_of
from cw_dnn.engine.fit import Fitter
from cw_dnn.engine.likelihood import f_statistic, inverse_gram
from cw_dnn.engine.profile import profile
from cw_dnn.signal.amplitudes import draw_amplitudes, to_circular
from cw_dnn.signal.projection import times

_WALKERS, _KEPT = 400, 5  # and how many of each one's steps are samples
_BETWEEN = 3, 16  # steps from one sample to the next: over months, and over days, where the posterior is less Gaussian
_JUMPS = 0.1  # the share of steps that can reach from one peak to another
_AMPLITUDE_DRAWS = 48
_EXACT_POWER = 3000.0  # the F beyond which the atoms' rounding outweighs the noise, so the posterior narrows no further


class _Walk:
    """A walker holds the parameters, with the mean frequency at the detectors in place of the source's own."""

    def __init__(self, fitter: Fitter, atoms: Atoms, temperature: float) -> None:
        self.fitter, self.atoms, self.model, self.temperature = fitter, atoms, fitter.grid.model, temperature

    def walkers(self, doppler: Doppler) -> NDArray[np.float64]:
        walkers = structured_to_unstructured(doppler[list(self.model.parameters)], copy=True)
        walkers[:, 0] = self.model.mean_hz(doppler)
        return walkers

    def doppler(self, walkers: NDArray) -> Doppler:
        doppler = records(**dict(zip(self.model.parameters, walkers.T, strict=True)))
        for _ in range(3):
            doppler["freq"] += walkers[:, 0] - self.model.mean_hz(doppler)
        return doppler

    def sums(self, walkers: NDArray) -> NDArray[np.float64]:
        return self.fitter.totals(self.atoms, Candidates.at(self.model.coordinates(self.doppler(walkers))))

    def log_prior(self, walkers: NDArray) -> NDArray[np.float64]:
        doppler = self.doppler(walkers)
        low, high = np.moveaxis(self.model.limits(doppler), 2, 0)
        alpha, place = self.model.parameters.index("alpha"), walkers.copy()
        place[:, alpha] = (place[:, alpha] - low[:, alpha]) % (2 * np.pi) + low[:, alpha]
        inside = (((low <= place) & (place <= high)) | (low == high)).all(1)
        return np.where(inside, np.log(np.abs(np.cos(doppler["delta"])) + 1e-300), -1e300)

    def start(self, rng: np.random.Generator, coordinates: NDArray) -> NDArray[np.float64]:
        peaks = self.fitter.with_mirror(self.atoms, coordinates)
        doppler = self.model.doppler(peaks.coordinates)
        covariance = self.temperature * covariance_of(self.model, doppler, peaks.curvature)
        turn = np.tile(np.eye(covariance.shape[1]), (len(doppler), 1, 1))
        turn[:, 0] = self.model.to_mean_hz @ self.model.jacobian(doppler)
        scale = np.sqrt(np.einsum("sii->si", covariance))
        variance, axes = np.linalg.eigh(covariance / scale[:, :, None] / scale[:, None])
        scale *= self.model.prior_widths(doppler) > FIXED
        axes = turn @ (scale[:, :, None] * axes * np.sqrt(np.maximum(variance, 0))[:, None])
        peak = rng.choice(len(doppler), 20 * _WALKERS, p=softmax(peaks.power / self.temperature))
        drawn = self.walkers(doppler)[peak] + times(rng.standard_normal(scale[peak].shape), axes.mT[peak])
        return drawn[np.argsort(self.log_prior(drawn) < -1e299, kind="stable")[:_WALKERS]]

    def samples(self, rng: np.random.Generator, walkers: NDArray) -> tuple[NDArray, NDArray]:
        """Return the walkers, and their `likelihood` sums, at some of their steps."""
        sums, kept, between = self.sums(walkers), [], _BETWEEN[self.model.is_days]
        level, half = f_statistic(sums) / self.temperature + self.log_prior(walkers), _WALKERS // 2
        for step in range(2 * between * (_KEPT + 1)):
            own = np.arange(half) + half * (step % 2)
            first, second = (own[rng.integers(half, size=(2, half))] + half) % _WALKERS
            length = np.where(rng.random(half) < _JUMPS, 1, 0.8 * rng.random(half) ** self.model.is_days)
            tried = walkers[own] + length[:, None] * (walkers[first] - walkers[second])
            tried_sums = self.sums(tried)
            tried_level = f_statistic(tried_sums) / self.temperature + self.log_prior(tried)
            moves = tried_level - level[own] > np.log1p(-rng.random(half))
            walkers[own[moves]], sums[own[moves]], level[own[moves]] = (
                tried[moves],
                tried_sums[moves],
                tried_level[moves],
            )
            if (step + 1) % (2 * between) == 0:
                kept.append((walkers.copy(), sums.copy()))
        walkers, sums = map(np.concatenate, zip(*kept[1:], strict=True))
        return walkers, sums


def _mixture(sums: NDArray) -> NDArray:
    return times(sums[:, 0:4:2] + 1j * sums[:, 1:4:2], inverse_gram(sums[:, 4:]))


def posterior(rng: np.random.Generator, fitter: Fitter, atoms: Atoms, coordinates: NDArray) -> tuple[NDArray, NDArray]:
    """Return samples of the coordinates, and of the circular amplitudes in the middle of the span.

    Those are in the units of the series, at unit weight.
    """
    exact = profile(atoms, coordinates)
    walk = _Walk(fitter, atoms, max(exact.power / _EXACT_POWER, 1))
    walkers, sums = walk.samples(rng, walk.start(rng, coordinates))
    rounded = _mixture(fitter.totals(atoms, Candidates.at(coordinates[None])))[0]
    best = to_circular(_mixture(sums) * np.vdot(rounded, exact.mixture) / np.vdot(rounded, rounded))
    draws = draw_amplitudes(rng, best, sums[:, 4:], f_statistic(sums) / walk.temperature, _AMPLITUDE_DRAWS)
    chosen = (draws.weight.cumsum(1) > rng.random((len(best), 1))).argmax(1)
    return walk.model.coordinates(walk.doppler(walkers)), draws.circular[np.arange(len(best)), chosen]

"""The distribution of the engine's scores in a few days of noise, by importance sampling.

Noise that scores high looks like a signal, and is rarer than one by the likelihood ratio. So signals that the engine
finds, each weighted by the inverse of that ratio, count its false alarms. Over months too few would pass the first
stage, and `splitting` serves.
"""

import math
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammainc, i1e, logsumexp

from cw_dnn.calibration.distribution import ODDS_SCALE, NoiseDistribution, fit_distribution
from cw_dnn.calibration.runs import simulate_runs
from cw_dnn.compute.thinning import thin
from cw_dnn.data.records import Doppler, columns_of, records
from cw_dnn.data.region import Band
from cw_dnn.data.series import BandSeries
from cw_dnn.data.sources import Sources
from cw_dnn.engine.atoms import Atoms
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.errors import covariance_of
from cw_dnn.engine.fit import Fits
from cw_dnn.engine.head import Head
from cw_dnn.engine.hierarchy import Hierarchy, Levels
from cw_dnn.engine.odds import Odds, odds_of, weigh
from cw_dnn.engine.schedule import Schedule
from cw_dnn.signal.noise import complex_noise, gaussian_noise
from cw_dnn.signal.projection import times

_INJECTIONS, _PER_RUN, _MOST_RUNS = 7000, 256, 800
_CROWDING = 0.025  # the share of a run's power that its injections may hold
_APART = 12.0  # their least distance at the detector, in the first stage's bins
_ENERGIES = np.array([-2.0, 4.0, 12.0])  # beyond the F of a typical band's loudest noise
_RIVALS, _WIDER = 15, 1.3  # the sources drawn around each fit, and how much more widely than its errors
# Beyond a band, a fit may count in it up to so many bins for each of frequency and spin-down, and so far for the sky.
_EDGE_BINS, _EDGE_HZ = (0.7, 2.3), 3e-4
_FITTED = 30
_NOISE_CPU_S, _BAND_S = 8.0, 0.005  # for bands of noise alone; and that each takes beyond its stages
_TRUST, _MOST_ALIASES = 60, 1 / 0.75  # the number of noise candidates that the injections are worth; see `_rescaled`
_INJECTION_S = 2e-3


def log_likelihood_ratio(power: NDArray, energies: NDArray) -> NDArray[np.float64]:
    """Return that of an F, for a signal of any polarisation that has one of some energies."""
    argument = 2 * np.sqrt(np.maximum(power, 1e-6)[..., None] * energies)
    return logsumexp(np.log(2 * i1e(argument) / argument) + argument - energies, -1) - math.log(len(energies))


@dataclass(frozen=True, eq=False)
class ImportanceSampler:
    schedule: Schedule
    levels: Levels
    head: Head
    band: Band
    heterodyne_hz: float

    @cached_property
    def _sampled_band(self) -> Band:
        """It takes in the sources that are counted in the band for their errors' sake."""
        model = self.schedule.model
        bins = _EDGE_BINS[0] + _EDGE_BINS[1] * bool(np.ptp(model.hull(self.band), axis=1).any())
        return self.band.widened(bins / model.timestamps.span_s + _EDGE_HZ * (not model.region.is_sky_point))

    @cached_property
    def _independent_samples(self) -> float:
        """How many complex noise values the signals are spread over."""
        model, weight = self.schedule.model, self.schedule.first.grid.sampling.weight
        sources = Sources.draw(
            np.random.default_rng(0), 1000, self._sampled_band, model.region, 1.0, model.ref_time_gps
        )
        spread_hz = np.ptp(model.mean_hz(sources.doppler)) + 1 / self.schedule.first.coherence_s
        return float(weight.sum() ** 2 / (weight @ weight) * model.timestamps.timebase_s * spread_hz)

    def _signals(self, rng: np.random.Generator, coordinates: NDArray, energy: NDArray) -> NDArray[np.complex64]:
        """Each is just what the fit's atoms match, in any polarisation, so its likelihood ratio depends on F alone."""
        grid = self.schedule.fitter.grid
        mixture = complex_noise(rng, (len(energy), 2))
        mixture = mixture * (np.sqrt(energy) / np.linalg.norm(mixture, axis=1))[:, None]
        response = times(mixture, grid.channels(coordinates)) @ grid.positions.tensor.T
        column = np.rint(grid.model.coefficients(coordinates, self.heterodyne_hz) @ grid.terms.column.T).astype(int)
        cycles = grid.model.phase(coordinates, grid.positions, self.heterodyne_hz)
        return grid.tones(column, response * np.exp(2j * np.pi * cycles))

    def _log_weights(
        self, rng: np.random.Generator, atoms: Atoms, fits: Fits, true: Doppler, energies: NDArray
    ) -> NDArray:
        """Return the log of one over the likelihood ratio, summed over the sources that could have given each fit.

        That sum is estimated from rivals drawn around the fit, with the true source counted as one of them. By
        symmetry, the inverse of such an estimate is unbiased. A rival's first parameter is its mean frequency at the
        detectors, in which a peak is nearly Gaussian.
        """
        model, found = self.schedule.model, self.schedule.model.doppler(fits.coordinates)
        names, box = model.parameters, model.limits(found)
        box[:, names.index("freq")] = self._sampled_band
        low, high = box[:, None, :, 0], box[:, None, :, 1]
        free = np.flatnonzero((high > low).all((0, 1)))
        alpha, delta = names.index("alpha"), names.index("delta")
        to_seen = np.tile(np.eye(len(names)), (len(found), 1, 1))
        to_seen[:, 0] = model.to_mean_hz @ model.jacobian(found)
        covariance = to_seen @ covariance_of(model, found, fits.curvature) @ to_seen.mT
        root = _WIDER * np.linalg.cholesky(covariance[:, free[:, None], free])
        centre, truth = (
            np.column_stack([model.mean_hz(each), *map(each.__getitem__, names[1:])]) for each in (found, true)
        )
        truth[:, alpha] = centre[:, alpha] + (truth - centre + np.pi)[:, alpha] % (2 * np.pi) - np.pi
        normal = rng.standard_normal((len(found), _RIVALS + 1, len(free)))
        normal[:, 0] = np.linalg.solve(root, (truth - centre)[:, free, None])[..., 0]
        log_drawn = -(normal**2 + math.log(2 * math.pi)).sum(2) / 2 - np.linalg.slogdet(root)[1][:, None]

        points = centre[:, None].repeat(_RIVALS + 1, 1)
        points[..., free] += normal @ root.mT
        possible = np.abs(points - centre[:, None])[..., alpha] <= np.pi
        points[..., alpha] = (points - low)[..., alpha] % (2 * np.pi) + low[..., alpha]
        seen_hz = points[..., 0].flatten()
        rivals = points.view([(name, float) for name in names]).ravel()
        for _ in range(2):
            rivals["freq"] += seen_hz - model.mean_hz(rivals)
        possible &= ((low <= points) & (points <= high))[..., free].all(2)
        possible[:, 0] = True
        box[:, delta] = np.sin(box[:, delta])
        log_prior = np.log(np.abs(np.cos(points[..., delta]))) * (delta in free)
        log_prior -= np.log((high - low)[..., free]).sum(2)

        power = self.schedule.fitter.power(atoms, Candidates.at(model.coordinates(rivals))).reshape(len(found), -1)
        log_ratio = log_likelihood_ratio(power, energies)
        return math.log(_RIVALS + 1) - logsumexp(np.where(possible, log_ratio + log_prior - log_drawn, -np.inf), 1)

    def _injections(self, rng: np.random.Generator, energies: NDArray, count: int) -> tuple[NDArray, int]:
        """Return the scores and weight of each injection that is found, and how many were made."""
        schedule, model, fitter = self.schedule, self.schedule.model, self.schedule.fitter
        true = Sources.draw(rng, count, self._sampled_band, model.region, 1.0, model.ref_time_gps).doppler
        true = true[thin(model.mean_hz(true)[:, None], rng.random(count), _APART * schedule.first.bin_hz, count)]
        coordinates = model.coordinates(true)
        energy = rng.choice(energies, len(true))
        # To each signal the others are noise, so take their power out of the real noise.
        crowding = min((energy.sum() - energy.mean()) / self._independent_samples, 0.5)
        noise = gaussian_noise(rng, fitter.grid.sampling) * np.float32(np.sqrt(1 - crowding))
        hierarchy = Hierarchy(schedule, BandSeries(noise + self._signals(rng, coordinates, energy), self.heterodyne_hz))
        if not len(finalists := hierarchy.near(self.band, coordinates, self.levels).finalists):
            return records(**Odds.missed(model, coordinates[:0]).scores, weight=np.empty(0)), len(true)
        fits = fitter(atoms := hierarchy.atoms[fitter.grid], finalists)
        odds = odds_of(fitter, self.head, fits, self.band)
        nearest = np.abs((fits.coordinates[:, None] - coordinates) @ model.to_mean_hz).argmin(1)
        ranked = np.argsort(-odds.scores["untrained"], kind="stable")
        found, first = np.unique(nearest[ranked], return_index=True)
        log_weight = self._log_weights(rng, atoms, fits.take(ranked[first]), true[found], energies)
        return records(**odds.take(ranked[first]).scores, weight=np.exp(log_weight)), len(true)

    def _noise(self, rng: np.random.Generator) -> NDArray:
        """Return the loudest scores of a band of noise."""
        first = self.schedule.first
        hierarchy = Hierarchy(self.schedule, BandSeries(gaussian_noise(rng, first.grid.sampling), self.heterodyne_hz))
        odds = weigh(
            hierarchy, self.head, hierarchy.search(first.cells(self.band), self.levels, 1.0).finalists, self.band
        )
        return records(**{name: [each.max(initial=-np.inf)] for name, each in odds.scores.items()})

    def distributions(self, pool: Executor, progress: bool) -> dict[str, NoiseDistribution]:
        """Return that of each of `Odds.scores`."""
        runs = int(np.clip(_NOISE_CPU_S / (self.schedule.cpu_s + _BAND_S), 1, _MOST_RUNS))
        loudest = np.concatenate(simulate_runs(self._noise, runs, pool, progress))
        energies = max(np.median(loudest["maxF"]), 4) + _ENERGIES
        count = int(np.clip(_CROWDING * self._independent_samples / energies.mean(), 1, _PER_RUN))
        runs = min(math.ceil(_INJECTIONS / count), _MOST_RUNS if count > 3 else 3 * _MOST_RUNS)
        done = simulate_runs(lambda rng: self._injections(rng.spawn(1)[0], energies, count), runs, pool, progress)
        found = np.concatenate([each for each, _ in done])
        weight = found["weight"] / sum(made for _, made in done)
        fitted = partial(fit_distribution, weight=weight, fitted=_FITTED, log_shape=lambda score: -score / ODDS_SCALE)
        return {name: _rescaled(fitted(found[name]), each) for name, each in columns_of(loudest).items()}


def importance_s(schedule: Schedule) -> float:
    return max(_NOISE_CPU_S, schedule.cpu_s) + _INJECTIONS * _INJECTION_S


def _rescaled(distribution: NoiseDistribution, loudest: NDArray) -> NoiseDistribution:
    """Correct the level of the injections' distribution by the `loudest` scores of bands of noise.

    The injections count a peak and its distant aliases apart, so over a day they run up to 25% high. Over 1e6 s they
    are right, and bands of noise are few. So those bands may move the level only as far as their number allows.
    """
    start = max(distribution.score[1], distribution.threshold(0.4))
    seen = (loudest > start).sum()
    expected = -np.log1p(-distribution.pvalue(np.maximum(loudest, start))).sum()
    trust = _TRUST if gammainc(seen, 1.3 * expected) > 1e-3 else 0  # none if the Poisson count refutes them
    ratio = max((seen + trust) / (expected + trust), 1 / _MOST_ALIASES)
    return NoiseDistribution(distribution.score, distribution.log_count + math.log(ratio))

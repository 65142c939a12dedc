"""The tail of doublefft's score over a whole region, from single vectors.

Each trial adds a faint signal, drawn from the region, to one vector of noise. Weighted by one over the likelihood
ratio of that mixture, the trials above a score count the peaks that noise alone would put there, in all vectors.
"""

import math
from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ive, logsumexp

from cw_dnn.calibration.stored import simulate_runs
from cw_dnn.calibration.tail import Tail, count_tail, trial_tail
from cw_dnn.core.region import Region
from cw_dnn.geometry.skygrid import Point
from cw_dnn.kernels.orbits import TUNINGS, atom_sums, waveform
from cw_dnn.networks.doublefft import DoubleFFT
from cw_dnn.networks.fourclass import FourClass, signal_odds
from cw_dnn.simulate.noise import complex_noise
from cw_dnn.statistics.doublefft import CellSearch, Found

CELLS, TRIALS = 64, 48  # trials in each cell
NOISE_VECTORS, _FITTED = 6000, 60  # for the paper's network
_POINTS = 24  # at which the likelihood around a peak is sampled
_ENERGIES = np.array([1.0, 9.0])  # beyond the log of the number of templates
_WIDER, _LOST = 1.3, 100.0  # than the peak; the squared distance at which the signal was not what was found


def _log_ratio(power: NDArray, energies: NDArray) -> NDArray:
    """Return the log-likelihood ratio, given F, of a signal of any polarisation and one of these energies."""
    root = np.sqrt(power[..., None] * energies) + 1e-12
    return logsumexp(np.log(ive(1, 2 * root) / root) + 2 * root - energies, -1) - math.log(len(energies))


def _log_weights(
    rng: np.random.Generator, search: CellSearch, found: Found, truth: NDArray, log_ratio: Callable[[NDArray], NDArray]
) -> NDArray:
    """Return the log of one over the likelihood ratio's mean over the region, or -inf if the signal was lost.

    The truth is itself a draw from the posterior, and counting it among the points makes the reciprocal unbiased.
    """
    low, high = search.limits.T
    free, widths = high > low, (high - low)[high > low]
    precision = found.curvature[:, free][:, :, free] * np.outer(widths, widths) / _WIDER**2
    root = np.linalg.cholesky(precision * (1 + 1e-11 * np.eye(len(widths))) + 4 * np.eye(len(widths)))
    normal = rng.standard_normal((len(truth), _POINTS, len(widths)))
    normal[:, 0] = (((truth - found.source)[:, free] / widths)[:, None] @ root)[:, 0]
    points = found.source[:, None].repeat(_POINTS, 1)
    points[..., free] += normal @ np.linalg.inv(root) * widths
    points[:, 0] = truth

    distance = (normal**2).sum(2)
    log_proposal = np.linalg.slogdet(root)[1][:, None] - (distance + len(widths) * math.log(2 * np.pi)) / 2
    prior = ((low <= points) & (points <= high)).all(2).astype(float)
    if free[2]:
        prior *= np.abs(np.cos(points[..., 2])) * (high[2] - low[2]) / (math.sin(high[2]) - math.sin(low[2]))
    log_mean = logsumexp(log_ratio(points) - log_proposal, 1, prior / _POINTS)
    return np.where(distance[:, 0] < _LOST, -log_mean, -np.inf)


@torch.no_grad()
def tilted_trials(rng: np.random.Generator, search: CellSearch, network: DoubleFFT) -> NDArray:
    """Return (trial, 2): the score and the log-weight, for signals from one cell."""
    uniform = rng.random((TRIALS, 4))
    truth = np.column_stack([np.interp(uniform[:, 3], (0, 1), search.band), *search.orbits.cell.region.place(uniform)])
    truth = np.clip(truth, *search.limits.T)
    vector_hz = np.round((truth[:, 0] + truth[:, 3] * search.lead_s) / search.width_hz) * search.width_hz
    energies = _ENERGIES + max(2.0, -search.log_volume(50 * search.metric(truth[:1]))[0])
    amplitude = complex_noise(rng, (TRIALS, 2))
    amplitude *= np.sqrt(rng.choice(energies, (TRIALS, 1))) / np.linalg.norm(amplitude, axis=1, keepdims=True)
    waves = np.array([waveform(cycles, TUNINGS) for cycles in search.cycles(truth, vector_hz)])
    variance = search.variance[:, None].astype(np.float32)
    samples = complex_noise(rng, (len(variance), *waves.shape)) * np.sqrt(variance)
    samples += amplitude @ (search.filters * variance) * waves

    found, plain = search(samples, vector_hz), search.channels(samples, level=False).sum(1, keepdims=True)

    def log_ratio(points: NDArray) -> NDArray:
        vector = np.arange(TRIALS).repeat(_POINTS)
        sums = atom_sums(plain, vector, search.cycles(points.reshape(-1, 4), vector_hz[vector]), TUNINGS).sum((1, 3))
        return _log_ratio((np.abs(sums) ** 2).sum(1, dtype=float).reshape(TRIALS, _POINTS), energies)

    log_weight = _log_weights(rng, search, found, truth, log_ratio)
    score = network.head(search.evidence(network, found)).cpu().numpy()
    return np.column_stack([np.where(np.isfinite(log_weight), score, -np.inf), log_weight])


def measure_tail(
    search_around: Callable[[Point], CellSearch], region: Region, network: DoubleFFT, pool: Executor, progress: bool
) -> Tail:
    """`search_around` gives the search of the cell that holds a point of the region."""

    def trials(rng: np.random.Generator) -> NDArray:
        return tilted_trials(rng, search_around(Point(*map(float, region.place(rng.random(3))))), network)

    return trial_tail(*np.concatenate(simulate_runs(trials, CELLS, (), pool, progress)).T)


def measure_paper_tail(variance: NDArray, vectors: float, network: FourClass, pool: Executor, progress: bool) -> Tail:
    """Extend the tail of noise vectors to a band of that many. Neighbouring cells see alike, so this errs high."""
    batch, deviation = 20, np.sqrt(variance[:, None].astype(np.float32))

    def scores(rng: np.random.Generator) -> NDArray:
        samples = complex_noise(rng, (len(variance), batch, variance.shape[1])) * deviation
        return signal_odds(network.classify(torch.from_numpy(samples))).numpy()

    runs = np.concatenate(simulate_runs(scores, NOISE_VECTORS // batch, (), pool, progress))
    return count_tail(runs.astype(float), len(runs) / vectors, _FITTED)

"""Calibrating the cascade for one plan.

Noise that scores high looks like a signal, and is rarer than one by the likelihood ratio. So signals that the
cascade finds, each weighted by the inverse of that ratio, count its false alarms. Bands of plain noise count
them too, where they are common.
"""

import math
import time
from concurrent.futures import Executor

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import i1e, logsumexp

from cw_dnn.calibration.stored import simulate_runs
from cw_dnn.calibration.tail import Tail, weighted_tail
from cw_dnn.core.region import Band
from cw_dnn.core.sources import Sources
from cw_dnn.geometry.antenna import angles, pattern_basis
from cw_dnn.geometry.motion import NU, SKY
from cw_dnn.geometry.plan import BandGeometry
from cw_dnn.kernels.blocks import add_tones
from cw_dnn.kernels.thinning import thin
from cw_dnn.networks.likelihood import f_statistic
from cw_dnn.simulate.noise import gaussian_noise
from cw_dnn.statistics.cascade import SCORES, CascadeStatistic
from cw_dnn.statistics.fits import BandAtoms, Fits

INJECTIONS = 7000
CROWDING = 0.025  # the share of a run's power that its injections may hold
RIVALS = 15
_WIDER = 1.3  # rivals are spread this much more widely than a fit's errors
_NOISE_CPU_S, _MOST_RUNS = 8.0, 800


def _sampled_band(plan: BandGeometry) -> Band:
    """Return the typical band, widened to take in the sources that are counted in it for their errors' sake."""
    margin_hz = 3 / plan.motion.timestamps.span_s + (0 if plan.region.is_sky_point else 3e-4)
    return Band(plan.typical_band.low_hz - margin_hz, plan.typical_band.high_hz + margin_hz)


def _inject(
    plan: BandGeometry, rng: np.random.Generator, energies: NDArray, count: int
) -> tuple[NDArray, NDArray, NDArray]:
    """Return noise plus signals, and their parameters and templates.

    Each signal is exactly what the atoms are matched to, and any mixture of the two antenna patterns is as
    likely as another. So its likelihood ratio depends on F alone.
    """
    timeline = plan.timeline
    drawn = Sources.draw(rng, count, _sampled_band(plan), plan.region, 1.0, plan.motion.ref_time_gps)
    drawn = drawn.take(
        thin(plan.templates(drawn, plan.typical_band)[:, :1], rng.random(count), 5 / timeline.segment_s, count)
    )
    templates, energy = plan.templates(drawn, plan.typical_band), rng.choice(energies, len(drawn))

    patterns = np.einsum("spc,dca->spda", pattern_basis(*angles(templates[:, SKY])), timeline.atom_tensor)
    root = np.linalg.cholesky(np.einsum("spda,sqda->spq", patterns * timeline.atom_weight, patterns))
    mixture = rng.standard_normal((len(drawn), 4)).view(complex)
    mixture *= (np.sqrt(energy) / np.linalg.norm(mixture, axis=1))[:, None]
    mixture = np.linalg.solve(root.mT, mixture[..., None])
    amplitudes = (mixture[..., None] * patterns).sum(1).astype(np.complex64)

    # To each signal the others are noise, so take their power out of the real noise.
    crowding = min((energy.sum() - energy.mean()) / plan.independent_samples, 0.5)
    samples = gaussian_noise(rng, timeline.sampling) * np.float32(np.sqrt(1 - crowding))
    shape = len(samples), timeline.atoms, -1
    weight = timeline.sampling.sample_weight.reshape(shape)
    for template, amplitude in zip(templates, amplitudes, strict=True):
        slope = np.floor(template @ timeline.atom_bin + 0.5) * timeline.atom_samples / (2 * timeline.atom_fft)
        add_tones(
            samples.reshape(shape), weight, amplitude, np.stack([template @ timeline.atom_phase, slope, 0 * slope], -1)
        )
    return samples, np.column_stack([templates[:, NU], drawn.alpha_rad, drawn.delta_rad, drawn.f1dot_hz_s]), templates


def _log_weights(run: BandAtoms, rng: np.random.Generator, energies: NDArray, fits: Fits, true: NDArray) -> NDArray:
    """Return the log of one over the likelihood ratio, summed over the sources that could have given each fit.

    That sum is estimated from rivals drawn around the fit, with the true source counted as one of them. By
    symmetry, the inverse of such an estimate is unbiased.
    """
    plan, region, band = run.geometry, run.geometry.region, _sampled_band(run.geometry)
    box = np.array([band, region.alpha_rad, region.delta_rad, region.f1dot_hz_s])
    free = np.flatnonzero(np.diff(box))
    root = _WIDER * np.linalg.cholesky(fits.covariance[:, free[:, None], free])
    offset = true - fits.source
    offset[:, 1] = (offset[:, 1] + np.pi) % (2 * np.pi) - np.pi
    normal = rng.standard_normal((len(fits), RIVALS + 1, len(free)))
    normal[:, 0] = np.linalg.solve(root, offset[:, free, None])[..., 0]
    log_drawn = -(normal**2 + math.log(2 * math.pi)).sum(2) / 2 - np.linalg.slogdet(root)[1][:, None]

    points = fits.source[:, None].repeat(RIVALS + 1, 1)
    points[..., free] += normal @ root.mT
    within_a_turn = np.abs(points[..., 1] - fits.source[:, 1:2]) <= np.pi
    points[..., 1] = (points[..., 1] - box[1, 0]) % (2 * np.pi) + box[1, 0]
    points[..., 0] = plan.motion.source_hz(
        points[..., 0] + plan.heterodyne_hz(run.band), *np.moveaxis(points[..., 1:], 2, 0)
    )
    possible = ((box[:, 0] <= points) & (points <= box[:, 1]))[..., free].all(2) & within_a_turn
    possible[:, 0] = True
    box[2] = np.sin(box[2])
    log_prior = np.log(np.abs(np.cos(points[..., 2]))) * (2 in free) - np.log(np.diff(box[free])).sum()

    templates = plan.motion.templates(*points.reshape(-1, 4).T) - [plan.heterodyne_hz(run.band), 0, 0, 0, 0]
    power = f_statistic(torch.from_numpy(run.sums(templates).sum((1, 2)))).numpy().reshape(len(fits), -1, 1)
    argument = 2 * np.sqrt(np.maximum(power, 1e-6) * energies)
    log_ratio = logsumexp(np.log(2 * i1e(argument) / argument) + argument - energies, 2) - math.log(len(energies))
    return math.log(RIVALS + 1) - logsumexp(np.where(possible, log_ratio + log_prior - log_drawn, -np.inf), 1)


@torch.no_grad()
def tilted_trial(statistic: CascadeStatistic, rng: np.random.Generator, energies: NDArray, count: int) -> NDArray:
    """Return a log-weight and the `SCORES` for each of up to `count` signals. One that is missed has no weight."""
    samples, true, templates = _inject(statistic.plan, rng, energies, count)
    run = statistic.open(samples, statistic.plan.typical_band)
    fits, found = statistic.recover(run, templates)
    rows = np.full((len(true), 1 + len(SCORES)), -np.inf)
    if len(fits):
        rows[found] = np.column_stack([_log_weights(run, rng, energies, fits, true[found]), statistic.scores(fits)])
    return rows


def noise_trial(statistic: CascadeStatistic, rng: np.random.Generator) -> NDArray:
    """Return the loudest of each of the `SCORES` in a band of noise."""
    plan = statistic.plan
    fits = statistic.fits(gaussian_noise(rng, plan.timeline.sampling), plan.typical_band)
    return statistic.scores(fits).max(0, initial=-np.inf)


def _noise_runs(statistic: CascadeStatistic) -> int:
    return int(np.clip(_NOISE_CPU_S / statistic.cpu_s, 1, _MOST_RUNS))


def _tilt(statistic: CascadeStatistic, loudest: NDArray) -> tuple[NDArray, int, int]:
    """Return the energies to inject, how many in each run, and how many runs."""
    energies = max(np.median(loudest[:, 2]), 4) + np.array([-2.0, 4.0, 12.0])
    count = int(np.clip(CROWDING * statistic.plan.independent_samples / energies.mean(), 1, 256))
    return energies, count, min(math.ceil(INJECTIONS / count), _MOST_RUNS if count > 3 else 3 * _MOST_RUNS)


def calibration_s(statistic: CascadeStatistic) -> float:
    """Predict the CPU time of `measure_tails`, by timing its two kinds of trial."""
    rng, marks = np.random.default_rng(0), [time.process_time()]
    energies, count, runs = _tilt(statistic, noise_trial(statistic, rng)[None])
    for _ in range(3):  # the first may compile a kernel
        marks.append(time.process_time())
        tilted_trial(statistic, rng, energies, count)
    return (marks[1] - marks[0]) * _noise_runs(statistic) + (time.process_time() - marks[2]) / 2 * runs


def simulate_trials(
    statistic: CascadeStatistic, pool: Executor, progress: bool = False, seed: int = 0
) -> tuple[NDArray, NDArray]:
    """Return the stacked results of `noise_trial` and of `tilted_trial`. There are more where they are cheap."""
    runs = _noise_runs(statistic)
    loudest = np.array(simulate_runs(lambda rng: noise_trial(statistic, rng), runs, (seed, 3), pool, progress))
    energies, count, runs = _tilt(statistic, loudest)
    tilted = simulate_runs(lambda rng: tilted_trial(statistic, rng, energies, count), runs, (seed, 4), pool, progress)
    return loudest, np.concatenate(tilted)


def measure_tails(statistic: CascadeStatistic, pool: Executor, progress: bool = False, seed: int = 0) -> list[Tail]:
    """Return the tail of each of the `SCORES`, for the plan's timestamps, weights and region."""
    loudest, tilted = simulate_trials(statistic, pool, progress, seed)
    return [weighted_tail(loudest[:, i], tilted[:, 1 + i], tilted[:, 0]) for i in range(len(SCORES))]

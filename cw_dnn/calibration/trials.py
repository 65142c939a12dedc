"""The two kinds of simulated band behind a calibration. Both go through the real statistic."""

import numpy as np
import torch
from numpy.typing import NDArray

from cw_dnn.core.candidates import Candidates
from cw_dnn.core.series import BandSeries
from cw_dnn.core.sources import Sources
from cw_dnn.geometry.antenna import angles, pattern_basis
from cw_dnn.geometry.motion import SKY
from cw_dnn.geometry.plan import Plan
from cw_dnn.kernels.blocks import add_tones
from cw_dnn.kernels.thinning import thin
from cw_dnn.networks.likelihood import STATES, log_likelihood, polarisations, project
from cw_dnn.simulate.noise import gaussian_noise
from cw_dnn.statistics.bandpass import BandPass
from cw_dnn.statistics.tracknet import TrackNetStatistic

RIVALS, TURNS = 15, 6
KERNEL_VARIANCE = 1.5  # in the block layer's metric, times the signal's energy
KERNEL_REACH = 7.0  # signals whose log-kernel is below minus this would weigh next to nothing


def noise_trial(statistic: TrackNetStatistic, rng: np.random.Generator, count: int) -> NDArray:
    """Return the `count` loudest scores of a band of noise."""
    plan = statistic.plan
    series = BandSeries(gaussian_noise(rng, plan.timeline.sampling), plan.heterodyne_hz(plan.typical_band))
    return np.append(statistic(series, plan.typical_band).score, np.full(count, -np.inf))[:count]


def _inject(plan: Plan, rng: np.random.Generator, energies: NDArray, count: int) -> tuple[BandSeries, NDArray]:
    """Return noise plus signals of the kind that `log_likelihood` describes, and their templates."""
    band, timeline = plan.typical_band, plan.timeline
    sources = Sources.draw(rng, count, band, plan.region, 1.0, plan.motion.ref_time_gps)
    # Templates stray from real sources by up to half a cell, and so does the noise that they pick up.
    templates = plan.templates(sources, band) + rng.uniform(-1, 1, (count, 4)) @ plan.stencil.cell
    apart = thin(templates[:, :1], rng.random(count), 5 / timeline.segment_s, count)
    templates, energy = templates[apart], rng.choice(energies, len(apart))

    states = polarisations().numpy()[rng.integers(STATES, size=len(apart))]
    mixture = np.einsum("sp,spc->sc", states, pattern_basis(*angles(templates[:, SKY])))
    pattern = np.einsum("sc,dca->sda", mixture, timeline.atom_tensor)
    pattern *= np.sqrt(energy / (timeline.atom_weight * np.abs(pattern) ** 2).sum((1, 2)))[:, None, None]
    phase = np.exp(2j * np.pi * rng.random((len(apart), 1, timeline.blocks)))
    amplitude = (pattern * phase.repeat(timeline.atoms // timeline.blocks, 2)).astype(np.complex64)

    # To each signal the others are noise, so take their power out of the real noise.
    crowding = min((energy.sum() - energy.mean()) / plan.independent_samples, 0.5)
    samples = gaussian_noise(rng, timeline.sampling) * np.float32(np.sqrt(1 - crowding))
    shape = len(samples), timeline.atoms, -1
    weight = timeline.sampling.sample_weight.reshape(shape)
    for template, values in zip(templates, amplitude, strict=True):
        add_tones(samples.reshape(shape), weight, values, timeline.atom_legendre @ template)
    return BandSeries(samples, plan.heterodyne_hz(band)), templates


def _log_weights(run: BandPass, rng: np.random.Generator, energies: NDArray, found: NDArray, true: NDArray) -> NDArray:
    """Return the log-weight of signals injected at the `true` templates and found at the others, or -inf.

    A candidate could have come from any nearby template, so a Gaussian kernel around it shares it out
    among them. The likelihood ratio is averaged over the true template and rivals drawn from that kernel:
    by symmetry this keeps the mean weight, and it removes the rare huge weights of the true one alone.
    """
    plan = run.plan
    axes = plan.fine_axes * np.sqrt(KERNEL_VARIANCE / energies.mean())
    log_weight = -(((true - found) @ plan.to_flat @ np.linalg.pinv(axes @ plan.to_flat)) ** 2).sum(1) / 2
    near = log_weight > -KERNEL_REACH
    if near.any():
        points = found[near, None] + rng.standard_normal((near.sum(), RIVALS + 1, len(axes))) @ axes
        points[:, 0] = true[near]
        sums = run.sums(points.reshape(-1, 5)).sum((1, 3))
        square, variance = project(sums, polarisations().to(sums.device))
        ratios = torch.cat([log_likelihood(square, variance, float(energy)) for energy in energies], 1)
        log_weight[near] -= ratios.view(len(points), -1).logsumexp(1).cpu().numpy()
    return np.where(near, log_weight, -np.inf)


def _rephased_scores(
    statistic: TrackNetStatistic, run: BandPass, rng: np.random.Generator, found: Candidates, source: NDArray
) -> NDArray:
    """Return (source, turn): each source's best score after its blocks are given new random phases.

    Only the head sees those phases, and in noise they are uniform, so every turn is as likely as the data.
    """
    blocks, sources = run.plan.timeline.blocks, source.max() + 1
    turns = TURNS if blocks > 1 else 1
    phase = np.exp(2j * np.pi * rng.random((sources, turns, 1, blocks, 1, 1)))[source].astype(np.complex64)
    index = np.arange(len(found)).repeat(turns)
    sums = run.sums(found.template)[index]
    amplitudes = torch.complex(sums[..., 0:4:2], sums[..., 1:4:2]) * torch.from_numpy(phase).flatten(0, 1).to(
        sums.device
    )
    sums[..., :4] = torch.view_as_real(amplitudes).flatten(-2)
    scores = statistic.network.head(statistic.evidence(run, found.take(index), sums)).view(-1, turns)
    best = np.full((sources, turns), -np.inf)
    np.maximum.at(best, source, scores.cpu().numpy())
    return np.broadcast_to(best, (sources, TURNS))


@torch.no_grad()
def tilted_trial(statistic: TrackNetStatistic, rng: np.random.Generator, energies: NDArray, count: int) -> NDArray:
    """Return a log-weight, then `TURNS` scores, for each of up to `count` injected signals that is found.

    Noise that scores high looks like a signal, and is rarer than one by the likelihood ratio. So found
    signals, weighted by the inverse of that ratio, are distributed in score as noise candidates are.
    """
    plan = statistic.plan
    series, templates = _inject(plan, rng, energies, count)
    run = statistic.open(series, plan.typical_band)
    found, source = run.recover(run.peaks(len(templates))[0], templates)
    ranked = np.argsort(-found.log_evidence, kind="stable")
    sources, first = np.unique(source[ranked], return_index=True)
    log_weight = _log_weights(run, rng, energies, found.template[ranked[first]], templates[sources])
    weighty = np.isfinite(log_weight)
    if not weighty.any():
        return np.empty((0, 1 + TURNS))
    kept = np.isin(source, sources[weighty])
    scores = _rephased_scores(statistic, run, rng, found.take(kept), np.searchsorted(sources[weighty], source[kept]))
    return np.column_stack([log_weight[weighty], scores])

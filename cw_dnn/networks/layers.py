"""tracknet's fixed layers in plain torch: the path for GPUs and training, and the compiled path's reference."""

import numpy as np
import torch
from jaxtyping import Complex, Float
from numpy.typing import NDArray
from torch import Tensor

from cw_dnn.core.candidates import PRIOR_ENERGY, Compression
from cw_dnn.geometry.antenna import angles, pattern_basis
from cw_dnn.geometry.motion import SKY
from cw_dnn.geometry.stencil import WINDOW, Stencil
from cw_dnn.geometry.timeline import Timeline
from cw_dnn.geometry.wiring import Wiring, used_chirps, wire_all
from cw_dnn.networks.compressor import compress, significance

_BATCH_VALUES = 2**24  # the size of the largest temporary


def atom_spectra(
    samples: Complex[Tensor, "detector sample"], timeline: Timeline
) -> Complex[Tensor, "detector atom bin"]:
    return torch.fft.fft(samples.reshape(len(samples), timeline.atoms, -1), timeline.atom_fft)


def filter_layer(
    segments: Complex[Tensor, "segment sample"], wiring: Wiring, tracks: NDArray, freq_hz: float
) -> tuple[Float[Tensor, "filter bin"], NDArray]:
    """Return the power of every filter in use, and which of them each (row, chirp) is."""
    used = used_chirps(wiring.wires, tracks, freq_hz)
    chirps = torch.as_tensor(wiring.chirps, device=segments.device)
    powers = [
        torch.fft.fft(segments[row] * chirps[np.flatnonzero(mask)], wiring.fft).abs().square() * float(scale)
        for row, mask, scale in zip(wiring.rows, used, wiring.row_scale, strict=True)
    ]
    return torch.cat(powers), np.cumsum(used).reshape(used.shape) - 1


def track_layer(
    filters: tuple[Tensor, NDArray],
    wiring: Wiring,
    tracks: NDArray,
    windows: NDArray,
    freq_hz: float,
    compression: Compression,
    level: float,
    limit: int,
) -> NDArray:
    """Return (track, bin, significance) of the peaks above `level`: at most the `limit` highest."""
    power, which = filters
    device, longest = power.device, int(windows[:, 1].max())
    table = torch.cat([compress(power, compression.knee, compression.slope).flatten(), power.new_zeros(longest)])
    runs, rows = table.unfold(0, longest, 1), np.arange(len(which))
    peaks = torch.empty(0, 3, dtype=torch.float64, device=device)
    batch = max(1, _BATCH_VALUES // (len(rows) * longest))
    for first in range(0, len(tracks), batch):
        chirp, shift, weights = wire_all(wiring.wires, tracks[first : first + batch], freq_hz)
        low, count = windows[first : first + batch].T[..., None]
        start = which[rows, chirp] * wiring.fft + np.clip(low + shift, 0, wiring.fft - count)
        weight = torch.as_tensor(weights, device=device)[:, None]
        total = (weight @ runs[torch.as_tensor(start, device=device)])[:, 0]
        score = significance(total, weight, compression.mean, compression.variance)
        score[torch.as_tensor(np.arange(longest) >= count, device=device)] = -torch.inf
        is_peak = (score > level) & (score == torch.nn.functional.max_pool1d(score, 3, 1, 1))
        track, offset = is_peak.nonzero().T
        bins = torch.as_tensor(low[:, 0].copy(), device=device)[track] + offset
        peaks = torch.cat([peaks, torch.stack([track + first, bins, score[is_peak].double()], 1)])
        peaks = peaks[peaks[:, 2].argsort(descending=True, stable=True)[:limit]]
    return peaks.cpu().numpy()


def demodulate(
    spectra: Complex[Tensor, "detector atom bin"], timeline: Timeline, templates: NDArray
) -> Complex[Tensor, "template detector atom"]:
    """Return each atom's matched-filter output along each template."""
    coordinates = torch.as_tensor(templates, device=spectra.device)
    bins, phase = (
        torch.einsum("tc,dca->dat", coordinates, torch.as_tensor(table, device=spectra.device))
        for table in (timeline.atom_bin, timeline.atom_phase)
    )
    bins = (bins + 0.5).floor().clamp(0, timeline.atom_fft - 1)
    cycles = (bins * (timeline.atom_samples - 1) / (2 * timeline.atom_fft) - phase).frac().float()
    return (spectra.gather(2, bins.long()) * torch.exp(2j * torch.pi * cycles)).permute(2, 0, 1)


def _patterns(timeline: Timeline, templates: NDArray, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Return a and b as (*template, detector, atom), and their noise covariances aa, bb, ab on a last axis."""
    bases = pattern_basis(*angles(templates[..., SKY])).astype(np.float32)
    basis, tensor, weight = (
        torch.as_tensor(table, device=device) for table in (bases, timeline.atom_tensor, timeline.atom_weight)
    )
    a, b = torch.einsum("...pc,dca->p...da", basis, tensor)
    return a, b, weight[..., None] * torch.stack([a * a, b * b, a * b], -1)


def segment_sums(
    spectra: Complex[Tensor, "detector atom bin"], timeline: Timeline, templates: NDArray
) -> Float[Tensor, "template detector segment 7"]:
    """Return complex amplitudes in a and b, then the sums aa, bb and ab."""
    a, b, covariance = _patterns(timeline, templates, spectra.device)
    atoms = demodulate(spectra, timeline, templates)
    sums = torch.cat([torch.view_as_real(a * atoms), torch.view_as_real(b * atoms), covariance], -1)
    return sums.unflatten(2, (timeline.segments, -1)).sum(3)


def _channels(timeline: Timeline, templates: NDArray, device: torch.device) -> tuple[Tensor, Tensor]:
    """Mix a and b into two channels whose power is each block's log-likelihood, plus the constant returned."""
    a, b, covariance = (values.unflatten(3, (timeline.blocks, -1)) for values in _patterns(timeline, templates, device))
    aa, bb, ab = covariance.sum((2, 4), keepdim=True).unbind(-1)
    ridge = (aa + bb).sum(3, keepdim=True) / PRIOR_ENERGY
    first = aa + ridge
    second = bb + ridge - ab**2 / first
    channels = torch.stack([a * first.rsqrt(), (b - a * ab / first) * second.rsqrt()])
    return channels, ((first / ridge) * (second / ridge)).log().sum((2, 3, 4))


def block_layer(
    spectra: Complex[Tensor, "detector atom bin"],
    timeline: Timeline,
    stencil: Stencil,
    peaks: NDArray,
    steps: NDArray,
) -> NDArray:
    """Return (peak, 5): the best parent, spin-down step and lane, its log-likelihood, and the log-volume."""
    rotation, waves, slides = (
        torch.as_tensor(table, device=spectra.device)
        for table in (stencil.rotation, stencil.lane_waves, stencil.slides)
    )
    rotation = torch.complex(rotation[:, :, 0], -rotation[:, :, 1]).unflatten(2, (timeline.blocks, -1))
    waves = torch.complex(waves[:, 0], -waves[:, 1])
    waves = torch.cat([waves.flip(1).conj(), waves], 1)
    lanes = slides[..., None] + torch.arange(WINDOW, device=spectra.device)
    blocks = torch.arange(timeline.blocks, device=spectra.device)[:, None]
    step = np.arange(len(slides)) - len(slides) // 2
    results = [np.empty((0, 5))]
    batch = max(1, _BATCH_VALUES // (8 * rotation.numel() + len(rotation) * lanes.numel()))
    for part in (slice(first, first + batch) for first in range(0, len(peaks), batch)):
        channels, constant = _channels(timeline, peaks[part, None] + stencil.parents, spectra.device)
        atoms = demodulate(spectra, timeline, peaks[part]).unflatten(2, (timeline.blocks, -1))
        power = ((channels * (atoms[:, None] * rotation)).sum(3) @ waves).abs().square().sum(0)
        total = power[:, :, blocks, lanes].sum(3) - constant[..., None, None]
        barred = (step < steps[part, :, :1]) | (step > steps[part, :, 1:])
        total[torch.as_tensor(barred, device=total.device)] = -torch.inf
        total = total.flatten(1)
        best, index = total.max(1)
        lane = index % WINDOW
        below, above = (
            total.gather(1, (index - lane + (lane + k).clamp(0, WINDOW - 1))[:, None])[:, 0] for k in (-1, 1)
        )
        vertex = ((above - below) / (2 * (2 * best - below - above))).nan_to_num(0)
        columns = [
            index // (WINDOW * len(slides)),
            index // WINDOW % len(slides) - len(slides) // 2,
            lane + vertex * ((lane > 0) & (lane < WINDOW - 1)),
            best,
            total.logsumexp(1) - best,
        ]
        results.append(torch.stack(columns, 1).double().cpu().numpy())
    return np.concatenate(results)

"""Taking glitches and loud sources out of a band, so that they neither hide a faint source nor pose as one."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from cw_dnn.geometry.antenna import angles, pattern_basis
from cw_dnn.geometry.motion import SKY
from cw_dnn.geometry.timeline import Timeline
from cw_dnn.kernels.blocks import add_tones

_GLITCH_POWER = 17.0  # Gaussian noise reaches this, in some atom, in one band of a hundred
_BLANKED_POWER = 4.0  # averaged over three bins
_SOURCE_ENERGY = 300.0  # shared among the atoms, this much more is allowed for a source too faint to show in most


def without_glitches(samples: NDArray, spectra: NDArray, timeline: Timeline) -> NDArray:
    """Blank what is loud in a few atoms only. Return `samples` itself if nothing is.

    A source is there all the time, so the level rises with the power that a quarter of the atoms reach.
    """
    weight = timeline.atom_weight
    loudest = np.abs(spectra).max(2) ** 2 / (weight + np.float32(1e-20))
    if loudest.max() <= _GLITCH_POWER:
        return samples
    usual = np.array(
        [np.quantile(row[used], 0.75) if used.any() else 0 for row, used in zip(loudest, weight > 0, strict=True)]
    )
    level = _GLITCH_POWER + 8 * np.maximum(usual - math.log(timeline.atom_samples) - 2.2, 0)
    struck = loudest > (level[:, None] + _SOURCE_ENERGY * weight / weight.sum()) * np.maximum(
        1, weight / np.maximum(np.quantile(weight, 0.75, axis=1, keepdims=True), weight.max() / 4)
    )
    if not struck.any():
        return samples
    atoms = samples.reshape(*weight.shape, -1).copy()
    bins = np.fft.fft(atoms[struck])
    power = uniform_filter1d(np.abs(bins) ** 2 / weight[struck, None], 3, mode="wrap")
    atoms[struck] = np.fft.ifft(bins * (power < _BLANKED_POWER))
    return atoms.reshape(samples.shape) * (timeline.sampling.sample_weight > 0)


def _envelopes(timeline: Timeline, template: NDArray) -> NDArray[np.float32]:
    """Return (6, detector, sample): the two antenna patterns, alone and shaped as a window shapes each SFT."""
    sampling = timeline.sampling
    at_atoms = np.einsum("pc,dca->pda", pattern_basis(*angles(template[SKY])), timeline.atom_tensor)
    centres_s = timeline.centres_s(timeline.atoms)
    patterns = np.array([[np.interp(sampling.time_s, centres_s, row) for row in rows] for rows in at_atoms], np.float32)
    turn = 2 * np.pi * (np.arange(sampling.bins, dtype=np.float32)[None] + 0.5) / sampling.bins
    return np.concatenate([patterns * sampling.spread(np.cos(harmonic * turn)) for harmonic in range(3)])


def without_source(samples: NDArray, timeline: Timeline, template: NDArray) -> NDArray:
    """Subtract the best-fitting source with this template, and then any power that is still left along its track."""
    shape = len(samples), timeline.atoms, -1
    at = template @ timeline.atom_bin
    in_band = (at >= 0) & (at <= timeline.atom_fft)
    carrier = np.zeros_like(samples).reshape(shape)
    add_tones(
        carrier, np.ones(carrier.shape, np.float32), in_band.astype(np.complex64), timeline.atom_legendre @ template
    )
    weight = timeline.sampling.sample_weight.reshape(shape) * in_band[..., None]
    still = samples.reshape(shape) * carrier.conj()

    envelopes = _envelopes(timeline, template).reshape(6, -1).astype(float)
    normal = envelopes * weight.ravel() @ envelopes.T
    amplitudes = np.linalg.lstsq(normal, envelopes @ still.ravel(), rcond=1e-6)[0]
    model = weight * (amplitudes @ envelopes).reshape(shape)

    total = weight.sum(2)
    left = (still - model).sum(2) / (total + 1e-20)
    count = np.maximum((total > 0).sum(1, keepdims=True), 1)
    power = (np.abs(left) ** 2 * total).sum(1, keepdims=True) / count
    model += weight * (left * (power > 1 + 4 / np.sqrt(count)))[..., None]
    return samples - (model * carrier).reshape(samples.shape).astype(np.complex64)

"""What a network is told of each training signal, beyond that it is there: its place, and the shape of its track.

A yes or a no teaches at most one bit a window, and leaves the network to find the tracks for itself.
"""

import numpy as np
import torch
from jaxtyping import Complex, Float
from scipy.cluster.vq import kmeans, vq
from torch import Tensor

_STRETCH_S, _LEAST_STRETCHES = 2e4, 16  # between the points of a track
_SIGNALS_PER_CLASS = 20  # that the classes are made from
_BATCH_BINS = 2**22


def tracks_of(spectra: Complex[Tensor, "signal detector bin"], stretches: int) -> Float[Tensor, "signal point"]:
    """Return the mean bin of each signal in each detector and stretch, from its turn of phase between samples."""
    size = -(-2 * spectra.shape[2] // stretches) * stretches
    series = torch.fft.ifft(spectra, size).roll(size // 2, 2)
    turn = (series.roll(-1, 2) * series.conj()).unflatten(2, (stretches, -1)).sum(3)
    return ((turn * -1j).angle() / (2 * torch.pi) + 0.25).flatten(1) * size


class Teacher:
    """Sorts the signals into at most `classes` shapes of track, by k-means."""

    def __init__(self, spectra: Tensor, span_s: float, classes: int, step_bins: int) -> None:
        stretches, batch = max(_LEAST_STRETCHES, round(span_s / _STRETCH_S)), _BATCH_BINS // spectra.shape[2] + 1
        tracks = torch.cat([tracks_of(part, stretches) for part in spectra.split(batch)])
        self.middle, self.step_bins = tracks.mean(1), step_bins
        self.shape = tracks - self.middle[:, None]
        sample = self.shape[:: max(1, len(tracks) // (_SIGNALS_PER_CLASS * classes))].cpu().numpy()
        centres = kmeans(sample, sample[:: -(-len(sample) // classes)], thresh=0.01)[0]
        self.spread = max(float(np.mean(vq(sample, centres)[1] ** 2)), 1.0)
        self.centres = torch.from_numpy(centres).to(spectra.device)

    def loss(self, odds: Float[Tensor, "batch position track"], chosen: Tensor, shifts: Tensor) -> Tensor:
        """Return the cross-entropy of the network's odds with the truth, which is shared between its neighbours."""
        position = (self.middle[chosen] + shifts)[:, None] / self.step_bins
        place = (-4 * (torch.arange(odds.shape[1], device=odds.device) - position) ** 2).softmax(1)
        kind = (-(torch.cdist(self.shape[chosen], self.centres) ** 2) / self.spread).softmax(1)
        at_truth = torch.einsum("bp,bpt,bt->b", place, odds[..., : len(self.centres)], kind)
        return (odds.logsumexp((1, 2)) - at_truth).mean()

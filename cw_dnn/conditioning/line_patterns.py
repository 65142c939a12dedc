"""Fitting and subtracting instrumental lines, in the detector's frame.

A line leaves the same pattern over the bins of every SFT, whatever its amplitude and phase in each, and whatever the
window. So lines are the directions of excess variance among the SFTs: one for a steady line or a comb's tooth, even
outside the band, and a few for one that wanders. Over months, a source moves through too many bins to make one.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh
from scipy.linalg.blas import cherk

from cw_dnn.conditioning.whiten import Whitened, power_of, whiten
from cw_dnn.data.series import Spectra

_LEFT = 0.1  # the variance left in a line's direction, so that a source loud enough to be taken for one is still found
_FEWEST_SFTS = 30
_MOST_BINS = 800  # that are fitted together, since the cost goes as their cube
_RAISED = 1.0  # in the log of the noise


class LinePatterns(NamedTuple):
    white: Whitened  # again, without them
    removed: NDArray[np.float64] | None  # (detector, bin): the energy taken out, or None if there are no lines


def _fitted_lines(bins: NDArray[np.complex64]) -> NDArray[np.complex64] | None:
    """Return the part of one detector's whitened SFTs that is to be subtracted."""
    rank = min(bins.shape)
    ratio = math.sqrt(min(bins.shape) / max(bins.shape))
    variance, patterns = (part[..., -rank:] for part in eigh(cherk(1.0, bins.T), lower=False, driver="evd"))
    # The variances of noise end sharply (Marchenko and Pastur). Two quantiles locate that end, under any window.
    lower, upper = np.quantile(variance[variance <= 3 * np.quantile(variance, 0.75)], [0.75, 0.9])
    limit = 1.03 * upper + 1.5 * (upper - lower)
    if not (loud := variance > limit).any():
        return None
    excess = variance[loud] / limit * (1 + ratio) ** 2
    kept = np.sqrt(np.maximum(1 / excess, _LEFT) / excess)
    return bins @ (patterns[:, loud].conj() * (1 - kept)).astype(np.complex64) @ patterns[:, loud].T


def _all_lines(white: Whitened) -> NDArray[np.complex64] | None:
    bins, lines = white.spectra.bins, None
    edges = np.linspace(0, white.width, math.ceil(white.width / _MOST_BINS) + 1).astype(int).tolist()
    for rows in map(white.rows, range(len(white.log_shape))):
        for part in map(slice, edges[:-1], edges[1:]) if len(rows) > _FEWEST_SFTS else ():
            if (fitted := _fitted_lines(bins[rows, part])) is not None:
                lines = np.zeros_like(bins) if lines is None else lines
                lines[rows, part] = fitted
    return lines


def without_line_patterns(white: Whitened) -> LinePatterns:
    removed = None
    for _ in range(2):  # where a line had raised the noise, whitening again raises what is left of it
        if (lines := _all_lines(white)) is None:
            break
        energy = np.array([power_of(lines[own]).sum(0, dtype=float) for own in white.timestamps.by_detector])
        removed = energy if removed is None else removed + energy
        again = whiten(Spectra(white.spectra.bins - lines, white.spectra.first_bin), white.timestamps)
        white = again.after(white)
        if np.ptp(again.log_shape) < _RAISED:
            break
    return LinePatterns(white, removed)

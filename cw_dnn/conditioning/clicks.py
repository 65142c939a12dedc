"""Subtracting short glitches from SFTs. Within a narrow band, each is an impulse."""

import numpy as np
from numpy.typing import NDArray
from scipy.fft import ifft

_SUSPECT, _LOUD = 18.0, 25.0  # power over the SFT's mean, and over the noise at that time in the SFT
_MOST_CLICKS, _TERMS, _PADDING = 4, 3, 8
_LEAKING, _EDGE = 0.1, 8  # the share of SFTs with an impulse at their ends, and the samples there that are then spared


def _power(bins: NDArray[np.complex64], padding: int) -> NDArray[np.float32]:
    """Return the power over time in each SFT."""
    series = ifft(bins, padding * bins.shape[1], norm="forward")
    return (series.real**2 + series.imag**2) / bins.shape[1]


def subtract_clicks(bins: NDArray[np.complex64]) -> bool:
    """Work in place on SFTs of unit mean power, and say whether there were any.

    A click is compared with its neighbours in time, because a window makes the middle of an SFT louder.
    """
    count, changed = bins.shape[1], False
    power = _power(bins, 1)
    # The leakage of a strong line or source is an impulse too, at the ends of SFT after SFT.
    leaks = np.mean(power[:, [0, 1, -1]].max(1) > _SUSPECT) > _LEAKING
    rows = np.flatnonzero(power.max(1) > _SUSPECT)
    for _ in range(_MOST_CLICKS if len(rows) else 0):
        power = _power(bins[rows], _PADDING)
        edge = _EDGE * _PADDING * leaks
        at = edge + power[:, edge : power.shape[1] - edge].argmax(1)
        around = (at[:, None] + _PADDING * np.arange(-(count // 8), count // 8 + 1)) % power.shape[1]
        loud = power[np.arange(len(at)), at] > _LOUD * np.median(np.take_along_axis(power, around, 1), 1) / np.log(2)
        if not loud.any():
            break
        rows, changed = rows[loud], True
        delay = np.exp(-2j * np.pi * np.outer(at[loud] / power.shape[1], np.arange(count)))
        smooth = np.linalg.qr(np.vander(np.linspace(-1, 1, count), _TERMS))[0]
        bins[rows] -= (bins[rows] * delay.conj()) @ smooth @ smooth.T * delay
    return changed

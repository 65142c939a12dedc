"""Reading SFTs off at even steps of the barycentre's time."""

import math

import numpy as np
from numpy.typing import NDArray

from cw_dnn.compute.jit import compiled, inlined

TAPS, _FRACTIONS = 6, 256
LEAD = TAPS // 2 - 1  # taps before the sample that precedes the wanted time


def interpolation_taps() -> NDArray[np.float32]:
    """Return (fraction, tap): the least-squares interpolator of a series that fills half of its band."""
    taps, wanted = np.arange(TAPS) - LEAD, (np.arange(_FRACTIONS) + 0.5) / _FRACTIONS
    between, to_wanted = np.sinc((taps[:, None] - taps) / 2), np.sinc((taps[:, None] - wanted) / 2)
    return np.linalg.solve(between, to_wanted).T.astype(np.float32, order="C")


@inlined
def _turn(cycles: float) -> tuple[np.float32, np.float32]:
    """Return cos and sin of 2 pi `cycles` to 1e-5, by Taylor series of half the angle, which vectorise."""
    x = np.float32(math.pi * (cycles - np.floor(cycles + 0.5)))
    square, one = x * x, np.float32(1)
    sin = one - square * np.float32(1 / 42) * (one - square * np.float32(1 / 72))
    sin = x * (one - square * np.float32(1 / 6) * (one - square * np.float32(1 / 20) * sin))
    cos = one - square * np.float32(1 / 56) * (one - square * np.float32(1 / 90))
    cos = one - square * np.float32(1 / 12) * (one - square * np.float32(1 / 30) * cos)
    cos = one - square * np.float32(0.5) * cos
    return cos * cos - sin * sin, np.float32(2) * sin * cos


@compiled
def resample(
    pieces: NDArray,
    start_s: NDArray,
    step_s: float,
    taps: NDArray,
    detector_s: NDArray,
    cycles: NDArray,
    window: NDArray,
    out: NDArray,
) -> None:
    """Fill the start of each row of `out` with a segment, times the window and a phase.

    `pieces` is (sft, sample): each SFT's series, continued periodically for the taps. `detector_s` and `cycles` are
    given at the segments' edges and middles, and follow a parabola between.
    """
    size, inside = len(window), pieces.shape[1] - TAPS
    cos, sin, time_s = np.empty(size, np.float32), np.empty(size, np.float32), np.empty(size)
    sft = max(np.searchsorted(start_s, detector_s[0]) - 1, 0)
    for segment in range(len(out)):
        t0, t1, t2 = detector_s[2 * segment : 2 * segment + 3]
        c0, c1, c2 = cycles[2 * segment : 2 * segment + 3]
        t_slope, t_bend, c_slope, c_bend = (t2 - t0) / 2, (t2 + t0) / 2 - t1, (c2 - c0) / 2, (c2 + c0) / 2 - c1
        for m in range(size):
            x = m * (2 / size) - 1
            time_s[m] = t1 + x * (t_slope + x * t_bend)
            real, imag = _turn(c1 + x * (c_slope + x * c_bend))
            cos[m], sin[m] = real * window[m], imag * window[m]
        for m in range(size):
            while sft + 1 < len(start_s) and start_s[sft + 1] <= time_s[m]:
                sft += 1
            at = (time_s[m] - start_s[sft]) / step_s
            real = imag = np.float32(0)
            if 0 <= at < inside:
                fine = np.uint64(at * _FRACTIONS)
                first, fraction = fine // np.uint64(_FRACTIONS), fine % np.uint64(_FRACTIONS)
                for tap in range(np.uint64(TAPS)):
                    value, factor = pieces[np.uint64(sft), first + tap], taps[fraction, tap]
                    real, imag = real + factor * value.real, imag + factor * value.imag
            out[segment, m] = complex(real * cos[m] - imag * sin[m], real * sin[m] + imag * cos[m])

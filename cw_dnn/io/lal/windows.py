"""LAL's windows: their names, their shapes, and what they do to an SFT's bins."""

import math
from functools import cache

import lal
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve1d

from cw_dnn.data.errors import InputError
from cw_dnn.data.window import WITH_PARAMETER, Window
from cw_dnn.io.lal.calls import LALError, capture

MIXED_BINS = 16  # a window mixes bins no further apart than this, to a part in a thousand
_TUKEY_STEPS = 5000  # an SFT's header holds a Tukey window's parameter as a whole number of these


def window_shape(window: Window, count: int) -> NDArray[np.float64]:
    """Return the window in the middles of `count` equal parts of an SFT. Like LAL's SFTs, it has unit mean square."""
    shape = np.array(lal.CreateNamedREAL8Window(window.name, window.parameter, 2 * count + 1).data.data[1::2])
    return shape / np.sqrt(np.mean(shape**2))


@cache
def named_window(name: str, parameter: float = 0.0) -> Window:
    shape = window_shape(Window(name, parameter), 4096)
    return Window(name, parameter, float(shape.mean()), shape.tobytes())


def parse_window(text: str) -> Window:
    """Read one of LAL's names for a window, with any parameter after a colon."""
    name, colon, number = "".join(text.lower().split()).partition(":")
    try:
        parameter = float(number) if colon else 0.0
        if name == "tukey":
            parameter = round(parameter * _TUKEY_STEPS) / _TUKEY_STEPS
        window = capture(named_window, name, parameter)[0]
        if bool(colon) == (name in WITH_PARAMETER) and math.isfinite(window.gain):
            return window
    except (LALError, ValueError, OverflowError):
        pass
    raise InputError(
        f"`sft_window` is '{text}'. Give rectangular, hann, or tukey and its parameter from 0 to 1, as in tukey:0.001."
    )


@cache
def same_shape(first: Window, second: Window) -> bool:
    """Whether two windows differ at most in name, as `tukey:1` and `hann` do."""
    return np.allclose(window_shape(first, _TUKEY_STEPS * 2), window_shape(second, _TUKEY_STEPS * 2))


def windowed(bins: NDArray[np.complex64], window: Window) -> NDArray[np.complex64]:
    """Turn rectangular SFTs into windowed ones. The outer `MIXED_BINS` bins on each side come out wrong."""
    if window.name == "rectangular":
        return bins
    shifts = np.arange(-MIXED_BINS, MIXED_BINS + 1)
    shape = window_shape(window, 2**15)
    kernel = np.fft.fft(shape, norm="forward")[shifts] * np.exp(-1j * np.pi * shifts / len(shape))
    return convolve1d(bins, kernel.real, mode="constant")

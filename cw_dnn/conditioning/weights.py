"""How much each SFT counts: the inverse of its noise power, times the share of a signal that its window keeps."""

import math

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.observation import Timestamps

ALIKE = 0.006  # a loss of signal power that is not worth new weights; the noise estimate's own scatter gives 0.002
_FAINTEST = 40.0  # the log of the widest ratio of two weights, which float32 holds even when squared
# Within these differences in the weights, false-alarm rates differ by under 20% (1e5 and 1e6 s, 100 Hz).
_ALIKE_DETECTORS, _ALIKE_DURATION = 0.5, 0.15
_WEAK, _STRETCHES = 1 / 16, 4  # how finely weights are told apart for calibration: in size, and in time


def exact_weights(log_noise: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return weights of which the typical one is 1. NaN gives zero."""
    weight = np.nan_to_num(np.exp(-np.minimum(log_noise - np.nanmin(log_noise), _FAINTEST)))
    return weight * weight.sum() / (weight @ weight)


def rounded_weights(log_noise: NDArray[np.float64], detector_index: NDArray, bins: int) -> NDArray[np.float64]:
    """Turn noise levels, each estimated from `bins` bins, into weights. NaN gives zero.

    The weights are rounded, more coarsely than the estimates scatter. That costs under 1% of the
    signal power, and lets data sets with steady noise share one calibration.
    """
    step = math.log(2) / (2 if bins > 900 else 1)
    usable = np.isfinite(log_noise)
    detectors = np.unique(detector_index[usable])
    typical = np.zeros(detector_index.max() + 1)
    typical[detectors] = [np.median(log_noise[usable & (detector_index == index)]) for index in detectors]
    steps = np.round((log_noise - typical[detector_index]) / step) * step
    steps += np.round((typical - typical[detectors].min())[detector_index] / (step / 2)) * (step / 2)
    return np.where(usable, np.exp(-np.clip(steps, -_FAINTEST / 2, _FAINTEST)), 0.0)


def weight_mismatch(weight: NDArray, other: NDArray) -> float:
    """Return the share of a signal's power that is lost if whitened SFTs get one set of weights for the other."""
    return float(1 - np.sqrt(weight * other).sum() ** 2 / (weight.sum() * other.sum()))


def are_alike(weight: NDArray, other: NDArray) -> bool:
    return np.array_equal(weight > 0, other > 0) and weight_mismatch(weight, other) < ALIKE


def _resolution(weight: NDArray, timestamps: Timestamps) -> tuple[float, float]:
    """Return what sets the number of independent templates: the effective number of detectors, and the duration."""
    share = weight / weight.sum()
    time_s = timestamps.offset_s - share @ timestamps.offset_s
    by_detector = np.bincount(timestamps.detector_index, share)
    return float(1 / (by_detector @ by_detector)), math.sqrt(share @ time_s**2 + timestamps.timebase_s**2 / 12)


def calibration_weights(weight: NDArray, usual: NDArray, timestamps: Timestamps) -> NDArray[np.float64]:
    """Return weights that give the same distribution of scores in noise as `weight`, and that many bands share.

    That distribution hardly depends on the weights, so these are the `usual` ones unless a detector or a long
    stretch of time has been lost or gained. Then each of those counts either fully or weakly.
    """
    (detectors, duration_s), (usual_detectors, usual_s) = (_resolution(each, timestamps) for each in (weight, usual))
    same_duration = abs(math.log(duration_s / usual_s)) < _ALIKE_DURATION
    if same_duration and abs(detectors - usual_detectors) < _ALIKE_DETECTORS:
        return usual
    stretches = 1 if same_duration else _STRETCHES
    part = timestamps.detector_index * stretches + (timestamps.offset_s / timestamps.span_s * stretches).astype(int)
    count = np.maximum(np.bincount(part), 1)
    level, usual_level = np.bincount(part, weight) / count, np.bincount(part, usual) / count
    pattern = np.divide(usual, usual_level[part], out=np.ones(len(usual)), where=usual_level[part] > 0)
    return pattern * np.where(level > math.sqrt(_WEAK) * level.max(), 1.0, _WEAK)[part]

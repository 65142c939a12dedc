"""What is reported of each fit, apart from its verdict. All of it is in units of 2F."""

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.data import EngineData
from cw_dnn.data.records import columns_of
from cw_dnn.engine.errors import covariance_of, stated_errors, unconstrained
from cw_dnn.engine.fit import Fits, Fitter
from cw_dnn.engine.likelihood import f_statistic, inverse_gram
from cw_dnn.signal.phase import IsolatedStar
from cw_dnn.signal.projection import times

SEGMENTS = 32, 16, 8, 4, 2, 1  # into which the span is cut, for the growth with coherence
STEPS = 6  # of the growth with time. Half of the span is one of them


def parameters(model: IsolatedStar, fits: Fits) -> dict[str, NDArray]:
    doppler = model.doppler(fits.coordinates)
    errors = stated_errors(model, doppler, covariance_of(model, doppler, fits.curvature))
    named = {f"{name}_error": each for name, each in zip(model.parameters, errors.T, strict=True)}
    return columns_of(doppler) | named | unconstrained(model.region, doppler, named)


def _parts(sums: NDArray, count: int) -> NDArray:
    """Join (fit, time, 7) into at most `count` stretches."""
    return np.add.reduceat(sums, np.unique(np.arange(count) * sums.shape[1] // count), 1)


def growth(fitter: Fitter, fits: Fits) -> dict[str, NDArray]:
    """Return 2F in parts of the data, and what a source with the fitted amplitudes gives there on average."""
    sums = fits.sums.reshape(len(fits.power), fitter.shape[0], fitter.times, -1, 7).sum(3, dtype=float)
    by_time, total = sums.sum(1), sums.sum((1, 2))
    a, b = times(total[:, 0:4:2] + 1j * total[:, 1:4:2], inverse_gram(total[:, 4:])).T
    weights = np.column_stack([abs(a) ** 2, abs(b) ** 2, 2 * (a.conj() * b).real])
    excess = np.maximum(2 * fits.power - 4, 0)[:, None]

    def expected(parts: NDArray) -> NDArray:
        return 4 + excess * times(weights, parts[..., 4:].mT) / np.maximum(fits.power, 1e-30)[:, None]

    steps, by_detector = _parts(by_time, STEPS), sums.sum(2)
    so_far, halves = steps.cumsum(1), _parts(steps, 2)
    segments = [_parts(by_time, count) for count in SEGMENTS]
    filled = np.column_stack([(each[..., 4] > 0).sum(1) for each in segments]).clip(1)
    columns = {
        "segments": filled,
        "by_coherence": 2 * np.column_stack([f_statistic(each).sum(1) for each in segments]) / filled,
        "by_coherence_expected": 4 + excess / filled,
    }
    for name, parts in {"by_time": so_far, "by_detector": by_detector, "by_half": halves}.items():
        columns |= {name: 2 * f_statistic(parts), f"{name}_expected": expected(parts)}
    return {name: values.astype(np.float32) for name, values in columns.items()}


class Surroundings:
    """The instrumental features near a track, which is given by its SFT bin at even times."""

    def __init__(self, data: EngineData, tones: NDArray, known_hz: NDArray) -> None:
        """`tones` is (detector, bin): the energy of the strongest steady tone."""
        self._timebase_s, self._first_bin = data.setup.timestamps.timebase_s, data.raw.first_bin
        self._tones, self._lines = tones.max(0), sorted(data.removed_lines(), key=lambda line: line[2])
        self._known = np.sort(known_hz * self._timebase_s + [-1, 1], 0)

    def __call__(self, track: NDArray) -> dict[str, NDArray]:
        low, high = (np.rint(ends).astype(int) - self._first_bin for ends in (track.min(1) - 1, track.max(1) + 1))
        bins, count = np.arange(len(self._tones)), len(track)
        crossed = (bins >= low[:, None]) & (bins <= high[:, None])
        lines, freq_hz, detector = np.zeros(count, np.int16), np.full(count, np.nan), np.full(count, -1, np.int16)
        for own, place, _ in self._lines:
            near = crossed[:, place].any(1)
            lines += near
            freq_hz[near], detector[near] = (
                (self._first_bin + (place.start + place.stop - 1) / 2) / self._timebase_s,
                own,
            )
        on_known = np.searchsorted(self._known[:, 0], track, "right") > np.searchsorted(self._known[:, 1], track)
        return {
            "doppler_off2F": 2 * (crossed * self._tones).max(1).astype(np.float32),
            "lines": lines,
            "line_freq": freq_hz,
            "line_detector": detector,
            "known_line": on_known.mean(1, dtype=np.float32),
        }

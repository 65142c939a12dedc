"""Noise as a detector has it: coloured, drifting, with bursts, lines and combs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.series import Spectra
from cw_dnn.io.lists import read_asd
from cw_dnn.signal.disturbances import bursts
from cw_dnn.signal.noise import complex_noise, drifting_level
from cw_dnn.signal.tones import Tones, line_tones

_CURVE_STEP_HZ = 1 / 16


class Line(NamedTuple):
    detector: str
    freq_hz: float
    amplitude: float  # in sqrt(Sn) / sqrt(1 s), like h0 at a depth of its inverse
    wander_hz: float = 0.0


def find_asd(name: str, freq_hz: NDArray) -> NDArray[np.float64]:
    """Return the ASD at rising frequencies. The name is a number, a file, or one of pycbc's analytic curves."""
    try:
        table = np.array([[0, float(name)], [math.inf, float(name)]])
    except ValueError:
        table = read_asd(Path(name), "`asd`") if Path(name).exists() or "." in name else _curve(name, freq_hz[-1])
    asd = np.interp(freq_hz, table[:, 0], table[:, 1], left=np.nan, right=np.nan)
    if not ((asd > 1e-30) & (asd < 1e-5)).all():
        raise InputError(
            f"`asd`: {name} does not give a positive strain ASD at all of {freq_hz[0]:g} to {freq_hz[-1]:g} Hz. "
            "Change it, or narrow `freq`."
        )
    return asd


def _curve(name: str, top_hz: float) -> NDArray:
    import pycbc.psd

    known = {each.lower(): each for each in pycbc.psd.get_lalsim_psd_list()}
    if name.lower() not in known:
        raise InputError(
            f"`asd`: '{name}' is neither a number, a file nor a curve. Those are: {', '.join(sorted(known.values()))}."
        )
    psd = pycbc.psd.from_string(known[name.lower()], math.ceil(top_hz / _CURVE_STEP_HZ) + 3, _CURVE_STEP_HZ, 1.0)
    return np.column_stack([psd.sample_frequencies, np.sqrt(psd.numpy())])


@dataclass(frozen=True)
class Noise:
    asd: Sequence[str] = ("1e-23",)  # one for all detectors, or one each
    drift: float = 0.0  # the scatter in the log of its amplitude
    bursts_per_hour: float = 0.0
    burst_snr: float = 1000.0
    lines: Sequence[Line] = ()

    def sfts(self, timestamps: Timestamps, bins: range, seed: int, detector: int) -> Iterator[tuple[int, Spectra]]:
        """Yield one detector's rectangular SFTs, each with its row. Other seeds and detectors share no noise."""
        timebase_s, name = timestamps.timebase_s, timestamps.detectors[detector]
        rng = np.random.default_rng([0x5EED, seed, *name.encode()])
        scale = find_asd(self.asd[detector % len(self.asd)], np.array(bins) / timebase_s) * math.sqrt(timebase_s / 2)
        level = drifting_level(rng, timestamps, self.drift)
        scale = scale.astype(np.float32)
        lines = []
        for line in (line for line in self.lines if line.detector == name):
            reach = 64 + 10 * line.amplitude * math.sqrt(timebase_s) + 5 * line.wander_hz * timebase_s  # of its leakage
            ends = (round(line.freq_hz * timebase_s + side * reach) for side in (-1, 1))
            near = range(*(min(max(end, bins.start), bins.stop) for end in ends))
            lines.append((near, line_tones(rng, timestamps, detector, *line[1:])))
        for row in np.flatnonzero(timestamps.detector_index == detector):
            white = Spectra(complex_noise(rng, (1, len(bins))) * np.float32(level[row]), bins.start)
            white.bins[0] += bursts(rng, bins, timebase_s, self.bursts_per_hour, self.burst_snr)
            for near, tones in lines:
                white.cut(near).bins[:] += Tones(*(values[row : row + 1] for values in tones)).in_sfts(near, timebase_s)
            white.bins[0] *= scale
            yield int(row), white

    def spectra(self, timestamps: Timestamps, bins: range, seed: int) -> Spectra:
        detectors = range(len(timestamps.detectors))
        rows = [sft.bins for detector in detectors for _, sft in self.sfts(timestamps, bins, seed, detector)]
        return Spectra(np.concatenate(rows), bins.start)

"""LALSuite's signals, on the search's model or bent away from it as real sources may be."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.observation import Timestamps
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.io.lal.fakedata import add_sources
from cw_dnn.signal.disturbances import log_uniform

# Each of these is uniform in its log.
_PHASE_RAD = (1.0, 30.0)  # by which the source leaves the model over half of the span
_ON = (0.08, 0.6)  # the share of the span that a transient lasts

Make = Callable[[Sources], NDArray[np.complex64]]


def signal(timestamps: Timestamps, bins: range, source: Sources) -> NDArray[np.complex64]:
    spectra = Spectra(np.zeros((len(timestamps), len(bins)), np.complex64), bins.start)
    add_sources(spectra, timestamps, source)
    return spectra.bins


def _time(timestamps: Timestamps) -> NDArray[np.float64]:
    """Return (sft, 1), from -1 to 1 over the span."""
    return (2 * timestamps.offset_s[:, None] + timestamps.timebase_s) / timestamps.span_s - 1


def _steeper(rng: np.random.Generator, timestamps: Timestamps, source: Sources, make: Make) -> NDArray:
    beyond_hz_s = log_uniform(rng, _PHASE_RAD) / (np.pi * (timestamps.span_s / 2) ** 2)
    return make(replace(source, f1dot_hz_s=source.f1dot_hz_s - beyond_hz_s))


def _second_spin_down(rng: np.random.Generator, timestamps: Timestamps, source: Sources, make: Make) -> NDArray:
    return make(source) * np.exp(1j * log_uniform(rng, _PHASE_RAD) * _time(timestamps) ** 3)


def _spin_glitch(rng: np.random.Generator, timestamps: Timestamps, source: Sources, make: Make) -> NDArray:
    step_hz = log_uniform(rng, _PHASE_RAD) / (np.pi * timestamps.span_s)
    after = make(replace(source, freq_hz=source.freq_hz + step_hz))
    return np.where(_time(timestamps) < rng.uniform(-0.6, 0.6), make(source), after)


def _spin_wandering(rng: np.random.Generator, timestamps: Timestamps, source: Sources, make: Make) -> NDArray:
    nodes = np.linspace(-1, 1, 200)
    walk = np.cumsum(np.cumsum(rng.standard_normal(200)))
    walk -= np.polyval(np.polyfit(nodes, walk, 1), nodes)
    walk *= log_uniform(rng, _PHASE_RAD) / np.ptp(walk)
    return make(source) * np.exp(1j * np.interp(_time(timestamps), nodes, walk))


def _transient(rng: np.random.Generator, timestamps: Timestamps, source: Sources, make: Make) -> NDArray:
    share = log_uniform(rng, _ON)
    return make(source) * (np.abs(_time(timestamps) - rng.uniform(share - 1, 1 - share)) < share) / share


DEPARTURES: dict[str, Callable[[np.random.Generator, Timestamps, Sources, Make], NDArray]] = {
    "a steeper spin-down": _steeper,
    "f2dot": _second_spin_down,
    "a spin glitch": _spin_glitch,
    "spin wandering": _spin_wandering,
    "a transient": _transient,
}

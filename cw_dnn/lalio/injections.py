"""A user's own sources, which LAL reads and simulates whole: binary orbits, transients and higher spin-downs too."""

import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import lal
import lalpulsar

from cw_dnn.core.errors import InputError
from cw_dnn.core.observation import Timestamps
from cw_dnn.core.series import Spectra
from cw_dnn.core.window import Window
from cw_dnn.lalio.calls import LALError, capture
from cw_dnn.lalio.fakedata import simulate_pulsars

MOST_SOURCES = 100_000
_LEAKAGE_BINS = 40  # beyond them lies a quarter of a percent of a tone's power


def absolute(items: Sequence[str]) -> list[str]:
    """Return `--injections` values in a form that means the same in any folder."""
    return [item.strip() if item.strip().startswith("{") else str(Path(item).expanduser().absolute()) for item in items]


class Injections:
    """Each item is a `.cff` file, a glob of them, or `{Alpha=...;...}`, as for `--injectionSources`.

    `kept` signals are held in memory, or with None all.
    """

    def __init__(
        self,
        items: Sequence[str],
        timestamps: Timestamps,
        window: Window,
        ref_time_gps: float | None,
        kept: int | None = 16,
    ) -> None:
        self.timestamps, self.window = timestamps, window
        default = None if ref_time_gps is None else lal.LIGOTimeGPS(ref_time_gps)
        try:
            self._all = capture(lalpulsar.PulsarParamsFromUserInput, lal.CreateStringVector(*items), default)[0]
        except LALError as error:
            raise InputError(
                f"--injections: LAL cannot read {', '.join(items)} ({error}). "
                "Give a .cff file, or '{Alpha=1;Delta=0.5;Freq=100;refTime=1238166018;h0=1e-24;cosi=0.3}'."
            ) from error
        if not 0 < self._all.length <= MOST_SOURCES:
            raise InputError(f"--injections holds {self._all.length} sources. Give from 1 to {MOST_SOURCES}.")
        self.bins = [self._bins(index) for index in range(self._all.length)]
        self._simulated = lru_cache(kept)(self._simulate)

    @property
    def parameters(self) -> str:
        """Every number that the signals depend on."""
        rows = []
        for each in self._all.data:
            rows += [getattr(each.Amp, name) for name in ("aPlus", "aCross", "psi", "phi0")]
            rows += [getattr(each.Doppler, name) for name in ("Alpha", "Delta", "asini", "period", "ecc", "argp")]
            rows += [*each.Doppler.fkdot, each.Doppler.refTime.ns(), each.Doppler.tp.ns()]
            rows += [each.Transient.type, each.Transient.t0, each.Transient.tau]
        return " ".join(map(str, rows))

    def _bins(self, index: int) -> range:
        pulsar, timestamps = self._all.data[index], self.timestamps
        point, spins = pulsar.Doppler, lalpulsar.PulsarSpinRange()
        if not pulsar.Amp.aPlus:
            raise InputError(f"--injections: the source at {point.fkdot[0]:g} Hz has no amplitude. Give h0 and cosi.")
        spins.refTime, spins.fkdot = point.refTime, point.fkdot
        ends = (lal.LIGOTimeGPS(timestamps.first_gps + time_s) for time_s in (0, timestamps.span_s))
        try:
            low, high = capture(lalpulsar.CWSignalCoveringBand, *ends, spins, point.asini, point.period, point.ecc)[0]
        except LALError as error:
            raise InputError(f"--injections: LAL refuses the source at {point.fkdot[0]:g} Hz ({error}).") from error
        low, high = low * timestamps.timebase_s - _LEAKAGE_BINS, high * timestamps.timebase_s + _LEAKAGE_BINS
        return range(max(math.floor(low), 1), math.ceil(high))

    def require_within(self, bins: range) -> None:
        if not any(own.start < bins.stop and bins.start < own.stop for own in self.bins):
            low, high = (edge / self.timestamps.timebase_s for edge in (bins.start, bins.stop))
            raise InputError(f"--injections: no source lies within the SFTs' {low:g} to {high:g} Hz. Check Freq.")

    def _simulate(self, index: int) -> Spectra:
        one = lalpulsar.CreatePulsarParamsVector(1)
        one.data[0] = self._all.data[index]
        try:
            return simulate_pulsars(self.timestamps, self.bins[index], one, 0.0, 0, self.window)
        except LALError as error:
            raise InputError(f"--injections: LAL cannot simulate source {index + 1} ({error}). Check it.") from error

    def add_to(self, spectra: Spectra, rows: slice = slice(None)) -> None:
        """`rows` says which SFTs the spectra are."""
        here = range(spectra.first_bin, spectra.first_bin + spectra.bins.shape[1])
        for index, own in enumerate(self.bins):
            if own.start < here.stop and here.start < own.stop:
                spectra.cut(own).bins[:] += self._simulated(index).cut(here).bins[rows]

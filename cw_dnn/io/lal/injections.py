"""A user's own sources, which LAL reads and simulates whole: binary orbits, transients and higher spin-downs too."""

import math
from collections.abc import Sequence
from functools import lru_cache

import lalpulsar

from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra
from cw_dnn.data.window import Windows
from cw_dnn.io.lal.calls import LALError
from cw_dnn.io.lal.fakedata import covering_band, simulate_pulsars
from cw_dnn.io.lal.source_files import read_sources

MOST_SOURCES = 100_000
_LEAKAGE_BINS = 40  # beyond them lies a quarter of a percent of a tone's power


class Injections:
    """The sources in some `source_items`, as signals in SFTs of the given times and windows.

    `kept` signals are held in memory, or with None all.
    """

    def __init__(
        self,
        items: Sequence[str],
        timestamps: Timestamps,
        windows: Windows,
        ref_time_gps: float | None,
        kept: int | None = 16,
    ) -> None:
        self.timestamps, self.windows = timestamps, windows
        self._vectors = [read_sources(item, ref_time_gps) for item in items]  # they own the sources' memory
        self._pulsars = [pulsar for vector in self._vectors for pulsar in vector.data]
        if len(self._pulsars) > MOST_SOURCES:
            raise InputError(f"`injections` holds {len(self._pulsars)} sources. Give from 1 to {MOST_SOURCES}.")
        bands = (covering_band(pulsar, timestamps) for pulsar in self._pulsars)
        self._bands = {index: band for index, band in enumerate(bands) if band}
        self._bins = {
            index: self._with_leakage(band) for index, band in self._bands.items() if self._pulsars[index].Amp.aPlus
        }
        self._simulated = lru_cache(kept)(self._simulate)

    @property
    def parameters(self) -> str:
        """Every number that the signals depend on."""
        rows = []
        for each in self._pulsars:
            rows += [getattr(each.Amp, name) for name in ("aPlus", "aCross", "psi", "phi0")]
            rows += [getattr(each.Doppler, name) for name in ("Alpha", "Delta", "asini", "period", "ecc", "argp")]
            rows += [*each.Doppler.fkdot, each.Doppler.refTime.ns(), each.Doppler.tp.ns()]
            rows += [each.Transient.type, each.Transient.t0, each.Transient.tau]
        return " ".join(map(str, rows))

    def _with_leakage(self, band: Band) -> range:
        low, high = (edge * self.timestamps.timebase_s for edge in band)
        return range(max(math.floor(low) - _LEAKAGE_BINS, 1), math.ceil(high) + _LEAKAGE_BINS)

    def require_within(self, runs: list[range]) -> None:
        """Refuse a source that does not stay within one run of bins, as `lalpulsar_Makefakedata_v5` does."""
        held = [Band(run.start / self.timestamps.timebase_s, run.stop / self.timestamps.timebase_s) for run in runs]
        outside = {
            index: band
            for index, band in self._bands.items()
            if not any(low <= band.low_hz and band.high_hz <= high for low, high in held)
        }
        for index, (low, high) in outside.items():
            have = " and ".join(f"{band.low_hz:.4f} to {band.high_hz:.4f} Hz" for band in held)
            more = f" So do {len(outside) - 1} more." if len(outside) > 1 else ""
            raise InputError(
                f"`injections`: source {index + 1}, at {self._pulsars[index].Doppler.fkdot[0]:.10g} Hz, needs "
                f"{math.floor(1e4 * low) / 1e4:.4f} to {math.ceil(1e4 * high) / 1e4:.4f} Hz with its Doppler shift and "
                f"spin-down, and so leaves the SFTs' {have}.{more} Check Freq, f1dot and refTime, leave it out, or use "
                "SFTs that cover the band needed."
            )

    def _simulate(self, index: int) -> Spectra:
        one = lalpulsar.CreatePulsarParamsVector(1)
        one.data[0] = self._pulsars[index]
        try:
            return simulate_pulsars(self.timestamps, self._bins[index], one, 0.0, 0, self.windows)
        except LALError as error:
            raise InputError(f"`injections`: LAL cannot simulate source {index + 1} ({error}). Check it.") from error

    def reach(self, bins: range) -> bool:
        """Whether any source has frequencies within some bins."""
        low, high = (edge / self.timestamps.timebase_s for edge in (bins.start, bins.stop))
        return any(band.low_hz < high and low < band.high_hz for band in self._bands.values())

    def add_to(self, spectra: Spectra, rows: slice = slice(None)) -> None:
        """`rows` says which SFTs the spectra are."""
        here = range(spectra.first_bin, spectra.first_bin + spectra.bins.shape[1])
        for index, own in self._bins.items():
            if own.start < here.stop and here.start < own.stop:
                spectra.cut(own).bins[:] += self._simulated(index).cut(here).bins[rows]

"""Following up the toplists of real semi-coherent Weave searches of small patches: sources, noise and lines."""

import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from astropy.table import Row, Table
from numpy.typing import NDArray
from scipy.special import ndtri
from tqdm import trange

from cw_dnn.band.setup import Setup
from cw_dnn.benchmark.bench import Bench
from cw_dnn.benchmark.cases import SQRT_SN
from cw_dnn.benchmark.figures import CONFIDENCE, proportion
from cw_dnn.benchmark.noise import WANDER_HZ, NoiseStudy
from cw_dnn.data.records import DOPPLER, Doppler, doppler_of
from cw_dnn.data.region import BAND_HZ, Band, Region
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.followup.result import FollowUpResult
from cw_dnn.followup.run import follow_up
from cw_dnn.io.lal.fakedata import add_sources, write_sfts
from cw_dnn.io.lal.fstat import measure
from cw_dnn.io.lal.timed import SegmentedWeave
from cw_dnn.search.data import setup_for
from cw_dnn.signal.amplitudes import AMPLITUDES
from cw_dnn.signal.antenna import pattern_basis
from cw_dnn.signal.disturbances import log_uniform
from cw_dnn.signal.metric import SegmentMetric

SEGMENT_S, _MISMATCHES = 86400, (0.5, 0.3)  # Weave's: semi-coherent, then coherent
PER_BAND, _ROWS = 10, 1000  # sources in a band, and the length of its toplist
_SIGMAS = 3.0, 20.0  # by which a source stands above noise in Weave's sum, on average; even in the log
_PATCH_RAD_HZ, _PATCH_HZ_S = 1.0, 1e-11  # the side of a patch, times the frequency; and its range of spin-down
_MARGIN_HZ = 0.2  # for the templates with which Weave pads a patch
_OWN_MISMATCH, _WHOLE = 1.5, 0.95  # from a source to a row that is its own; and the share of its 2F to be reached
_LINE_AMPLITUDE, _LINE_ROWS, _LINE_SIGMAS = (0.05, 1.0), 200, 7.0  # the last is what noise gives no template
_ECLIPTIC_POLE = 1.5 * math.pi, 1.1617
_SAME_HZ = 5e-5  # at the detectors
_PERIODS = {"alpha": 2 * math.pi, "psi": math.pi / 2, "phi0": math.pi}


class Searched(NamedTuple):
    sft_files: list[Path]
    toplist: Path


@dataclass(frozen=True, eq=False)
class FollowUpStudy:
    bench: Bench
    noise: NoiseStudy

    @cached_property
    def setup(self) -> Setup:
        return setup_for(self.noise.timestamps)

    @cached_property
    def weave(self) -> SegmentedWeave:
        return SegmentedWeave(self.noise.timestamps, SEGMENT_S, _MISMATCHES)

    @cached_property
    def whitening(self) -> NDArray[np.float64]:
        """That of Weave's segments."""
        model, segment = self.setup.model, (self.noise.timestamps.offset_s // SEGMENT_S).astype(int)
        basis = model.basis(self.setup.within_sfts)[0]
        return SegmentMetric(basis, np.ones(len(basis)), np.tile(segment, 3)).whitening(self.noise.freq_hz)

    def patch(self, rng: np.random.Generator, around: tuple[float, float] | None = None) -> Region:
        alpha, delta, f1dot = map(float, Region(delta_rad=(-1.5, 1.5)).place(rng.random(3)))
        (alpha, delta), side = around or (alpha, delta), _PATCH_RAD_HZ / self.noise.freq_hz
        return Region((alpha, alpha + side / math.cos(delta)), (delta, delta + side), (f1dot - _PATCH_HZ_S, f1dot))

    def spectra(self, band: Band, seed: int) -> Spectra:
        return self.noise.spectra(
            self.setup.sweep.reach(band).widened(_MARGIN_HZ), 10**6 * round(self.noise.freq_hz) + seed
        )

    @contextmanager
    def searched(self, spectra: Spectra, band: Band, patch: Region, rows: int) -> Iterator[Searched]:
        with tempfile.TemporaryDirectory(prefix="cwdnn-benchmark-") as folder:
            files, output = write_sfts(self.noise.timestamps, spectra, Path(folder)), Path(folder, "weave.fits")
            self.weave.search(files, output, freq=tuple(band), **patch.ranges(), toplist_limit=rows)
            yield Searched(files, output)

    def followed(self, files: list[Path], candidates: Path | Table, **options: Any) -> FollowUpResult:
        usual: dict[str, Any] = {
            "threads": self.bench.threads,
            "effort": self.bench.choices.options.effort,
            "posteriors": 0,
        }
        return follow_up(files, candidates, **(usual | options))

    @cached_property
    def scatter(self) -> float:
        """Of the sum of 2F over Weave's segments, in noise."""
        return math.sqrt(8 * len(np.unique(self.noise.timestamps.offset_s // SEGMENT_S)))

    def with_sources(self, seed: int) -> tuple[Spectra, Region, Sources]:
        """A band's sources are equally loud, since the loudest would otherwise fill the toplist."""
        rng, band = np.random.default_rng([0xBE7C, 15, round(self.noise.freq_hz), 1, seed]), self.noise.band
        spectra, patch = self.spectra(band, seed), self.patch(rng)
        sources = Sources.draw(rng, PER_BAND, band, patch, 1.0, self.setup.ref_time_gps)
        response = np.einsum("sp,spc->sc", sources.mixture, pattern_basis(sources.alpha_rad, sources.delta_rad))
        unit = self.noise.timebase_s * (np.abs(response @ self.setup.sft_tensor.T) ** 2).sum(1)
        sigmas = _SIGMAS[0] * (_SIGMAS[1] / _SIGMAS[0]) ** (0.618 * seed % 1)
        sources = replace(sources, h0=SQRT_SN * np.sqrt(sigmas * self.scatter / unit))
        sources = replace(
            sources, freq_hz=band.low_hz + band.width_hz * (np.arange(PER_BAND) + rng.random(PER_BAND)) / PER_BAND
        )
        add_sources(spectra, self.noise.timestamps, sources)
        return spectra, patch, sources

    def own_rows(self, toplist: Path, sources: Sources) -> NDArray[np.int64]:
        """Return the loudest row of each source, or -1 if it does not reach the toplist."""
        model, rows = self.setup.model, doppler_of(Table.read(toplist, "mean2F_toplist", unit_parse_strict="silent"))
        apart = (model.coordinates(sources.doppler)[:, None] - model.coordinates(rows)) @ self.whitening
        is_own = (apart**2).sum(2) < _OWN_MISMATCH
        return np.where(is_own.any(1), is_own.argmax(1), -1)

    def two_f(self, spectra: Spectra, sources: Doppler) -> NDArray[np.float64]:
        reach = self.setup.sweep.reach(self.noise.band).widened(2e-3)
        return measure(self.noise.timestamps, spectra, reach, sources, self.setup.ref_time_gps)["mean2F"]

    def sources(self, count: int) -> dict[str, Any]:
        """Half of the bands get posterior samples, which then give their errors."""
        hits: dict[str, list[bool]] = defaultdict(list)
        for seed in trange(math.ceil(count / PER_BAND), unit="band", disable=not self.bench.progress):
            spectra, patch, sources = self.with_sources(seed)
            with self.searched(spectra, self.noise.band, patch, _ROWS) as searched:
                result, own = (
                    self.followed(*searched, posteriors=2 * PER_BAND * (seed % 2)),
                    self.own_rows(searched.toplist, sources),
                )
            hits["reached"] += (own >= 0).tolist()
            for index, two_f in zip(
                np.flatnonzero(own >= 0), self.two_f(spectra, sources.doppler)[own >= 0], strict=True
            ):
                row = result.candidates[own[index]]
                hits["recovered"].append(row["verdict"] == "signal" and row["mean2F"] >= _WHOLE * two_f)
                for name, is_held in (
                    _held(row, result.samples(row["group"]), sources.take([index]))
                    if row["verdict"] == "signal"
                    else ()
                ):
                    hits[name].append(is_held)
            signals = result.groups[result.groups["verdict"] == "signal"]
            model = self.setup.model
            apart_hz = np.abs(model.mean_hz(doppler_of(signals))[:, None] - model.mean_hz(sources.doppler))
            hits["spurious"].append(len(signals) > (apart_hz < _SAME_HZ).any(0).sum())
            hits["unclear"].append("unclear" in result.verdicts)
        return {
            "snr2": [self.scatter * each for each in _SIGMAS],
            **{name: proportion(np.array(each)) for name, each in hits.items()},
        }

    def in_noise(self, bands: int, rows: int) -> dict[str, Any]:
        """One search of many bands gives the rows."""
        band = Band(self.noise.freq_hz, self.noise.freq_hz + bands * BAND_HZ)
        patch = self.patch(np.random.default_rng([0xBE7C, 15, round(self.noise.freq_hz), 2]))
        with self.searched(self.spectra(band, 10**5), band, patch, rows) as searched:
            started = time.process_time()
            result = self.followed(*searched, freq=self.noise.band)
            cpu_s = time.process_time() - started
        candidates, least = result.candidates, np.ones(bands)
        home = ((np.array(candidates["given_freq"]) - band.low_hz) // BAND_HZ).astype(int).clip(0, bands - 1)
        np.minimum.at(least, home, np.array(candidates["pvalue"]))
        return {
            "rows": len(candidates),
            "groups": len(result.groups),
            "cpu_s": cpu_s,
            "rates": {str(rate): proportion(least <= rate) for rate in (0.5, 0.1, 0.01)},
            "noise": proportion(result.verdicts == "noise"),
        }

    def lines(self, count: int) -> dict[str, Any]:
        """Half of the lines wander, and half of the patches are at the ecliptic's pole, where lines gather."""
        hits: dict[str, list[bool]] = defaultdict(list)
        band = self.noise.band
        for seed in trange(count, unit="band", disable=not self.bench.progress):
            rng, spectra = (
                np.random.default_rng([0xBE7C, 15, round(self.noise.freq_hz), 3, seed]),
                self.spectra(band, 10**4 + seed),
            )
            sizes = log_uniform(rng, _LINE_AMPLITUDE), log_uniform(rng, WANDER_HZ) * (seed % 2)
            self.noise.add_line(spectra, rng, rng.uniform(*band.widened(-0.01)), *sizes)
            with self.searched(
                spectra, band, self.patch(rng, _ECLIPTIC_POLE if seed // 2 % 2 else None), _LINE_ROWS
            ) as searched:
                result = self.followed(*searched)
            is_raised = np.array(result.candidates["given_mean2F"]) > 4 + _LINE_SIGMAS * 8 / self.scatter
            hits["reached"].append(is_raised[0])
            hits["signal"].append("signal" in result.verdicts)
            hits["line"] += [result.verdicts[0] == "line"] * int(is_raised[0])
            hits["rows"] += (result.verdicts[is_raised] == "line").tolist()
        return {name: proportion(np.array(each)) for name, each in hits.items() if each}


def _held(row: Row, samples: Table, source: Sources) -> Iterator[tuple[str, bool]]:
    """Yield whether each stated interval holds the truth: those from the errors, and those from the samples."""
    truth = dict(
        zip(
            (*DOPPLER, *AMPLITUDES),
            [*source.doppler[0], source.h0[0], source.cos_iota[0], source.psi_rad[0], source.phi0_rad[0]],
            strict=True,
        )
    )

    def from_truth(name: str, values: Any) -> Any:
        """Angles are unwrapped around their own mean."""
        offsets, period = np.atleast_1d(np.array(values, float)) - truth[name], _PERIODS.get(name)
        if not period:
            return offsets
        middle = np.angle(np.exp(2j * np.pi * offsets / period).mean()) * period / (2 * np.pi)
        return (offsets - middle + period / 2) % period - period / 2 + middle

    for name in truth:
        if np.isfinite(row[f"{name}_error"]) and name != "phi0":  # whose error is mostly for the stated sky
            yield (
                f"{name} by error",
                abs(from_truth(name, row[name])[0]) <= ndtri(0.5 + CONFIDENCE / 2) * row[f"{name}_error"],
            )
        if len(samples):
            yield f"{name} by samples", abs((from_truth(name, samples[name]) < 0).mean() - 0.5) <= CONFIDENCE / 2

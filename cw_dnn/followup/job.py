"""A follow-up as tasks that any thread or worker can run, in any order."""

import logging
import threading
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.data import mostly_usable
from cw_dnn.band.setup import Setup
from cw_dnn.band.statistic import Options
from cw_dnn.compute.thinning import grouped
from cw_dnn.compute.threads import find_device
from cw_dnn.conditioning.whiten import whiten
from cw_dnn.data.errors import InputError
from cw_dnn.data.first_search import FirstSearch
from cw_dnn.data.observation import ANY_SPAN_S
from cw_dnn.data.records import columns_of, doppler_of, records
from cw_dnn.data.region import BAND_HZ, Band, Region
from cw_dnn.data.series import Spectra
from cw_dnn.data.targets import Range
from cw_dnn.followup.judging import Judged, judged
from cw_dnn.followup.ladders import GROUP_RADIUS, SHORTEST_S, Ladders
from cw_dnn.followup.reasons import Reason, codes_of
from cw_dnn.followup.regions import in_middle, picked_from, refined_in
from cw_dnn.followup.samples import samples_of
from cw_dnn.followup.settling import Asked, Settling
from cw_dnn.io.cache import digest_of
from cw_dnn.io.checkpoint import Arrays
from cw_dnn.io.lal.injections import Injections
from cw_dnn.io.lal.sfts import SFTFiles
from cw_dnn.registry import DEFAULT, load_networks
from cw_dnn.search.choices import Choices
from cw_dnn.search.data import SearchData
from cw_dnn.search.job import NUMERICAL
from cw_dnn.search.measure import measurements, unmeasured
from cw_dnn.search.runner import Task
from cw_dnn.search.target import model_for, model_like
from cw_dnn.search.tracks import track_table

_MOST_MEASURED = 200  # groups in a band that get LALSuite's 2F and amplitudes
_FREED_GAIN = 1.005, 30.0  # the factor, and the amount more, by which freeing what was fixed must raise 2F
_LOG = logging.getLogger(__name__)


class Request(msgspec.Struct, frozen=True):
    """What is asked, apart from the rows, as plain values that can be sent to a worker. Paths are absolute."""

    sft_files: list[str]
    first: FirstSearch
    rows: str  # their digest
    time_range: Range | None
    sft_window: str | None
    false_alarm: float
    effort: float
    model: list[str]
    known_lines: list[Range]
    injections: list[str]
    device: str


class Job:
    """A task is the `rows` of one band, or the `samples` of its best groups. Threads may share one.

    It is given its `sources`, in the middle of the data, the `hull` of its frequency block's, and its `band`.
    """

    is_heavy = True

    def __init__(self, request: Request, validate: bool = True) -> None:
        self.request, self._lock = request, threading.Lock()
        self.choices = Choices(
            load_networks(request.model, [DEFAULT]), Options(device=find_device(request.device), effort=request.effort)
        )
        self.files = SFTFiles.index(
            list(map(Path, request.sft_files)), request.time_range, validate, request.sft_window
        )
        self.timestamps = timestamps = self.files.timestamps
        timestamps.require_supported(DEFAULT, ANY_SPAN_S)
        self.model = model_for(timestamps, Region(), timestamps.middle_gps)
        self.ref_time_gps = request.first.ref_time_gps or timestamps.middle_gps
        self.injections = None
        if request.injections:
            self.injections = Injections(request.injections, timestamps, self.files.windows, self.ref_time_gps)
            self.injections.require_within(self.files.covered)
        self._asked = Asked(request.false_alarm, np.reshape(request.known_lines, (-1, 2)), self.ref_time_gps)
        self._ladders = lru_cache(2)(self._built)

    @cached_property
    def first(self) -> FirstSearch:
        """Without its setup file, Weave's segments are at least as long as the SFTs that each has."""
        first, timestamps = self.request.first, self.timestamps
        if first.coherence_s or not (first.segments and first.sfts):
            return first
        held_s = first.sfts * timestamps.timebase_s / len(first.detectors) / first.segments
        return msgspec.structs.replace(first, coherence_s=held_s * min(first.sfts / len(timestamps), 1))

    @cached_property
    def identity(self) -> dict[str, str]:
        """All that the tasks' results depend on."""
        request = self.request
        return {
            "candidates": digest_of(request.rows, msgspec.json.encode(request.first).decode()),
            **{name: str(getattr(request, name)) for name in ("false_alarm", "effort", "sft_window")},
            "known_lines": digest_of(self._asked.known_lines_hz),
            "injections": digest_of(self.injections.parameters) if self.injections else "None",
            "SFTs": self.files.digest,
            "weights": digest_of(*(network.digest for network in self.choices.weights([DEFAULT]))),
        }

    def _built(self, block: Band, region: Region, picked: Region) -> Ladders:
        setup = Setup(model_like(self.model, region), self.files.windows)
        return Ladders(setup, self.choices, block, self.first, picked, self.request.effort)

    def _regions(self, given: Arrays) -> list[tuple[Region, Region]]:
        """Return the region to refine in and the one picked from: with what was fixed kept so, and then freed."""
        hull = {name: (float(ends[0]), float(ends[1])) for name, ends in columns_of(given["hull"]).items()}
        sizes = min(self.first.coherence_s or SHORTEST_S, self.timestamps.span_s), self.timestamps.span_s
        return [(refined_in(self.first, hull, *sizes, freed), picked_from(self.first, hull)) for freed in (False, True)]

    def _opened(self, given: Arrays, regions: tuple[Region, Region]) -> tuple[Ladders, SearchData, Band, Spectra]:
        band = Band(*given["band"].tolist())
        with self._lock:
            ladders = self._ladders(Band(*(band.mid_block.low_hz + np.array([0, BAND_HZ])).tolist()), *regions)
        ladders.scan.statistic.needs(band)  # which refuses a band that would not fit in memory
        data = SearchData(self.files, range(*given["run"].tolist()), self.injections)
        return ladders, data, band, next(data.read([ladders.scan.bins(band)]))

    def _stated(self, ladders: Ladders) -> Setup:
        return replace(ladders.setup, model=replace(ladders.setup.model, ref_time_gps=self.ref_time_gps))

    def _measured(self, settled: Judged, ladders: Ladders, data: SearchData) -> dict[str, NDArray]:
        """Add LALSuite's columns to the groups that may be sources, and give them its 2F."""
        groups, values = settled.groups, unmeasured(len(settled.groups), self.timestamps)
        chosen = np.unique(settled.group[np.isin(settled.reason, codes_of("signal", "unclear"))])
        if len(chosen := chosen[np.argsort(-groups["mean2F"][chosen])[:_MOST_MEASURED]]):
            band = Band(groups["freq"][chosen].min(), groups["freq"][chosen].max())
            candidates = records(**columns_of(doppler_of(groups[chosen])), freq_min=np.full(len(chosen), band.low_hz))
            values[chosen] = measurements(candidates, data, self._stated(ladders), [band])
        own = {
            f"mean2F_{name}": each
            for name, each in zip(self.timestamps.detectors, groups["by_detector"].T, strict=True)
        }
        for name, each in (own | {"mean2F": groups["mean2F"]}).items():
            values[name] = np.where(np.isnan(values[name]), each, values[name])
        return columns_of(groups, "accepted") | columns_of(values)

    def _pass(self, given: Arrays, sources: NDArray, regions: tuple[Region, Region], freed: bool) -> Arrays:
        ladders, data, band, raw = self._opened(given, regions)
        if not mostly_usable(np.asarray(np.isfinite(raw.bins).all(1) & raw.bins.any(1))):
            return {"reason": np.full(len(sources), Reason.BAD_SFTS.code)}
        coordinates = ladders.setup.model.coordinates(sources)
        kept, seed = grouped(coordinates @ ladders.whitening, sources["loudness"], GROUP_RADIUS)
        settled = judged(Settling(ladders, raw, band, coordinates[kept], sources["rivals"][kept], self._asked))
        by_row = {name: getattr(settled, name)[seed] for name in ("group", "reason", "expected")}
        return {
            "groups": records(**self._measured(settled, ladders, data), freed=np.full(len(settled.groups), freed)),
            **by_row,
        }

    def _is_held_back(self, groups: NDArray, region: Region) -> bool:
        """Say whether any fit's spin-down is at an end of its range, although the data constrain it."""
        f1dot = in_middle(doppler_of(groups), self.timestamps.middle_gps - self.ref_time_gps)["f1dot"]
        inset = np.abs(f1dot[:, None] - region.f1dot_hz_s).min(1)
        return self.first.is_fixed("f1dot") or bool(
            ((inset < groups["f1dot_error"]) & ~groups["f1dot_unconstrained"]).any()
        )

    def _rows(self, given: Arrays) -> Arrays:
        """A loud row that is no source within what the first search fixed may be a part of one outside it."""
        (held, freed), sources = self._regions(given), given["sources"]
        done = self._pass(given, sources, held, False)
        loud = np.flatnonzero(np.isin(done["reason"], codes_of("signal", "unclear")) & ("groups" in done))
        if (
            not len(loud)
            or held == freed
            or not (held[0].is_sky_point or self._is_held_back(done["groups"][done["group"][loud]], held[0]))
        ):
            return done
        again = self._pass(given, sources[loud], freed, True)
        before, after = done["groups"]["mean2F"][done["group"][loud]], again["groups"]["mean2F"][again["group"]]
        is_better = np.isin(again["reason"], codes_of("signal")) & (after > _FREED_GAIN[0] * before + _FREED_GAIN[1])
        done["group"][loud[is_better]] = again["group"][is_better] + len(done["groups"])
        done["reason"][loud[is_better]] = Reason.SIDELOBE.code
        return done | {"groups": np.concatenate([done["groups"], again["groups"]])}

    def _samples(self, given: Arrays) -> Arrays:
        """The `sources` are groups here, with their parameters at the reference time."""
        groups, parts = given["sources"], []
        for freed in np.unique(groups["freed"]).tolist():
            ladders, data, band, raw = self._opened(given, self._regions(given)[freed])
            stated, own = self._stated(ladders), groups[groups["freed"] == freed]
            samples = samples_of(ladders.scan.condition(raw, whiten(raw, self.timestamps), band), stated.model, own)
            parts.append((samples, records(group=own["group"], **columns_of(track_table(own, DEFAULT, data, stated)))))
        return dict(zip(("samples", "tracks"), map(np.concatenate, zip(*parts, strict=True)), strict=True))

    def run(self, task: Task, given: Arrays, pool: Executor, progress: bool = False) -> Arrays:
        try:
            return self._rows(given) if task.kind == "rows" else self._samples(given)
        except InputError:
            raise
        except NUMERICAL:  # one band's data must not cost the others their results
            _LOG.exception("The follow-up at %.10g Hz failed. Please report this error.", given["band"][0])
            return {"reason": np.full(len(given["sources"]), Reason.FAILED.code)}

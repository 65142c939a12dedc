"""From the options of `cwdnn_Benchmark` to its studies, and from their records to tables and plots."""

import argparse
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from cw_dnn.band.statistic import Options
from cw_dnn.benchmark import (
    commands,
    followup_cost,
    followup_tables,
    tables,
    target_tables,
    whole_run,
    whole_run_tables,
)
from cw_dnn.benchmark.bench import Bench
from cw_dnn.benchmark.cases import CASES, MOST_NOISE_BANDS, POPULATION, Case, Trial, find_cases
from cw_dnn.benchmark.checks import check_parameters, check_shortcut
from cw_dnn.benchmark.figures import FALSE_ALARM
from cw_dnn.benchmark.files import Files
from cw_dnn.benchmark.followup import FollowUpStudy
from cw_dnn.benchmark.hostile import measure_hostile
from cw_dnn.benchmark.limits import check_limits
from cw_dnn.benchmark.markdown import render
from cw_dnn.benchmark.noise import NoiseStudy
from cw_dnn.benchmark.plots import plot_benchmark
from cw_dnn.benchmark.profile import profile_stages
from cw_dnn.benchmark.records import add_record, read_records
from cw_dnn.benchmark.rivals import measure_rival
from cw_dnn.benchmark.sensitivity import case_trials, summarise
from cw_dnn.benchmark.targets import ALL_SKY, TARGETS
from cw_dnn.benchmark.trials import WEAVE, known_names, resolve, trials_of
from cw_dnn.benchmark.weave import weave_cost, whole_run_weave_cost
from cw_dnn.benchmark.whole_run_case import FOUND_AT, LINE_DEPTH, WholeRun
from cw_dnn.compute.cluster import check_cluster, open_cluster, tls_security
from cw_dnn.compute.threads import find_device, thread_count, thread_pool
from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import ANY_SPAN_S, DAYS_S, parse_detectors, require_timebase
from cw_dnn.data.region import Band, Region, split_bands
from cw_dnn.io.atomic import atomic_write
from cw_dnn.io.lal.weave_cost import weave_cpu_s
from cw_dnn.io.lists import read_asd
from cw_dnn.io.segments import read_segments
from cw_dnn.io.weights import find_weights
from cw_dnn.papers.dreissigacker2019 import report as report2019
from cw_dnn.papers.dreissigacker2019 import studies as studies2019
from cw_dnn.papers.yamamoto2022 import patch
from cw_dnn.papers.yamamoto2022 import report as report2022
from cw_dnn.papers.yamamoto2022 import studies as studies2022
from cw_dnn.papers.yamamoto2022.populations import VECTOR_HZ
from cw_dnn.papers.yamamoto2022.skygrid import PAPER_SPAN_S
from cw_dnn.registry import DEFAULT, load_networks, spelled, statistics
from cw_dnn.search.choices import Choices

TABLES = [*tables.TABLES, *report2019.TABLES, *whole_run_tables.TABLES, *target_tables.TABLES]
TABLES += [*followup_tables.TABLES, *report2022.TABLES]
_ON_WORKERS = ("cases", "glitches", "bursts")
_WITH_MODEL = (*_ON_WORKERS, "hostile", "upper-limits", "shortcut", "parameters", "profile")
_LINE_DEPTH = 20.0  # over 1e6 s
_WEAVE_POINT = Region((1.0, 1.0), (0.3, 0.3))

Named = Iterator[tuple[str, str, dict[str, Any]]]  # each record, after its section and its name


@dataclass(frozen=True, eq=False)
class _Asked:
    """Each method runs a family of studies."""

    options: argparse.Namespace
    bench: Bench

    def count(self, name: str, default: int, quick: int, least: int = 1) -> int:
        value = getattr(self.options, name)
        most = MOST_NOISE_BANDS if name == "noise_bands" else POPULATION
        if value is None:
            return quick if self.options.quick else default
        if not least <= value <= most:
            raise InputError(f"`{name}` is {value}. Give a number from {least} to {most}.")
        return value

    @property
    def cases(self) -> list[Case]:
        return find_cases(self.options.cases or ("1e5s-20Hz" if self.options.quick else "all"))

    def noise(self, span_s: float, freq_hz: float, *taken: str) -> NoiseStudy:
        """Of a window and a spectrum, the study has only those that it has `taken`."""
        options, detectors = self.options, parse_detectors(self.options.detectors)
        if (options.sft_window != "rectangular" and "window" not in taken) or (options.asd and "asd" not in taken):
            raise InputError(
                f"--study={options.study} makes white, rectangular SFTs. Leave out --sft-window and --asd."
            )
        if len(options.segment_list) not in (0, len(detectors)):
            raise InputError(f"--segment-list must be given once for each of {','.join(detectors)}, in that order.")
        require_timebase(options.sft_timebase)
        segments = tuple(read_segments(path, "--segment-list") for path in options.segment_list)
        return NoiseStudy(span_s, freq_hz, detectors, segments, options.sft_timebase, options.sft_window, options.asd)

    def sensitivity(self, study: str) -> Named:
        options, bench = self.options, self.bench
        names = resolve(options.statistics or ("cascade,tracknet,resnet,mean2F" if study == "cases" else DEFAULT))
        load_networks(options.model, names)
        sizes = (
            self.count("injections", 500, 40),
            self.count("ladder", 100, 5, 0),
            self.count("noise_bands", 1000, 30, 0),
        )
        for plain in self.cases:
            case = replace(
                plain.seen_by(parse_detectors(options.detectors)), glitchy=study == "glitches", bursts=study == "bursts"
            )
            trials = trials_of(bench, case, names, options.weave_limit, options.cascade_limit)
            outcomes = trials.outcomes(bench, case_trials(case, *sizes))
            for each in trials.statistics:
                name = f"{case.name} {each.name}"
                record = summarise(bench, case, each, outcomes[each.name])
                if options.effort != 1 and each.name.startswith(DEFAULT):
                    yield "effort", f"{name} {options.effort:g}", record | {"effort": options.effort}
                else:
                    yield "cases", name, record
            if case.name in CASES and case.name not in read_records(bench.folder).get("weave", {}):
                yield "weave", case.name, weave_cost(case)

    def _of_statistic(self, study: str, case: Case, name: str) -> dict[str, Any]:
        options, bench, span_s = self.options, self.bench, float(case.span)
        if study == "speed":
            return commands.measure_speed(case, name, self.count("noise_bands", 200, 20))
        if study == "upper-limits":
            return check_limits(
                bench, case.seen_by(parse_detectors(options.detectors)), name, self.count("injections", 1000, 10)
            )
        if study == "false-alarms":
            noise = self.noise(span_s, case.freq_hz, "window", "asd")
            return Files(bench, noise, Region(), name).false_alarms(self.count("noise_bands", 1000, 100)) | {
                "data": noise.name
            }
        if not (statistics()[name].fits_sources or (study, name) == ("lines", WEAVE)):
            raise InputError(f"--study={study} needs a statistic that fits sources, such as {DEFAULT}.")
        if study == "hostile":
            measured = [read_asd(Path(path), "--asd") for path in options.asd.split(",")] if options.asd else []
            noise = replace(self.noise(span_s, case.freq_hz, "asd"), asd=None)
            return measure_hostile(
                bench, noise, name, measured, self.count("injections", 200, 14), self.count("noise_bands", 700, 21)
            )
        noise = self.noise(span_s, case.freq_hz)
        is_dear = name == WEAVE and weave_cpu_s(noise.timestamps, Region(), case.band) > options.weave_limit
        files = Files(bench, noise, _WEAVE_POINT if is_dear else Region(), name)
        depth = _LINE_DEPTH * math.sqrt(span_s / 1e6)
        return files.lines(self.count("noise_bands", 400, 8), self.count("injections", 200, 4), depth, FALSE_ALARM) | {
            "data": noise.name
        }

    def by_statistic(self, study: str) -> Named:
        names = spelled(self.options.statistics or DEFAULT, (name for name in statistics() if name in known_names()))
        for case, name in product(self.cases, names):
            record = self._of_statistic(study, case, name)
            yield study, f"{record.get('data') or record['case']} {name}", record

    def by_case(self, study: str) -> Named:
        bench, sources = self.bench, self.count("injections", 200, 20)
        runs: dict[str, Callable[[Case], dict[str, Any]]] = {
            "shortcut": lambda case: check_shortcut(bench, case, sources),
            "parameters": lambda case: check_parameters(bench, case, sources, self.options.cascade_limit),
            "profile": lambda case: profile_stages(
                bench, case, [case.data(Trial(i)) for i in range(self.count("noise_bands", 5, 2))]
            ),
            "scaling": lambda case: commands.measure_scaling(case, self.count("noise_bands", 800, 20, 10)),
        }
        return ((study, case.name, runs[study](case)) for case in self.cases)

    def frames(self, study: str) -> Named:
        for rate_hz, files in [(2048, 1)] if self.options.quick else [(4096, 4), (16384, 1)]:
            yield study, f"{rate_hz} Hz", commands.measure_conversion(rate_hz, files)

    def whole_band(self, study: str) -> Named:
        band, count = (Band(20.0, 21.0), 4) if self.options.quick else (commands.WHOLE_BAND, commands.HIDDEN)
        yield study, "1e5s", commands.search_whole_band(band, count, self.bench.threads)

    def whole_run(self, study: str) -> Named:
        options, bench, kind = self.options, self.bench, study.removeprefix("whole-run").lstrip("-")
        target = TARGETS[options.target]
        noise = self.noise(target.span_s, split_bands(options.freq)[0].low_hz)
        bench = replace(
            bench,
            choices=replace(
                bench.choices, options=replace(bench.choices.options, max_coherence_s=target.max_coherence_s)
            ),
        )
        if not noise.segments or noise.timebase_s != 1800 or not len(noise.timestamps) or noise.timestamps.is_days:
            raise InputError(
                f"--study={study} makes SFTs of 1800 s in a run's segments, which span more than {DAYS_S[1]:.0f} s. "
                "Give such a --segment-list for each of --detectors, and leave out --sft-timebase."
            )
        noise.timestamps.require_supported(DEFAULT, ANY_SPAN_S)
        case = WholeRun(noise.timestamps, noise.freq_hz, target)
        files = Files(bench, noise, target.in_part(noise.timestamps), DEFAULT)
        sources = self.count("injections", 100 if kind else 300, 5)
        bands = self.count("noise_bands", {"false-alarms": 1000, "lines": 200}.get(kind, 16), 2)
        runs: dict[str, Callable[[], dict[str, Any]]] = {
            "": lambda: whole_run.measure_depth(bench, case, sources),
            "weave": lambda: whole_run_weave_cost(case, options.quick),
            "rival": lambda: measure_rival(bench, case, sources, options.quick),
            "shortcut": lambda: whole_run.check_shortcut(bench, case, sources),
            "false-alarms": lambda: files.false_alarms(bands),
            "lines": lambda: files.lines(bands, sources, 0.6 * target.depth if target.depth else LINE_DEPTH, FOUND_AT),
            "limits": lambda: files.limits(sources),
            "profile": lambda: profile_stages(bench, case, [case.noise(case.band, 10**6)]),
            "command": lambda: commands.measure_whole_run(noise, case.setup.region, options.effort, bands),
        }
        if kind in (("rival",) if options.target == ALL_SKY else ("weave", "profile")):
            raise InputError(f"--study={study} is not for --target={options.target}. See --help.")
        name = case.name if kind not in ("", "rival") else f"{case.name}, effort {options.effort:g}"
        if options.target == ALL_SKY:
            yield study, name, {"data": case.name} | runs[kind]()
        else:
            record = {"data": case.name, "target": target.name, "effort": options.effort} | runs[kind]()
            yield study.replace("whole-run", "target"), f"{target.name}: {name}", record

    def follow_up(self, study: str) -> Named:
        """The span is that of the segments, or without any, 1e6 s."""
        options, kind = self.options, study.removeprefix("follow-up").lstrip("-")
        noise = self.noise(math.inf if options.segment_list else 1e6, split_bands(options.freq)[0].low_hz)
        noise.timestamps.require_supported(DEFAULT, ANY_SPAN_S)
        followed, bands = FollowUpStudy(self.bench, noise), self.count("noise_bands", 60, 2)
        runs: dict[str, Callable[[], dict[str, Any]]] = {
            "": lambda: followed.sources(self.count("injections", 300, 10)),
            "noise": lambda: followed.in_noise(bands, 100 if options.quick else 10_000),
            "lines": lambda: followed.lines(bands),
            "rival": lambda: followup_cost.beside_pyfstat(followed, self.count("injections", 2, 1)),
            "memory": lambda: followup_cost.many_rows(followed, 10**3 if options.quick else 10**6),
        }
        name = WholeRun(noise.timestamps, noise.freq_hz).name
        yield study, f"{name}, effort {options.effort:g}", {"data": name, "effort": options.effort} | runs[kind]()

    def paper2019(self, study: str) -> Named:
        for span in dict.fromkeys(case.span for case in self.cases):
            if study == "cost":
                yield "studies", f"cost-{span}s", studies2019.total_cost(read_records(self.bench.folder), span)
            else:
                yield (
                    "studies",
                    f"{study}-{span}s",
                    studies2019.STUDIES[study](self.bench, span, self.count("injections", 500, 40)),
                )

    def paper2022(self, study: str) -> Named:
        kind = study.removeprefix("doublefft-")
        sources = self.count("injections", 300, 10)
        if kind == "patch":
            noise = self.noise(PAPER_SPAN_S, VECTOR_HZ)
            bands = self.count("noise_bands", 200, 8)
            record = patch.patch(self.bench, noise, self.options.lines, sources, bands)
            yield study, record["data"], record
        else:
            yield "doublefft", kind, patch.cost() if kind == "cost" else studies2022.STUDIES[kind](self.bench, sources)


def run_study(options: argparse.Namespace, family: str) -> None:
    """Add each record to the folder's data file as soon as it is complete."""
    check_cluster(options.workers, options.scheduler)
    study, threads = options.study, thread_count(options.threads, options.workers or 1)
    if (options.workers or options.scheduler) and study not in _ON_WORKERS:
        raise InputError(f"--workers and --scheduler are for --study={'|'.join(_ON_WORKERS)}. Use --threads.")
    takes_model = study in _WITH_MODEL or study.removeprefix("doublefft-") in (
        studies2022.STUDIES if family == "paper2022" else ()
    )
    if not takes_model and (options.model or (options.device != "cpu" and family != "paper2019")):
        raise InputError(
            f"--study={study} runs the shipped weights, or trains its own. Leave out --model and --device."
        )
    if options.effort != 1 and study not in _WITH_MODEL and family not in ("whole_run", "follow_up"):
        raise InputError(f"--study={study} runs at the default effort. Leave out --effort.")
    models = [str(find_weights(path).absolute()) for path in options.model]
    choices = Choices(load_networks(models), Options(device=find_device(options.device), effort=options.effort))
    keys = tls_security(options.tls_ca_file, options.tls_cert, options.tls_key)
    with open_cluster(options.workers, options.scheduler, threads, keys) as cluster, thread_pool(threads) as pool:
        bench = Bench(options.output_dir, models, choices, pool, threads, cluster, not options.quiet)
        for named in getattr(_Asked(options, bench), family)(study):
            add_record(bench.folder, *named)


def write_report(folder: Path) -> str:
    """Write the tables and the plots, and return the tables."""
    records = read_records(folder)
    for plot in (plot_benchmark, report2019.plot_studies, report2022.plot_paper2022):
        plot(records, folder)
    machines = sorted({record["made_by"]["processor"] for section in records.values() for record in section.values()})
    text = (
        f"# Benchmark results\n\nWritten by `cwdnn_Benchmark` on {', '.join(machines)}. Errors are 68% intervals.\n\n"
    )
    with atomic_write(folder / "benchmark.md") as file:
        file.write((text := text + render(TABLES, records)).encode())
    return text

"""Checking what a user asks of the benchmark, and running it: the job of `cwdnn_Benchmark`."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from cw_dnn.benchmark import paper2022, patch, whole_run, whole_run_cost, whole_run_noise, wide
from cw_dnn.benchmark.cascade import check_parameters, check_shortcut
from cw_dnn.benchmark.cases import CASES, MOST_NOISE_BANDS, POPULATION, Case, find_cases
from cw_dnn.benchmark.entrants import resolve
from cw_dnn.benchmark.false_alarms import NoiseStudy, measure_false_alarms
from cw_dnn.benchmark.farm import Farm
from cw_dnn.benchmark.frames import measure_conversion
from cw_dnn.benchmark.hostile import measure_hostile
from cw_dnn.benchmark.limits import check_limits
from cw_dnn.benchmark.lines import measure_lines
from cw_dnn.benchmark.profile import profile, profile_whole_run
from cw_dnn.benchmark.records import add_record, read_records
from cw_dnn.benchmark.sensitivity import Sizes, measure_case
from cw_dnn.benchmark.speed import measure_speed
from cw_dnn.benchmark.studies import STUDIES, total_cost
from cw_dnn.benchmark.trials import Bench
from cw_dnn.benchmark.weave_cost import weave_cost
from cw_dnn.benchmark.whole_run_case import TIMEBASE_S, WholeRun
from cw_dnn.core.cluster import check_cluster, open_cluster, tls_security
from cw_dnn.core.compute import find_device, thread_count, thread_pool
from cw_dnn.core.errors import InputError
from cw_dnn.core.lists import read_asd
from cw_dnn.core.observation import SPAN_LIMITS_S, Timestamps, parse_detectors, require_timebase
from cw_dnn.core.region import Band, split_bands
from cw_dnn.core.segments import pack_sfts, read_segments
from cw_dnn.geometry.skygrid import PAPER_SPAN_S
from cw_dnn.search.choose import SHORT_STATISTICS, Choices, spelled
from cw_dnn.statistics.cascade import SCORES

_CASE_STUDIES = ("cases", "glitches", "bursts")
_CASCADE_STUDIES = {"shortcut": check_shortcut, "parameters": check_parameters, "profile": profile}
_VECTOR_STUDIES = {
    "efficiency": paper2022.efficiency,
    "confusion": paper2022.confusion,
    "lines": paper2022.lines,
    "spin-down": paper2022.spin_down,
}


@dataclass(frozen=True)
class Request:
    """The command's options. None stands for a default that depends on the others."""

    output_dir: Path
    study: str
    quick: bool
    cases: str | None
    statistics: str | None
    injections: int | None
    ladder: int | None
    noise_bands: int | None
    weave_limit: float
    cascade_limit: float
    effort: float
    model: list[Path]
    threads: int | None
    device: str
    quiet: bool
    detectors: str
    segment_list: list[Path]
    sft_timebase: float
    sft_window: str
    lines: bool
    freq: float
    asd: str | None
    workers: int | None
    scheduler: str | None
    tls_ca_file: Path | None
    tls_cert: Path | None
    tls_key: Path | None

    def count(self, name: str, default: int, quick: int, least: int, most: int) -> int:
        value = getattr(self, name)
        if value is None:
            return quick if self.quick else default
        if not least <= value <= most:
            raise InputError(f"--{name.replace('_', '-')} is {value}. Give a number from {least} to {most}.")
        return value


def _sensitivity(request: Request, bench: Bench, cases: list[Case], names: list[str], farm: Farm | None) -> None:
    injections = request.count("injections", 500, 40, 1, POPULATION)
    ladder, noise_bands = (
        request.count("ladder", 100, 5, 0, POPULATION),
        request.count("noise_bands", 1000, 30, 0, MOST_NOISE_BANDS),
    )
    sizes = Sizes(injections, ladder, noise_bands, request.weave_limit, request.cascade_limit)
    for case in (
        replace(case, glitchy=request.study == "glitches", bursts=request.study == "bursts") for case in cases
    ):
        for record in measure_case(bench, case, names, sizes, farm):
            name = f"{case.name} {record['statistic']}"
            if request.effort != 1 and record["statistic"] in SCORES:
                add_record(bench.folder, "effort", f"{name} {request.effort:g}", record | {"effort": request.effort})
            else:
                add_record(bench.folder, "cases", name, record)
        if case.name in CASES and case.name not in read_records(bench.folder).get("weave", {}):
            add_record(bench.folder, "weave", case.name, weave_cost(case))


def _noise_study(request: Request, span_s: float, freq_hz: float) -> NoiseStudy:
    detectors = parse_detectors(request.detectors)
    if len(request.segment_list) not in (0, len(detectors)):
        raise InputError(f"--segment-list must be given once for each of {','.join(detectors)}, in that order.")
    require_timebase(request.sft_timebase)
    segments = tuple(read_segments(path, "--segment-list") for path in request.segment_list)
    return NoiseStudy(span_s, freq_hz, detectors, segments, request.sft_timebase, request.sft_window, request.asd)


def _require_shipped(request: Request) -> None:
    if request.model or request.device != "cpu" or request.effort != 1:
        raise InputError(
            f"--study={request.study} runs the shipped weights on the CPU. Leave out --model, --device and --effort."
        )


def _doublefft(request: Request, study: str, threads: int) -> None:
    folder, sources = request.output_dir, request.count("injections", 300, 10, 1, POPULATION)
    if study in _VECTOR_STUDIES:
        choices = Choices(Choices.load(request.model, ["doublefft"]), find_device(request.device))
        with thread_pool(threads) as pool:
            record = _VECTOR_STUDIES[study](Bench(folder, choices, pool, threads, not request.quiet), sources)
        add_record(folder, "doublefft", study, record)
        return
    _require_shipped(request)
    if study == "cost":
        with thread_pool(1):
            add_record(folder, "doublefft", study, patch.cost())
    elif request.sft_window != "rectangular" or request.asd:
        raise InputError("--study=doublefft-patch makes white, rectangular SFTs. Leave out --sft-window and --asd.")
    else:
        noise, bands = (
            _noise_study(request, PAPER_SPAN_S, 100),
            request.count("noise_bands", 200, 8, 1, MOST_NOISE_BANDS),
        )
        record = patch.patch(noise, request.lines, sources, bands, threads, not request.quiet)
        add_record(folder, "doublefft-patch", record["data"], record)


def _whole_searches(request: Request, cases: list[Case], threads: int) -> None:
    _require_shipped(request)
    for case in cases:
        for name in spelled(request.statistics or "cascade", SHORT_STATISTICS):
            if request.study == "speed":
                record = measure_speed(case, name, request.count("noise_bands", 200, 20, 1, 2000))
            elif request.study == "lines":
                if request.sft_window != "rectangular" or request.asd or name == "resnet":
                    raise InputError(
                        "--study=lines makes white, rectangular SFTs, and needs a statistic with a sky position."
                    )
                sizes = (
                    request.count("injections", 200, 4, 1, POPULATION),
                    request.count("noise_bands", 400, 8, 1, MOST_NOISE_BANDS),
                )
                noise = _noise_study(request, float(case.span), case.freq_hz)
                record = measure_lines(case, noise, name, sizes, request.weave_limit, threads, not request.quiet)
            else:
                bands = request.count("noise_bands", 1000, 100, 1, MOST_NOISE_BANDS)
                noise = _noise_study(request, float(case.span), case.freq_hz)
                record = measure_false_alarms(noise, name, bands, threads, not request.quiet)
            add_record(request.output_dir, request.study, f"{record.get('data', case.name)} {name}", record)


def _hostile(request: Request, bench: Bench, cases: list[Case]) -> None:
    if request.sft_window != "rectangular":
        raise InputError("--study=hostile makes rectangular SFTs. Leave out --sft-window.")
    measured = [read_asd(Path(name), "--asd") for name in request.asd.split(",")] if request.asd else []
    sources = request.count("injections", 200, 14, 1, POPULATION)
    bands = request.count("noise_bands", 700, 21, 1, MOST_NOISE_BANDS)
    for case, name in product(cases, spelled(request.statistics or "cascade", ("cascade", "tracknet"))):
        noise = replace(_noise_study(request, float(case.span), case.freq_hz), asd=None)
        record = measure_hostile(bench, case, noise, name, measured, sources, bands)
        add_record(bench.folder, "hostile", f"{noise.name} {name}", record)


def _whole_run_case(request: Request) -> WholeRun:
    noise = _noise_study(request, 0, split_bands(request.freq)[0].low_hz)
    if not noise.segments or (noise.timebase_s, noise.window, noise.asd) != (TIMEBASE_S, "rectangular", None):
        raise InputError(
            f"--study={request.study} makes white, rectangular SFTs of {TIMEBASE_S:g} s in a run's segments. "
            "Give a --segment-list for each of --detectors, and leave out --sft-timebase, --sft-window and --asd."
        )
    starts = {name: pack_sfts(each, TIMEBASE_S) for name, each in zip(noise.detectors, noise.segments, strict=True)}
    timestamps = Timestamps.from_gps(starts, TIMEBASE_S)
    if len(timestamps) == 0 or timestamps.span_s <= SPAN_LIMITS_S[1] + TIMEBASE_S:
        raise InputError(f"--segment-list: a whole run spans more than {SPAN_LIMITS_S[1]:.0f} s. Give more segments.")
    timestamps.require_supported("cascade")
    return WholeRun(timestamps, noise.freq_hz)


def _whole_run(request: Request, threads: int) -> None:
    if request.model or request.device != "cpu":
        raise InputError(
            f"--study={request.study} runs the shipped weights on the CPU. Leave out --model and --device."
        )
    case, study = _whole_run_case(request), request.study.removeprefix("whole-run").lstrip("-")
    choices = Choices({}, find_device("cpu"), effort=request.effort)
    sources = request.count("injections", 100 if study else 300, 5, 1, POPULATION)
    bands = request.count("noise_bands", {"false-alarms": 1000, "lines": 200}.get(study, 16), 2, 1, MOST_NOISE_BANDS)
    with thread_pool(threads) as pool:
        bench = Bench(request.output_dir, choices, pool, threads, not request.quiet)
        record = {
            "": lambda: whole_run.measure_depth(bench, case, sources) | whole_run_cost.counted_cpu_s(case, choices),
            "weave": lambda: whole_run_cost.weave_cost(case, request.quick),
            "shortcut": lambda: whole_run.check_shortcut(bench, case, sources),
            "false-alarms": lambda: whole_run_noise.measure_false_alarms(bench, case, bands),
            "lines": lambda: whole_run_noise.measure_lines(bench, case, bands, sources),
            "limits": lambda: whole_run_noise.check_limits(bench, case, sources),
            "profile": lambda: profile_whole_run(bench, case),
            "command": lambda: whole_run_cost.measure_command(case, request.effort, bands),
        }[study]()
    add_record(request.output_dir, request.study, case.name + f", effort {request.effort:g}" * (not study), record)


def _commands(request: Request, cases: list[Case], threads: int) -> None:
    _require_shipped(request)
    folder, study = request.output_dir, request.study
    if study == "frames":
        for rate_hz, files in [(2048, 1)] if request.quick else [(4096, 4), (16384, 1)]:
            add_record(folder, study, f"{rate_hz} Hz", measure_conversion(rate_hz, files))
    elif study == "whole-band":
        band, count = (Band(20.0, 21.0), 4) if request.quick else (wide.WHOLE, wide.SOURCES)
        add_record(folder, study, "1e5s", wide.search_whole_band(band, count, threads))
    else:
        for case in cases:
            add_record(
                folder,
                study,
                case.name,
                wide.measure_scaling(case, request.count("noise_bands", 800, 20, 10, MOST_NOISE_BANDS)),
            )


def run_benchmark(request: Request) -> None:
    """Run one study, adding each record to the folder's data file as soon as it is complete."""
    check_cluster(request.workers, request.scheduler)
    folder, study, threads = request.output_dir, request.study, thread_count(request.threads, request.workers or 1)
    if (request.workers or request.scheduler) and study not in _CASE_STUDIES:
        raise InputError(f"--workers and --scheduler are for --study={'|'.join(_CASE_STUDIES)}. Use --threads.")
    cases = find_cases(request.cases or ("1e5s-20Hz" if request.quick else "all"))
    spans = dict.fromkeys(case.span for case in cases)
    if study.startswith("doublefft-"):
        _doublefft(request, study.removeprefix("doublefft-"), threads)
    elif study.startswith("whole-run"):
        _whole_run(request, threads)
    elif study in ("speed", "false-alarms", "lines"):
        _whole_searches(request, cases, threads)
    elif study in ("frames", "scaling", "whole-band"):
        _commands(request, cases, threads)
    elif study == "cost":
        for span in spans:
            add_record(folder, "studies", f"cost-{span}s", total_cost(read_records(folder), span))
    elif study != "report":
        names = resolve(request.statistics or (",".join(SHORT_STATISTICS) if study == "cases" else "cascade"))
        if study in STUDIES and request.model:
            raise InputError(f"--study={study} uses the shipped networks, or trains its own. Leave out --model.")
        seen = [case.seen_by(parse_detectors(request.detectors)) for case in cases]
        choices = Choices(Choices.load(request.model, names), find_device(request.device), effort=request.effort)
        keys = tls_security(request.tls_ca_file, request.tls_cert, request.tls_key)
        with open_cluster(request.workers, request.scheduler, threads, keys) as cluster, thread_pool(threads) as pool:
            bench = Bench(folder, choices, pool, threads, not request.quiet)
            if study in STUDIES:
                for span in spans:
                    record = STUDIES[study](bench, span, request.count("injections", 500, 40, 1, POPULATION))
                    add_record(folder, "studies", f"{study}-{span}s", record)
            elif study in _CASCADE_STUDIES:
                count = request.count("injections", 200, 20, 1, POPULATION)
                count = request.count("noise_bands", 5, 2, 1, MOST_NOISE_BANDS) if study == "profile" else count
                for case in cases:
                    add_record(
                        folder, study, case.name, _CASCADE_STUDIES[study](bench, case, count, request.cascade_limit)
                    )
            elif study == "hostile":
                _hostile(request, bench, cases)
            elif study == "upper-limits":
                for case, name in product(seen, names):
                    record = check_limits(bench, case, name, request.count("injections", 1000, 10, 1, POPULATION))
                    add_record(folder, study, f"{case.name} {name}", record)
            else:
                _sensitivity(request, bench, seen, names, Farm(cluster, request.model, choices) if cluster else None)

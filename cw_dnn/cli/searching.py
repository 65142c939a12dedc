"""What the commands that search, or plan a search, share: their options, and the summary of a result."""

import argparse
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cw_dnn.cli.inputs import injection_files, pattern_files
from cw_dnn.cli.options import Parser, typed
from cw_dnn.data.records import ORBIT, TRANSIENT
from cw_dnn.io.lal.parse import parse_alpha, parse_delta, parse_range, parse_time, parse_times

if TYPE_CHECKING:
    from cw_dnn.search.result import SearchResult

RANGES = "A RANGE is a value, start,end, start/width or middle~half-width."
_REQUEST = (
    *("sft_files", "freq", "f1dot", "alpha", "delta", "ref_time", "time_range", "statistics", "effort", "false_alarm"),
    *("toplist_limit", "model", "semi_max_mismatch", "known_lines", "injections", "confidence", "sft_window"),
    *(
        "distance",
        "max_coherence",
        "f2dot",
        "age",
        "braking_index",
        "par_file",
        "narrow_band",
        *ORBIT,
        *TRANSIENT,
        "transient_window",
    ),
)
_RUNNING = ("threads", "workers", "scheduler", "tls_ca_file", "tls_cert", "tls_key", "ckpt_output_file", "device")


def add_data_options(parser: Parser) -> None:
    add, ranged = parser.add_argument, typed(parse_range)
    add("-I", "--sft-files", required=True, metavar="PATTERN", help="quoted globs or list:FILE, joined by ';'")
    add("--time-range", type=ranged, metavar="RANGE", help="use only SFTs that start within these GPS times")
    add("--sft-window", metavar="NAME", help="of SFTs that record none, such as hann or tukey:0.5 (default: measured)")
    parser.add_injections_option()


def add_request_options(parser: Parser) -> None:
    add, ranged = parser.add_argument, typed(parse_range)
    add_data_options(parser)
    add("-f", "--freq", type=ranged, metavar="RANGE", help="Hz, at the reference time (required without --par-file)")
    add("--f1dot", type=ranged, metavar="RANGE", help="Hz/s (default: -1e-10,0, or 0 with an orbit)")
    add("-a", "--alpha", type=typed(parse_alpha), metavar="RANGE", help="right ascension, radians (default: all)")
    add("-d", "--delta", type=typed(parse_delta), metavar="RANGE", help="declination, radians (default: all)")
    add("--ref-time", type=typed(parse_time), metavar="GPS", help="(default: the middle of the span)")
    add(
        "--statistics",
        metavar="NAMES",
        help="any of cascade,tracknet,resnet,mean2F; or, over months, doublefft "
        "(default: cascade, or the networks given as --model)",
    )
    parser.add_effort_option()
    add("--max-coherence", type=float, metavar="SECONDS", help="for sources whose spin wanders (default: the span)")
    add("--false-alarm", type=float, default=0.01, metavar="P", help="per band (default: %(default)s)")
    add("-n", "--toplist-limit", type=int, default=1000, metavar="N", help="0 for all (default: %(default)s)")
    parser.add_model_option()
    add("-s", "--semi-max-mismatch", type=float, metavar="M", help="for mean2F (default: 0.1, or 0.2 from 3e5 s)")
    add("--known-lines", type=Path, action="append", default=[], metavar="FILE", help="veto the bands that these reach")
    add("--distance", type=float, default=1.0, metavar="KPC", help="for limits on ellipticity (default: 1)")
    _add_target_options(parser)


def _add_target_options(parser: Parser) -> None:
    ranged, times = typed(parse_range), typed(parse_times)
    add = parser.add_argument_group("young stars").add_argument
    add("--f2dot", type=ranged, metavar="RANGE", help="Hz/s^2 (default: 0)")
    add("--age", type=float, metavar="YEARS", help="sets the ranges of f1dot and f2dot in each band")
    add("--braking-index", type=ranged, metavar="RANGE", help="with --age (default: 2,7)")
    add = parser.add_argument_group("known pulsars").add_argument
    add("--par-file", type=Path, metavar="FILE", help="a timing solution; the wave is at twice the spin")
    add(
        "--narrow-band",
        type=float,
        metavar="SHARE",
        help="half-width in frequency and f1dot, such as 0.002 (default: 0)",
    )
    add = parser.add_argument_group("binaries, at one place on the sky").add_argument
    add("--orbitasini", type=ranged, metavar="RANGE", help="the projected semi-major axis, in light-seconds")
    add("--orbitPeriod", type=ranged, metavar="RANGE", help="seconds")
    add("--orbitTasc", type=times, metavar="RANGE", help="GPS time of the ascending node")
    add("--orbitEcc", type=float, metavar="E", help="(default: 0)")
    add("--orbitArgp", type=float, metavar="RADIANS", help="the argument of periapsis (default: 0)")
    add = parser.add_argument_group("transients").add_argument
    add("--transient-start", type=times, metavar="RANGE", help="GPS")
    add("--transient-duration", type=ranged, metavar="RANGE", help="seconds; for exp, the time to fall by e")
    add("--transient-window", metavar="rect|exp", help="(default: rect)")


def add_worker_options(parser: Parser) -> None:
    parser.add_compute_options()
    parser.add_cluster_options()
    meaning = "keep finished bands here; the same command resumes"
    parser.add_argument("--ckpt-output-file", type=Path, metavar="FILE", help=meaning)


def add_running_options(parser: Parser) -> None:
    add, meaning = parser.add_argument, "the FITS file to write (required, except with --dry-run)"
    add("-o", "--output-file", type=Path, metavar="FILE", help=meaning)
    add_worker_options(parser)
    add("--dry-run", action="store_true", help="only predict the CPU time and memory, beside Weave's")


def request_of(options: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(options).items() if name in _REQUEST}


def input_files(options: argparse.Namespace) -> list[Path]:
    named = [
        *options.option_files,
        *options.model,
        *options.known_lines,
        *filter(None, [vars(options).get("par_file")]),
    ]
    keys = filter(None, [options.tls_ca_file, options.tls_cert, options.tls_key])
    return [*named, *keys, *pattern_files(options.sft_files), *injection_files(options.injections)]


def command_line(program: str, argv: Sequence[str] | None) -> str:
    """Quote for a shell, with double quotes, which unlike single ones survive in a FITS header."""
    words = [program, *(sys.argv[1:] if argv is None else argv)]
    return " ".join(w if shlex.quote(w) == w else '"' + re.sub(r'[\\"$`]', r"\\\g<0>", w) + '"' for w in words)


def duration(cpu_s: float) -> str:
    size, unit = next(
        each
        for each in ((86400, "days"), (3600, "hours"), (60, "minutes"), (1, "s"))
        if cpu_s >= 2 * each[0] or each[0] == 1
    )
    return f"{float(f'{cpu_s / size:.3g}'):,g} CPU {unit}"


def dry_run(options: argparse.Namespace) -> None:
    from cw_dnn.compute.cluster import check_cluster
    from cw_dnn.compute.threads import thread_count
    from cw_dnn.search.cost import estimate
    from cw_dnn.search.job import Job
    from cw_dnn.search.run import make_request

    check_cluster(options.workers, options.scheduler)
    job = Job(make_request(**request_of(options), device=options.device))
    threads = thread_count(options.threads, options.workers or 1)
    cost = estimate(job, threads)
    print(f"{len(job.bands)} bands of {', '.join(job.request.statistics)}, timed on this machine. Nothing was written.")
    print(
        f"Predicted CPU time: {cost.cpu_s:.0f} s ({duration(cost.cpu_s)}), {duration(cost.calibration_s)} of it "
        "calibrating"
    )
    print(f"Predicted memory: {cost.memory_mb:.0f} MB for each process of {threads} thread{'s' * (threads > 1)}")
    if not job.setup.region.is_plain or job.request.par_file:
        return
    if cost.weave_s is None:
        print("Weave: a coherent search of this span is out of reach")
    else:
        print(f"Weave: about {duration(cost.weave_s)}, {cost.weave_s / cost.cpu_s:,.1f} times as much")


def run_search(options: argparse.Namespace, command: str) -> "SearchResult":
    from cw_dnn.search import search  # torch takes seconds to import

    running = {name: getattr(options, name) for name in _RUNNING}
    result = search(**request_of(options), **running, progress=not options.quiet)
    result.header.update(PROGNAME=command.split()[0], CMDLINE=command)
    return result

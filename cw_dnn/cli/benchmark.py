"""cwdnn_Benchmark."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from cw_dnn.benchmark.targets import ALL_SKY, TARGETS
from cw_dnn.cli.options import Parser, run
from cw_dnn.io.atomic import require_folder

_WHOLE_RUN = "", "-weave", "-rival", "-shortcut", "-false-alarms", "-lines", "-limits", "-profile", "-command"
_FAMILIES = {  # of studies, by the names of the methods that run them
    "sensitivity": ["cases", "glitches", "bursts"],
    "by_statistic": ["lines", "hostile", "false-alarms", "upper-limits", "speed"],
    "by_case": ["scaling", "shortcut", "parameters", "profile"],
    "whole_band": ["whole-band"],
    "whole_run": [f"whole-run{name}" for name in _WHOLE_RUN],
    "follow_up": [f"follow-up{name}" for name in ("", "-noise", "-lines", "-rival", "-memory")],
    "frames": ["frames"],
    "paper2019": ["frequency", "spin-down", "depth", "training-size", "wide-network", "cost"],
    "paper2022": [f"doublefft-{name}" for name in ("efficiency", "confusion", "lines", "spin-down", "patch", "cost")],
    "": ["report"],
}
STUDIES = {study: family for family, studies in _FAMILIES.items() for study in studies}


def build_parser() -> Parser:
    parser = Parser(
        "cwdnn_Benchmark",
        "Measure detection probability, depth, false alarms and cost on LALSuite's signals and noise, beside "
        "Weave. Runs into one folder add up, and the same command resumes an interrupted one.",
    )
    add = parser.add_argument
    add(
        "-o",
        "--output-dir",
        required=True,
        type=Path,
        metavar="FOLDER",
        help="for benchmark.json, benchmark.md and plots",
    )
    add(
        "--study",
        type=str.lower,
        choices=STUDIES,
        default="cases",
        metavar="NAME",
        help=f"{', '.join(STUDIES)} (default: %(default)s)",
    )
    add("--quick", action="store_true", help="a short run: the case 1e5s-20Hz, with few trials")
    add("--cases", metavar="NAMES", help="such as 1e6s-100Hz, or 1e5s, 1e6s or all (default: all)")
    add(
        "--statistics",
        metavar="NAMES",
        help="any of cascade, cascade-untrained, cascade-maxF, tracknet, tracknet-untrained, resnet, energy, mean2F, "
        "mean2F-known, an installed plugin or module:function "
        "(default: cascade,tracknet,resnet,mean2F; for other studies, cascade)",
    )
    add(
        "--injections",
        type=int,
        metavar="N",
        help="sources at each case's depth, up to 1000 (default: 500; 200 for shortcut and parameters, "
        "200 for lines and hostile, 1000 for upper-limits, 300 for doublefft, follow-up and whole-run, 100 for its "
        "checks, 2 for follow-up-rival)",
    )
    add("--ladder", type=int, metavar="N", help="sources at each of six further depths, for D90 (default: 100)")
    add(
        "--noise-bands",
        type=int,
        metavar="N",
        help="bands of noise alone (default: 1000; for speed and doublefft-patch, 200; for lines, 400; for "
        "hostile, 700; for scaling, 800; for profile, 5; "
        "for whole-run-lines, 200; for whole-run-command, 16; for follow-up-noise and -lines, 60)",
    )
    add(
        "--weave-limit",
        type=float,
        default=2,
        metavar="SECONDS",
        help="above this cost per band, mean2F searches only around each source (default: %(default)s)",
    )
    add(
        "--cascade-limit",
        type=float,
        default=0.3,
        metavar="SECONDS",
        help="the same for the cascade, whose noise bands are always searched whole (default: %(default)s)",
    )
    add(
        "--detectors",
        default="H1",
        metavar="NAMES",
        help="for cases, glitches, bursts, lines, hostile, false-alarms, upper-limits, whole-run, follow-up and "
        "doublefft-patch (default: %(default)s)",
    )
    parser.add_effort_option()
    parser.add_model_option()
    parser.add_compute_options()
    parser.add_cluster_options()
    add = parser.add_argument_group(
        "for --study=false-alarms, lines, hostile, whole-run, follow-up and doublefft-patch"
    ).add_argument
    add(
        "--segment-list",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="one for each detector; except in whole-run, the noise level then drifts too",
    )
    add("--sft-timebase", type=float, default=1800.0, metavar="SECONDS", help="(default: %(default)s)")
    add(
        "--sft-window",
        type=str.lower,
        choices=("rectangular", "hann"),
        default="rectangular",
        help="(default: %(default)s)",
    )
    add(
        "--asd",
        metavar="ASD",
        help="for false-alarms: colour the noise, by a file or a pycbc curve; "
        "for hostile: files of measured spectra, joined by commas",
    )
    add("--lines", action="store_true", help="for doublefft-patch: a steady line of 1 sqrt(Sn) in each band")
    add("--freq", type=float, default=100.0, metavar="HZ", help="for whole-run and follow-up (default: %(default)s)")
    meaning = f"for whole-run and its checks: {', '.join(TARGETS)} (default: %(default)s)"
    add("--target", type=str.lower, choices=TARGETS, default=ALL_SKY, metavar="NAME", help=meaning)
    return parser


def _job(options: argparse.Namespace) -> None:
    require_folder(options.output_dir, "--output-dir")
    from cw_dnn.benchmark.records import read_records
    from cw_dnn.cli.studies import run_study, write_report  # torch takes seconds to import

    read_records(options.output_dir)
    if family := STUDIES[options.study]:
        run_study(options, family)
    print(f"{write_report(options.output_dir)}\nWrote benchmark.json, benchmark.md and plots in {options.output_dir}")


def main(argv: Sequence[str] | None = None) -> int:
    return run(build_parser(), _job, argv)

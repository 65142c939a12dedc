"""cwdnn_Simulate."""

import argparse
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cw_dnn.cli.options import Parser, run, typed
from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import Timestamps, parse_detectors
from cw_dnn.data.region import sft_bins
from cw_dnn.io.lal.parse import parse_range, parse_time
from cw_dnn.io.lal.sfts import SFTFiles
from cw_dnn.io.segments import pack_sfts, read_segments

_MOST_S, _MOST_LINES = 2e8, 20_000


def build_parser() -> Parser:
    parser = Parser(
        "cwdnn_Simulate", "Write SFTs of realistic noise, or copies of your own, with LALSuite's signals added."
    )
    add = parser.add_argument
    add("-f", "--freq", type=typed(parse_range), metavar="RANGE", help="Hz (required, except with --sft-files)")
    parser.add_sft_output_options()
    parser.add_injections_option()
    add("-I", "--sft-files", metavar="PATTERN", help="copy these SFTs instead of simulating noise")
    add("--sft-window", metavar="NAME", help="of those that record none, such as hann or tukey:0.5 (default: measured)")
    add = parser.add_argument_group("the noise").add_argument
    add("--detectors", default="H1", metavar="NAMES", help="(default: %(default)s)")
    add("--start-time", type=typed(parse_time), metavar="GPS", help="(default: the first segment's, or 1238166018)")
    add("--duration", type=float, default=1e6, metavar="SECONDS", help="(default: %(default)g)")
    add(
        "--segment-list",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="one for all detectors, or one each",
    )
    add(
        "--asd",
        action="append",
        default=[],
        metavar="ASD",
        help="a number, a file or a pycbc curve such as aLIGOZeroDetHighPower; one for all detectors, or one "
        "each (default: 1e-23)",
    )
    add(
        "--drift",
        type=float,
        default=0.0,
        metavar="X",
        help="the level's scatter over hours to weeks, such as 0.3 (default: 0)",
    )
    add(
        "--glitch-rate",
        type=float,
        default=0.0,
        metavar="N",
        help="short bursts an hour, in each detector (default: 0)",
    )
    add(
        "--glitch-snr",
        type=float,
        default=1000.0,
        metavar="X",
        help="their signal-to-noise ratio (default: %(default)s)",
    )
    add(
        "--line",
        action="append",
        default=[],
        metavar="H1:HZ,AMPLITUDE[,WANDER]",
        help="the amplitude is in sqrt(Sn), the wander in Hz",
    )
    add(
        "--comb",
        action="append",
        default=[],
        metavar="H1:SPACING,AMPLITUDE[,OFFSET]",
        help="steady lines at offset + n spacing",
    )
    add("--seed", type=int, default=0, metavar="N", help="(default: %(default)s)")
    return parser


def _feature(option: str, text: str, detectors: tuple[str, ...]) -> tuple[str, float, float, float]:
    name, _, numbers = text.partition(":")
    try:
        values = [float(word) for word in re.split(r"[,\s]+", numbers.strip())]
    except ValueError:
        values = []
    if (
        name.upper() not in detectors
        or len(values) not in (2, 3)
        or not (values[0] > 0 and 0 <= min(values) <= sum(values) < 1e6)
    ):
        raise InputError(
            f"{option} is '{text}'. Give one of --detectors, a colon and two or three positive numbers, such as "
            "H1:60,0.5."
        )
    return name.upper(), values[0], values[1], values[2] if values[2:] else 0.0


def _timestamps(options: argparse.Namespace, detectors: tuple[str, ...]) -> Timestamps:
    lists = [read_segments(path, "--segment-list") for path in options.segment_list]
    start = options.start_time or (max(each[0, 0] for each in lists) if lists else 1238166018)
    lists = lists or [np.array([[0, math.inf]])]
    starts = {}
    for index, name in enumerate(detectors):
        starts[name] = pack_sfts(
            np.clip(lists[index % len(lists)], start, start + options.duration), options.sft_timebase
        )
        if not len(starts[name]):
            raise InputError(f"No {name} SFT fits. Check --start-time, --duration and --segment-list.")
    return Timestamps.from_gps(starts, options.sft_timebase)


def _simulate(options: argparse.Namespace) -> list[Path]:
    if options.freq is None:
        raise InputError("--freq is needed, unless --sft-files is given. Give a range such as 99/2.")
    if options.sft_window is not None:
        raise InputError("--sft-window describes --sft-files, and simulated noise has no window. Leave it out.")
    detectors = parse_detectors(options.detectors)
    bins = sft_bins(options.freq, options.sft_timebase)
    for name, most in {"duration": _MOST_S, "drift": 3, "glitch_rate": 1e4, "glitch_snr": 1e9, "seed": 2**63}.items():
        if not 0 <= getattr(options, name) <= most:
            raise InputError(
                f"--{name.replace('_', '-')} is {getattr(options, name)}. Give a number from 0 to {most:g}."
            )
    for name, given in {"--asd": options.asd, "--segment-list": options.segment_list}.items():
        if len(given) not in (0, 1, len(detectors)):
            raise InputError(f"{name} must be given once, or once for each of {','.join(detectors)} in that order.")
    timestamps = _timestamps(options, detectors)
    lines = [_feature("--line", text, detectors) for text in options.line]
    for name, step_hz, amplitude, offset_hz in (_feature("--comb", text, detectors) for text in options.comb):
        first, last = ((edge - offset_hz) / step_hz for edge in options.freq)
        if len(lines) + last - first > _MOST_LINES:
            raise InputError(f"--comb gives more than {_MOST_LINES} lines. Widen its spacing, or narrow --freq.")
        lines += [
            (name, offset_hz + n * step_hz, amplitude, 0.0) for n in range(math.ceil(first), math.floor(last) + 1)
        ]
    from cw_dnn.datasets.realistic import Line, Noise  # torch takes seconds to import
    from cw_dnn.datasets.simulation import write_simulation

    given = options.asd or ["1e-23"]
    asd = [given[detectors.index(name) % len(given)] for name in timestamps.detectors]
    noise = Noise(asd, options.drift, options.glitch_rate, options.glitch_snr, [Line(*line) for line in lines])
    return write_simulation(
        options.output_dir, timestamps, bins, noise, options.seed, options.injections, options.overwrite
    )


def _copy(options: argparse.Namespace) -> list[Path]:
    defaults = vars(build_parser().parse_args(["--output-dir=."]))
    allowed = "freq", "output_dir", "overwrite", "injections", "sft_files", "sft_window"
    if unused := [name for name, value in vars(options).items() if name not in allowed and value != defaults[name]]:
        raise InputError(
            f"--{unused[0].replace('_', '-')} is for simulated noise, and --sft-files has its own. Leave one out."
        )
    files = SFTFiles.open(options.sft_files, window=options.sft_window)
    if options.freq is None and len(files.covered) != 1:
        raise InputError(
            "--sft-files: the SFTs do not share one range of frequencies. They agree on "
            f"{files.in_hz(files.covered)}. Choose one with --freq."
        )
    bins = (
        range(*(round(edge * files.timestamps.timebase_s) for edge in options.freq))
        if options.freq
        else files.covered[0]
    )
    if not bins:
        raise InputError("--freq is a single value. Give a range such as 99/2.")
    from cw_dnn.datasets.simulation import write_copies

    return write_copies(options.output_dir, files, bins, options.injections, options.overwrite)


def _job(options: argparse.Namespace) -> None:
    for path in _copy(options) if options.sft_files else _simulate(options):
        print(f"Wrote {path}")


def main(argv: Sequence[str] | None = None) -> int:
    return run(build_parser(), _job, argv)

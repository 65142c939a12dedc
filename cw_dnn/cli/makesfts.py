"""cwdnn_MakeSFTs."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from cw_dnn.cli.options import Parser, run, typed
from cw_dnn.io.lal.parse import parse_range
from cw_dnn.io.segments import read_segments


def build_parser() -> Parser:
    parser = Parser(
        "cwdnn_MakeSFTs", "Turn one detector's frames into a file of SFTs: high-passed, with loud glitches gated."
    )
    add = parser.add_argument
    add(
        "--frame-files",
        required=True,
        metavar="PATTERN",
        help="quoted globs of GWF, GWOSC HDF5 or cache files, joined by ';'",
    )
    add("--channel", required=True, metavar="NAME", help="such as H1:GWOSC-4KHZ_R1_STRAIN; for HDF5, H1 will do")
    add(
        "-f",
        "--freq",
        required=True,
        type=typed(parse_range),
        metavar="RANGE",
        help="Hz, as start,end or start/width; leave 0.5 Hz around the search",
    )
    parser.add_sft_output_options()
    add("--segment-list", type=Path, metavar="FILE", help="use only these GPS times (default: all good data)")
    add(
        "--gate-threshold",
        type=float,
        default=25,
        metavar="SIGMA",
        help="in whitened strain; 0 for no gating (default: %(default)s)",
    )
    add("--ignore-quality", action="store_true", help="also use times that fail the quality mask or state vector")
    add("-q", "--quiet", action="store_true", help="show no progress bar")
    return parser


def _job(options: argparse.Namespace) -> None:
    segments = read_segments(options.segment_list, "--segment-list") if options.segment_list else None
    from cw_dnn.datasets.convert import make_sfts  # gwpy takes seconds to import

    made = make_sfts(
        options.frame_files,
        options.channel,
        options.freq,
        options.output_dir,
        sft_timebase=options.sft_timebase,
        segments=segments,
        gate_threshold=options.gate_threshold,
        use_quality=not options.ignore_quality,
        overwrite=options.overwrite,
        progress=not options.quiet,
    )
    used_s = made.sfts * options.sft_timebase
    print(f"{made.sfts} SFTs from {used_s:.0f} of {made.available_s:.0f} s of data, with {made.gates} gates")
    if made.uncut_s:
        cause = "--ignore-quality is set" if options.ignore_quality else "their files have no mask or state vector"
        print(
            f"No data-quality cut was made on {made.uncut_s:.0f} s: {cause}. "
            "Give --segment-list to keep only observing time."
        )
    print(f"Wrote {made.path}")


def main(argv: Sequence[str] | None = None) -> int:
    return run(build_parser(), _job, argv)

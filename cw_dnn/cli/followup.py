"""cwdnn_FollowUp."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from cw_dnn.cli import searching
from cw_dnn.cli.inputs import pattern_files
from cw_dnn.cli.options import Parser, run, typed
from cw_dnn.io.atomic import require_outputs
from cw_dnn.io.lal.parse import parse_alpha, parse_delta, parse_range, parse_time

_OWN = "output_file", "csv_file", "quiet"  # options that are not arguments of `follow_up`


def build_parser() -> Parser:
    parser = Parser(
        "cwdnn_FollowUp",
        "Climb from the candidates of any search to full coherence, on the same SFTs or on others, and call each a "
        f"signal, noise, a line or unclear. {searching.RANGES}",
    )
    add, ranged = parser.add_argument, typed(parse_range)
    searching.add_data_options(parser)
    meaning = (
        "from Weave, ComputeFstatistic_v2, HierarchSearchGCT or cw_dnn; a .cff file; or a table with named columns"
    )
    add("-c", "--candidates", required=True, type=Path, metavar="FILE", help=meaning)
    add("-o", "--output-file", required=True, type=Path, metavar="FILE", help="the FITS file to write")
    add("--csv-file", type=Path, metavar="FILE", help="also write the candidates for a spreadsheet")
    meaning = "per band of the first search (default: %(default)s)"
    add("--false-alarm", type=float, default=0.01, metavar="P", help=meaning)
    add("--known-lines", type=Path, action="append", default=[], metavar="FILE", help="lists of instrumental lines")
    meaning = "par files or .cff files, whose names the candidates get"
    add("--hardware-injections", action="append", default=[], metavar="PATTERN", help=meaning)
    meaning = "how many of the best groups get posterior samples (default: %(default)s)"
    add("--posteriors", type=int, default=10, metavar="N", help=meaning)
    parser.add_effort_option()
    parser.add_model_option()
    searching.add_worker_options(parser)
    add = parser.add_argument_group("the first search, where its file does not record it").add_argument
    add("--ref-time", type=typed(parse_time), metavar="GPS", help="at which the candidates' frequencies hold")
    add("--setup-file", type=Path, metavar="FILE", help="Weave's (default: the one that its result names)")
    add("--coherence", type=float, metavar="SECONDS", help="the length of its segments (default: try all)")
    add("--mismatch", type=float, metavar="M", help="the greatest of its bank, if that is over 0.8")
    add(
        "-f",
        "--freq",
        type=ranged,
        metavar="RANGE",
        help="the band for which false alarms are counted (default: 50 mHz)",
    )
    add("-a", "--alpha", type=typed(parse_alpha), metavar="RANGE", help="(default: all)")
    add("-d", "--delta", type=typed(parse_delta), metavar="RANGE", help="(default: all)")
    add("--f1dot", type=ranged, metavar="RANGE", help="(default: -1e-8,1e-8)")
    add("--f2dot", type=ranged, metavar="RANGE", help="(default: that of the candidates)")
    return parser


def _job(options: argparse.Namespace, command: str) -> None:
    outputs = {
        f"--{name.replace('_', '-')}": getattr(options, name)
        for name in ("output_file", "csv_file", "ckpt_output_file")
    }
    inputs = [options.candidates, *searching.input_files(options), *filter(None, [options.setup_file])]
    require_outputs(outputs, [*inputs, *(path for each in options.hardware_injections for path in pattern_files(each))])
    from cw_dnn.followup.run import follow_up
    from cw_dnn.io.spreadsheet import write_csv

    result = follow_up(
        **{name: value for name, value in vars(options).items() if name not in _OWN}, progress=not options.quiet
    )
    result.header.update(PROGNAME="cwdnn_FollowUp", CMDLINE=command)
    result.write(options.output_file)
    if options.csv_file:
        write_csv(options.csv_file, result.candidates)
    print(f"{result!r}\nWrote {' and '.join(map(str, filter(None, [options.output_file, options.csv_file])))}")


def main(argv: Sequence[str] | None = None) -> int:
    return run(build_parser(), lambda options: _job(options, searching.command_line("cwdnn_FollowUp", argv)), argv)

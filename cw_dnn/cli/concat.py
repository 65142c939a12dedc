"""cwdnn_Concat."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from cw_dnn.cli.inputs import pattern_files
from cw_dnn.cli.options import Parser, run, typed
from cw_dnn.cli.searching import command_line
from cw_dnn.data.errors import InputError
from cw_dnn.io.atomic import require_outputs
from cw_dnn.io.lal.parse import parse_range
from cw_dnn.io.lal.patterns import expand


def build_parser() -> Parser:
    parser = Parser(
        "cwdnn_Concat", "Join results of cwdnn_Search or cwdnn_UpperLimit for different frequencies, with every column."
    )
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="FILE", help="the results to join")
    add("-i", "--input-result-files", metavar="PATTERN", help="or as quoted globs or list:FILE, joined by ',' or ';'")
    add(
        "-o",
        "--output-file",
        "--output-result-file",
        required=True,
        type=Path,
        metavar="FILE",
        help="the FITS file to write",
    )
    add("-f", "--freq", type=typed(parse_range), metavar="RANGE", help="fail unless all of this range is there")
    return parser


def _job(options: argparse.Namespace, command: str) -> None:
    pattern = options.input_result_files or ""
    named = [pattern] if Path(pattern).is_file() else expand(pattern.replace(",", ";"), "--input-result-files")
    if not (paths := [*options.files, *map(Path, named)]):
        raise InputError("No result files were named. Give them as words, or with --input-result-files.")
    inputs = [*paths, *options.option_files, *pattern_files(pattern.replace(",", ";"))]
    require_outputs({"--output-file": options.output_file}, inputs)
    from cw_dnn.search.merge import concat, missing_bands  # torch takes seconds to import

    result = concat(paths)
    if gaps := missing_bands(result, options.freq):
        message = "these bands are missing: " + ", ".join(f"{low:.10g} to {high:.10g} Hz" for low, high in gaps)
        if options.freq:
            raise InputError(f"--freq: {message}. Search them, or leave out --freq to join the rest.")
        print(f"cwdnn_Concat: {message}.", file=sys.stderr)
    result.header.update(
        {
            "PROGNAME": "cwdnn_Concat",
            "CMDLINE": command,
            "FIRST CMDLINE": result.header.get("FIRST CMDLINE") or result.header.get("CMDLINE", ""),
        }
    )
    result.write(options.output_file)
    print(f"{result!r}\nWrote {options.output_file} from {len(paths)} files")


def main(argv: Sequence[str] | None = None) -> int:
    return run(build_parser(), lambda options: _job(options, command_line("cwdnn_Concat", argv)), argv)

"""cwdnn_Report."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from cw_dnn.cli.options import Parser, run
from cw_dnn.data.errors import InputError
from cw_dnn.io.atomic import atomic_write, require_outputs


def build_parser() -> Parser:
    parser = Parser("cwdnn_Report", "Turn a result file into one HTML page, which needs no other file and no network.")
    add = parser.add_argument
    add(
        "-i",
        "--input-file",
        required=True,
        type=Path,
        metavar="FILE",
        help="from cwdnn_Search, cwdnn_UpperLimit or cwdnn_Concat",
    )
    add("-o", "--output-file", required=True, type=Path, metavar="FILE", help="the HTML file to write")
    add("--upper-limits", type=Path, metavar="FILE", help="from cwdnn_UpperLimit, if the input has none")
    add("--title", metavar="TEXT", help="(default: the input's name)")
    return parser


def _job(options: argparse.Namespace) -> None:
    inputs = [options.input_file, *filter(None, [options.upper_limits]), *options.option_files]
    require_outputs({"--output-file": options.output_file}, inputs)
    from cw_dnn.io.results import SearchResult
    from cw_dnn.report.page import page  # Matplotlib takes a second to import

    result = SearchResult.read(options.input_file)
    limits = SearchResult.read(options.upper_limits) if options.upper_limits else result
    if options.upper_limits and "CONFIDENCE" not in limits.header:
        raise InputError(
            f"--upper-limits: {options.upper_limits} holds no limits. Give the output of cwdnn_UpperLimit."
        )
    if any(limits.header.get(key) != result.header.get(key) for key in ("NSFTS", "START GPS", "END GPS")):
        raise InputError(
            f"--upper-limits: {options.upper_limits} is from other data than {options.input_file}. Check the names."
        )
    text = page(result, limits if "CONFIDENCE" in limits.header else None, options.title or options.input_file.name)
    with atomic_write(options.output_file) as file:
        file.write(text.encode(errors="replace"))
    print(f"Wrote {options.output_file}")


def main(argv: Sequence[str] | None = None) -> int:
    return run(build_parser(), _job, argv)

"""cwdnn_Search."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from cw_dnn.cli import searching
from cw_dnn.cli.options import Parser, run
from cw_dnn.core.errors import InputError
from cw_dnn.store.atomic import require_outputs


def build_parser() -> Parser:
    parser = Parser(
        "cwdnn_Search",
        "Search SFTs for continuous gravitational waves, and give each 50 mHz band a score and a p-value. "
        f"{searching.RANGES}",
    )
    add = parser.add_argument
    searching.add_request_options(parser)
    add("--cff-file", type=Path, metavar="FILE", help="also write the cascade's toplist for LALSuite and PyFstat")
    searching.add_running_options(parser)
    return parser


def _job(options: argparse.Namespace, command: str) -> None:
    if options.dry_run:
        return searching.dry_run(options)
    output, cff = options.output_file, options.cff_file
    from cw_dnn.store.handover import options_path, write_cff, write_options

    outputs = {
        "--output-file": output,
        "--cff-file": cff,
        "the options beside --cff-file": cff and options_path(cff),
        "--ckpt-output-file": options.ckpt_output_file,
    }
    require_outputs(outputs, searching.input_files(options))
    from cw_dnn.search.choose import chosen_names  # torch takes seconds to import

    if cff and "cascade" not in chosen_names(options.statistics, options.model):
        raise InputError("--cff-file holds the cascade's candidates. Add cascade to --statistics.")
    result = searching.run_search(options, command)
    result.write(output)
    if cff:
        toplist = result.toplists["cascade"]
        ref_time_gps = float(result.header["DATE-OBS GPS"])
        write_cff(cff, toplist, ref_time_gps, options.time_range)
        write_options(options_path(cff), toplist, ref_time_gps, options.time_range)
    print(f"{searching.summary(result)}\nWrote {output}" + (f", {cff} and {options_path(cff)}" if cff else ""))


def main(argv: Sequence[str] | None = None) -> int:
    return run(build_parser(), lambda options: _job(options, searching.command_line("cwdnn_Search", argv)), argv)

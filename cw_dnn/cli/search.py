"""cwdnn_Search."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from cw_dnn.cli import searching
from cw_dnn.cli.options import Parser, run
from cw_dnn.data.errors import InputError
from cw_dnn.io.atomic import require_outputs


def build_parser() -> Parser:
    parser = Parser(
        "cwdnn_Search",
        "Search SFTs for continuous gravitational waves, and give each 50 mHz band a score and a p-value. "
        f"{searching.RANGES}",
    )
    add = parser.add_argument
    searching.add_request_options(parser)
    add("--cff-file", type=Path, metavar="FILE", help="also write the toplist for LALSuite and PyFstat")
    searching.add_running_options(parser)
    return parser


def _job(options: argparse.Namespace, command: str) -> None:
    if options.dry_run:
        return searching.dry_run(options)
    output, cff = options.output_file, options.cff_file
    from cw_dnn.io.handover import options_path, write_cff, write_options

    outputs = {
        "--output-file": output,
        "--cff-file": cff,
        "the options beside --cff-file": cff and options_path(cff),
        "--ckpt-output-file": options.ckpt_output_file,
    }
    require_outputs(outputs, searching.input_files(options))
    from cw_dnn.registry import statistics  # torch takes seconds to import
    from cw_dnn.search.choices import chosen_names

    with_2f = [name for name in chosen_names(options.statistics, options.model) if statistics()[name].reports_2f]
    if cff and options.par_file:
        raise InputError("--cff-file cannot hold a timing solution. Leave it out, or leave out --par-file.")
    if cff and not with_2f:
        raise InputError("--cff-file holds candidates with LALSuite's amplitudes. Add cascade to --statistics.")
    result = searching.run_search(options, command)
    result.write(output)
    if cff:
        toplist = result.toplists[with_2f[0]]
        ref_time_gps = float(result.header["DATE-OBS GPS"])
        write_cff(cff, toplist, ref_time_gps, options.time_range, str(result.header.get("TRANSIENT WINDOW", "")))
        write_options(options_path(cff), toplist, ref_time_gps, options.time_range)
    print(f"{result!r}\nWrote {output}" + (f", {cff} and {options_path(cff)}" if cff else ""))


def main(argv: Sequence[str] | None = None) -> int:
    return run(build_parser(), lambda options: _job(options, searching.command_line("cwdnn_Search", argv)), argv)

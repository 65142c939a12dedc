"""cwdnn_Report."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cw_dnn.cli.options import Parser, run
from cw_dnn.data.errors import InputError
from cw_dnn.io.atomic import atomic_write, require_folder, require_outputs

if TYPE_CHECKING:
    from astropy.table import Table

    from cw_dnn.report.canvas import Figures


def build_parser() -> Parser:
    parser = Parser(
        "cwdnn_Report",
        "Turn a result file into one HTML file, which needs no other file and no network, and its figures into PDFs.",
    )
    add, meaning = parser.add_argument, "from cwdnn_Search, cwdnn_UpperLimit, cwdnn_Concat or cwdnn_FollowUp"
    add("-i", "--input-file", required=True, type=Path, metavar="FILE", help=meaning)
    add("-o", "--output-file", required=True, type=Path, metavar="FILE", help="the HTML file to write")
    add(
        "--figure-dir",
        type=Path,
        metavar="FOLDER",
        help="for the PDFs (default: the output's name, with .figures added)",
    )
    add(
        "--csv-file", type=Path, metavar="FILE", help="also write the limits, or else the candidates, for a spreadsheet"
    )
    add("--upper-limits", type=Path, metavar="FILE", help="from cwdnn_UpperLimit, if the input has none")
    add("--distance", type=float, metavar="KPC", help="for limits on ellipticity (default: that of the limits)")
    add("--title", metavar="TEXT", help="(default: the input's name)")
    return parser


def _of_search(options: argparse.Namespace, title: str) -> tuple[str, "Figures", "Table"]:
    from cw_dnn.io.results import SearchFile
    from cw_dnn.report.limits import at_distance
    from cw_dnn.report.page import all_figures, page  # Matplotlib takes a second to import

    result = SearchFile.read(options.input_file)
    limits = SearchFile.read(options.upper_limits) if options.upper_limits else result
    if (options.upper_limits or options.distance is not None) and "CONFIDENCE" not in limits.header:
        option, path = (
            ("--upper-limits", options.upper_limits) if options.upper_limits else ("--distance", options.input_file)
        )
        raise InputError(f"{option}: {path} holds no limits. Give the output of cwdnn_UpperLimit.")
    if any(limits.header.get(key) != result.header.get(key) for key in ("NSFTS", "START GPS", "END GPS")):
        raise InputError(
            f"--upper-limits: {options.upper_limits} is from other data than {options.input_file}. Check the names."
        )
    if "CONFIDENCE" not in limits.header:
        return page(result, None, title), all_figures(result, None), result.toplists[result.statistics[0]]
    limits = at_distance(limits, options.distance)
    return page(result, limits, title), all_figures(result, limits), limits.bands


def _of_follow_up(options: argparse.Namespace, title: str) -> tuple[str, "Figures", "Table"]:
    from cw_dnn.io.followups import FollowUpFile
    from cw_dnn.report.followup_page import all_figures, page

    if options.upper_limits or options.distance is not None:
        raise InputError(f"{options.input_file} is a follow-up. Leave out --upper-limits and --distance.")
    result = FollowUpFile.read(options.input_file)
    return page(result, title), all_figures(result), result.candidates


def _job(options: argparse.Namespace) -> None:
    inputs = [options.input_file, *filter(None, [options.upper_limits]), *options.option_files]
    outputs = {"--output-file": options.output_file, "--csv-file": options.csv_file}
    require_outputs(outputs, inputs)
    from cw_dnn.io.followups import is_follow_up
    from cw_dnn.io.spreadsheet import write_csv
    from cw_dnn.report.canvas import save_for_journal

    read = _of_follow_up if is_follow_up(options.input_file) else _of_search
    text, figures, table = read(options, options.title or options.input_file.name)
    folder = options.figure_dir or Path(f"{options.output_file}.figures")
    require_folder(folder, "--figure-dir")
    require_outputs(outputs | {f"the figure {name}": folder / f"{name}.pdf" for name in figures}, inputs)
    with atomic_write(options.output_file) as file:
        file.write(text.encode(errors="replace"))
    for name, draw in figures.items():
        save_for_journal(draw, folder / f"{name}.pdf")
    if options.csv_file:
        write_csv(options.csv_file, table)
    print(f"Wrote {', '.join(map(str, filter(None, outputs.values())))} and {len(figures)} PDFs in {folder}")


def main(argv: Sequence[str] | None = None) -> int:
    return run(build_parser(), _job, argv)

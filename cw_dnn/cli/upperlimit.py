"""cwdnn_UpperLimit."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cw_dnn.cli import searching
from cw_dnn.cli.options import Parser, run
from cw_dnn.io.atomic import require_outputs

_LISTED = 20


def build_parser() -> Parser:
    parser = Parser(
        "cwdnn_UpperLimit",
        "Search SFTs as cwdnn_Search does, and give each band the h0 at which injections into its data come out louder "
        f"than its loudest candidate. The statistic is cascade, tracknet or doublefft. {searching.RANGES}",
    )
    add = parser.add_argument
    add(
        "--confidence",
        type=float,
        default=0.9,
        metavar="P",
        help="the share that must be louder (default: %(default)s)",
    )
    meaning = "in the format of its suffix, such as .png, .pdf or .svg (default: the output's name, with .png added)"
    add("--plot-file", type=Path, metavar="FILE", help=meaning)
    add("--csv-file", type=Path, metavar="FILE", help="the bands, for a spreadsheet (default: the same, with .csv)")
    searching.add_request_options(parser)
    searching.add_running_options(parser)
    return parser


def _job(options: argparse.Namespace, command: str) -> None:
    if options.dry_run:
        return searching.dry_run(options)
    output = options.output_file
    plot = options.plot_file or (output and Path(f"{output}.png"))
    sheet = options.csv_file or (output and Path(f"{output}.csv"))
    outputs = {
        "--output-file": output,
        "--plot-file": plot,
        "--csv-file": sheet,
        "--ckpt-output-file": options.ckpt_output_file,
    }
    require_outputs(outputs, searching.input_files(options))
    from cw_dnn.io.spreadsheet import write_csv
    from cw_dnn.report.canvas import image_format, save, save_for_journal  # Matplotlib takes a second to import
    from cw_dnn.report.result import limits_figure

    image_format(plot)
    result = searching.run_search(options, command)
    result.write(output)
    write_csv(sheet, result.bands)
    if image_format(plot) == "pdf":
        save_for_journal(lambda: limits_figure(result), plot)
    else:
        save(limits_figure(result), plot)
    bands = result.bands[np.isfinite(result.bands["h0_limit"])]
    print(f"{result!r}\nUpper limits at {100 * options.confidence:g}%, in {len(bands)} of {len(result.bands)} bands:")
    for row in bands[:_LISTED]:
        ratio = f", {row['spin_down_ratio']:.2g} of the spin-down limit" if "spin_down_ratio" in bands.colnames else ""
        print(
            f"{row['freq_min']:10.4f} Hz: h0 < {row['h0_limit']:.3g} +- {row['h0_limit_error']:.1g}, depth "
            f"{row['depth']:.1f}, ellipticity < {row['ellipticity_limit']:.2g} at {options.distance:g} kpc{ratio}"
        )
    print("...\n" * (len(bands) > _LISTED) + f"Wrote {output}, {plot} and {sheet}")


def main(argv: Sequence[str] | None = None) -> int:
    return run(build_parser(), lambda options: _job(options, searching.command_line("cwdnn_UpperLimit", argv)), argv)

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
    searching.add_request_options(parser)
    searching.add_running_options(parser)
    return parser


def _job(options: argparse.Namespace, command: str) -> None:
    if options.dry_run:
        return searching.dry_run(options)
    output = options.output_file
    plot = options.plot_file or (output and Path(f"{output}.png"))
    outputs = {"--output-file": output, "--plot-file": plot, "--ckpt-output-file": options.ckpt_output_file}
    require_outputs(outputs, searching.input_files(options))
    from cw_dnn.report.canvas import image_format, save  # Matplotlib takes a second to import
    from cw_dnn.report.result import limits_figure

    image_format(plot)
    result = searching.run_search(options, command)
    result.write(output)
    save(limits_figure(result), plot)
    bands = result.bands[np.isfinite(result.bands["h0_limit"])]
    print(
        f"{searching.summary(result)}\nUpper limits at {100 * options.confidence:g}%, in {len(bands)} of "
        f"{len(result.bands)} bands:"
    )
    for low, h0, error, depth in bands[:_LISTED].iterrows("freq_min", "h0_limit", "h0_limit_error", "depth"):
        print(f"{low:10.4f} Hz: h0 < {h0:.3g} +- {error:.1g}, depth {depth:.1f}")
    print("...\n" * (len(bands) > _LISTED) + f"Wrote {output} and {plot}")


def main(argv: Sequence[str] | None = None) -> int:
    return run(build_parser(), lambda options: _job(options, searching.command_line("cwdnn_UpperLimit", argv)), argv)

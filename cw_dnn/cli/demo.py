"""cwdnn_Demo."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cw_dnn.cli.options import Parser, run
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.sources import Sources
from cw_dnn.io.atomic import require_folder, require_outputs
from cw_dnn.io.lal.fakedata import simulate, write_sfts

SQRT_SN, DEPTH = 1e-23, 25


def _job(options: argparse.Namespace) -> None:
    folder = options.output_dir
    require_folder(folder, "--output-dir")
    for name in ("result.fits", "result.png"):
        require_outputs({"--output-dir": folder / name}, options.option_files)
    from cw_dnn.report.summary import plot_search  # torch and Matplotlib take seconds to import
    from cw_dnn.search import search

    timestamps = Timestamps.from_gps({"H1": 1238166018 + 1800 * np.arange(555)}, 1800.0)
    values = 100.3217, -4e-11, 2.1, 0.6, SQRT_SN / DEPTH, 0.3, 0.2, 1.0
    source = Sources(*np.array(values)[:, None], ref_time_gps=timestamps.middle_gps)  # type: ignore[misc]
    print(
        f"LALSuite is simulating 11.6 days of H1, with a source at {values[0]} Hz and h0 = sqrt(Sn)/{DEPTH}", flush=True
    )
    paths = write_sfts(
        timestamps, simulate(timestamps, range(1800 * 998 // 10, 1800 * 1012 // 10), source, SQRT_SN), folder
    )
    result = search(paths[0], freq=(100, 101), progress=True)
    result.write(folder / "result.fits")
    plot_search(result, "cascade", source, folder / "result.png")
    print(f"{result!r}\nWrote {folder / 'result.fits'} and {folder / 'result.png'}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("cwdnn_Demo", "Simulate SFTs that hold a faint source, search them, and plot the result.")
    parser.add_argument("--output-dir", type=Path, default="demo", metavar="FOLDER", help="(default: %(default)s)")
    return run(parser, _job, argv)

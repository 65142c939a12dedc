"""cwdnn_Search."""

import argparse
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cw_dnn.cli.options import Parser, run, typed
from cw_dnn.core.errors import InputError
from cw_dnn.lalio.parse import parse_alpha, parse_delta, parse_range, parse_time
from cw_dnn.lalio.sfts import find_files
from cw_dnn.store.atomic import require_writable

if TYPE_CHECKING:
    from cw_dnn.store.results import SearchResult

SHOWN = 5


def build_parser() -> Parser:
    parser = Parser(
        "cwdnn_Search",
        "Search SFTs for continuous gravitational waves, and give each 50 mHz band a score and a p-value. "
        "A RANGE is a value, start,end, start/width or middle~half-width.",
    )
    add = parser.add_argument
    ranged = typed(parse_range)
    add("-I", "--sft-files", required=True, metavar="PATTERN", help="quoted globs or list:FILE, joined by ';'")
    add("-o", "--output-file", required=True, type=Path, metavar="FILE", help="the FITS file to write")
    add("--cff-file", type=Path, metavar="FILE", help="also write the cascade's toplist for LALSuite and PyFstat")
    add("-f", "--freq", required=True, type=ranged, metavar="RANGE", help="Hz, at the reference time")
    add("--f1dot", type=ranged, default="-1e-10,0", metavar="RANGE", help="Hz/s (default: %(default)s)")
    add(
        "-a",
        "--alpha",
        type=typed(parse_alpha),
        metavar="RANGE",
        help="right ascension, radians (default: all)",
    )
    add("-d", "--delta", type=typed(parse_delta), metavar="RANGE", help="declination, radians (default: all)")
    add("--ref-time", type=typed(parse_time), metavar="GPS", help="(default: the middle of the span)")
    add("--time-range", type=ranged, metavar="RANGE", help="use only SFTs that start within these GPS times")
    add(
        "--statistics",
        metavar="NAMES",
        help="any of cascade,tracknet,resnet,mean2F; or, over months, doublefft "
        "(default: cascade, or the networks given as --model)",
    )
    parser.add_effort_option()
    add("--false-alarm", type=float, default=0.01, metavar="P", help="per band (default: %(default)s)")
    add("-n", "--toplist-limit", type=int, default=1000, metavar="N", help="0 for all (default: %(default)s)")
    parser.add_model_option()
    add(
        "-s",
        "--semi-max-mismatch",
        type=float,
        metavar="M",
        help="for mean2F (default: 0.1, or 0.2 from 3e5 s)",
    )
    parser.add_compute_options()
    return parser


def summary(result: "SearchResult") -> str:
    header, bands = result.header, result.bands
    detectors = "+".join(str(value) for key, value in header.items() if key.startswith("DETECT"))
    span_s = float(header["END GPS"]) - float(header["START GPS"])
    searched = int((bands["status"] == "ok").sum())
    lines = [
        f"{detectors}: {header['NSFTS']} SFTs over {span_s:.0f} s, {header['SFTS LEFT OUT']} left out as NaN or zero",
        f"{bands['freq_min'][0]:.10g} to {bands['freq_max'][-1]:.10g} Hz: {searched} of {len(bands)} bands searched "
        f"in {header['CPU TOTAL']:.1f} CPU s",
    ]
    for name in str(header["STATS"]).split(","):
        toplist, chance = result.toplists[name], float(header["FALSE ALARM"])
        shown = {"freq": "13.6f", "alpha": "7.4f", "delta": "7.4f", "f1dot": "10.2e", name: "9.1f", "pvalue": "9.2g"}
        shown |= {"mean2F": "9.1f", "h0": "9.2e"} if name == "cascade" else {}
        shown |= {"p_line": "7.3f", "p_both": "7.3f"} if name == "doublefft" else {}
        lines += [
            f"{name}: {bands[f'{name}_detected'].sum()} flagged at p <= {chance:g}; "
            f"noise alone gives {chance * searched:.3g} on average",
            " ".join(column.rjust(int(form.partition(".")[0])) for column, form in shown.items()),
        ]
        lines += [" ".join(format(row[column], form) for column, form in shown.items()) for row in toplist[:SHOWN]]
    return "\n".join(lines)


def _job(options: argparse.Namespace, command: str) -> None:
    settings = vars(options)
    output, cff, quiet = (settings.pop(name) for name in ("output_file", "cff_file", "quiet"))
    taken = {path.resolve() for path in (*find_files(options.sft_files), *options.model)}
    for option, path in {"--output-file": output, **({"--cff-file": cff} if cff else {})}.items():
        require_writable(path, option)
        if path.resolve() in taken:
            raise InputError(f"{option}: {path} is one of the input files, or the other output. Choose another name.")
        taken.add(path.resolve())
    from cw_dnn.search import search  # torch takes seconds to import
    from cw_dnn.search.choose import chosen_names
    from cw_dnn.store.handover import write_cff

    if cff and "cascade" not in chosen_names(options.statistics, options.model):
        raise InputError("--cff-file holds the cascade's candidates. Add cascade to --statistics.")
    result = search(**settings, progress=not quiet)
    result.header.update(PROGNAME="cwdnn_Search", CMDLINE=command)
    result.write(output)
    if cff:
        write_cff(cff, result.toplists["cascade"], float(result.header["DATE-OBS GPS"]))
    print(f"{summary(result)}\nWrote {output}" + (f" and {cff}" if cff else ""))


def _quoted(word: str) -> str:
    """Quote for a shell, with double quotes, which unlike single ones survive in a FITS header."""
    return word if shlex.quote(word) == word else '"' + re.sub(r'[\\"$`]', r"\\\g<0>", word) + '"'


def main(argv: Sequence[str] | None = None) -> int:
    command = " ".join(map(_quoted, ["cwdnn_Search", *(sys.argv[1:] if argv is None else argv)]))
    return run(build_parser(), lambda options: _job(options, command), argv)

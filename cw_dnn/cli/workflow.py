"""cwdnn_Workflow."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from cw_dnn.cli import searching
from cw_dnn.cli.options import Parser, run


def build_parser() -> Parser:
    parser = Parser(
        "cwdnn_Workflow",
        "Write an HTCondor DAG that runs a wide search as many jobs on a shared file system, and joins them. "
        f"{searching.RANGES}",
    )
    add = parser.add_argument
    add("-o", "--output-dir", required=True, type=Path, metavar="FOLDER", help="a new or empty one")
    add("--accounting-group", metavar="TAG", help="which LIGO's clusters require")
    add("--job-hours", type=float, default=2, metavar="HOURS", help="each job's CPU time (default: %(default)s)")
    add("--retries", type=int, default=3, metavar="N", help="a retry resumes from a checkpoint (default: %(default)s)")
    add("--confidence", type=float, metavar="P", help="set upper limits too, as cwdnn_UpperLimit does")
    searching.add_request_options(parser)
    return parser


def _job(options: argparse.Namespace) -> None:
    from cw_dnn.cli.dag import DAG, Site, write_workflow
    from cw_dnn.search.run import make_request  # torch takes seconds to import

    site = Site(options.accounting_group, options.job_hours, options.retries)
    jobs, cost = write_workflow(make_request(**searching.request_of(options)), options.output_dir, site)
    print(f"Wrote {jobs} search jobs and a merge, for about {searching.duration(cost.cpu_s)} in all.")
    print(f"To start, run 'condor_submit_dag {DAG}' in {options.output_dir}. The result will be result.fits there.")


def main(argv: Sequence[str] | None = None) -> int:
    return run(build_parser(), _job, argv)

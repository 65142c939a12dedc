"""A wide search as an HTCondor DAG.

HTCondor's files hold only names made here. The user's text goes into files of options, which HTCondor never reads.
"""

import math
import re
import sysconfig
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from cw_dnn.data.errors import InputError
from cw_dnn.data.records import PARAMETERS
from cw_dnn.io.atomic import atomic_write, require_folder
from cw_dnn.search.cost import Estimate, estimate
from cw_dnn.search.job import Job
from cw_dnn.search.request import Request

DAG = "search.dag"
MOST_JOBS = 20_000
_AS_GIVEN = (
    *(*PARAMETERS[1:], "age", "braking_index", "narrow_band", "transient_window", "effort", "confidence"),
    *("time_range", "max_coherence", "sft_window", "false_alarm", "toplist_limit", "semi_max_mismatch"),
)
_HEADROOM = 1.5  # in memory


@dataclass(frozen=True)
class Site:
    accounting_group: str | None
    job_hours: float
    retries: int

    def __post_init__(self) -> None:
        if self.accounting_group is not None and not re.fullmatch(r"[\w.-]+", self.accounting_group, re.ASCII):
            raise InputError(
                f"--accounting-group is '{self.accounting_group}'. Give a tag such as ligo.dev.o4.cw.explore.test."
            )
        if not 0 < self.job_hours <= 1000:
            raise InputError(f"--job-hours is {self.job_hours:g}. Give a number above 0, up to 1000.")
        if not 0 <= self.retries <= 100:
            raise InputError(f"--retries is {self.retries}. Give a number from 0 to 100.")


def _one_line(text: str) -> str:
    if text.splitlines() != [text]:
        raise InputError(f"{text!r} has a line break, which a job's files cannot hold. Rename it.")
    return text


def _option(name: str, value: object) -> str:
    text = ",".join(repr(float(end)) for end in value) if isinstance(value, tuple) else _one_line(str(value))
    return (
        f'{name} = "{text}"\n'
        if '"' not in text
        else f"{name} = '{text}'\n"
        if "'" not in text
        else f"{name} = {text}\n"
    )


def _shared_options(job: Job) -> str:
    request = job.request
    values = {
        "sft-files": "list:sfts.txt",
        **{name.replace("_", "-"): getattr(request, name) for name in _AS_GIVEN},
        "par-file": "pulsar.par" if request.par_file else None,
        "ref-time": f"{job.setup.ref_time_gps:.9f}",
        "statistics": ",".join(request.statistics),
        "known-lines": "lines.txt" if request.known_lines else None,
        "threads": 1,
        "quiet": "true",
    }
    repeated = [("model", f"model-{i}.safetensors") for i in range(len(request.model))]
    repeated += [("injections", item) for item in request.injections]
    return "".join(_option(name, value) for name, value in [*values.items(), *repeated] if value is not None)


def _submit(program: str, arguments: str, memory_mb: float, site: Site) -> str:
    executable = _one_line(str(Path(sysconfig.get_path("scripts")) / program)).replace("$", "$(DOLLAR)")
    lines = [
        "universe = vanilla",
        f"executable = {executable}",
        f'arguments = "{arguments}"',
        "transfer_executable = false",
        "should_transfer_files = NO",
        'environment = "CWDNN_CACHE=cache NUMBA_CACHE_DIR=cache/compiled MPLCONFIGDIR=cache/matplotlib"',
        "request_cpus = 1",
        f"request_memory = {math.ceil(memory_mb / 128) * 128}MB",
        "request_disk = 1GB",
        "output = logs/$(name).out",
        "error = logs/$(name).err",
        "log = logs/condor.log",
        *([f"accounting_group = {site.accounting_group}"] if site.accounting_group else []),
        "queue",
    ]
    return "\n".join(lines) + "\n"


def _cuts(cost: Estimate, site: Site) -> list[int]:
    """Return the bands at which jobs of equal cost start, and the end."""
    count = math.ceil(cost.band_s.sum() / (3600 * site.job_hours))
    if min(count, len(cost.band_s)) > MOST_JOBS:
        raise InputError(f"--job-hours={site.job_hours:g} would make more than {MOST_JOBS} jobs. Raise it.")
    middle = (np.cumsum(cost.band_s) - cost.band_s / 2) / cost.band_s.sum()
    return [*np.unique(np.floor(middle * count), return_index=True)[1].tolist(), len(middle)]


def write_workflow(request: Request, folder: Path, site: Site) -> tuple[int, Estimate]:
    """Return the number of search jobs, and their cost."""
    require_folder(folder, "--output-dir")
    if any(folder.iterdir()):
        raise InputError(
            f"--output-dir: {folder} is not empty, and its old results would mix with new. Choose another."
        )
    job = Job(request)
    files: dict[str, str | bytes] = {
        "search.opts": _shared_options(job),
        "sfts.txt": "".join(f"file://{_one_line(path)}\n" for path in request.sft_files),
        **{f"model-{i}.safetensors": Path(path).read_bytes() for i, path in enumerate(request.model)},
    }
    if request.par_file:
        files["pulsar.par"] = Path(request.par_file).read_bytes()
    if request.known_lines:  # a second number that is no greater would be read as a width
        files["lines.txt"] = "".join(
            f"{low!r} {high!r}\n" if low < high else f"{low!r}\n" for low, high in request.known_lines
        )
    cost, dag, names = estimate(job, 1), [], []
    for index, (first, end) in enumerate(pairwise(_cuts(cost, site))):
        names.append(name := f"search{index:05}")
        freq = job.bands[first].low_hz, job.bands[end - 1].high_hz
        values = {"freq": freq, "output-file": f"jobs/{name}.fits", "ckpt-output-file": f"jobs/{name}.ckpt"}
        files[f"jobs/{name}.opts"] = "".join(_option(*item) for item in values.items())
        dag += [f"JOB {name} search.sub", f'VARS {name} name="{name}"', f"RETRY {name} {site.retries}"]
    dag += [
        "JOB merge merge.sub",
        'VARS merge name="merge"',
        f"RETRY merge {site.retries}",
        f"PARENT {' '.join(names)} CHILD merge",
    ]
    program = "cwdnn_Search" if request.confidence is None else "cwdnn_UpperLimit"
    freq_hz = f"{job.bands[0].low_hz!r},{job.bands[-1].high_hz!r}"
    files["search.sub"] = _submit(program, "@search.opts @jobs/$(name).opts", _HEADROOM * cost.memory_mb, site)
    files["results.txt"] = "".join(f"jobs/{name}.fits\n" for name in names)
    merge_mb = 1024 + len(names) * (0.3 + 1e-4 * len(job.setup.timestamps)) + 0.02 * len(job.bands)
    files["merge.sub"] = _submit("cwdnn_Concat", f"-i list:results.txt -o result.fits --freq={freq_hz}", merge_mb, site)
    files[DAG] = "\n".join(dag) + "\n"  # last, so that a folder with a DAG is complete
    for name in ("jobs", "logs"):
        require_folder(folder / name, "--output-dir")
    for name, content in files.items():
        with atomic_write(folder / name) as file:
            file.write(content.encode() if isinstance(content, str) else content)
    return len(names), cost

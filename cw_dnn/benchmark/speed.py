"""The cost of `cwdnn_Search` itself, as a user runs it, beside Weave's."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cw_dnn.benchmark.cases import SQRT_SN, START_GPS, Case
from cw_dnn.benchmark.weave_cost import weave_cost
from cw_dnn.core.errors import InputError
from cw_dnn.core.observation import Timestamps
from cw_dnn.core.region import BAND_HZ
from cw_dnn.lalio.fakedata import simulate, write_sfts

_TIMEBASE_S = 1800.0
_MAIN = "from cw_dnn.cli.search import main; raise SystemExit(main())"
# A child's peak memory starts from its parent's, so a small process stands between, and reports on the search.
_MEASURE = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]); "
    "used = resource.getrusage(resource.RUSAGE_CHILDREN); "
    "print(used.ru_utime + used.ru_stime, used.ru_maxrss); sys.exit(status)"
)


class Usage(NamedTuple):
    cpu_s: float
    wall_s: float
    memory_mb: float  # of the largest process
    printed: str = ""


def measured(command: Sequence[str], environment: dict[str, str] | None = None) -> Usage:
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _MEASURE, *command], env=environment, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise InputError(f"The timed command failed: {done.stderr.strip()}")
    cpu_s, peak = map(float, done.stdout.split()[-2:])
    return Usage(
        cpu_s, time.perf_counter() - started, peak / (2**20 if sys.platform == "darwin" else 2**10), done.stdout
    )


def timed_search(
    folder: Path, freq_hz: float, statistic: str, bands: int, threads: int, more: Sequence[str] = ()
) -> Usage:
    options = [
        *more,
        f"--sft-files={folder}/*.sft",
        f"--freq={freq_hz}/{bands * BAND_HZ:.2f}",
        f"--statistics={statistic}",
    ]
    options += [f"--threads={threads}", f"--output-file={folder}/out.fits", "--quiet"]
    environment = os.environ | {
        "CWDNN_CACHE": str(folder / "cache"),
        "NUMBA_CACHE_DIR": str(folder / "compiled"),
    }
    return measured([sys.executable, "-c", _MAIN, *options], environment)


def measure_speed(case: Case, statistic: str, bands: int) -> dict[str, Any]:
    """Time a one-band search with nothing compiled or calibrated, then again, then `bands` more on 1 and 2 threads."""
    timestamps = Timestamps.from_gps({"H1": START_GPS + np.arange(0, float(case.span), _TIMEBASE_S)}, _TIMEBASE_S)
    ends_hz = case.freq_hz - 0.4, case.freq_hz + (bands + 1) * BAND_HZ + 0.4
    with tempfile.TemporaryDirectory(prefix="cwdnn-speed-") as name:
        folder, bins = Path(name), range(*(round(end * _TIMEBASE_S) for end in ends_hz))
        write_sfts(timestamps, simulate(timestamps, bins, None, SQRT_SN, 0), folder)
        first = timed_search(folder, case.freq_hz, statistic, 1, 2)
        timed_search(folder, case.freq_hz, statistic, bands + 1, 2)  # calibrates any further rung
        narrow, one, two = (
            Usage(*np.min([timed_search(folder, case.freq_hz, statistic, *size)[:3] for _ in range(3)], 0).tolist())
            for size in ((1, 1), (bands + 1, 1), (bands + 1, 2))
        )
    return {
        "case": case.name,
        "statistic": statistic,
        "bands": bands,
        "cpu_s": (one.cpu_s - narrow.cpu_s) / bands,
        "weave_cpu_s": weave_cost(case)["cpu_s"],
        "two_thread_speedup": (one.wall_s - narrow.wall_s) / (two.wall_s - narrow.wall_s),
        "one_band_cpu_s": narrow.cpu_s,
        "first_search_extra_cpu_s": first.cpu_s - narrow.cpu_s,
        "memory_mb": {
            "first search": first.memory_mb,
            "one band": narrow.memory_mb,
            "wide": one.memory_mb,
            "wide on two threads": two.memory_mb,
        },
    }

"""What the whole-run case costs through the command, and what the reference Weave search does on the same machine."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from cw_dnn.benchmark.speed import Usage, timed_search
from cw_dnn.benchmark.whole_run_case import WholeRun
from cw_dnn.core.region import BAND_HZ, Band
from cw_dnn.lalio.fakedata import write_sfts
from cw_dnn.lalio.weave import timed_sky_patches
from cw_dnn.search.choose import Choices

SURVEY = Band(20.0, 800.0)
_SEGMENT_S, _MISMATCHES = 86400, (1.0, 0.3)  # of the reference search: semi-coherent, then coherent
_PATCHES, _TIMED_PATCHES = 20000, 3  # at 100 Hz, each of which takes about half a minute


def weave_cost(case: WholeRun, quick: bool) -> dict[str, Any]:
    """Time Weave on a few of many equal patches of the sky, for the whole band and range of spin-down.

    Small patches share few coherent templates, so the time for those is left out, which favours Weave.
    """
    count = max(round(_PATCHES * (case.freq_hz / 100) ** 2 * (case.timestamps.span_s / 1.6e7) ** 3), 4)
    patches = ((np.arange(1 if quick else _TIMED_PATCHES) + 0.5) / _TIMED_PATCHES * count).astype(int).tolist()
    noise = case.noise(Band(case.freq_hz - 0.1, case.freq_hz + 0.15), 0)
    runs = timed_sky_patches(case.timestamps, noise, case.band, case.region, _SEGMENT_S, _MISMATCHES, count, patches)
    templates, cpu_s, coherent_s = (count * np.mean(runs, 0)).tolist()
    return {
        "data": case.data,
        "freq_hz": case.freq_hz,
        "templates": templates,
        "cpu_s": cpu_s - coherent_s,
        "with_coherent_cpu_s": cpu_s,
        "timed_share": len(patches) / count,
    }


def counted_cpu_s(case: WholeRun, choices: Choices) -> dict[str, float]:
    """Return the cascade's own count of its cost, for the case's band and for the whole survey."""
    statistic = choices.build("cascade", case.setup, case.band)
    lows_hz = np.arange(*SURVEY, 1.0) + 0.5
    survey_s = sum(statistic.cpu_s(Band(low, low + BAND_HZ)) for low in lows_hz.tolist()) / BAND_HZ
    return {"counted_cpu_s": statistic.cpu_s(case.band), "counted_survey_cpu_s": survey_s}


def measure_command(case: WholeRun, effort: float, bands: int) -> dict[str, Any]:
    """Run a dry run, one band on new timestamps and again, and then more bands on one worker and on two."""
    options = ["--f1dot={},{}".format(*case.region.f1dot_hz_s), f"--effort={effort}", "--toplist-limit=10"]
    with tempfile.TemporaryDirectory(prefix="cwdnn-run-") as name:
        folder = Path(name)
        write_sfts(case.timestamps, case.noise(Band(case.freq_hz, case.freq_hz + bands * BAND_HZ), 0), folder)

        def timed(count: int, *more: str) -> Usage:
            return timed_search(folder, case.freq_hz, "cascade", count, 1, [*options, *more])

        cold = timed(1, "--dry-run")  # which compiles the kernels
        shutil.rmtree(folder / "cache", ignore_errors=True)
        dry, first, again = timed(1, "--dry-run"), timed(1), timed(1)
        one, two = timed(bands, "--workers=1"), timed(bands, "--workers=2")
    cpu_s, memory_mb = map(float, re.findall(r"^Predicted [\w ]+: (\d+)", dry.printed, re.MULTILINE))
    return {
        "data": case.name,
        "bands": bands,
        "one_band_cpu_s": again.cpu_s,
        "first_search_extra_cpu_s": first.cpu_s - again.cpu_s,
        "compiling_cpu_s": cold.cpu_s - dry.cpu_s,
        "memory_mb": first.memory_mb,
        "two_worker_gain": one.wall_s / two.wall_s,
        "dry_run_s": dry.wall_s,
        "predicted_cpu": cpu_s / first.cpu_s,
        "predicted_memory": memory_mb / first.memory_mb,
    }

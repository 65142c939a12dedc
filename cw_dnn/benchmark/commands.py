"""The cost of the commands themselves, as a user runs them, beside LALSuite's programs."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cw_dnn.band.status import Status
from cw_dnn.benchmark.bench import are_found
from cw_dnn.benchmark.cases import SQRT_SN, START_GPS, Case, sources_text
from cw_dnn.benchmark.figures import FALSE_ALARM, proportion
from cw_dnn.benchmark.files import RATES
from cw_dnn.benchmark.noise import NoiseStudy
from cw_dnn.benchmark.weave import weave_cost
from cw_dnn.data.errors import InputError
from cw_dnn.data.region import BAND_HZ, Band, Region
from cw_dnn.data.sources import Sources
from cw_dnn.datasets.realistic import Noise
from cw_dnn.datasets.simulation import write_simulation
from cw_dnn.io.text import command_words
from cw_dnn.registry import DEFAULT
from cw_dnn.search.data import setup_for
from cw_dnn.search.result import SearchResult
from cw_dnn.search.target import options_for

WHOLE_BAND, HIDDEN, HIDDEN_DEPTH = Band(20.0, 1000.0), 100, 10.0  # Weave's D90 runs from 11.4 down to 9.9 over it
MAIN = "from cw_dnn.cli.{} import main; raise SystemExit(main())"
_CHANNEL, _FRAME_S = "H1:GWOSC-STRAIN", 4096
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


class SearchCommand:
    """Runs `cwdnn_Search` on the SFTs in a folder, in which it keeps its own calibrations and compiled kernels."""

    def __init__(self, folder: Path, freq_hz: float, **options: Any) -> None:
        self.folder, self.freq_hz = folder, freq_hz
        self.options = {"sft_files": f"{folder}/*.sft", "output_file": folder / "out.fits", "threads": 1, **options}

    def __call__(self, bands: int, **options: Any) -> Usage:
        words = command_words(**self.options | options, freq=f"{self.freq_hz}/{bands * BAND_HZ:.2f}", quiet=True)
        caches = {"CWDNN_CACHE": str(self.folder / "cache"), "NUMBA_CACHE_DIR": str(self.folder / "compiled")}
        return measured([sys.executable, "-c", MAIN.format("search"), *words], os.environ | caches)

    def uncalibrated(self, bands: int, **options: Any) -> Usage:
        shutil.rmtree(self.folder / "cache", ignore_errors=True)
        return self(bands, **options)


@contextmanager
def search_command(
    study: NoiseStudy, bands: int, hidden: Sources | None = None, **options: Any
) -> Iterator[SearchCommand]:
    """Make SFTs for that many bands from the study's frequency up."""
    with tempfile.TemporaryDirectory(prefix="cwdnn-speed-") as name:
        folder, margin_hz = Path(name), 0.5 if study.timestamps.is_days else 0.2
        bins = (
            Band(study.freq_hz, study.freq_hz + bands * BAND_HZ)
            .widened(margin_hz + 1e-4 * study.freq_hz)
            .bins(study.timebase_s)
        )
        (folder / "hidden.cff").write_text(sources_text(hidden) if hidden else "")
        write_simulation(
            folder, study.timestamps, bins, Noise([str(SQRT_SN)]), 0xBE7C, [f"{folder}/hidden.cff"] if hidden else []
        )
        yield SearchCommand(folder, study.freq_hz, **options)


def _predictions(dry_run: Usage, real: Usage) -> dict[str, float]:
    cpu_s, memory_mb = map(float, re.findall(r"^Predicted [\w ]+: (\d+)", dry_run.printed, re.MULTILINE))
    return {"predicted_cpu": cpu_s / real.cpu_s, "predicted_memory": memory_mb / real.memory_mb}


def measure_speed(case: Case, statistic: str, bands: int) -> dict[str, Any]:
    """Time a one-band search with nothing compiled or calibrated, then again, then `bands` more on 1 and 2 threads."""
    with search_command(NoiseStudy(float(case.span), case.freq_hz), bands + 1, statistics=statistic) as command:
        first = command(1, threads=2)
        command(bands + 1, threads=2)  # calibrates any further frequency block
        narrow, one, two = (
            Usage(*np.min([command(count, threads=threads)[:3] for _ in range(3)], 0).tolist())
            for count, threads in ((1, 1), (bands + 1, 1), (bands + 1, 2))
        )
    usages = {"first search": first, "one band": narrow, "wide": one, "wide on two threads": two}
    return {
        "case": case.name,
        "statistic": statistic,
        "bands": bands,
        "cpu_s": (one.cpu_s - narrow.cpu_s) / bands,
        "weave_cpu_s": weave_cost(case)["cpu_s"],
        "two_thread_speedup": (one.wall_s - narrow.wall_s) / (two.wall_s - narrow.wall_s),
        "one_band_cpu_s": narrow.cpu_s,
        "first_search_extra_cpu_s": first.cpu_s - narrow.cpu_s,
        "memory_mb": {name: usage.memory_mb for name, usage in usages.items()},
    }


def measure_scaling(case: Case, bands: int) -> dict[str, Any]:
    """Time a tenth of the bands on one worker, then all on one and on two. Each search calibrates afresh."""
    with search_command(NoiseStudy(float(case.span), case.freq_hz), bands) as command:
        command(1, threads=2, effort=0.1)  # compiles the kernels
        dry_run = command(bands, dry_run=True)
        sizes = ((max(bands // 10, 1), 1), (bands, 1), (bands, 2))
        tenth, one, two = (command.uncalibrated(count, workers=workers) for count, workers in sizes)
    return {
        "case": case.name,
        "bands": bands,
        "one_worker_s": one.wall_s,
        "two_worker_gain": one.wall_s / two.wall_s,
        "two_worker_cpu": two.cpu_s / one.cpu_s,
        "tenfold_cpu": one.cpu_s / tenth.cpu_s,
        "tenfold_memory": one.memory_mb / tenth.memory_mb,
        **_predictions(dry_run, one),
    }


def measure_whole_run(study: NoiseStudy, region: Region, effort: float, bands: int) -> dict[str, Any]:
    """Run a dry run, one band on new timestamps and again, and then more bands on one worker and on two."""
    with search_command(study, bands, **options_for(region), effort=effort, toplist_limit=10) as command:
        cold = command(1, dry_run=True)  # which compiles the kernels
        dry_run = command.uncalibrated(1, dry_run=True)
        first = command(1)
        again = command(1)
        one, two = command(bands, workers=1), command(bands, workers=2)
    return {
        "bands": bands,
        "one_band_cpu_s": again.cpu_s,
        "first_search_extra_cpu_s": first.cpu_s - again.cpu_s,
        "compiling_cpu_s": cold.cpu_s - dry_run.cpu_s,
        "memory_mb": first.memory_mb,
        "two_worker_gain": one.wall_s / two.wall_s,
        "dry_run_s": dry_run.wall_s,
        **_predictions(dry_run, first),
    }


def search_whole_band(whole: Band, count: int, workers: int) -> dict[str, Any]:
    """Hide sources in 1e5 s of H1, and search for them with nothing compiled or calibrated."""
    study = NoiseStudy(1e5, whole.low_hz, timebase_s=2000)
    bands = round(whole.width_hz / BAND_HZ)
    setup = setup_for(study.timestamps)
    sources = setup.draw(np.random.default_rng([0xBE7C, 7]), count, whole, SQRT_SN / HIDDEN_DEPTH)
    with search_command(study, bands, sources) as command:
        usage = command(bands, workers=workers)
        result = SearchResult.read(command.options["output_file"])
    top = result.toplists[DEFAULT]
    true_hz = setup.model.mean_hz(sources.doppler)
    ok = result.statuses == Status.OK
    # A band holds only noise if no source's frequency at the detector is within its reach.
    reach = np.array(
        [setup.sweep.reach(Band(*edges).widened(0.005)) for edges in result.bands.iterrows("freq_min", "freq_max")]
    )
    quiet = np.array(result.bands[f"{DEFAULT}_pvalue"])[
        ok & ~((reach[:, :1] < true_hz) & (true_hz < reach[:, 1:])).any(1)
    ]
    return {
        "range_hz": list(whole),
        "bands": bands,
        "vetoed": int((~ok).sum()),
        "depth": HIDDEN_DEPTH,
        "found": proportion(are_found(setup, sources, top[top["pvalue"] <= FALSE_ALARM])),
        "found_in_whole_search": proportion(are_found(setup, sources, top[top["pvalue"] <= FALSE_ALARM / bands])),
        "rates": {str(rate): proportion(quiet <= rate) for rate in RATES[1:]},
        "workers": workers,
        **{name: getattr(usage, name) for name in ("cpu_s", "wall_s", "memory_mb")},
    }


def measure_conversion(rate_hz: int, files: int) -> dict[str, Any]:
    """Convert 20 to 1000 Hz of frames as long as GWOSC's, with a glitch to be gated in each."""
    from gwpy.timeseries import TimeSeries

    rng, deviation = np.random.default_rng([0xBE7C, 8]), SQRT_SN * (rate_hz / 2) ** 0.5
    with tempfile.TemporaryDirectory(prefix="cwdnn-frames-") as folder:
        cache, lines = Path(folder, "frames.lcf"), []
        for start in range(START_GPS, START_GPS + files * _FRAME_S, _FRAME_S):
            strain = rng.normal(0, deviation, _FRAME_S * rate_hz)
            path = f"{folder}/H-H1_TEST-{start}-{_FRAME_S}.gwf"
            strain[rng.integers(len(strain))] += 1000 * deviation
            TimeSeries(strain, t0=start, sample_rate=rate_hz, name=_CHANNEL).write(
                path, format="gwf", backend="lalframe"
            )
            lines.append(f"H H1_TEST {start} {_FRAME_S} file://localhost{path}\n")
        cache.write_text("".join(lines))
        words = command_words(
            frame_files=cache, channel=_CHANNEL, freq=(20, 1000), output_dir=f"{folder}/ours", quiet=True
        )
        ours = measured([sys.executable, "-c", MAIN.format("makesfts"), *words])
        words = command_words(
            frame_cache=cache, channel_name=_CHANNEL, sft_write_path=folder, observing_run=0, misc_desc="lal"
        )
        words += command_words(gps_start_time=START_GPS, gps_end_time=START_GPS + files * _FRAME_S // 1800 * 1800)
        words += command_words(high_pass_freq=14, window_type="tukey", window_param=0.001, start_freq=20, band=980)
        theirs = measured([f"{sysconfig.get_path('scripts')}/lalpulsar_MakeSFTs", *words])
    costs = {"cpu_s": [ours.cpu_s, theirs.cpu_s], "memory_mb": [ours.memory_mb, theirs.memory_mb]}
    return {"rate_hz": rate_hz, "hours": files * _FRAME_S / 3600, **costs}

"""Wide searches by the command itself: how they scale, and the whole band of the 2019 paper."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from cw_dnn.benchmark.cases import SQRT_SN, Case, sources_text
from cw_dnn.benchmark.false_alarms import RATES, NoiseStudy
from cw_dnn.benchmark.figures import FALSE_ALARM, proportion
from cw_dnn.benchmark.speed import Usage, timed_search
from cw_dnn.core.observation import Timestamps
from cw_dnn.core.region import BAND_HZ, Band, Region
from cw_dnn.core.sources import Sources
from cw_dnn.datasets.realistic import Noise
from cw_dnn.datasets.simulation import write_simulation
from cw_dnn.search.scorer import Setup
from cw_dnn.store.results import SearchResult

WHOLE = Band(20.0, 1000.0)
SOURCES, DEPTH = 100, 10.0  # Weave's D90 runs from 11.4 down to 9.9 over the band
_MATCH_HZ = 5e-4


def _simulate(folder: Path, timestamps: Timestamps, band: Band, injections: list[str]) -> None:
    bins = range(*(round(edge * timestamps.timebase_s) for edge in (band.low_hz - 0.5, band.high_hz + 0.5)))
    write_simulation(folder, timestamps, bins, Noise([str(SQRT_SN)]), 0xBE7C, injections)


def _predicted(folder: Path, freq_hz: float, bands: int) -> dict[str, float]:
    printed = timed_search(folder, freq_hz, "cascade", bands, 1, ["--dry-run"]).printed
    cpu_s, memory_mb = map(float, re.findall(r"^Predicted [\w ]+: (\d+)", printed, re.MULTILINE))
    return {"cpu_s": cpu_s, "memory_mb": memory_mb}


def measure_scaling(case: Case, bands: int) -> dict[str, Any]:
    """Time a tenth of the bands on one worker, then all on one and on two. Each search calibrates afresh."""
    timestamps, freq_hz = NoiseStudy(float(case.span), case.freq_hz).timestamps(), case.freq_hz
    with tempfile.TemporaryDirectory(prefix="cwdnn-scaling-") as name:
        folder = Path(name)
        _simulate(folder, timestamps, Band(freq_hz, freq_hz + bands * BAND_HZ), [])
        timed_search(folder, freq_hz, "cascade", 1, 2, ["--effort=0.1"])  # compiles the kernels
        predicted = _predicted(folder, freq_hz, bands)

        def fresh(count: int, workers: int) -> Usage:
            shutil.rmtree(folder / "cache")
            return timed_search(folder, freq_hz, "cascade", count, 1, [f"--workers={workers}"])

        tenth, one, two = fresh(max(bands // 10, 1), 1), fresh(bands, 1), fresh(bands, 2)
    return {
        "case": case.name,
        "bands": bands,
        "one_worker_s": one.wall_s,
        "two_worker_gain": one.wall_s / two.wall_s,
        "two_worker_cpu": two.cpu_s / one.cpu_s,
        "tenfold_cpu": one.cpu_s / tenth.cpu_s,
        "tenfold_memory": one.memory_mb / tenth.memory_mb,
        "predicted_cpu": predicted["cpu_s"] / one.cpu_s,
        "predicted_memory": predicted["memory_mb"] / one.memory_mb,
    }


def search_whole_band(whole: Band, count: int, workers: int) -> dict[str, Any]:
    """Hide sources in 1e5 s of H1, and search for them with nothing compiled or calibrated."""
    timestamps, bands = NoiseStudy(1e5, whole.low_hz, timebase_s=2000).timestamps(), round(whole.width_hz / BAND_HZ)
    setup = Setup(timestamps, Region(), timestamps.middle_gps)
    sources = Sources.draw(
        np.random.default_rng([0xBE7C, 7]), count, whole, setup.region, SQRT_SN / DEPTH, setup.ref_time_gps
    )
    with tempfile.TemporaryDirectory(prefix="cwdnn-whole-") as name:
        folder = Path(name)
        (folder / "hidden.cff").write_text(sources_text(sources))
        _simulate(folder, timestamps, whole, [str(folder / "hidden.cff")])
        usage = timed_search(folder, whole.low_hz, "cascade", bands, 1, [f"--workers={workers}"])
        result = SearchResult.read(folder / "out.fits")
    top = result.toplists["cascade"][result.toplists["cascade"]["pvalue"] <= FALSE_ALARM]
    found_hz = setup.motion.mean_hz(
        np.column_stack([np.array(top[key]) for key in ("freq", "alpha", "delta", "f1dot")])
    )
    true_hz = setup.motion.mean_hz(sources.rows)
    matched = np.abs(true_hz[:, None] - found_hz) < _MATCH_HZ
    # A band holds only noise if no source's frequency at the detector is within its reach.
    reach = np.array([setup.sweep.reach(Band(*edges)) for edges in result.bands.iterrows("freq_min", "freq_max")])
    quiet = ~((reach[:, :1] - 0.005 < true_hz) & (true_hz < reach[:, 1:] + 0.005)).any(1) & (result.statuses == "ok")
    return {
        "range_hz": list(whole),
        "bands": bands,
        "vetoed": int((result.statuses != "ok").sum()),
        "depth": DEPTH,
        "found": proportion(matched.any(1)),
        "found_in_whole_search": proportion((matched & (np.array(top["pvalue"]) <= FALSE_ALARM / bands)).any(1)),
        "rates": {str(rate): proportion(np.array(result.bands["cascade_pvalue"])[quiet] <= rate) for rate in RATES},
        "cpu_s": usage.cpu_s,
        "wall_s": usage.wall_s,
        "memory_mb": usage.memory_mb,
        "workers": workers,
    }

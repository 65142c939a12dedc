"""Whole searches of SFT files in which every other band has an instrumental line."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from cw_dnn.benchmark.cases import SQRT_SN, Case
from cw_dnn.benchmark.false_alarms import NoiseStudy
from cw_dnn.benchmark.figures import FALSE_ALARM, proportion
from cw_dnn.core.region import BAND_HZ, Band, Region
from cw_dnn.core.sources import Sources
from cw_dnn.datasets.realistic import Line, Noise
from cw_dnn.lalio.fakedata import add_sources, write_sfts
from cw_dnn.search import search
from cw_dnn.search.mean2f import WeaveSearch
from cw_dnn.search.scorer import Setup
from cw_dnn.simulate.glitches import log_uniform

AMPLITUDE, WANDER_HZ = (0.02, 1.0), (3e-5, 1e-3)  # each uniform in its log
DEPTH = 20.0  # over 1e6 s
_BANDS, _KEPT = 40, 20_000  # in one file; and of Weave's templates
_MATCH_HZ = 5e-4
_POINT = Region((1.0, 1.0), (0.3, 0.3))


def _one_file(setup: Setup, band: Band, seed: int, depth: float, statistic: str, threads: int) -> dict[str, NDArray]:
    """Search a file with a source beside each line, or at a depth of 0 with none."""
    rng, timestamps = np.random.default_rng([0xBE7C, 6, seed, bool(depth)]), setup.timestamps
    lows_hz = np.arange(band.low_hz, band.high_hz - 1e-6, 2 * BAND_HZ)
    lines = [
        Line(
            str(rng.choice(timestamps.detectors)),
            low_hz + BAND_HZ * rng.random(),
            log_uniform(rng, AMPLITUDE),
            log_uniform(rng, WANDER_HZ) * (index % 2),
        )
        for index, low_hz in enumerate(lows_hz)
    ]
    margin_hz = 0.25 + 2.5e-4 * band.high_hz
    bins = range(*(round(edge * timestamps.timebase_s) for edge in (band.low_hz - margin_hz, band.high_hz + margin_hz)))
    spectra = Noise([str(SQRT_SN)], lines=lines).spectra(timestamps, bins, int(rng.integers(2**62)))
    sources = Sources.draw(rng, len(lines), Band(0, BAND_HZ), setup.region, SQRT_SN / (depth or 1), setup.ref_time_gps)
    sources = replace(sources, freq_hz=lows_hz + sources.freq_hz)
    if depth:
        add_sources(spectra, timestamps, sources)
    with tempfile.TemporaryDirectory(prefix="cwdnn-lines-") as folder:
        write_sfts(timestamps, spectra, Path(folder))
        limit = _KEPT if statistic == "mean2F" else 3 * _BANDS * bool(depth) or 1
        alpha, delta, _ = map(tuple, setup.region.limits)
        result = search(
            f"{folder}/*.sft",
            band,
            alpha=alpha,
            delta=delta,
            statistics=statistic,
            toplist_limit=limit,
            threads=threads,
        )
    top = result.toplists[statistic]
    top = top[top["pvalue"] <= FALSE_ALARM]
    found_hz = setup.motion.mean_hz(
        np.column_stack([np.array(top[name]) for name in ("freq", "alpha", "delta", "f1dot")])
    )
    true_hz = setup.motion.mean_hz(sources.rows)[:, None]
    return {
        "flagged": np.array(result.bands[f"{statistic}_detected"]),
        "vetoed": result.statuses != "ok",
        "found": (np.abs(true_hz - found_hz) < _MATCH_HZ).any(1),
    }


def measure_lines(
    case: Case,
    noise: NoiseStudy,
    statistic: str,
    sizes: tuple[int, int],
    weave_limit_s: float,
    threads: int,
    progress: bool,
) -> dict[str, Any]:
    """`sizes` are the numbers of sources, and of bands without any."""
    timestamps = noise.timestamps()
    setup, depth = Setup(timestamps, Region(), timestamps.middle_gps), DEPTH * math.sqrt(noise.span_s / 1e6)
    if statistic == "mean2F" and WeaveSearch(setup).cpu_s(case.band) > weave_limit_s:
        setup = replace(setup, region=_POINT)

    def run(bands: int, depth: float) -> dict[str, NDArray]:
        each = min(bands + bands % 2, _BANDS)
        band, seeds = Band(case.freq_hz, case.freq_hz + each * BAND_HZ), range(math.ceil(bands / each))
        files = [
            _one_file(setup, band, seed, depth, statistic, threads)
            for seed in tqdm(seeds, noise.name, unit="file", disable=not progress)
        ]
        return {name: np.concatenate([file[name] for file in files]) for name in files[0]}

    loud, quiet = run(2 * sizes[0], depth), run(sizes[1], 0)
    return {
        "statistic": statistic,
        "data": noise.name,
        "sky_point": setup.region.is_sky_point,
        "flagged": proportion(quiet["flagged"]),
        "vetoed": proportion(quiet["vetoed"]),
        "depth": depth,
        "found": proportion(loud["found"]),
    }

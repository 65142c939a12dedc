"""What Weave's all-sky search of one band costs on this machine."""

from dataclasses import replace
from typing import Any

import numpy as np

from cw_dnn.benchmark.cases import Case, Trial
from cw_dnn.benchmark.targets import WHOLE_SKY
from cw_dnn.benchmark.whole_run_case import WholeRun
from cw_dnn.data.region import BAND_HZ, Band, Region
from cw_dnn.io.lal.timed import timed_weave

_COUNTED_UP_TO_HZ = 100.0  # counting takes a tenth as long as searching; above this, the count goes as f^2
_SLICES_HZ = (1e-5, 2e-4)
_PATCH_RAD_HZ = {"1e5": 100.0, "1e6": 1.0}  # the side of the patch that is timed, times the frequency
_SEGMENT_S, _MISMATCHES = 86400, (1.0, 0.3)  # of the reference search of a whole run: semi-coherent, then coherent
_PATCHES, _TIMED_PATCHES = 20000, 3  # over O3a at 100 Hz, each of which takes about half a minute


def _templates(case: Case) -> float:
    """Count templates in two thin slices. The count is linear in the width."""
    weave = case.weave()
    thin, thick = (weave.count(Band(case.freq_hz, case.freq_hz + width), case.region) for width in _SLICES_HZ)
    return thin + (thick - thin) * (BAND_HZ - _SLICES_HZ[0]) / (_SLICES_HZ[1] - _SLICES_HZ[0])


def weave_cost(case: Case) -> dict[str, float]:
    """Time Weave on a sky patch, and scale by the number of templates over the whole sky."""
    counted = replace(case, freq_hz=min(case.freq_hz, _COUNTED_UP_TO_HZ))
    size = min(1.0, _PATCH_RAD_HZ[case.span] / case.freq_hz)
    templates = _templates(counted) * (case.freq_hz / counted.freq_hz) ** 2
    run = case.weave().search(case.data(Trial(0)), case.band, Region((1.0, 1.0 + size), (0.3, 0.3 + size)), 1000)
    return {"cpu_s": run.cpu_s * templates / run.templates, "templates": templates, "timed_templates": run.templates}


def whole_run_weave_cost(case: WholeRun, quick: bool) -> dict[str, Any]:
    """Time Weave on a few of many equal patches of the sky, for the whole band and range of spin-down.

    Small patches share few coherent templates, so the time for those is left out, which favours Weave.
    """
    count = max(round(_PATCHES * (case.freq_hz / 100) ** 2 * (case.timestamps.span_s / 1.6e7) ** 3), 4)
    patches = ((np.arange(1 if quick else _TIMED_PATCHES) + 0.5) / _TIMED_PATCHES * count).astype(int).tolist()
    noise = case.noise(case.band.widened(0.1), 0)
    options = {"freq": tuple(case.band), "f1dot": WHOLE_SKY.f1dot_hz_s, "sky_patch_count": count}
    runs = timed_weave(
        case.timestamps, noise, _SEGMENT_S, _MISMATCHES, [options | {"sky_patch_index": each} for each in patches]
    )
    templates, cpu_s, coherent_s = (count * np.mean(runs, 0)).tolist()
    costs = {"cpu_s": cpu_s - coherent_s, "with_coherent_cpu_s": cpu_s, "timed_share": len(patches) / count}
    return {"data": case.data, "freq_hz": case.freq_hz, "templates": templates, **costs}

"""What Weave's all-sky search of one band costs on this machine."""

from dataclasses import replace
from functools import cache

from cw_dnn.benchmark.cases import Case, Trial
from cw_dnn.core.region import BAND_HZ, Band, Region
from cw_dnn.search.mean2f import WeaveSearch

COUNTED_UP_TO_HZ = 100.0  # counting takes a tenth as long as searching; above this, the count goes as f^2
_SLICES_HZ = (1e-5, 2e-4)


@cache
def _templates(case: Case) -> float:
    """Count templates in two thin slices with `--simulate-search`. The count is linear in the width."""
    weave = WeaveSearch(case.setup).weave
    thin, thick = (weave.count(Band(case.freq_hz, case.freq_hz + width), case.region) for width in _SLICES_HZ)
    return thin + (thick - thin) * (BAND_HZ - _SLICES_HZ[0]) / (_SLICES_HZ[1] - _SLICES_HZ[0])


def weave_cost(case: Case) -> dict[str, float]:
    """Time Weave on a sky patch, and scale by the number of templates over the whole sky."""
    case = replace(case, glitchy=False, bursts=False)
    counted = replace(case, freq_hz=min(case.freq_hz, COUNTED_UP_TO_HZ))
    templates = _templates(counted) * (case.freq_hz / counted.freq_hz) ** 2
    size = min(1.0, (100 if case.span == "1e5" else 1) / case.freq_hz)
    patch = Region((1.0, 1.0 + size), (0.3, 0.3 + size))
    run = WeaveSearch(case.setup).weave.search(case.data(Trial(0)), case.band, patch, 1000)
    return {
        "cpu_s": run.cpu_s * templates / run.templates,
        "templates": templates,
        "timed_templates": run.templates,
    }

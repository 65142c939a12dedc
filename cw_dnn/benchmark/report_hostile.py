"""The tables of the study of hostile noise."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from cw_dnn.benchmark.disturbances import DISTURBANCES
from cw_dnn.benchmark.figures import proportion
from cw_dnn.benchmark.markdown import Records, counted, table, with_error

_HEADER = [
    "No source: flagged % of ok bands",
    "Vetoed % (bands)",
    "On the model: flagged % (sources)",
    "Off the model: flagged % (sources)",
    "Sources in quiet ok bands",
]


def _share(hits: int, count: int) -> dict[str, float] | None:
    return proportion(np.arange(count) < hits) if count else None


def _figures(records: Iterable[dict[str, Any]], kinds: Iterable[str]) -> list[str]:
    noise, on, off = np.sum(
        [[r[name].get(kind, [0, 0, 0]) for name in ("noise", "on", "off")] for r in records for kind in kinds], 0
    ).tolist()
    return [
        with_error(_share(noise[0], noise[0] + noise[2])),
        counted(_share(noise[1], sum(noise))),
        counted(_share(on[0], sum(on))),
        counted(_share(off[0], sum(off))),
        str(on[2] + off[2]),
    ]


def sections(records: Records) -> list[tuple[str, str, str]]:
    by_data, by_kind = [], []
    studied = [record for _, record in sorted(records.get("hostile", {}).items())]
    for name in sorted({record["statistic"] for record in studied}):
        own = [record for record in studied if record["statistic"] == name]
        for label, some in [*((record["data"], [record]) for record in own), *[("All", own)] * (len(own) > 1)]:
            at_limit = _share(*np.sum([record["at_limit"] for record in some], 0).tolist())
            by_data.append([name, label, *_figures(some, DISTURBANCES), counted(at_limit)])
        by_kind += [[name, kind, *_figures(own, [kind])] for kind in DISTURBANCES]
    return [
        (
            "Hostile noise",
            "Every band has one kind of disturbance, in detectors of unequal, drifting noise. Bands are flagged at 1%. "
            "Each source has a 2F above 200 by LAL, and one that is not flagged should be in a vetoed band. The last "
            "column is for LALSuite's signals at the 90% limits of bands with smooth spectra.",
            table(["Statistic", "Data", *_HEADER, "Louder at the limit % (sources)"], by_data),
        ),
        (
            "Hostile noise, by kind",
            "The same bands. The first two kinds are Gaussian noise with a smooth spectrum.",
            table(["Statistic", "Noise", *_HEADER], by_kind),
        ),
    ]

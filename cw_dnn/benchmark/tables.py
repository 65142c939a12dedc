"""The tables of the studies over days: sensitivity, robustness and speed."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from cw_dnn.benchmark.cases import CASES
from cw_dnn.benchmark.disturbances import DISTURBANCES
from cw_dnn.benchmark.figures import proportion
from cw_dnn.benchmark.markdown import Records, Rows, Tabulated, counted, rate_cells, rounded, rows_of, with_error
from cw_dnn.benchmark.profile import STAGES
from cw_dnn.benchmark.trials import LOCAL_WEAVE, WEAVE
from cw_dnn.registry import statistics

ORDER = (
    *("cascade", "cascade-untrained", "cascade-maxF", "tracknet", "tracknet-untrained", "resnet", "energy"),
    *("mean2F", "mean2F-known", "mean2F-local"),
)
_WEAVE_DAYS = 78  # the 2019 paper's, for the whole band over 1e5 s
_ERRORS = {"Hz": "freq", "Hz/s": "f1dot", "Sky, rad": "sky", "h0, relative": "h0", "cos(iota)": "cosi"}
_SCALING = {
    "Gain from two": "two_worker_gain",
    "Their CPU, over one's": "two_worker_cpu",
    "CPU, over a tenth's": "tenfold_cpu",
    "Memory, over a tenth's": "tenfold_memory",
    "Predicted CPU, over measured": "predicted_cpu",
    "Predicted memory, over measured": "predicted_memory",
}
TABLES: list[Tabulated] = []


def tabulated(page: str, title: str, note: str) -> Callable[[Callable[[Records], Rows]], None]:
    return lambda rows: TABLES.append(Tabulated(page, title, note, rows))


def by_statistic(records: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(
        records, key=lambda record: ((*ORDER, record["statistic"]).index(record["statistic"]), record["statistic"])
    )


def case_records(records: Records, name: str) -> list[dict[str, Any]]:
    return by_statistic(record for record in records.get("cases", {}).values() if record["case"] == name)


def _per_case(records: Records, section: str) -> list[dict[str, Any]]:
    return [records[section][name] for name in CASES if name in records.get(section, {})]


def _variants(records: Records, pattern: str) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """Yield the name of each case, the records of its variants with some suffix, and their plain counterparts."""
    for name, r in product(CASES, by_statistic(records.get("cases", {}).values())):
        if re.fullmatch(f"{name}-{pattern}", r["case"]):
            yield name, r, records["cases"].get(f"{name} {r['statistic']}", {})


def _label(record: dict[str, Any]) -> str:
    return record["statistic"] + (" (near)" if record.get("near") else "")


@tabulated("days", "Detection probability", "In %, at Weave's D90 and 1% false alarms per band.")
def _overview(records: Records) -> Rows:
    for name, case in CASES.items():
        if found := {r["statistic"]: with_error(r["pdet"]) for r in case_records(records, name) if _is_main(r)}:
            yield {
                "Case": name,
                "Depth": str(case.depth),
                "Paper's network (quoted)": f"{100 * case.paper['network_pdet']:.1f}",
            } | found


def _is_main(record: dict[str, Any]) -> bool:
    return record["statistic"] not in ORDER or record["statistic"] in statistics()


def _details(names: tuple[str, ...], records: Records) -> Rows:
    for (name, case), r in ((item, r) for item in CASES.items() for r in case_records(records, item[0])):
        if r["statistic"] not in names and (names or r["statistic"] in ORDER):
            continue
        weave_s = records.get("weave", {}).get(name, {}).get("cpu_s")
        measured = r["measured_threshold"]
        cpu_s = weave_s if r["statistic"] in (WEAVE, LOCAL_WEAVE) else r["cpu_s"]
        row = {
            "Case": name,
            "Statistic": _label(r),
            "Threshold used / measured": f"{r['threshold']:.1f}" + (f" / {measured:.1f}" if measured else ""),
            "False alarms % (bands)": counted(r["false_alarm"]),
            "pdet % (sources)": counted(r["pdet"]),
            "D90": with_error(r["d90"], 1),
        }
        if cpu_s:
            row |= {"CPU s per band": rounded(cpu_s), "Times less than Weave": rounded(weave_s and weave_s / cpu_s)}
        if r["statistic"] == "resnet":
            row["Paper (quoted)"] = f"D90 {case.paper['network_d90']}"
        elif r["statistic"].startswith(WEAVE):
            two_f, paper_s = 2 * case.paper["weave_threshold_F"], rounded(case.paper["weave_cpu_s"])
            row["Paper (quoted)"] = f"2F {two_f:.1f}, D90 {case.depth}, {paper_s} s"
        yield row


TABLES += [
    Tabulated(page, title, note, partial(_details, names))
    for page, title, note, names in [
        ("days", "cascade", "(near) marks sources that were searched for only near their places.", ORDER[:1]),
        ("days", "tracknet", "Each threshold used is the statistic's own calibration.", ORDER[3:4]),
        ("days", "resnet", "Costs are those of noise bands.", ORDER[5:6]),
        ("days", "mean2F", "`mean2F-local` has the paper's threshold, and the cost of the whole sky.", ORDER[7:]),
        ("days", "Other statistics", "Their thresholds are from the noise bands.", ()),
        ("baselines", "cascade, untrained", "Its own candidates, by their odds in Gaussian noise.", ORDER[1:2]),
        ("baselines", "cascade, by F", "The same candidates, by plain F.", ORDER[2:3]),
        ("baselines", "tracknet, untrained", "Its own candidates, by their odds in Gaussian noise.", ORDER[4:5]),
        ("baselines", "The energy detector", "What `resnet` must beat.", ORDER[6:7]),
    ]
]


@tabulated("days", "Effort", "The cascade at other efforts than the default.")
def _effort(records: Records) -> Rows:
    for r in rows_of(records, "effort", "case", "statistic", "effort"):
        found = {"pdet % (sources)": counted(r["pdet"]), "CPU s per band": rounded(r["cpu_s"])}
        yield {"Case": r["case"], "Statistic": _label(r), "Effort": f"{r['effort']:g}", **found}


@tabulated("days", "Several detectors", "The same sources, in detectors of equal noise.")
def _detectors(records: Records) -> Rows:
    for _, r, alone in _variants(records, "[A-Z0-9]+"):
        depths = {"D90": with_error(r["d90"], 1), "D90 of H1 alone": with_error(alone.get("d90"), 1)}
        yield {
            "Case": r["case"],
            "Statistic": _label(r),
            "Depth": str(r["depth"]),
            "pdet % (sources)": counted(r["pdet"]),
            **depths,
        }


@tabulated(
    "days", "Searching only near the sources", "Sources that the cascade finds in the whole band, and near each."
)
def _shortcut(records: Records) -> Rows:
    headings = "Case", "Sources", "Found by both", "With scores within 0.5", "Whole band only", "Near only"
    keys = "case", "count", "both", "same_score", "whole_only", "near_only"
    return (
        {heading: str(r[key]) for heading, key in zip(headings, keys, strict=True)}
        for r in _per_case(records, "shortcut")
    )


@tabulated(
    "days", "Parameters", "For the cascade's detections: how often LAL's 2F there is enough, and the median errors."
)
def _parameters(records: Records) -> Rows:
    for r in (r for r in _per_case(records, "parameters") if r["recovered"]):
        errors = {heading: f"{r['median_error'][key]:.2g}" for heading, key in _ERRORS.items()}
        yield {"Case": r["case"], "% with 0.9 of the true 2F (sources)": counted(r["recovered"]), **errors}


@tabulated("noise", "False alarms of whole searches", "The share of noise bands whose p-value is within each rate.")
def _false_alarms(records: Records) -> Rows:
    for r in rows_of(records, "false-alarms", "statistic"):
        yield {"Statistic": r["statistic"], "Data": r["data"], **rate_cells(r, "0.1", "0.01", "0.001")}


def _share(hits: int, count: int) -> dict[str, float] | None:
    return proportion(np.arange(count) < hits) if count else None


def _fates(records: list[dict[str, Any]], kinds: Iterable[str]) -> dict[str, str]:
    """Each count is of the bands flagged, vetoed and quiet."""
    counts = [[r[name].get(kind, [0, 0, 0]) for name in ("noise", "on", "off")] for r in records for kind in kinds]
    noise, on, off = np.sum(counts, 0).tolist()
    return {
        "No source: flagged % of ok bands": with_error(_share(noise[0], noise[0] + noise[2])),
        "Vetoed % (bands)": counted(_share(noise[1], sum(noise))),
        "On the model: flagged % (sources)": counted(_share(on[0], sum(on))),
        "Off the model: flagged % (sources)": counted(_share(off[0], sum(off))),
        "Sources in quiet ok bands": str(on[2] + off[2]),
    }


def _hostile(records: Records) -> dict[str, list[dict[str, Any]]]:
    studied = rows_of(records, "hostile", "statistic")
    return {r["statistic"]: [each for each in studied if each["statistic"] == r["statistic"]] for r in studied}


@tabulated(
    "noise",
    "Hostile noise",
    "Every band has one kind of disturbance, in detectors of unequal, drifting noise. Bands are flagged at 1%. "
    "Each source has a 2F above 200 by LAL, and one that is not flagged should be in a vetoed band. The last "
    "column is for LALSuite's signals at the 90% limits of bands with smooth spectra.",
)
def _hostile_by_data(records: Records) -> Rows:
    for name, own in _hostile(records).items():
        for label, some in ({r["data"]: [r] for r in own} | ({"All": own} if len(own) > 1 else {})).items():
            at_limit = counted(_share(*np.sum([r["at_limit"] for r in some], 0).tolist()))
            yield {
                "Statistic": name,
                "Data": label,
                **_fates(some, DISTURBANCES),
                "Louder at the limit % (sources)": at_limit,
            }


@tabulated(
    "noise", "Hostile noise, by kind", "The same bands. The first two kinds are Gaussian, with a smooth spectrum."
)
def _hostile_by_kind(records: Records) -> Rows:
    for (name, own), kind in product(_hostile(records).items(), DISTURBANCES):
        yield {"Statistic": name, "Noise": kind, **_fates(own, [kind])}


@tabulated(
    "noise",
    "With lines",
    "Every other band has a line in one detector, of 0.02 to 1 sqrt(Sn). Half are steady, and half wander by 0.03 to "
    "1 mHz. Bands are flagged at 1%, in files without sources. Each source is in a line's own band. "
    "Where the whole sky "
    "is too costly for Weave, it searches one point, where lines do it less harm. Its toplist holds 20,000 templates "
    "for each 40 bands, and lines can fill that.",
)
def _lines(records: Records) -> Rows:
    for r in rows_of(records, "lines"):
        yield {
            "Data": r["data"],
            "Statistic": r["statistic"] + (", at one sky point" if r.get("sky_point") else ""),
            "Flagged % (bands)": counted(r["flagged"]),
            "Vetoed %": with_error(r["vetoed"]),
            "Depth": f"{r['depth']:.3g}",
            "Found % (sources)": counted(r["found"]),
        }


@tabulated("noise", "With glitches", "The same sources and noise as in the cases, with long glitches added.")
def _glitches(records: Records) -> Rows:
    for name, r, _ in _variants(records, "glitches"):
        yield {
            "Case": name,
            "Statistic": r["statistic"],
            "Flagged % at its Gaussian threshold (ok bands)": counted(r.get("false_alarm_if_ok")),
            "Vetoed %": with_error(r.get("vetoed")),
            "Threshold for 1% with glitches": f"{r['threshold']:.1f}",
            "pdet % there (sources)": counted(r["pdet"]),
        }


@tabulated(
    "noise", "With loud bursts", "The same, with one ungated burst an hour of signal-to-noise ratio 1000 in the band."
)
def _bursts(records: Records) -> Rows:
    for name, r, clean in _variants(records, "bursts"):
        found = {"pdet % (sources)": counted(r["pdet"]), "Without bursts": counted(clean.get("pdet"))}
        yield {
            "Case": name,
            "Statistic": r["statistic"],
            "False alarms % (bands)": counted(r["false_alarm"], 2),
            **found,
        }


def limit_cells(record: dict[str, Any]) -> dict[str, str]:
    depth, error = f"{record['depth']:.1f}", f"{100 * record['error']:.1f}"
    return {"Mean depth": depth, "Stated error %": error, "Louder % (sources)": counted(record["recovered"])}


@tabulated(
    "noise",
    "Upper limits",
    "90% limits in ten bands of noise, and how many of LALSuite's signals at those limits came out louder in a search "
    "of their own.",
)
def _limits(records: Records) -> Rows:
    for r in rows_of(records, "upper-limits"):
        yield {
            "Case": r["case"],
            "Statistic": r["statistic"],
            **limit_cells(r),
            "Cost in searches": f"{r['searches']:.1f}",
        }


@tabulated("speed", "Speed and memory", "Of the `cwdnn_Search` command, reading and whitening included.")
def _speed(records: Records) -> Rows:
    for r in rows_of(records, "speed", "statistic"):
        memory = r["memory_mb"]
        yield {
            "Statistic": r["statistic"],
            "Case": r["case"],
            "CPU s per further band": rounded(r["cpu_s"]),
            "Weave's": rounded(r["weave_cpu_s"]),
            "Times less": rounded(r["weave_cpu_s"] / r["cpu_s"]),
            "Gain from two threads": f"{r['two_thread_speedup']:.2f}",
            "CPU s for one band": f"{r['one_band_cpu_s']:.0f}",
            "First search adds, CPU s": f"{r['first_search_extra_cpu_s']:.0f}",
            "MB: one band / wide / most": " / ".join(
                f"{mb:.0f}" for mb in (memory["one band"], memory["wide"], max(memory.values()))
            ),
        }


@tabulated(
    "speed",
    "Where the cascade's time goes",
    "CPU ms per band of noise. In brackets is the ratio to the time of the kernel's core operation alone: "
    "the same multiply-adds in a matrix product, or reading the same bytes.",
)
def _profile(records: Records) -> Rows:
    for r in (*_per_case(records, "profile"), *rows_of(records, "whole-run-profile")):
        row = {"Case": r["case"]}
        for stage in sorted(r["cpu_s"], key=lambda stage: (*STAGES, stage).index(stage)):
            cpu_s, limits = r["cpu_s"][stage], r["limits_s"].get(stage, {})
            ratios = ", ".join(f"{cpu_s / limit_s:.1f} x {name}" for name, limit_s in limits.items() if limit_s)
            row[stage.capitalize()] = rounded(round(1e3 * cpu_s, 1)) + (f" ({ratios})" if ratios else "")
        yield row


@tabulated("speed", "Scaling", "Each search calibrates afresh. The last four ratios are for one worker.")
def _scaling(records: Records) -> Rows:
    for r in _per_case(records, "scaling"):
        ratios = {heading: f"{r[key]:.2f}" for heading, key in _SCALING.items()}
        yield {"Case": r["case"], "Bands": str(r["bands"]), "One worker, s": rounded(r["one_worker_s"]), **ratios}


@tabulated("speed", "The whole band", "All the sky in 1e5 s of H1, from SFT files to the result, compiling included.")
def _whole_band(records: Records) -> Rows:
    for r in rows_of(records, "whole-band"):
        cells = {
            "Searched": "{:g} to {:g} Hz".format(*r["range_hz"])
            + f", {r['bands']:,} bands, {r['vetoed']} of them vetoed",
            "CPU minutes": f"{r['cpu_s'] / 60:.1f}, in {r['wall_s'] / 60:.1f} minutes on {r['workers']} workers",
            "Weave from 20 to 1000 Hz (quoted)": f"{_WEAVE_DAYS} CPU days",
            "Memory of the largest process, MB": rounded(r["memory_mb"]),
            f"Sources at depth {r['depth']:g} found at 1% per band, %": counted(r["found"]),
            "The same at 1% for the whole search, %": counted(r["found_in_whole_search"]),
            **rate_cells(r, *sorted(r["rates"], reverse=True)),
        }
        yield from ({"": name, "Measured": cell} for name, cell in cells.items())


@tabulated(
    "speed", "From frames to SFTs", "`cwdnn_MakeSFTs`, starting and gating included, beside `lalpulsar_MakeSFTs`."
)
def _frames(records: Records) -> Rows:
    for r in rows_of(records, "frames"):
        yield {
            "Frames": f"{r['hours']:.1f} hours at {r['rate_hz']} Hz",
            "CPU s, ours / LAL's": " / ".join(map(rounded, r["cpu_s"])),
            "MB, ours / LAL's": " / ".join(map(rounded, r["memory_mb"])),
            "Ratio of CPU": f"{r['cpu_s'][0] / r['cpu_s'][1]:.2f}",
        }

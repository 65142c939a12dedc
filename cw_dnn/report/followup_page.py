"""A follow-up's result as HTML, with a page for each of its first groups."""

from collections.abc import Iterator

import numpy as np
from astropy.table import Row

from cw_dnn.data.records import PARAMETERS
from cw_dnn.io.followups import FollowUpFile
from cw_dnn.report.canvas import Figures
from cw_dnn.report.followup import figures
from cw_dnn.report.markup import LISTED, document, image, links, listing, parameter_rows, section, table, tag
from cw_dnn.report.text import region_words, span_days, verdict_counts

_ROWS = 5  # of a group, as they were given
_FEWEST_PAGES = 3


def _paged(result: FollowUpFile) -> range:
    """Return the groups that have pages: those that may be sources, and the loudest of the rest."""
    notable = ((result.groups["verdict"] == "signal") | (result.groups["verdict"] == "unclear")).sum()
    return range(1, 1 + min(notable + _FEWEST_PAGES, LISTED, len(result.groups)))


def all_figures(result: FollowUpFile) -> Figures:
    drawn = {"verdicts": figures(result, 1)["verdicts"]}
    for group in _paged(result):
        drawn |= {f"group-{group}-{name}": draw for name, draw in figures(result, group).items() if name not in drawn}
    return drawn


def _overview(result: FollowUpFile) -> Iterator[str]:
    header, groups = result.header, result.groups
    yield tag(
        "p",
        f"{len(result.candidates)} rows from {header['FIRST SEARCH']}, followed up in {span_days(header):.1f} days of "
        f"{'+'.join(result.detectors)}. A signal has p ≤ {header['FALSE ALARM']:g} in a band of "
        f"{header['FIRST BAND']:.3g} Hz. The p-values allow for a search of that band, and of "
        f"{region_words(header)}. Parameters hold at GPS {header['DATE-OBS GPS']:.15g}."
        + " The data hold injected sources."
        * ("INJECTIONS" in header),
    )
    yield table(["Verdict", "Rows", "Groups"], verdict_counts(result))
    yield tag("p", f"The first {min(len(groups), LISTED)} of {len(groups)} groups.")
    columns = [
        "group",
        "rows",
        *(name for name in PARAMETERS if name in groups.colnames),
        "mean2F",
        "pvalue",
        "verdict",
    ]
    yield listing(groups, columns + ["injection"] * bool(np.array(groups["injection"]).astype(bool).any()))


def _evidence(result: FollowUpFile, group: Row) -> Iterator[tuple[str, str]]:
    yield "Coherent 2F", f"{group['mean2F']:.1f}, with a p-value of {group['pvalue']:.2g}"
    for label, parts, name in (
        ("each detector", result.detectors, "by_detector"),
        ("each half", ("first", "second"), "by_half"),
    ):
        each = zip(parts, group[name], group[f"{name}_expected"], strict=True)
        yield f"2F in {label}", "; ".join(f"{part} {seen:.1f}, expected {due:.1f}" for part, seen, due in each)
    yield (
        "Doppler off",
        f"the loudest steady tone along its track, in any one detector, has 2F = {group['doppler_off2F']:.1f}",
    )
    loudest = f", the loudest in {group['line_detector']} at {group['line_freq']:.4f} Hz" * bool(group["lines"])
    yield "Lines removed along its track", f"{group['lines'] or 'none'}{loudest}"
    if group["known_line"]:
        yield "Known lines", f"it is on one for {100 * group['known_line']:.0f}% of the time"
    if group["injection"]:
        yield "Hardware injection", group["injection"]
    if np.isfinite(group["coherence"]):
        yield "Keeps its phase for", f"{group['coherence'] / 86400:.2g} days"


def _group_page(result: FollowUpFile, number: int) -> Iterator[str]:
    group, drawn, samples = result.groups[number - 1], figures(result, number), result.samples(number)
    yield tag("p", f"{group['verdict'].capitalize()}: {group['reason']}.")
    yield table(
        ["Parameter", "Value", "Error", *["90% of the samples"] * bool(samples)], parameter_rows(group, samples)
    )
    yield table(["Test", "Result"], _evidence(result, group), "long")
    caption = (
        "2F with coherence, with time and in parts of the data, beside what a source with the fitted amplitudes gives."
    )
    yield image(drawn["evidence"], caption)
    yield image(drawn.get("track"), "Its track runs between the red lines, over the data before lines were removed.")
    caption = "The posterior, with 50% and 90% contours. Δ is the distance from the median."
    yield image(drawn.get("corner"), caption)
    rows = result.candidates[np.flatnonzero(result.candidates["group"] == number)[:_ROWS]]
    given = [name for name in rows.colnames[: rows.colnames.index("freq")] if rows[name].ndim == 1]
    yield tag("p", f"The first {len(rows)} of its {group['rows']} rows, as they were given.")
    yield listing(rows, given, "")


def _not_followed(result: FollowUpFile) -> Iterator[str]:
    reasons = np.array(result.candidates["reason"])[result.candidates["group"] > len(result.groups)]
    if len(reasons):
        yield tag("p", "These rows are unclear because they could not be followed up.")
        yield table(["Reason", "Rows"], zip(*np.unique(reasons.astype(str), return_counts=True), strict=True))


def in_brief(result: FollowUpFile) -> str:
    return "\n".join([*_overview(result), *_not_followed(result)])


def page(result: FollowUpFile, title: str) -> str:
    caption = "Each group's 2F. A source has all the power that its rows had in the first search's segments, or more."
    body = [in_brief(result), links({f"group-{each}": str(each) for each in _paged(result)})]
    body.append(image(figures(result, 1)["verdicts"], caption))
    body += [section(f"group-{each}", f"Group {each}", _group_page(result, each)) for each in _paged(result)]
    return document(title, body, result.header)

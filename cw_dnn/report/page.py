"""A search's result as HTML, with a page for each flagged candidate."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from astropy.table import Table

from cw_dnn.io.results import SearchFile
from cw_dnn.report.canvas import Figures
from cw_dnn.report.markup import LISTED, document, image, links, listing, parameter_rows, section, table, tag
from cw_dnn.report.result import figures, tracks_figure
from cw_dnn.report.text import region_words, span_days

_RANGES = 200
_HIDDEN = ("psi", "phi0", "serial", "grid_alpha", "grid_delta", "grid_f1dot")
_TRACK = "between the red lines, over the data before lines were removed. White is a gap."


def _overview(result: SearchFile) -> Iterator[str]:
    header, bands, ok = result.header, result.bands, int((result.statuses == "ok").sum())
    chance = float(header["FALSE ALARM"])
    yield tag(
        "p",
        f"{span_days(header):.1f} days of {'+'.join(result.detectors)} were searched: {region_words(header)}. "
        f"Parameters hold at GPS {header['DATE-OBS GPS']:.15g}. "
        f"{ok} of {len(bands)} bands can be trusted." + " The data hold injected sources." * ("INJECTIONS" in header),
    )
    rows = [
        (
            name,
            bands[f"{name}_detected"].sum(),
            f"{chance * ok:.3g}",
            f"{min(bands[f'{name}_pvalue'][result.statuses == 'ok'], default=np.nan):.2g}",
        )
        for name in result.statistics
    ]
    yield table(
        ["Statistic", f"Bands flagged at p ≤ {chance:g}", "Expected from noise", "Least p-value per band"], rows
    )


def _candidates(rows: Table) -> str:
    shown = (name for name in rows.colnames if name not in _HIDDEN and not name.endswith(("_error", "_unconstrained")))
    return listing(rows, list(shown))


def _unexplained(result: SearchFile) -> Iterator[str]:
    if len(loud := result.unexplained):
        yield tag("h2", "Loud and unexplained")
        yield tag(
            "p",
            f"The loudest {min(len(loud), LISTED)} of {len(loud)} things that are neither candidates nor shown "
            "to be instrumental. Any of them may be a source. Their bands have no upper limit.",
        )
        yield _candidates(loud)


def _flagged(result: SearchFile, name: str) -> Table:
    toplist = result.toplists[name]
    return toplist[toplist["pvalue"] <= result.header["FALSE ALARM"]][:LISTED]


def _statistic(result: SearchFile, name: str) -> Iterator[str]:
    toplist, drawn = result.toplists[name], figures(result, name)
    yield tag("h2", name)
    yield image(drawn["scores"], "Each band's loudest score, and its p-value beside what noise alone gives.")
    yield tag("p", f"The loudest {min(len(toplist), LISTED)} of {len(toplist)} candidates.")
    yield _candidates(toplist)
    yield links({f"{name}-{rank}": str(rank) for rank in range(1, len(_flagged(result, name)) + 1)})
    yield image(drawn.get("sky"), "The candidates on the sky. Those flagged are drawn larger.")
    if name == result.statistics[0]:
        yield image(drawn.get("tracks"), f"The best candidates' tracks run {_TRACK}")


def _candidate_pages(result: SearchFile, name: str) -> Iterator[str]:
    tracks = result.extras.get("TRACKS", Table({"freq": []}))
    for rank, row in enumerate(_flagged(result, name), 1):
        scores = [key for key in row.colnames if key in (name, "pvalue") or key.startswith(("mean2F", "p_"))]
        parts = [table(["Parameter", "Value", "Error"], parameter_rows(row)), listing(Table(row), scores)]
        if len(own := tracks[tracks["freq"] == row["freq"]]):
            parts.append(image(partial(tracks_figure, result.header, own), f"Its track runs {_TRACK}"))
        yield section(f"{name}-{rank}", f"Candidate {rank} of {name}", parts)


def _data(result: SearchFile) -> Iterator[str]:
    if (sfts := result.extras.get("SFTS")) is None:
        return
    header, rows = result.header, []
    share = float(header["SFT TIMEBASE"]) / (float(header["END GPS"]) - float(header["START GPS"]))
    for name in result.detectors:
        own = sfts[sfts["detector"] == name]
        levels = np.array(own["sqrt_sn"][own["bands"] > 0])
        level = f"{np.mean(levels**-2) ** -0.5:.3g}" if len(levels) else ""
        rows.append((name, len(own), own["left_out"].sum(), f"{100 * share * len(own):.1f}%", level))
    yield tag("h2", "Data")
    yield table(["Detector", "SFTs", "Left out", "Duty factor", "sqrt(Sn), harmonic mean"], rows)
    yield image(figures(result, result.statistics[0])["noise"], "The noise level of each SFT, and of each band.")


def _vetoes(result: SearchFile) -> Iterator[str]:
    runs: list[list] = []
    reached_hz = result.bands["freq_min"][0]
    for (low, high), status in zip(result.bands.iterrows("freq_min", "freq_max"), result.statuses, strict=True):
        if low > reached_hz + 1e-8:
            runs.append([reached_hz, low, "missing from this file"])
        if runs and runs[-1][2] == status and runs[-1][1] > low - 1e-8:
            runs[-1][1] = high
        elif status != "ok":
            runs.append([low, high, status])
        reached_hz = high
    yield tag("h2", "Vetoes")
    if "lines" in result.bands.colnames and result.bands["lines"].any():
        yield tag("p", f"Lines were removed around {(result.bands['lines'] > 0).sum()} bands.")
    rows = [(f"{low:.10g}", f"{high:.10g}", status) for low, high, status in runs[:_RANGES]]
    yield table(["From (Hz)", "To (Hz)", "Status"], rows) if runs else tag("p", "No band is vetoed.")
    if len(runs) > _RANGES:
        yield tag("p", f"{len(runs) - _RANGES} more ranges are in the result file.")


def _limits(limits: SearchFile) -> Iterator[str]:
    bands = limits.bands[np.isfinite(limits.bands["h0_limit"])]
    yield tag("h2", "Upper limits")
    if len(bands):
        best = bands[bands["h0_limit"].argmin()]
        yield tag(
            "p",
            f"The lowest is h0 = {best['h0_limit']:.3g} at {best['freq_min']:.10g} Hz. The median depth is "
            f"{np.median(np.array(bands['depth'])):.1f}. At {limits.header['DISTANCE']:g} kpc, the lowest limit on "
            f"ellipticity is {bands['ellipticity_limit'].min():.2g}. A star with an ellipticity of 1e-6 is excluded "
            f"out to {bands['distance_reached'].max():.2g} kpc at best.",
        )
    if len(bands) and "spin_down_ratio" in bands.colnames:
        yield tag("p", f"The best limit is {bands['spin_down_ratio'].min():.2g} times the spin-down limit.")
    caption = (
        f"The h0 at which {100 * float(limits.header['CONFIDENCE']):g}% of injections are louder than the band's "
        "loudest candidate."
    )
    drawn = figures(limits, limits.statistics[0])
    yield image(drawn["limits"], caption)
    yield image(drawn["ellipticity"], "The same for a star with a moment of inertia of 1e38 kg m².")


def all_figures(result: SearchFile, limits: SearchFile | None) -> Figures:
    drawn: Figures = {}
    for name in result.statistics:
        drawn |= {
            f"{name}-{kind}" if kind in ("scores", "sky") else kind: draw
            for kind, draw in figures(result, name).items()
        }
    if limits:
        drawn |= {kind: figures(limits, limits.statistics[0])[kind] for kind in ("limits", "ellipticity")}
    return drawn


def in_brief(result: SearchFile) -> str:
    toplists = (tag("h4", name) + _candidates(result.toplists[name][:5]) for name in result.statistics)
    return "\n".join([*_overview(result), *toplists, *_unexplained(result)])


def page(result: SearchFile, limits: SearchFile | None, title: str) -> str:
    body = list(_overview(result))
    for name in result.statistics:
        body += _statistic(result, name)
    body += [*_unexplained(result), *(_limits(limits) if limits else ()), *_data(result), *_vetoes(result)]
    for name in result.statistics:
        body += _candidate_pages(result, name)
    return document(title, body, result.header)

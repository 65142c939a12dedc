"""A search's result as one HTML page. All text from files passes through `escape`."""

import base64
from collections.abc import Iterable, Iterator
from html import escape

import numpy as np
from astropy.table import Table
from matplotlib.figure import Figure

from cw_dnn.data.records import TRANSIENT
from cw_dnn.io.results import SearchResult
from cw_dnn.report.canvas import png
from cw_dnn.report.result import limits_figure, noise_figure, scores_figure, sky_figure, tracks_figure

_CANDIDATES, _RANGES = 20, 200
_FORMATS = {"freq": ".6f", "alpha": ".4f", "delta": ".4f", "f1dot": ".2e", "pvalue": ".2g", "h0": ".2e", "cosi": ".2f"}
_FORMATS |= {"f2dot": ".2e", "orbitasini": ".5f", "orbitPeriod": ".4f", **dict.fromkeys(TRANSIENT, ".0f")}
_HIDDEN = ("psi", "phi0", "serial", "grid_alpha", "grid_delta", "grid_f1dot")
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
body { color: #222; background: #fff }
h1 { overflow-wrap: anywhere } h2 { margin-top: 2.2rem; border-bottom: 1px solid #ccc }
img { max-width: 100% } .table { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: 0.15rem 0.5rem; text-align: left; vertical-align: top; border-bottom: 1px solid #eee }
td { white-space: nowrap }
.long td:last-child { white-space: normal; overflow-wrap: anywhere }
"""


def _tag(name: str, text: object) -> str:
    return f"<{name}>{escape(str(text))}</{name}>"


def _table(header: Iterable[str], rows: Iterable[Iterable[object]], kind: str = "") -> str:
    lines = ["".join(_tag("th", cell) for cell in header), *("".join(_tag("td", cell) for cell in row) for row in rows)]
    return f'<div class="table {kind}"><table>' + "\n".join(f"<tr>{line}</tr>" for line in lines) + "</table></div>"


def _image(figure: Figure | None, caption: str) -> str:
    if figure is None:
        return ""
    source = "data:image/png;base64," + base64.b64encode(png(figure)).decode()
    return f'{_tag("p", caption)}<img alt="{escape(caption)}" src="{source}">'


def _overview(result: SearchResult) -> Iterator[str]:
    header, bands, ok = result.header, result.bands, int((result.statuses == "ok").sum())
    days, chance = (float(header["END GPS"]) - float(header["START GPS"])) / 86400, float(header["FALSE ALARM"])
    yield _tag(
        "p",
        f"{bands['freq_min'][0]:.10g} to {bands['freq_max'][-1]:.10g} Hz, in {days:.1f} days of "
        f"{'+'.join(result.detectors)}. "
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
    yield _table(
        ["Statistic", f"Bands flagged at p ≤ {chance:g}", "Expected from noise", "Least p-value per band"], rows
    )


def _cell(value: str | float, column: str) -> str:
    return value if isinstance(value, str) else format(value, _FORMATS.get(column, ".2f")) if np.isfinite(value) else ""


def _candidates(table: Table) -> str:
    columns = [column for column in table.colnames if column not in _HIDDEN and not column.endswith("_error")]
    header = (f"{key} ({table[key].unit})" if table[key].unit else key for key in columns)
    return _table(header, ([_cell(row[key], key) for key in columns] for row in table[:_CANDIDATES]))


def _unexplained(result: SearchResult) -> Iterator[str]:
    if len(loud := result.unexplained):
        yield _tag("h2", "Loud and unexplained")
        yield _tag(
            "p",
            f"The loudest {min(len(loud), _CANDIDATES)} of {len(loud)} things that are neither candidates nor shown "
            "to be instrumental. Any of them may be a source. Their bands have no upper limit.",
        )
        yield _candidates(loud)


def _statistic(result: SearchResult, name: str) -> Iterator[str]:
    yield _tag("h2", name)
    yield _image(
        scores_figure(result, name), "Each band's loudest score, and its p-value beside what noise alone gives."
    )
    yield _tag(
        "p", f"The loudest {min(len(result.toplists[name]), _CANDIDATES)} of {len(result.toplists[name])} candidates."
    )
    yield _candidates(result.toplists[name])
    yield _image(sky_figure(result, name), "The candidates on the sky. Those flagged are drawn larger.")
    if name == result.statistics[0]:
        caption = (
            "The best candidates' tracks run between the red lines, over the data before lines were removed. White "
            "is a gap."
        )
        yield _image(tracks_figure(result), caption)


def _data(result: SearchResult) -> Iterator[str]:
    if (sfts := result.extras.get("SFTS")) is None:
        return
    header, rows = result.header, []
    share = float(header["SFT TIMEBASE"]) / (float(header["END GPS"]) - float(header["START GPS"]))
    for name in result.detectors:
        own = sfts[sfts["detector"] == name]
        levels = np.array(own["sqrt_sn"][own["bands"] > 0])
        level = f"{np.mean(levels**-2) ** -0.5:.3g}" if len(levels) else ""
        rows.append((name, len(own), own["left_out"].sum(), f"{100 * share * len(own):.1f}%", level))
    yield _tag("h2", "Data")
    yield _table(["Detector", "SFTs", "Left out", "Duty factor", "sqrt(Sn), harmonic mean"], rows)
    yield _image(noise_figure(result), "The noise level of each SFT, and of each band.")


def _vetoes(result: SearchResult) -> Iterator[str]:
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
    yield _tag("h2", "Vetoes")
    if "lines" in result.bands.colnames and result.bands["lines"].any():
        yield _tag("p", f"Lines were removed around {(result.bands['lines'] > 0).sum()} bands.")
    rows = [(f"{low:.10g}", f"{high:.10g}", status) for low, high, status in runs[:_RANGES]]
    yield _table(["From (Hz)", "To (Hz)", "Status"], rows) if runs else _tag("p", "No band is vetoed.")
    if len(runs) > _RANGES:
        yield _tag("p", f"{len(runs) - _RANGES} more ranges are in the result file.")


def _limits(limits: SearchResult) -> Iterator[str]:
    bands = limits.bands[np.isfinite(limits.bands["h0_limit"])]
    yield _tag("h2", "Upper limits")
    if len(bands):
        best = bands[bands["h0_limit"].argmin()]
        yield _tag(
            "p",
            f"The lowest is h0 = {best['h0_limit']:.3g} at {best['freq_min']:.10g} Hz. The median depth is "
            f"{np.median(np.array(bands['depth'])):.1f}.",
        )
    caption = (
        f"The h0 at which {100 * float(limits.header['CONFIDENCE']):g}% of injections are louder than the band's "
        "loudest candidate."
    )
    yield _image(limits_figure(limits), caption)


def page(result: SearchResult, limits: SearchResult | None, title: str) -> str:
    body = [_tag("h1", title), *_overview(result)]
    for name in result.statistics:
        body += _statistic(result, name)
    body += [*_unexplained(result), *(_limits(limits) if limits else ()), *_data(result), *_vetoes(result)]
    body += [_tag("h2", "Provenance"), _table(["Key", "Value"], result.header.items(), "long")]
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    head += f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    return (
        f'<!doctype html>\n<html lang="en"><head>{head}{_tag("title", title)}<style>{_STYLE}</style></head>\n<body>\n'
        + "\n".join(body)
        + "\n</body></html>\n"
    )

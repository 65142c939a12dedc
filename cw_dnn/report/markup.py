"""The parts of an HTML page. All text from files passes through `escape`."""

import base64
import math
from collections.abc import Callable, Iterable, Iterator
from html import escape

import numpy as np
from astropy.table import Row, Table
from matplotlib.figure import Figure

from cw_dnn.data.records import PARAMETERS, TRANSIENT, offsets
from cw_dnn.io.fits import Header
from cw_dnn.report.canvas import png
from cw_dnn.signal.amplitudes import AMPLITUDES

LISTED = 20  # candidates in a table, and pages of them
_FORMATS = {"freq": ".6f", "alpha": ".4f", "delta": ".4f", "f1dot": ".2e", "pvalue": ".2g", "h0": ".2e", "cosi": ".2f"}
_FORMATS |= {"f2dot": ".2e", "orbitasini": ".5f", "orbitPeriod": ".4f", **dict.fromkeys(TRANSIENT, ".0f")}
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
body { color: #222; background: #fff }
h1 { overflow-wrap: anywhere } h2 { margin-top: 2.2rem; border-bottom: 1px solid #ccc }
img { max-width: 100% } .table { overflow-x: auto; margin: 0.8rem 0 }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: 0.15rem 0.5rem; text-align: left; vertical-align: top; border-bottom: 1px solid #eee }
td { white-space: nowrap }
.long td:last-child { white-space: normal; overflow-wrap: anywhere }
section { break-before: page; margin-top: 4rem }
"""


def tag(name: str, text: object) -> str:
    return f"<{name}>{escape(str(text))}</{name}>"


def table(header: Iterable[str], rows: Iterable[Iterable[object]], kind: str = "") -> str:
    lines = ["".join(tag("th", cell) for cell in header), *("".join(tag("td", cell) for cell in row) for row in rows)]
    return f'<div class="table {kind}"><table>' + "\n".join(f"<tr>{line}</tr>" for line in lines) + "</table></div>"


def image(draw: Callable[[], Figure] | None, caption: str) -> str:
    if draw is None:
        return ""
    source = "data:image/png;base64," + base64.b64encode(png(draw())).decode()
    return f'{tag("p", caption)}<img alt="{escape(caption)}" src="{source}">'


def links(anchors: dict[str, str]) -> str:
    """Link to each section by its label."""
    each = (f'<a href="#{escape(anchor)}">{escape(label)}</a>' for anchor, label in anchors.items())
    return f"<p>Pages: {', '.join(each)}.</p>" * bool(anchors)


def section(anchor: str, title: str, parts: Iterable[str]) -> str:
    return "\n".join([f'<section id="{escape(anchor)}">', tag("h2", title), *parts, "</section>"])


def cell(row: Row, column: str, usual: str = ".2f") -> str:
    value = row[column]
    if f"{column}_unconstrained" in row.colnames and row[f"{column}_unconstrained"]:
        return "unconstrained"
    if not isinstance(value, np.floating):
        return "" if value is np.ma.masked else str(value)
    return format(value, _FORMATS.get(column, usual) if usual else "") if np.isfinite(value) else ""


def heading(rows: Table, column: str) -> str:
    return f"{column} ({rows[column].unit})" if rows[column].unit else column


def listing(rows: Table, columns: list[str], usual: str = ".2f") -> str:
    """With no `usual` format, numbers are shown in full."""
    return table(
        (heading(rows, key) for key in columns), ([cell(row, key, usual) for key in columns] for row in rows[:LISTED])
    )


def to_error(value: float, error: float) -> str:
    """Show a value to the second digit of its error."""
    if not 0 < error < math.inf or not value:
        return f"{value:.10g}"
    return (
        f"{value:#.{min(max(math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 2, 1), 16)}g}".rstrip(
            "."
        )
    )


def parameter_rows(row: Row, samples: Table | None = None) -> Iterator[list[str]]:
    """Yield each parameter's name, value and error, and the middle 90% of any samples."""
    for name in (name for name in (*PARAMETERS, *AMPLITUDES) if name in row.colnames and np.isfinite(row[name])):
        error = float(np.ma.filled(row[f"{name}_error"], np.nan)) if f"{name}_error" in row.colnames else math.nan
        note = "fixed" if error == 0 else "" if math.isnan(error) else f"± {error:.2g}"
        note += ", not constrained by the data" * (cell(row, name) == "unconstrained")
        cells = [heading(row.table, name), to_error(row[name], error), note]
        if samples:
            low, high = row[name] + np.quantile(offsets(name, samples[name], row[name]), [0.05, 0.95])
            cells.append(f"{to_error(low, (high - low) / 3)} to {to_error(high, (high - low) / 3)}" * bool(error))
        yield cells


def document(title: str, body: Iterable[str], header: Header) -> str:
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    head += f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    provenance = section("provenance", "Provenance", [table(["Key", "Value"], header.items(), "long")])
    return (
        f'<!doctype html>\n<html lang="en"><head>{head}{tag("title", title)}<style>{_STYLE}</style></head>\n<body>\n'
        + "\n".join([tag("h1", title), *body, provenance])
        + "\n</body></html>\n"
    )

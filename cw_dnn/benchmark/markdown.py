"""A benchmark's records as Markdown tables."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

Records = dict[str, dict[str, Any]]
Rows = Iterable[dict[str, str]]  # each with its cells by their headings


class Tabulated(NamedTuple):
    page: str  # of the manual's results
    title: str
    note: str
    rows: Callable[[Records], Rows]

    def text(self, records: Records) -> str:
        """Return nothing if there are no rows."""
        rows = list(self.rows(records))
        header = list(dict.fromkeys(heading for row in rows for heading in row))
        lines = [header, ["---"] * len(header), *([row.get(heading, "") for heading in header] for row in rows)]
        escaped = ([cell.replace("|", "\\|").replace("<", "&lt;") for cell in line] for line in lines)
        table = "\n".join(f"| {' | '.join(line)} |" for line in escaped)
        return f"## {self.title}\n\n{self.note}\n\n{table}\n" if rows else ""


def render(tables: Iterable[Tabulated], records: Records) -> str:
    return "\n".join(filter(None, (table.text(records) for table in tables)))


def rows_of(records: Records, section: str, *keys: str) -> list[dict[str, Any]]:
    """Return a section's records in the order of some keys, and then of their names."""
    return sorted(
        (record for _, record in sorted(records.get(section, {}).items())), key=lambda r: [r[key] for key in keys]
    )


def with_error(figure: dict[str, float] | None, scale: float = 100, digits: int = 1) -> str:
    if not figure:
        return ""
    return f"{scale * figure['value']:.{digits}f} ± {scale * (figure['high'] - figure['low']) / 2:.{digits}f}"


def counted(figure: dict[str, float] | None, digits: int = 1) -> str:
    return f"{with_error(figure, 100, digits)} ({figure['count']})" if figure else ""


def rounded(value: float | None) -> str:
    """Three significant figures, without an exponent."""
    if value is None:
        return ""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def rate_cells(record: dict[str, Any], *rates: str) -> dict[str, str]:
    """Return the share of a record's noise bands whose p-value is within each rate."""
    cells = {
        f"% at {100 * float(rate):g}%": with_error(record["rates"][rate], 100, 1 + (float(rate) < 0.1))
        for rate in rates
    }
    return {"Noise bands": str(record["rates"][rates[0]]["count"]), **cells}

"""Tables and figures as Markdown text."""

from typing import Any

Records = dict[str, dict[str, Any]]


def table(header: list[str], rows: list[list[str]]) -> str:
    """Return nothing if there are no rows."""
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|").replace("<", "&lt;") for cell in line) + " |" for line in lines
    )


def with_error(figure: dict[str, float] | None, scale: float = 100, digits: int = 1) -> str:
    if not figure:
        return ""
    return f"{scale * figure['value']:.{digits}f} ± {scale * (figure['high'] - figure['low']) / 2:.{digits}f}"


def counted(figure: dict[str, float] | None, digits: int = 1) -> str:
    return f"{with_error(figure, 100, digits)} ({figure['count']})" if figure else ""


def rounded(value: float) -> str:
    """Three significant figures, without an exponent."""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"

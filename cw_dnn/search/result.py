"""A search's result, as a notebook shows it."""

from typing import TYPE_CHECKING

from cw_dnn.io.results import SearchFile
from cw_dnn.report.text import search_summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class SearchResult(SearchFile):
    def __repr__(self) -> str:
        return search_summary(self)

    def _repr_html_(self) -> str:
        from cw_dnn.report.page import in_brief  # Matplotlib takes a second to import

        return in_brief(self)

    def plot(self, kind: str = "scores", statistic: str | None = None) -> "Figure":
        """Return a figure of the `scores`, `sky`, `tracks`, `noise`, `limits` or `ellipticity`."""
        from cw_dnn.report.canvas import chosen_figure
        from cw_dnn.report.result import figures

        return chosen_figure(figures(self, statistic or self.statistics[0]), kind)

"""A follow-up's result, as a notebook shows it."""

from typing import TYPE_CHECKING

from cw_dnn.io.followups import FollowUpFile
from cw_dnn.report.text import follow_up_summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class FollowUpResult(FollowUpFile):
    def __repr__(self) -> str:
        return follow_up_summary(self)

    def _repr_html_(self) -> str:
        from cw_dnn.report.followup_page import in_brief  # Matplotlib takes a second to import

        return in_brief(self)

    def plot(self, kind: str = "verdicts", group: int = 1) -> "Figure":
        """Return a figure of all `verdicts`, or of one group's `evidence`, `corner` plot or `track`."""
        from cw_dnn.report.canvas import chosen_figure
        from cw_dnn.report.followup import figures

        return chosen_figure(figures(self, group), kind)

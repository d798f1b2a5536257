"""A report with no run behind it, whose page carries the rows that it can show."""

from lossd.display import legible
from lossd.models.report import Report
from lossd_service.dashboard import links
from lossd_service.dashboard.rendering import render
from lossd_service.dashboard.reports import MAPPED_CONFUSIONS, ReportView

FULL_REPORT = {"confusions": MAPPED_CONFUSIONS, "worst": 1000}
"""The options of an evaluation that give the page all that it can use."""


def report_page(report: Report, title: str) -> str:
    """An HTML document that needs no server and no other file."""
    return render("standalone.html", title=title, view=view_of(report))


def view_of(report: Report) -> ReportView:
    return ReportView(report, _within_page)


def _within_page(**wanted: object) -> str | None:
    """tables.js narrows the worst rows to those that show these texts. They have no slices."""
    if "slice" in wanted:
        return None
    texts = {
        column: [legible(name) for name in (names if isinstance(names, list) else [names])]
        for column, names in wanted.items()
    }
    return "#" + links.address("rows", **texts)

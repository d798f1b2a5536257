"""A dropped file's report."""

from starlette.requests import Request
from starlette.responses import Response

from lossd import Client
from lossd.models.files import FileReport
from lossd_service.dashboard.responses import page
from lossd_service.dashboard.standalone import FULL_REPORT, view_of


def form(client: Client, request: Request) -> Response:
    return page(request, "score.html", similarities=client.similarities.list())


def options(request: Request) -> dict[str, object]:
    """A field that was left empty says nothing."""
    return FULL_REPORT | {name: text for name, text in request.query_params.items() if text}


def result(request: Request, report: FileReport) -> Response:
    title = request.query_params.get("filename") or "The upload"
    return page(request, "scored.html", title=title, view=view_of(report))

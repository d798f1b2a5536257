"""Pages as responses."""

from http import HTTPStatus
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from lossd.errors import InvalidInput, LossdError, brief
from lossd_service.dashboard.rendering import render
from lossd_service.http.problems import status_of

SEEN = "lossd-seen"
"""The header in which an open page names the version that it shows."""

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    site = {"path": request.scope["path"], "signed_in": request.scope.get("signed_in", False)}
    return HTMLResponse(render(template, **site, **values), status, _HEADERS)


def error_page(request: Request, error: LossdError) -> Response:
    status = status_of(error)
    heading = "That did not work" if status == 422 else HTTPStatus(status).phrase.capitalize()
    return page(request, "error.html", status, heading=heading, message=str(error))


def unchanged(request: Request, version: str) -> Response | None:
    return Response(status_code=204) if request.headers.get(SEEN) == version else None


def whole_number(request: Request, name: str, default: int) -> int:
    text = request.query_params.get(name, str(default))
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise InvalidInput(f"{name} must be a whole number, not {brief(text)}.")
    return int(text)

"""Every error as an RFC 9457 problem document."""

from collections.abc import Mapping
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from lossd.errors import InvalidInput, LossdError, NotFound
from lossd.models.base import Failure
from lossd.transports.http_format import PROBLEM, STATUS, Problem
from lossd_service.errors import Disconnected, Forbidden, InDoubt, Overloaded, Stalled

_STATUS = {**STATUS, Disconnected: 400, Forbidden: 403, Stalled: 408, Overloaded: 429, InDoubt: 504}
_RETRY_AFTER = {"retry-after": str(Overloaded.retry_after_seconds)}
_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    408: {"connection": "close"},
    429: _RETRY_AFTER,
    503: _RETRY_AFTER,
}


def status_of(error: LossdError) -> int:
    return next(_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS)


def problem(
    error: LossdError, status: int | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    status = status or status_of(error)
    document = Problem(**dict(Failure.of(error)), title=HTTPStatus(status).phrase, status=status)
    text = document.model_dump_json(exclude_none=True)
    return Response(text, status, headers or _HEADERS.get(status), PROBLEM)


async def refused(request: Request, error: LossdError) -> Response:
    return problem(error)


async def misaddressed(request: Request, error: HTTPException) -> Response:
    if error.status_code == 404:
        return problem(NotFound("There is no such path; /openapi.json lists them."))
    detail = error.detail
    if allowed := (error.headers or {}).get("Allow"):
        detail = f"This path takes {', '.join(sorted(allowed.split(', ')))}."
    return problem(InvalidInput(detail), error.status_code, error.headers)

"""Every error as an RFC 9457 problem document."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from lossd.errors import InvalidInput, LossdError, NotFound
from lossd.models.base import Failure
from lossd.transports.http_format import PROBLEM, STATUS, Problem
from lossd_service.http.body import Disconnected


def problem(
    error: LossdError, status: int | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    status = status or STATUS[type(error)]
    document = Problem(**dict(Failure.of(error)), title=HTTPStatus(status).phrase, status=status)
    return Response(document.model_dump_json(exclude_none=True), status, headers, PROBLEM)


def install(app: FastAPI) -> None:
    @app.exception_handler(LossdError)
    async def refused(request: Request, error: LossdError) -> Response:
        return problem(error)

    @app.exception_handler(HTTPException)
    async def misaddressed(request: Request, error: HTTPException) -> Response:
        if error.status_code == 404:
            return problem(NotFound("There is no such path; /openapi.json lists them."))
        return problem(InvalidInput(error.detail), error.status_code, error.headers)

    @app.exception_handler(Disconnected)
    async def abandoned(request: Request, error: Disconnected) -> Response:
        return problem(InvalidInput("The connection ended before the body did."), 400)

    @app.exception_handler(Exception)
    async def crashed(request: Request, error: Exception) -> Response:
        return problem(LossdError("lossd failed unexpectedly; the server's log has the cause."))

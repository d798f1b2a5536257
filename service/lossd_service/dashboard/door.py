"""The dashboard's routes, and each page's way through the gate."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeAlias

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from lossd import Client
from lossd.api import Operation, ResultT
from lossd.api.files import EVALUATE_FILE
from lossd.calls import Call, OptionsT
from lossd.errors import LossdError, NotFound
from lossd_service.dashboard import signing
from lossd_service.dashboard.pages import compare, registry, run, runs, upload
from lossd_service.dashboard.rendering import ASSETS
from lossd_service.dashboard.responses import SEEN, error_page
from lossd_service.errors import Forbidden
from lossd_service.gate import Gate, Visit
from lossd_service.http.body import RequestBody
from lossd_service.readers.safetensors import TensorBody

Page: TypeAlias = Callable[[Client, Request], Response]
Answer: TypeAlias = Callable[[Request], Awaitable[Response]]

_PAGE_BYTES = 2 << 20
_PAGES: dict[str, Page] = {
    "/": runs.listing,
    "/runs/{name}": run.overview,
    "/runs/{name}/rows": run.rows,
    "/compare": compare.comparison,
    "/registry": registry.listing,
    "/registry/similarities/{name}": registry.similarity,
    "/registry/weights/{name}": registry.weights,
    "/score": upload.form,
}


def routes(gate: Gate) -> list[Route]:
    """Each checks its own visitor, since a browser brings a cookie and no token."""

    def guarded(answer: Answer) -> Answer:
        async def checked(request: Request) -> Response:
            request.scope["visit"].operation = "page"
            if refusal := signing.refusal(gate.access, request):
                return refusal
            try:
                return await answer(request)
            except LossdError as error:
                return error_page(request, error)

        return checked

    return [
        *(Route(path, guarded(partial(_show, page))) for path, page in _PAGES.items()),
        Route("/score", guarded(partial(_score, gate)), methods=["POST"]),
        Route("/sign-in", partial(signing.sign_in, gate), methods=["GET", "POST"]),
        Route("/sign-out", guarded(signing.sign_out), methods=["POST"]),
        Route("/static/{name}", _asset),
    ]


class _ReadOnly:
    """A transport within one visit. Whatever let the visitor in, nothing gets written."""

    def __init__(self, visit: Visit) -> None:
        self._visit = visit

    def call(
        self,
        operation: Operation[OptionsT, ResultT],
        request: Call[OptionsT] | list[Call[OptionsT]],
    ) -> ResultT:
        if operation.writes:
            raise Forbidden("The dashboard only reads.")
        return self._visit.call(operation, request)

    def close(self) -> None:
        """The visit ends by itself."""


async def _show(page: Page, request: Request) -> Response:
    visit: Visit = request.scope["visit"]
    visit.quiet = SEEN in request.headers  # an open page asks every few seconds
    client = Client(transport=_ReadOnly(visit))
    await visit.admit(length=0, extra_bytes=_PAGE_BYTES)
    return await visit.on_thread(lambda: page(client, request))


async def _score(gate: Gate, request: Request) -> Response:
    visit: Visit = request.scope["visit"]
    visit.operation = EVALUATE_FILE.name
    settings = gate.operations.settings
    body = RequestBody(request, visit, settings.stall_seconds)
    await body.prefetch()

    def work() -> Response:
        reader = TensorBody(body, body.length, visit.spool, settings)
        call = reader.call(EVALUATE_FILE.options, upload.options(request))
        return upload.result(request, visit.call(EVALUATE_FILE, call))

    await visit.admit(body.length, _PAGE_BYTES)
    return await visit.on_thread(work)


async def _asset(request: Request) -> Response:
    visit: Visit = request.scope["visit"]
    visit.operation, visit.quiet = "static", True
    if (asset := ASSETS.get(request.path_params["name"])) is None:
        raise NotFound("There is no such file.")
    # Pages ask for it under a hash of its content.
    return Response(asset.text, 200, {"cache-control": "max-age=31536000"}, asset.media_type)

"""The outermost layer of the HTTP door: every request becomes a visit, and is checked."""

import asyncio
from collections.abc import Sequence

from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lossd.errors import LossdError, Unavailable
from lossd_service.gate import Gate, Visit
from lossd_service.http.problems import problem

_PROBES = ("/healthz", "/readyz")


class Guard:
    def __init__(self, app: ASGIApp, gate: Gate, pages: Sequence[Route]) -> None:
        self._app = app
        self._gate = gate
        self._pages = [route.path_regex for route in pages]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = {key.decode(): value.decode("latin-1") for key, value in scope["headers"]}
        answered = False

        async def send_marked(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered, visit.status = True, str(message["status"])
                message["headers"] += [
                    (b"x-request-id", visit.id.encode()),
                    (b"x-content-type-options", b"nosniff"),
                ]
            await send(message)

        with Visit(self._gate, "http", headers.get("x-request-id")) as visit:
            try:
                self._check(scope, headers, visit)
                await self._app({**scope, "visit": visit}, receive, send_marked)
                return
            except LossdError as error:
                response = problem(error)
            except asyncio.CancelledError:  # the drain's deadline
                response = problem(Unavailable("The server is shutting down; try again."))
            except Exception as error:
                response = problem(visit.crashed(error))
            if not answered:
                await response(scope, receive, send_marked)

    def _check(self, scope: Scope, headers: dict[str, str], visit: Visit) -> None:
        access, probe = self._gate.access, scope["path"] in _PROBES
        if probe or scope["path"] == "/metrics":
            visit.operation, visit.quiet = scope["path"].removeprefix("/"), True
        if not (probe and access.exposed):  # an orchestrator probes by an address of its own
            access.check_site(headers.get("host", ""), headers.get("origin"))
        if access.needs_token and not (probe or self._is_page(scope["path"])):
            access.check_token(headers.get("authorization"), scope["method"] in ("PUT", "DELETE"))

    def _is_page(self, path: str) -> bool:
        return any(pattern.match(path) for pattern in self._pages)

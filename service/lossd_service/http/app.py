"""The FastAPI application."""

from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.responses import PlainTextResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.routing import Route

from lossd.api import Operation
from lossd.errors import LossdError
from lossd_service.gate import Gate
from lossd_service.http import problems
from lossd_service.http.exchange import Endpoint
from lossd_service.http.guard import Guard
from lossd_service.http.schema import describe
from lossd_service.operations import HANDLERS


def create_app(gate: Gate, pages: Sequence[Route] = ()) -> FastAPI:
    """`pages` check their own visitors, in place of the token."""
    operations = gate.operations
    app = FastAPI(
        title="lossd",
        summary="Scores predictions: NLL, cross-entropy and SimLoss.",
        version=version("lossd"),
        exception_handlers={LossdError: problems.refused, HTTPException: problems.misaddressed},
        redirect_slashes=False,
        # FastAPI's own pages load their scripts from another host.
        docs_url=None,
        redoc_url=None,
    )
    app.add_middleware(Guard, gate, pages)

    by_path: dict[str, dict[str, Operation[Any, Any]]] = defaultdict(dict)
    for operation in HANDLERS:
        by_path[operation.path][operation.method] = operation
    for path, by_method in by_path.items():
        # Plain routes: each reads its own body, so FastAPI's parameter handling would only cost.
        app.add_route(path, Endpoint(by_method, operations.settings).answer, list(by_method))

    @app.get("/healthz", tags=["health"], openapi_extra={"security": []})
    async def healthz() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @app.get("/readyz", tags=["health"], openapi_extra={"security": []})
    def readyz() -> dict[str, str]:
        """The kernels are compiled and the store answers."""
        operations.database.check()
        return {"status": "ready", "device": str(operations.backend.device)}

    @app.get("/metrics", tags=["health"], response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Prometheus figures."""
        return Response(gate.metrics.as_text(), media_type=CONTENT_TYPE_LATEST)

    app.router.routes.extend(pages)
    describe(app.openapi(), HANDLERS)
    return app

"""The FastAPI application."""

from functools import partial
from importlib.metadata import version

from fastapi import FastAPI

from lossd_service.http import problems
from lossd_service.http.exchange import Door
from lossd_service.http.schema import describe
from lossd_service.operations import HANDLERS, Operations


def create_app(operations: Operations) -> FastAPI:
    app = FastAPI(
        title="lossd",
        summary="Scores predictions: NLL, cross-entropy and SimLoss.",
        version=version("lossd"),
        # FastAPI's own pages load their scripts from another host.
        docs_url=None,
        redoc_url=None,
    )
    problems.install(app)
    door = Door(operations)
    for operation in HANDLERS:
        # Plain routes: each reads its own body, so FastAPI's parameter handling would only cost.
        app.add_route(operation.path, partial(door.answer, operation), [operation.method])

    @app.get("/healthz", tags=["health"])
    async def healthz() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @app.get("/readyz", tags=["health"])
    def readyz() -> dict[str, str]:
        """The kernels are compiled and the store answers."""
        with operations.database.reading():
            pass
        return {"status": "ready", "device": str(operations.backend.device)}

    describe(app.openapi(), HANDLERS)
    return app

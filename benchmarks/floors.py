"""What the service is set beside: a bare socket and plain FastAPI, each in its own process."""

import gc
import multiprocessing
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lossd.tensors import Array

_BUFFER_BYTES = 1 << 20  # reused, so that the receiver stays in the cache
_SEND_BYTES = 4 << 20  # quicker than one huge send
_LENGTH_BYTES = 8


@contextmanager
def bare_socket() -> Iterator[Callable[[Array], None]]:
    """A function that sends an array over loopback, and returns once all of it has been read."""
    with _serving(_discard) as address, socket.create_connection(address) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def send(array: Array) -> None:
            connection.sendall(array.nbytes.to_bytes(_LENGTH_BYTES, "little"))
            data = array.data.cast("B")
            for start in range(0, len(data), _SEND_BYTES):
                connection.sendall(data[start : start + _SEND_BYTES])
            if not connection.recv(1):
                raise ConnectionError("The receiver has gone.")

        yield send


@contextmanager
def plain_fastapi() -> Iterator[str]:
    """The URL of an app whose POST /empty does nothing, and whose POST /score uses torch."""
    with _serving(_run_fastapi) as (host, port):
        yield f"http://{host}:{port}"


@contextmanager
def _serving(serve: Callable[[socket.socket], None]) -> Iterator[tuple[str, int]]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(target=serve, args=(listener,))
        process.start()
        address = listener.getsockname()
    try:
        yield address
    finally:
        process.kill()
        process.join()


def _discard(listener: socket.socket) -> None:
    connection, _ = listener.accept()
    buffer = bytearray(_BUFFER_BYTES)
    while left := int.from_bytes(connection.recv(_LENGTH_BYTES, socket.MSG_WAITALL), "little"):
        while left and (count := connection.recv_into(buffer)):
            left -= count
        connection.sendall(b".")


def _run_fastapi(listener: socket.socket) -> None:
    import torch
    import uvicorn
    from fastapi import FastAPI, Request
    from pydantic import BaseModel

    from benchmarks.workloads import eager_cross_entropy

    class Predictions(BaseModel):
        logits: list[list[float]]
        labels: list[int]

    app = FastAPI()

    @app.post("/empty")
    async def empty() -> None:
        pass

    @app.post("/score")
    async def score(request: Request) -> dict[str, float]:
        # pydantic's own parser, which is quicker than FastAPI's way with a declared body.
        body = Predictions.model_validate_json(await request.body())
        return {"loss": eager_cross_entropy(torch.tensor(body.logits), torch.tensor(body.labels))}

    gc.freeze()  # as lossd does
    config = uvicorn.Config(app, log_level="warning", access_log=False, timeout_keep_alive=75)
    uvicorn.Server(config).run([listener])

"""`lossd serve`: one process, from its first check to its last request."""

import asyncio
import gc
import logging
import os
import signal
import socket
import ssl
import threading
from contextlib import closing, nullcontext

import uvicorn
import uvloop

from lossd.errors import InvalidInput, Unavailable
from lossd_service.dashboard.door import routes
from lossd_service.gate import Gate, logs
from lossd_service.grpc.door import GrpcDoor
from lossd_service.http.app import create_app
from lossd_service.http.protocol import protocol_class
from lossd_service.operations import Operations
from lossd_service.settings import Settings

log = logging.getLogger("lossd")

_KEEP_ALIVE_SECONDS = 75  # longer than clients' and proxies' own, so that they close first
_EXIT_SECONDS = 3  # after the drain, for threads to notice


def serve(settings: Settings) -> None:
    logs.configure(settings)
    _check_certificate(settings)
    with (
        _listen(settings.host, settings.port, "--port") as listener,
        _listen(settings.host, settings.grpc_port, "--grpc-port") as placeholder,
        closing(Operations(settings)) as operations,
    ):
        gate = Gate.before(operations)
        operations.backend.warm_up()
        uvloop.run(_run(gate, listener, placeholder))


async def _run(gate: Gate, listener: socket.socket, placeholder: socket.socket) -> None:
    settings = gate.operations.settings
    # gRPC binds for itself, but cannot say why it failed, and only after the slow start.
    grpc_host = placeholder.getsockname()[0]
    placeholder.close()
    grpc = GrpcDoor(gate, _authority(grpc_host, settings.grpc_port))
    await grpc.open()
    http = _HttpServer(
        uvicorn.Config(
            create_app(gate, routes(gate)),
            http=protocol_class(settings.stall_seconds),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=settings.drain_seconds,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
        )
    )
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    gc.freeze()  # or each full collection would walk all of torch, and stall every request
    secure = "s" if settings.tls_cert else ""
    ports = {"http": listener.getsockname()[1], "grpc": grpc.port}
    address = " and ".join(
        f"{scheme}{secure}://{_authority(settings.host, port)}" for scheme, port in ports.items()
    )
    device = gate.operations.backend.device
    log.info("Serving %s on %s, with data in %s", address, device, gate.operations.database.place)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(http.serve([listener]))
        await stopping.wait()
        log.info("Draining for up to %d seconds", settings.drain_seconds)
        _exit_after(settings.drain_seconds + _EXIT_SECONDS)
        http.should_exit = True
        await grpc.drain()


class _HttpServer(uvicorn.Server):
    def capture_signals(self) -> nullcontext[None]:  # type: ignore[override]
        """Signals are handled once, for every door."""
        return nullcontext()


def _exit_after(seconds: float) -> None:
    """A thread in the middle of a long sum cannot be stopped, and the store needs no goodbye."""
    timer = threading.Timer(seconds, os._exit, [1])
    timer.daemon = True
    timer.start()


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _listen(host: str, port: int, option: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise Unavailable(
            f"Cannot listen on {host} port {port}: {error.strerror}. "
            f"Choose another with {option} or --host."
        ) from error


def _check_certificate(settings: Settings) -> None:
    if settings.tls_cert is None:
        return
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password=b"")
    except OSError as error:
        raise InvalidInput(
            f"Cannot use the certificate {settings.tls_cert} with the key {settings.tls_key} "
            f"({error}). Both must be PEM files, and the key unencrypted."
        ) from error

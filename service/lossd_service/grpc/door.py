"""The gRPC server: every operation's methods, health and reflection."""

import logging
from collections import defaultdict
from typing import Any

import grpc

from lossd.errors import Unavailable
from lossd.transports.grpc.contract import MAX_MESSAGE_BYTES, methods_of
from lossd_service.gate import Gate
from lossd_service.grpc.exchange import Endpoint
from lossd_service.grpc.guard import guarded
from lossd_service.grpc.standard import Health, Reflection
from lossd_service.operations import HANDLERS

_OPTIONS = {
    "grpc.so_reuseport": 0,  # or a second server would share the port without a word
    # A message is in memory before it can be admitted, so anything larger comes in parts.
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    "grpc.compression_enabled_algorithms_bitset": 1,  # none: a few bytes could unpack to any size
    # A fixed window: one that grew with the link would let waiting calls fill the memory.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 4 << 20,
    "grpc.http2.max_frame_size": 4 << 20,
}


def _is_news(record: logging.LogRecord) -> bool:
    """gRPC logs a traceback when a client leaves before its status is sent."""
    return not (record.exc_info and isinstance(record.exc_info[1], grpc.aio.InternalError))


logging.getLogger("grpc._cython.cygrpc").addFilter(_is_news)


class GrpcDoor:
    """To be made on the event loop that will run it."""

    def __init__(self, gate: Gate, address: str) -> None:
        self._settings = settings = gate.operations.settings
        services: dict[str, dict[str, Any]] = defaultdict(dict)
        for operation in HANDLERS:
            for method in methods_of(operation):
                answer = Endpoint(operation, method, settings).answer
                services[method.service][method.name] = guarded(
                    gate, operation.name, answer, writes=operation.writes
                )
        self._health = Health(gate, list(services))
        services |= self._health.services()
        services |= Reflection(gate, list(services)).services()

        self._server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(*pair) for pair in services.items()],
            options=list(_OPTIONS.items()),
        )
        try:
            if settings.tls_cert and settings.tls_key:
                pair = settings.tls_key.read_bytes(), settings.tls_cert.read_bytes()
                port = self._server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
            else:
                port = self._server.add_insecure_port(address)
        except RuntimeError as error:
            raise Unavailable(
                f"Cannot serve gRPC on {address}. Choose another with --grpc-port or --host."
            ) from error
        self.port: int = port

    async def open(self) -> None:
        await self._server.start()

    async def drain(self) -> None:
        """Refuses new calls, and gives those under way until the deadline."""
        self._health.draining.set()
        await self._server.stop(self._settings.drain_seconds)

"""uvicorn's HTTP/1.1, plus a way for a body to go from the socket straight into a buffer.

ASGI hands a body over in small `bytes` objects, each copied four times on the way, which makes an
upload three times slower than the socket. All knowledge of uvicorn's internals is in this file.
"""

import asyncio
import contextlib
import math
import time
from functools import partial

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from lossd.errors import InvalidInput
from lossd_service.errors import Disconnected, Stalled
from lossd_service.http.problems import problem

READ_INTO = "lossd.read_into"
"""An ASGI scope extension for large bodies of known length, for use once `receive` has been called.
`await call(buffer)` fills the buffer, unless the body ends first, and gives the count."""

_FEWEST_DIRECT_BYTES = 256 << 10
_MOST_HEADER_BYTES = 256 << 10


def protocol_class(patience: float) -> type[asyncio.Protocol]:
    """For uvicorn. `patience` is the seconds for which a body may stand still, either way."""
    return type("Protocol", (DirectBodyProtocol,), {"patience": patience})


class DirectBodyProtocol(HttpToolsProtocol):
    patience: float
    _unreceived = 0  # bytes of the body that have not left the socket
    _header_bytes: int | None = 0  # None while a body is being read
    _close_after_body = False
    _write_watch: asyncio.TimerHandle | None = None
    _draining: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_if_silent()

    def data_received(self, data: bytes) -> None:
        in_headers = self._header_bytes is not None
        super().data_received(data)
        if in_headers and self._header_bytes is not None and not self._handling():
            self._header_bytes += len(data)
            if self._header_bytes > _MOST_HEADER_BYTES:  # the parser itself would hold any amount
                self.send_400_response("The request's headers are too long.")
        self._close_if_silent()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._header_bytes = None
        # To close with bytes unread resets the connection, and an early answer is lost.
        self._close_after_body, self.cycle.keep_alive = not self.cycle.keep_alive, True
        self._unreceived = int(dict(self.headers).get(b"content-length", 0))
        if self._unreceived >= _FEWEST_DIRECT_BYTES:
            self.scope["extensions"] = {READ_INTO: {"call": partial(self._read_into, self.cycle)}}

    def on_body(self, body: bytes) -> None:
        self._unreceived -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()
        if self._close_after_body:
            self.shutdown()

    def on_response_complete(self) -> None:
        sink = self.transport.get_protocol()
        if isinstance(sink, _Sink) and not self.transport.is_closing():
            self._draining = self.loop.create_task(self._drain(sink))
        else:
            super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        """As a problem document, like every other error."""
        advice = (
            "It is not HTTP/1.1, or its address or headers are too long; put lists in the body."
        )
        response = problem(InvalidInput(f"The request cannot be read. {advice}"), 400)
        headers = [*response.raw_headers, (b"connection", b"close")]
        lines = [b"HTTP/1.1 400 Bad Request", *map(b": ".join, headers), b"", response.body]
        self.transport.write(b"\r\n".join(lines))
        self.transport.close()

    def pause_writing(self) -> None:
        super().pause_writing()
        if self._write_watch is not None:
            self._write_watch.cancel()
        self._abort_unless_below(math.inf)

    def _abort_unless_below(self, unsent_before: float) -> None:
        if not self.flow.write_paused:
            return
        if (unsent := self.transport.get_write_buffer_size()) >= unsent_before:
            self.transport.abort()
        else:
            self._write_watch = self.loop.call_later(
                self.patience, self._abort_unless_below, unsent
            )

    def _handling(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _close_if_silent(self) -> None:
        """uvicorn times a connection out only just after a response, not amid half a request."""
        if not self._handling() and not self.transport.is_closing():
            self._unset_keepalive_if_required()
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

    async def _read_into(self, cycle: RequestResponseCycle, buffer: memoryview) -> int:
        parsed = min(len(cycle.body), len(buffer))
        buffer[:parsed] = cycle.body[:parsed]
        del cycle.body[:parsed]
        if parsed == len(buffer) or not cycle.more_body:
            return parsed
        if cycle.disconnected:
            raise Disconnected
        if not isinstance(sink := self.transport.get_protocol(), _Sink):
            sink = _Sink(self)
            self.flow.pause_reading()
            self.transport.set_protocol(sink)
        return parsed + await self._receive(sink, buffer[parsed:])

    async def _receive(self, sink: "_Sink", buffer: memoryview) -> int:
        buffer = buffer[: self._unreceived]
        await sink.fill(buffer)
        self._unreceived -= len(buffer)
        if not self._unreceived:
            # The old parser never saw the body, and would take the next request for the rest of it.
            self.parser = httptools.HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            self.transport.set_protocol(self)
            self.on_message_complete()
            self.flow.resume_reading()
        return len(buffer)

    async def _drain(self, sink: "_Sink") -> None:
        """Drops the rest of a body that was answered early."""
        scrap = memoryview(bytearray(_FEWEST_DIRECT_BYTES))
        try:
            while self._unreceived:
                await self._receive(sink, scrap)
        except (Disconnected, Stalled):
            self.transport.close()
        super().on_response_complete()


class _Sink(asyncio.BufferedProtocol):
    """Stands in for the HTTP protocol while a body arrives. It reads only when given a buffer."""

    def __init__(self, http: DirectBodyProtocol) -> None:
        self._http = http
        self._vacant = memoryview(b"")
        self._finished = asyncio.Event()
        self._lost = False
        self._deadline = 0.0

    async def fill(self, buffer: memoryview) -> None:
        self._vacant = buffer
        self._deadline = time.monotonic() + self._http.patience
        self._finished.clear()
        try:
            while self._vacant:
                if self._lost:
                    raise Disconnected
                if (left := self._deadline - time.monotonic()) <= 0:
                    raise Stalled(self._http.patience)
                self._http.flow.resume_reading()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(left):
                        await self._finished.wait()
        finally:
            self._vacant = memoryview(b"")
            if not self._http.transport.is_closing():
                self._http.flow.pause_reading()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._vacant

    def buffer_updated(self, nbytes: int) -> None:
        self._vacant = self._vacant[nbytes:]
        self._deadline = time.monotonic() + self._http.patience
        if not self._vacant:
            self._http.flow.pause_reading()
            self._finished.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._http.connection_lost(exc)
        self._lost = True
        self._finished.set()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

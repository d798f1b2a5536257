"""uvicorn's HTTP/1.1, plus a way for a body to go from the socket straight into a buffer.

ASGI hands a body over in small `bytes` objects, each copied four times on the way, which makes an
upload three times slower than the socket. All knowledge of uvicorn's internals is in this file.
"""

import asyncio
from collections.abc import Callable
from functools import partial

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

READ_INTO = "lossd.read_into"
"""An ASGI scope extension, offered for large bodies of known length: `await read_into(buffer)`
fills the buffer and gives the count, which is short only if the body or the connection ends.
It is for use once `receive` has been called."""

_FEWEST_DIRECT_BYTES = 256 << 10


class DirectBodyProtocol(HttpToolsProtocol):
    _unreceived = 0  # bytes of the body that have not left the socket

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._unreceived = int(dict(self.headers).get(b"content-length", 0))
        if (
            self._unreceived >= _FEWEST_DIRECT_BYTES
            and self.cycle
            and self.cycle.scope is self.scope
        ):
            self.scope["extensions"] = {READ_INTO: {"call": partial(self._read_into, self.cycle)}}

    def on_body(self, body: bytes) -> None:
        self._unreceived -= len(body)
        super().on_body(body)

    async def _read_into(self, cycle: RequestResponseCycle, buffer: memoryview) -> int:
        parsed = min(len(cycle.body), len(buffer))
        buffer[:parsed] = cycle.body[:parsed]
        del cycle.body[:parsed]
        if parsed == len(buffer) or not cycle.more_body or cycle.disconnected:
            return parsed

        if not isinstance(sink := self.transport.get_protocol(), _Sink):
            sink = _Sink(self)
            self.flow.pause_reading()
            self.transport.set_protocol(sink)
        count = await sink.fill(buffer[parsed : parsed + self._unreceived])
        self._unreceived -= count
        if not self._unreceived and not cycle.disconnected:
            self._return_to_parser()
            self.on_message_complete()
        return parsed + count

    def on_response_complete(self) -> None:
        if isinstance(sink := self.transport.get_protocol(), _Sink):
            # An early answer. Closing now would reset the connection before the client reads it.
            self._unreceived -= sink.take_count()
            sink.discard(self._unreceived, then=self._finish_early_answer)
        else:
            super().on_response_complete()

    def _finish_early_answer(self) -> None:
        self._return_to_parser()
        super().on_response_complete()

    def _return_to_parser(self) -> None:
        # The old parser never saw the body, and would take the next request for the rest of it.
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        self.transport.set_protocol(self)
        self.flow.resume_reading()


class _Sink(asyncio.BufferedProtocol):
    """Stands in for the HTTP protocol while a body arrives. It reads only when given a buffer."""

    def __init__(self, http: DirectBodyProtocol) -> None:
        self._http = http
        self._buffer = memoryview(b"")
        self._count = 0
        self._full = asyncio.Event()
        self._discarding: asyncio.Task[None] | None = None

    async def fill(self, buffer: memoryview) -> int:
        self._buffer = buffer
        self._full.clear()
        self._http.flow.resume_reading()
        try:
            await self._full.wait()
        finally:
            self._http.flow.pause_reading()
            self._buffer = memoryview(b"")
        return self.take_count()

    def take_count(self) -> int:
        count, self._count = self._count, 0
        return count

    def discard(self, nbytes: int, then: Callable[[], None]) -> None:
        async def drain(nbytes: int) -> None:
            scrap = memoryview(bytearray(min(nbytes, _FEWEST_DIRECT_BYTES)))
            while nbytes and not self._http.transport.is_closing():
                nbytes -= await self.fill(scrap[:nbytes])
            if not self._http.transport.is_closing():
                then()

        self._discarding = self._http.loop.create_task(drain(nbytes))

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._count :]

    def buffer_updated(self, nbytes: int) -> None:
        self._count += nbytes
        if self._count == len(self._buffer):
            self._http.flow.pause_reading()
            self._full.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._http.connection_lost(exc)
        self._full.set()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

"""A request's body, as a blocking source for the thread that handles the request."""

import asyncio

from starlette.requests import Request

from lossd_service.http.protocol import READ_INTO

_PREFETCHED_BYTES = 256 << 10


class Disconnected(Exception):
    """The client went away before its body was complete."""


class RequestBody:
    def __init__(self, request: Request) -> None:
        length = request.headers.get("content-length")
        self.length = None if length is None else int(length)
        self._receive = request.receive
        self._read_into = request.scope.get("extensions", {}).get(READ_INTO, {}).get("call")
        self._loop = asyncio.get_running_loop()
        self._pending = memoryview(b"")
        self._received = 0
        self._complete = False

    async def prefetch(self) -> None:
        """Takes in a small body at once, which spares its thread any wait on the event loop."""
        if self.length is not None and self.length <= _PREFETCHED_BYTES:
            pieces = []
            while not self._complete:
                pieces.append(await self._next_piece())
            self._pending = memoryview(b"".join(pieces))

    def readinto(self, buffer: memoryview) -> int:
        count = self._from_pending(buffer)
        if count < len(buffer) and not self._complete:
            count += asyncio.run_coroutine_threadsafe(
                self._fill(buffer[count:]), self._loop
            ).result()
        return count

    async def _fill(self, buffer: memoryview) -> int:
        count = 0
        while count < len(buffer) and not self._complete:
            if self._read_into is not None and self._received:
                arrived = await self._read_into(buffer[count:])
                self._received += arrived
                self._complete = self._received == self.length
                count += arrived
                if count < len(buffer) and not self._complete:
                    raise Disconnected
            else:
                self._pending = memoryview(await self._next_piece())
                count += self._from_pending(buffer[count:])
        return count

    async def _next_piece(self) -> bytes:
        message = await self._receive()
        if message["type"] != "http.request":
            raise Disconnected
        piece: bytes = message.get("body", b"")
        self._received += len(piece)
        self._complete = not message.get("more_body")
        return piece

    def _from_pending(self, buffer: memoryview) -> int:
        count = min(len(buffer), len(self._pending))
        buffer[:count] = self._pending[:count]
        self._pending = self._pending[count:]
        return count

"""A request's body, as a blocking source for the thread that handles the request."""

import asyncio

from starlette.requests import Request

from lossd_service.errors import Disconnected, Stalled
from lossd_service.gate import Visit
from lossd_service.http.protocol import READ_INTO
from lossd_service.readers.buffers import borrow

_PREFETCHED_BYTES = 1280 << 10


class RequestBody:
    def __init__(self, request: Request, visit: Visit, patience: float) -> None:
        length = request.headers.get("content-length")
        self.length = None if length is None else int(length)
        self._visit = visit
        self._patience = patience
        self._receive = request.receive
        self._read_into = request.scope.get("extensions", {}).get(READ_INTO, {}).get("call")
        self._loop = asyncio.get_running_loop()
        self._pending = memoryview(b"")
        self._complete = False

    async def prefetch(self) -> bool:
        """Takes a small body in at once, so that a slow client cannot hold a thread with it."""
        if self.length is None or self.length > _PREFETCHED_BYTES:
            return False
        whole = borrow(self.length).data
        await self._fill(whole)
        self._pending, self._complete = whole, True
        return True

    def readinto(self, buffer: memoryview) -> int:
        count = self._from_pending(buffer)
        if count < len(buffer) and not self._complete:
            filling = asyncio.run_coroutine_threadsafe(self._fill(buffer[count:]), self._loop)
            count += filling.result()
        return count

    async def _fill(self, buffer: memoryview) -> int:
        count = 0
        while count < len(buffer) and not self._complete:
            if self._read_into is not None and self._visit.received:
                arrived = await self._read_into(buffer[count:])
                self._visit.received += arrived
                self._complete = self._visit.received == self.length
                count += arrived
            else:
                self._pending = memoryview(await self._next_piece())
                count += self._from_pending(buffer[count:])
        return count

    async def _next_piece(self) -> bytes:
        try:
            async with asyncio.timeout(self._patience):
                message = await self._receive()
        except TimeoutError:
            raise Stalled(self._patience) from None
        if message["type"] != "http.request":
            raise Disconnected
        piece: bytes = message.get("body", b"")
        self._visit.received += len(piece)
        self._complete = not message.get("more_body")
        return piece

    def _from_pending(self, buffer: memoryview) -> int:
        count = min(len(buffer), len(self._pending))
        buffer[:count] = self._pending[:count]
        self._pending = self._pending[count:]
        return count

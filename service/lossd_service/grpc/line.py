"""One call's messages, in both directions, none of which may take for ever."""

import asyncio
from collections.abc import Awaitable, Coroutine, Iterator
from typing import Any, TypeVar

import grpc

from lossd.errors import InvalidInput
from lossd.transports.grpc.parts import read_data
from lossd_service.errors import Disconnected, Stalled
from lossd_service.gate import Visit

T = TypeVar("T")


class Line:
    """`messages` and `readinto` block, and are for the thread that handles the request."""

    def __init__(self, context: Any, visit: Visit, patience: float) -> None:
        self.visit = visit
        self._context = context
        self._patience = patience
        self._loop = asyncio.get_running_loop()
        self._pending = memoryview(b"")
        self._complete = False
        self._closed = False

    async def receive(self) -> bytes | None:
        """The next message, or None after the last."""
        if self._complete:
            return None
        message: bytes = await self._patiently(self._context.read())
        if message is grpc.aio.EOF:
            self._complete = True
            return None
        self.visit.received += len(message)
        return message

    async def request(self) -> bytes:
        """The first message."""
        if (message := await self.receive()) is None:
            raise InvalidInput("The call ended without a request.")
        return message

    async def send(self, message: bytes) -> None:
        await self._patiently(self._context.write(message))

    def messages(self) -> Iterator[bytes]:
        while (message := self._wait_for(self.receive())) is not None:
            yield message

    def readinto(self, buffer: memoryview) -> int:
        """The bytes of the data parts."""
        count = self._from_pending(buffer)
        if count < len(buffer) and not self._complete:
            count += self._wait_for(self._fill(buffer[count:]))
        return count

    def close(self) -> None:
        self._closed = True

    async def _fill(self, buffer: memoryview) -> int:
        count = 0
        while count < len(buffer) and (message := await self.receive()) is not None:
            self._pending = read_data(message)
            count += self._from_pending(buffer[count:])
        return count

    def _from_pending(self, buffer: memoryview) -> int:
        count = min(len(buffer), len(self._pending))
        buffer[:count] = self._pending[:count]
        self._pending = self._pending[count:]
        return count

    def _wait_for(self, reading: Coroutine[Any, Any, T]) -> T:
        if self._closed:  # and the loop may be gone too
            reading.close()
            raise Disconnected
        return asyncio.run_coroutine_threadsafe(reading, self._loop).result()

    async def _patiently(self, moving: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self._patience):
                result = await moving
        except TimeoutError:
            raise Stalled(self._patience) from None
        except (grpc.aio.BaseError, asyncio.InvalidStateError):
            raise Disconnected from None
        if self._closed:  # to a read, a cancelled call looks like one that is complete
            raise Disconnected
        return result

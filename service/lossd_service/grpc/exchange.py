"""One request and its reply: messages become calls, and the result becomes messages."""

import asyncio
from collections.abc import Iterator
from itertools import chain
from typing import Any

from lossd.api import Operation
from lossd.calls import Call
from lossd.errors import LossdError
from lossd.models.base import Result
from lossd.transports.grpc import parts
from lossd.transports.grpc.contract import MAX_MESSAGE_BYTES, Method
from lossd.transports.grpc.packing import Packed
from lossd_service.grpc.line import Line
from lossd_service.grpc.requests import MessageBody
from lossd_service.settings import Settings

_MEMORY_PER_BYTE = 24  # that reading a message takes, where its values are short
_FREE_BYTES = 64 << 10
_MODEST_REPLY_BYTES = 8 * MAX_MESSAGE_BYTES  # a float64 for each byte of a unary request
_COPIES_OF_A_REPLY = 4  # the bytes, the message, its serialised form, and gRPC's own


class Endpoint:
    """One method of an operation."""

    def __init__(self, operation: Operation[Any, Any], method: Method, settings: Settings) -> None:
        self._operation = operation
        self._method = method
        self._settings = settings

    async def answer(self, line: Line) -> bytes | None:
        method, visit = self._method, line.visit
        first = await line.request()

        def read() -> Call[Any] | Iterator[Call[Any] | LossdError]:
            head = self._head(line, first) if method.takes_parts else first
            if len(head) > _FREE_BYTES:
                visit.spool.reserve(_MEMORY_PER_BYTE * len(head))
            source = line if method.takes_parts else None
            body = MessageBody(self._operation, source, visit.spool, self._settings)
            return body.read(method.request, head)

        def reply(result: Result) -> Any:
            packed = Packed(method.result, result)
            if method.gives_parts:
                return packed.head()
            if packed.tensor_bytes > _MODEST_REPLY_BYTES:
                what = f"bytes in one reply ({method.name}Stream has no such limit)"
                self._settings.enforce("max_json_bytes", packed.tensor_bytes, what)
            if packed.tensor_bytes > _FREE_BYTES:
                visit.spool.reserve(_COPIES_OF_A_REPLY * packed.tensor_bytes)
            return packed.whole()

        length = None if method.takes_parts else len(first)
        replied = await visit.perform(
            self._operation, read, reply, length=length, in_hand=not method.takes_parts
        )
        if isinstance(replied, bytes):
            return replied
        head, tensors = replied
        for part in parts.head_parts(head):
            await line.send(part)
        data = parts.data_parts(tensors)  # they may lie in the spool
        while tensors and (part := await asyncio.to_thread(next, data, b"")):
            await line.send(part)
            visit.spool.drop_pages()
        return None

    def _head(self, line: Line, first: bytes) -> bytes:
        head = bytearray()
        for piece in parts.read_head(chain([first], line.messages())):
            self._settings.enforce("max_json_bytes", len(head) + len(piece), "bytes of head")
            if head:
                line.visit.spool.reserve(len(piece))
            head += piece
        return bytes(head)

"""A result as a response: JSON, or safetensors if it holds arrays and the client asks."""

import asyncio
from collections.abc import Iterable

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from lossd.errors import TooLarge
from lossd.models.base import Nothing, Result
from lossd.models.runs import Export
from lossd.tensors import HostTensor
from lossd.transports.http_format import JSON, SAFETENSORS, arrays_in, pack_result
from lossd_service.readers.spool import Spool
from lossd_service.settings import Settings

_TEXT_PER_NUMBER = 20
_MEMORY_PER_NUMBER = 80  # a Python float, its place in a list, and its text twice
_SINGLE_WRITE_BYTES = 128 << 10
_PIECE_BYTES = 4 << 20


def reply(accept: str, spool: Spool, settings: Settings, result: Result) -> Response:
    if isinstance(result, Nothing):
        return Response(status_code=204)
    if isinstance(result, Export) and SAFETENSORS not in accept:
        pieces = (piece.data for piece in HostTensor(result.data).chunks(_PIECE_BYTES))
        return _Streamed(pieces, result.data.nbytes, result.media_type, spool)
    if sizes := [array.size for _, array in arrays_in(result)]:
        numbers = sum(sizes)
        if SAFETENSORS in accept:
            body = pack_result(result)
            if body.nbytes > _SINGLE_WRITE_BYTES:
                return _Streamed(body, body.nbytes, SAFETENSORS, spool)
            return Response(b"".join(body), media_type=SAFETENSORS)
        if numbers * _TEXT_PER_NUMBER > settings.max_json_bytes:
            raise TooLarge(
                f"{numbers:,} numbers are too many for JSON. Send Accept: {SAFETENSORS}."
            )
        spool.reserve(numbers * _MEMORY_PER_NUMBER)
    return Response(result.model_dump_json(), media_type=JSON)


class _Streamed(Response):
    """A result that may lie in the spool, sent a piece at a time."""

    def __init__(
        self, body: Iterable[memoryview], nbytes: int, media_type: str, spool: Spool
    ) -> None:
        super().__init__(None, 200, {"content-length": str(nbytes)}, media_type)
        self._pieces = iter(body)
        self._spool = spool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        while (piece := await asyncio.to_thread(next, self._pieces, None)) is not None:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            self._spool.drop_pages()
        await send({"type": "http.response.body"})

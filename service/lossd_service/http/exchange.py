"""One request and its reply: the body becomes calls, and the result becomes a response."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from lossd.api import Operation
from lossd.calls import Call
from lossd.errors import InvalidInput, LossdError, TooLarge, brief
from lossd.models.base import Nothing, Result
from lossd.transports.http_format import JSON, SAFETENSORS, arrays_in, option_from_text, pack_result
from lossd.wire import Body
from lossd_service.http.body import RequestBody
from lossd_service.operations import Operations
from lossd_service.readers.json import JsonBody
from lossd_service.readers.safetensors import TensorBody
from lossd_service.readers.spool import DiskQuota, Spool

_BYTES_PER_JSON_NUMBER = 20
_SINGLE_WRITE_BYTES = 128 << 10
_REQUEST_THREADS = 64


class Door:
    """Runs each request on a thread, so that the event loop only ever moves bytes."""

    def __init__(self, operations: Operations) -> None:
        self.operations = operations
        self._quota = DiskQuota(operations.settings)
        self._threads = ThreadPoolExecutor(_REQUEST_THREADS, "lossd-request")

    async def answer(self, operation: Operation[Any, Any], request: Request) -> Response:
        body = RequestBody(request)
        await body.prefetch()
        exchange = Exchange(request, body, Spool(self._quota), self.operations)
        return await asyncio.get_running_loop().run_in_executor(
            self._threads, exchange.run, operation
        )


class Exchange:
    def __init__(
        self, request: Request, body: RequestBody, spool: Spool, operations: Operations
    ) -> None:
        self._request = request
        self._body = body
        self._spool = spool
        self._operations = operations
        self._settings = operations.settings

    def run(self, operation: Operation[Any, Any]) -> Response:
        response = None
        try:
            result = self._operations.call(operation, self._calls(operation), self._spool.collect)
            response = self._response(result)
            return response
        finally:
            if not isinstance(response, _Streamed):
                self._spool.close()

    def _calls(
        self, operation: Operation[Any, Any]
    ) -> Call[Any] | Iterator[Call[Any] | LossdError]:
        model, query = operation.options, self._query()
        if operation.batch:
            return self._reader().calls(model, query)
        call = self._reader().call(model, query) if operation.has_body else Call(model.parse(query))
        return call.at(**self._request.path_params)

    def _query(self) -> dict[str, Any]:
        options = {}
        for name, text in self._request.query_params.multi_items():
            if name in options:
                raise InvalidInput(f"The query gives {brief(name)} twice; write a list as JSON.")
            options[name] = option_from_text(name, text)
        return options

    def _reader(self) -> JsonBody | TensorBody:
        headers = self._request.headers
        if headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "Send the body without a Content-Encoding.")
        media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        if media_type == JSON or media_type.endswith("+json"):
            return JsonBody(self._body, self._body.length, self._settings)
        if media_type == "application/octet-stream" or media_type.endswith("safetensors"):
            return TensorBody(self._body, self._body.length, self._spool, self._settings)
        raise HTTPException(
            415, f"Content-Type must be {JSON} or {SAFETENSORS}, but is {brief(media_type)}."
        )

    def _response(self, result: Result) -> Response:
        if isinstance(result, Nothing):
            return Response(status_code=204)
        numbers = sum(array.size for _, array in arrays_in(result))
        if numbers and SAFETENSORS in self._request.headers.get("accept", ""):
            body = pack_result(result)
            if body.nbytes > _SINGLE_WRITE_BYTES:
                return _Streamed(body, self._spool)
            return Response(b"".join(body), media_type=SAFETENSORS)
        if numbers * _BYTES_PER_JSON_NUMBER > self._settings.max_json_bytes:
            raise TooLarge(
                f"{numbers:,} numbers are too many for JSON. Send Accept: {SAFETENSORS}."
            )
        return Response(result.model_dump_json(), media_type=JSON)


class _Streamed(StreamingResponse):
    """A result that may lie in the spool, which is kept until the last byte has gone."""

    def __init__(self, body: Body, spool: Spool) -> None:
        def pieces() -> Iterator[memoryview]:
            for piece in body:
                yield piece
                spool.drop_pages()

        super().__init__(pieces(), 200, {"content-length": str(body.nbytes)}, SAFETENSORS)
        self._spool = spool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._spool.close()

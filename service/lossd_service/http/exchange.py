"""One request and its reply: the body becomes calls, and the result becomes a response."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from lossd.api import Operation
from lossd.api.files import EVALUATE_FILE
from lossd.calls import Call
from lossd.errors import LossdError
from lossd.transports.http_format import option_from_text
from lossd_service.gate import Visit
from lossd_service.http.body import RequestBody
from lossd_service.http.media import body_kind
from lossd_service.http.replies import reply
from lossd_service.readers.files.upload import uploaded
from lossd_service.readers.json import MEMORY_PER_BYTE, JsonBody
from lossd_service.readers.safetensors import TensorBody
from lossd_service.settings import Settings


class Endpoint:
    """The operations of one path."""

    def __init__(self, by_method: Mapping[str, Operation[Any, Any]], settings: Settings) -> None:
        self._by_method = by_method
        self._settings = settings

    async def answer(self, request: Request) -> Response:
        operation = self._by_method["GET" if request.method == "HEAD" else request.method]
        settings = self._settings
        visit: Visit = request.scope["visit"]
        visit.operation = operation.name
        query = _query(request)
        respond = partial(reply, request.headers.get("accept", ""), visit.spool, settings)
        if not operation.has_body:
            call = Call(operation.options.parse(query)).at(**request.path_params)
            return await visit.perform(operation, lambda: call, respond, length=0, in_hand=True)

        kind = body_kind(operation, request.headers, query)
        is_json = kind == "json"
        body = RequestBody(request, visit, settings.stall_seconds)
        if is_json:
            settings.enforce("max_json_bytes", body.length or 0, "bytes of JSON")

        def read() -> Call[Any] | Iterator[Call[Any] | LossdError]:
            if kind == "file":
                return uploaded(body, body.length, query, visit.spool)
            reader = (JsonBody if is_json else TensorBody)(body, body.length, visit.spool, settings)
            if operation.batch:
                return reader.calls(operation.options, query)
            return reader.call(operation.options, query).at(**request.path_params)

        return await visit.perform(
            EVALUATE_FILE if kind == "file" else operation,
            read,
            respond,
            length=body.length,
            in_hand=await body.prefetch(),
            extra_bytes=MEMORY_PER_BYTE * (body.length or 0) if is_json else 0,
        )


def _query(request: Request) -> dict[str, Any]:
    """A name that is repeated gives a list, which validation refuses where one value is due."""
    texts: dict[str, list[str]] = {}
    if request.scope["query_string"]:
        for name, text in request.query_params.multi_items():
            texts.setdefault(name, []).append(text)
    return {name: each if each[1:] else option_from_text(each[0]) for name, each in texts.items()}

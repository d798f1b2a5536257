"""The outermost layer of the gRPC door: every call becomes a visit, and is checked."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import grpc
from grpc import StatusCode

from lossd.errors import LossdError
from lossd.transports.grpc import status
from lossd_service.errors import Disconnected, Forbidden, InDoubt, Overloaded, Stalled
from lossd_service.gate import Gate, Visit
from lossd_service.grpc.line import Line

Answer: TypeAlias = Callable[[Line], Awaitable[bytes | None]]
"""Returns the only reply, or sends its replies itself."""

_CODES = {
    **status.CODES,
    Disconnected: StatusCode.CANCELLED,
    Forbidden: StatusCode.PERMISSION_DENIED,
    Stalled: StatusCode.DEADLINE_EXCEEDED,
    Overloaded: StatusCode.RESOURCE_EXHAUSTED,
}
_REQUEST_ID = "x-request-id"


def guarded(
    gate: Gate, name: str, answer: Answer, *, writes: bool = False, probe: bool = False
) -> Any:
    """A method's handler."""
    settings = gate.operations.settings

    async def handle(_: object, context: Any) -> None:
        metadata = dict(context.invocation_metadata() or ())
        with Visit(gate, "grpc", metadata.get(_REQUEST_ID)) as visit:
            visit.operation, visit.quiet, visit.status = name, probe, StatusCode.CANCELLED.name
            trailers: list[tuple[str, str | bytes]] = [(_REQUEST_ID, visit.id)]
            line, code = Line(context, visit, settings.stall_seconds), StatusCode.OK
            try:
                if "origin" in metadata:  # gRPC does not show the Host, but a page has an Origin
                    gate.access.check_site(f"localhost:{settings.grpc_port}", metadata["origin"])
                if not probe:
                    gate.access.check_token(metadata.get("authorization"), writes)
                if (reply := await answer(line)) is not None:
                    await line.send(reply)
            except Exception as error:
                refusal = error if isinstance(error, LossdError) else visit.crashed(error)
                code = next(_CODES[kind] for kind in type(refusal).__mro__ if kind in _CODES)
                message, details = status.describe(refusal, code)
                trailers.append((status.DETAILS, details))
                if refusal.code == "unavailable" and not isinstance(refusal, InDoubt):
                    trailers.append((status.RETRY_AFTER, f"{Overloaded.retry_after_seconds}000"))
                context.set_code(code)
                context.set_details(message)
                del refusal  # its traceback holds this frame, and the request's buffers
            finally:
                line.close()
            visit.status = code.name
            context.set_trailing_metadata(trailers)

    # On the wire every method is a stream. Handled as one, nothing is read before the token is
    # checked, and no read or write can wait for ever.
    return grpc.stream_stream_rpc_method_handler(handle)

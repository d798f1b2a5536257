"""Errors as a gRPC status and its trailers."""

from collections.abc import Mapping

from google.protobuf.message import DecodeError
from grpc import StatusCode

from lossd import errors
from lossd.errors import LossdError
from lossd.models.base import Failure
from lossd.transports.grpc.contract import message_class

DETAILS = "grpc-status-details-bin"
RETRY_AFTER = "grpc-retry-pushback-ms"

CODES: Mapping[type[LossdError], StatusCode] = {
    errors.Unauthorized: StatusCode.UNAUTHENTICATED,
    errors.NotFound: StatusCode.NOT_FOUND,
    errors.Conflict: StatusCode.FAILED_PRECONDITION,
    errors.TooLarge: StatusCode.RESOURCE_EXHAUSTED,
    errors.InvalidInput: StatusCode.INVALID_ARGUMENT,
    errors.LossdError: StatusCode.INTERNAL,
    errors.Unavailable: StatusCode.UNAVAILABLE,
}

# Clients refuse trailers past 8 KB. A message takes up to three times its bytes, and goes twice.
_MESSAGE_BYTES = 600
_DETAIL_BYTES = 3000

_Failure, _Status = message_class("Failure"), message_class("Status")


def describe(error: LossdError, code: StatusCode) -> tuple[str, bytes]:
    """The status message, and the DETAILS trailer."""
    status = _Status(code=code.value[0], message=_cut(str(error), _MESSAGE_BYTES))
    failure = _Failure(code=error.code, detail=_cut(str(error), _DETAIL_BYTES), row=error.row)
    status.details.add().Pack(failure)
    return status.message, status.SerializeToString()


def error_in(details: bytes) -> LossdError | None:
    failure = _Failure()
    try:
        if not any(detail.Unpack(failure) for detail in _Status.FromString(details).details):
            return None
    except DecodeError:
        return None
    row = failure.row if failure.HasField("row") else None
    return Failure(code=failure.code, detail=failure.detail, row=row).error()


def _cut(text: str, nbytes: int) -> str:
    return text.encode(errors="backslashreplace")[:nbytes].decode(errors="ignore")

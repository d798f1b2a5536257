"""The ways in which a call reaches the service."""

from typing import Protocol

from lossd.api import Operation, ResultT
from lossd.calls import Call, OptionsT
from lossd.errors import InvalidInput
from lossd.transports.http import HttpTransport


class Transport(Protocol):
    """The service itself fits this, which is all that embedding takes."""

    def call(
        self,
        operation: Operation[OptionsT, ResultT],
        request: Call[OptionsT] | list[Call[OptionsT]],
    ) -> ResultT:
        """`request` is one call or, for a batch, many."""

    def close(self) -> None: ...


def connect(url: str, *, token: str | None, timeout: float, retries: int) -> Transport:
    if token is not None and not (token.isascii() and token.isprintable() and " " not in token):
        raise InvalidInput("The token must be printable ASCII without spaces or line breaks.")
    if url.lower().startswith(("http://", "https://")):
        return HttpTransport(url, token=token, timeout=timeout, retries=retries)
    raise InvalidInput("The server's URL must start with http:// or https://.")

"""The ways in which a call reaches the service."""

import os
import re
from importlib import import_module
from typing import Protocol

from lossd.api import Operation, ResultT
from lossd.calls import Call, OptionsT
from lossd.errors import InvalidInput
from lossd.transports.http import HttpTransport
from lossd.transports.link import Link


class Transport(Protocol):
    """The service itself fits this, which is all that embedding takes."""

    def call(
        self,
        operation: Operation[OptionsT, ResultT],
        request: Call[OptionsT] | list[Call[OptionsT]],
    ) -> ResultT:
        """`request` is one call or, for a batch, many."""

    def close(self) -> None: ...


def checked_token(token: str) -> str:
    if not re.fullmatch(r"[!-~]+", token):
        raise InvalidInput("A token must be printable ASCII, without spaces or line breaks.")
    return token


def connect(
    url: str, *, token: str | None, timeout: float, retries: int, ca_file: str | None = None
) -> Transport:
    ca_file = ca_file or os.environ.get("LOSSD_CA_FILE") or None
    link = Link(url, token and checked_token(token), timeout, retries, ca_file)
    if url.lower().startswith(("http://", "https://")):
        return HttpTransport(link)
    if url.lower().startswith(("grpc://", "grpcs://")):
        return _over_grpc(link)
    raise InvalidInput("The server's URL must start with http://, https://, grpc:// or grpcs://.")


def _over_grpc(link: Link) -> Transport:
    try:
        extra = import_module("lossd.transports.grpc.transport")
    except ModuleNotFoundError as error:
        raise InvalidInput(
            f"A gRPC URL needs the client's grpc extra ({error}). Install it with "
            "`pip install './client[grpc]'`, or use the server's http:// URL."
        ) from error
    transport: Transport = extra.GrpcTransport(link)
    return transport

"""Calls over gRPC: unary when they are small, else a stream."""

import ssl
import threading
import time
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
import numpy as np
from google.protobuf.message import DecodeError

from lossd.allocator import keep_freed_memory
from lossd.api import Operation, ResultT
from lossd.calls import Call, OptionsT
from lossd.errors import InvalidInput, LossdError, Unavailable
from lossd.tensors import Array, Tensor
from lossd.transports.grpc import parts, status
from lossd.transports.grpc.contract import Message, Method, methods_of
from lossd.transports.grpc.packing import Packed
from lossd.transports.grpc.unpacking import Unpacker, dtype_of
from lossd.transports.link import Link, is_loopback
from lossd.transports.retry import Transient, with_retries

_DEFAULT_PORT = 8401
_UNARY_BYTES = 2 << 20
_OPTIONS = {
    "grpc.max_receive_message_length": -1,
    "grpc.enable_retries": 0,  # they would keep copies of what was sent
    "grpc.use_local_subchannel_pool": 1,  # a new client does not inherit another's backoff
    # Calls fail at once while a channel backs off, so it must not outlast the retries.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
}
_NEVER_SENT = ("failed to connect", "errors resolving", "DNS resolution failed")
_ERRORS = {code: error for error, code in status.CODES.items()}


@cache
def _keep_grpc_running() -> grpc.Channel:
    """gRPC stops with its last channel, and once it has started again, a fork can hang.

    This channel is never used, so it never connects.
    """
    return grpc.insecure_channel(f"127.0.0.1:{_DEFAULT_PORT}")


class GrpcTransport:
    def __init__(self, link: Link) -> None:
        url = urlsplit(link.url)
        if url.path:
            raise InvalidInput("A gRPC URL is a host and a port, as in grpc://127.0.0.1:8401.")
        target = url.netloc if url.port else f"{url.netloc.rstrip(':')}:{_DEFAULT_PORT}"
        self._address = f"{url.scheme}://{target}"
        self._link = link
        self._metadata = [("authorization", f"Bearer {link.token}")] if link.token else []
        self._closed = False
        # The environment's proxy could never reach a server on this machine.
        options = [*_OPTIONS.items(), ("grpc.enable_http_proxy", not is_loopback(url.hostname))]
        self._channel = (
            grpc.secure_channel(f"dns:///{target}", _trust(link.ca_file), options)
            if url.scheme == "grpcs"
            else grpc.insecure_channel(f"dns:///{target}", options)
        )
        _keep_grpc_running()
        keep_freed_memory()
        self._unary = cache(self._channel.unary_unary)

    def __reduce__(self) -> tuple[Any, ...]:
        return GrpcTransport, (self._link,)

    def call(
        self,
        operation: Operation[OptionsT, ResultT],
        request: Call[OptionsT] | list[Call[OptionsT]],
    ) -> ResultT:
        methods = methods_of(operation)
        unary, stream = methods[0], methods[-1]
        packed = Packed(unary.request, {"requests": request} if operation.batch else request)
        head, tensors = packed.head()
        # The size of a result follows that of the body; without one, it may be anything.
        is_small = stream.takes_parts and len(head) + packed.tensor_bytes <= _UNARY_BYTES
        if is_small or stream is unary:
            exchange = partial(self._exchange, unary, packed.whole())
        else:
            exchange = partial(self._exchange_parts, stream, head, tensors)
        return with_retries(partial(self._attempt, operation, exchange), self._link.retries)

    def close(self) -> None:
        self._closed = True
        self._channel.close()

    def _attempt(self, operation: Operation[Any, ResultT], exchange: partial[Any]) -> ResultT:
        if self._closed:
            raise Unavailable("This client is closed; make a new one.")
        try:
            return operation.result.model_validate(exchange())
        except grpc.RpcError as cause:
            raise self._error(cause, operation.repeatable) from cause
        except (ValueError, DecodeError) as cause:
            raise LossdError(
                f"{self._address} did not answer as lossd does; check the URL."
            ) from cause

    def _exchange(self, method: Method, request: bytes) -> Any:
        send = self._unary(method.path)
        reply = send(request, timeout=self._link.timeout, metadata=self._metadata)
        return _read_result(method.result.FromString(reply), iter(()))

    def _exchange_parts(self, method: Method, head: bytes, tensors: list[Tensor]) -> Any:
        watch = _Watch(self._link.timeout)
        outgoing = chain(parts.head_parts(head), parts.data_parts(tensors))
        replies = self._channel.stream_stream(method.path)(
            watch.sending(outgoing if method.takes_parts else [head]), metadata=self._metadata
        )
        threading.Thread(target=watch.guard, args=[replies], daemon=True).start()
        try:
            incoming = watch.moving(replies)
            result = method.result.FromString(b"".join(parts.read_head(incoming)))
            return _read_result(result, map(parts.read_data, incoming))
        except grpc.RpcError as cause:
            if watch.fault is not None:
                raise watch.fault from None
            if watch.expired:
                raise self._late() from cause
            raise
        finally:
            watch.over.set()

    def _error(self, cause: Any, repeatable: bool) -> Exception:
        code, detail = cause.code(), cause.details() or ""
        trailers = dict(cause.trailing_metadata() or ())
        if error := status.error_in(trailers.get(status.DETAILS, b"")):
            wait = str(trailers.get(status.RETRY_AFTER, ""))
            if wait.isdecimal():  # the request was turned away before it did anything
                return Transient(error, int(wait) / 1000)
            return Transient(error) if repeatable and isinstance(error, Unavailable) else error
        if code == grpc.StatusCode.DEADLINE_EXCEEDED:
            return self._late()
        if code not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            return _ERRORS.get(code, LossdError)(
                f"{self._address} answered {code.name} ({detail}), and not as lossd does; "
                "check the URL and any proxy in between."
            )
        if "CERTIFICATE_VERIFY_FAILED" in detail or "verification" in detail.lower():
            distrust = f"The certificate of {self._address} is not trusted ({detail})."
            return Unavailable(f"{distrust} Name its authority in LOSSD_CA_FILE.")
        if any(sign in detail for sign in _NEVER_SENT):
            advice = "Start it with `lossd serve`, or point LOSSD_URL at its gRPC port."
            return Transient(
                Unavailable(f"Cannot reach lossd at {self._address} ({detail}). {advice}")
            )
        broken = Unavailable(f"The connection to lossd at {self._address} broke ({detail}).")
        return Transient(broken) if repeatable else broken

    def _late(self) -> Unavailable:
        advice = "Give the client a longer timeout, or send less at once."
        return Unavailable(f"lossd at {self._address} did not answer in time. {advice}")


class _Watch:
    """Ends a stream that stands still. gRPC's own deadline would end one that is merely long."""

    def __init__(self, patience: float) -> None:
        self.over = threading.Event()
        self.expired = False
        self.fault: Exception | None = None
        self._patience = patience
        self._moved = time.monotonic()

    def moving(self, messages: Iterable[bytes]) -> Iterator[bytes]:
        for message in messages:
            self._moved = time.monotonic()
            yield message

    def sending(self, messages: Iterable[bytes]) -> Iterator[bytes]:
        """gRPC runs this on a thread of its own, and would only log an array's error."""
        try:
            yield from self.moving(messages)
        except Exception as error:
            self.fault = error
            self.over.set()

    def guard(self, call: Any) -> None:
        while not (self.expired or self.over.wait(self._moved + self._patience - time.monotonic())):
            self.expired = time.monotonic() >= self._moved + self._patience
        call.cancel()


def _read_result(result: Message, data: Iterator[memoryview]) -> Any:
    awaited: list[tuple[int, Array]] = []

    def array(name: str, tensor: Message) -> Any:
        if (dtype := dtype_of(tensor)) is None:
            return {"shape": tensor.shape[:]}
        if tensor.HasField("data"):
            return np.frombuffer(bytearray(tensor.data), dtype).reshape(tensor.shape)
        awaited.append((tensor.stream_offset, np.empty(tensor.shape, dtype)))
        return awaited[-1][1]

    fields = Unpacker(array, is_request=False).unpack(result)
    piece: memoryview | None = memoryview(b"")
    for _, target in sorted(awaited, key=lambda pair: pair[0]):
        room = target.reshape(-1).view(np.uint8).data
        while room:
            if (piece := piece or next(data, None)) is None:
                raise ValueError("the result ends too early")
            count = min(len(room), len(piece))
            room[:count] = piece[:count]
            room, piece = room[count:], piece[count:]
    if piece or any(data):  # also waits for the status
        raise ValueError("the result goes on after its last tensor")
    return fields


def _trust(ca_file: str | None) -> Any:
    if ca_file is None:
        return grpc.ssl_channel_credentials()
    try:
        ssl.create_default_context(cafile=ca_file)  # gRPC would only fail to connect
        return grpc.ssl_channel_credentials(Path(ca_file).read_bytes())
    except OSError as error:
        raise InvalidInput(f"Cannot read certificates from {ca_file}: {error}.") from error

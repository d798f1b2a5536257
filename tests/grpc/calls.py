"""gRPC as a team with its own generated stubs would speak it, in protobuf's own encoding."""

import queue
from contextlib import contextmanager

import grpc
import pytest

from lossd.transports.grpc.contract import message_class

Status, Failure = message_class("Status"), message_class("Failure")
ScorePart = message_class("ScoreRequestPart")


def channel_to(server):
    # Without the library's own retries, which would hide a refusal.
    options = [("grpc.enable_retries", 0), ("grpc.http2.bdp_probe", 0)]
    return grpc.insecure_channel(server.grpc_url.removeprefix("grpc://"), options)


def method(channel, name):
    """The stub of `Service/Method`, which takes messages or bytes."""
    found = Status.DESCRIPTOR.file.pool.FindMethodByName(f"lossd.v1.{name.replace('/', '.')}")
    sides = (found.client_streaming, found.server_streaming)
    kind = "_".join("stream" if side else "unary" for side in sides)
    return getattr(channel, kind)(
        f"/lossd.v1.{name}",
        lambda message: message if isinstance(message, bytes) else message.SerializeToString(),
        message_class(found.output_type.name).FromString,
    )


def refusal(call, *arguments, **options):
    """The status code's name, the Failure, and the trailers."""
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    trailers = dict(caught.value.trailing_metadata())
    status, failure = Status.FromString(trailers["grpc-status-details-bin"]), Failure()
    assert (status.code, status.message) == (caught.value.code().value[0], caught.value.details())
    assert status.details[0].Unpack(failure)
    return caught.value.code().name, failure, trailers


def streamed(part=ScorePart, size=1 << 20, options=None, **arrays):
    """A stream's parts, with the arrays in the order given."""
    tensors, offset = {}, 0
    for name, array in arrays.items():
        dtype = f"DTYPE_{array.dtype.kind.upper()}{8 * array.itemsize}"
        tensors[name] = {"shape": array.shape, "dtype": dtype, "stream_offset": offset}
        offset += array.nbytes
    data = b"".join(array.tobytes() for array in arrays.values())
    pieces = [part(data=data[start : start + size]) for start in range(0, offset, size)]
    return [part(head=tensors | (options or {})), *pieces]


@contextmanager
def open_stream(channel, parts, name="Scoring/ScoreStream"):
    """A call that has sent `parts`, and a function that sends the rest and ends it."""
    later = queue.SimpleQueue()

    def outgoing():
        yield from parts
        yield from later.get()

    call = method(channel, name)(outgoing())
    try:
        yield call, later.put
    finally:
        call.cancel()
        later.put([])

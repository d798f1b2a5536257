"""The messages of a stream. Each is one field of bytes, so they are written and read by hand:
protobuf would copy the bytes twice more on either side."""

from collections.abc import Iterable, Iterator
from enum import IntEnum

import numpy as np

from lossd.errors import InvalidInput
from lossd.tensors import Tensor

PART_BYTES = 1 << 20

_READ_BYTES = 4 << 20
_DELIMITED = 2  # the wire type of messages and bytes
_MOST_VARINT_BYTES = 10


class Part(IntEnum):
    """The field numbers, which every message ending in Part shares."""

    HEAD = 1
    HEAD_FRAGMENT = 2
    DATA = 3


def head_parts(head: bytes) -> Iterator[bytes]:
    if len(head) > PART_BYTES:
        yield from _cut(Part.HEAD_FRAGMENT, memoryview(head))
        head = b""
    yield _part(Part.HEAD, memoryview(head))


def data_parts(tensors: Iterable[Tensor]) -> Iterator[bytes]:
    """Small tensors share a part, since each message has a cost of its own."""
    pending: list[memoryview] = []
    room = PART_BYTES
    for tensor in tensors:
        for chunk in tensor.chunks(_READ_BYTES):
            rest = chunk.view(np.uint8).data
            while len(rest) >= room:
                yield _part(Part.DATA, *pending, rest[:room])
                pending, rest, room = [], rest[room:], PART_BYTES
            pending.append(rest)
            room -= len(rest)
    if room < PART_BYTES:
        yield _part(Part.DATA, *pending)


def read_head(messages: Iterator[bytes]) -> Iterator[memoryview]:
    """The pieces of the head. `messages` is left at the first of the data."""
    for message in messages:
        kind, content = read_part(message)
        if kind == Part.DATA:
            break
        yield content
        if kind == Part.HEAD:
            return
    # Fragments alone will not do: cut short, they may still parse, as some other request.
    raise InvalidInput("The stream has no head. It comes after any fragments, and before the data.")


def read_data(message: bytes) -> memoryview:
    kind, content = read_part(message)
    if kind != Part.DATA:
        raise InvalidInput("Only data may follow the head of a stream.")
    return content


def read_part(message: bytes) -> tuple[Part, memoryview]:
    number, content, rest = split_field(memoryview(message))
    if rest or not Part.HEAD <= number <= Part.DATA:
        raise InvalidInput("Each message of a stream is one of head, head_fragment and data.")
    return Part(number), content


def split_field(message: memoryview) -> tuple[int, memoryview, memoryview]:
    """The first field's number and bytes, and what follows it. Number 0 means no such field."""
    length = 0
    if message and message[0] & 0x87 == _DELIMITED:
        for position, byte in enumerate(message[1 : 1 + _MOST_VARINT_BYTES]):
            length |= (byte & 0x7F) << 7 * position
            if byte < 0x80:
                rest = message[2 + position :]
                return message[0] >> 3 if length <= len(rest) else 0, rest[:length], rest[length:]
    return 0, message, message[:0]


def _cut(kind: Part, content: memoryview) -> Iterator[bytes]:
    for start in range(0, len(content), PART_BYTES):
        yield _part(kind, content[start : start + PART_BYTES])


def _part(kind: Part, *pieces: memoryview) -> bytes:
    return b"".join((field_prefix(kind, sum(map(len, pieces))), *pieces))


def field_prefix(number: int, length: int) -> bytes:
    """What stands before a field of `length` bytes."""
    prefix = bytearray()
    for varint in (number << 3 | _DELIMITED, length):
        rest = varint
        while rest >= 0x80:
            prefix.append(rest & 0x7F | 0x80)
            rest >>= 7
        prefix.append(rest)
    return bytes(prefix)

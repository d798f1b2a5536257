"""A request's message, and the data that follows it, as calls."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from lossd.api import Operation
from lossd.calls import Call, make_call
from lossd.convert import as_numbers
from lossd.errors import InvalidInput, LossdError, attempt, brief
from lossd.tags import Tag
from lossd.tensors import Array, HostTensor, Shape, Tensor
from lossd.transports.grpc.contract import Message
from lossd.transports.grpc.parts import split_field
from lossd.transports.grpc.unpacking import Unpacker, dtype_of
from lossd.wire import MAX_AXES, Slot, is_possible
from lossd_service.readers.buffers import ByteSource
from lossd_service.readers.spool import Spool
from lossd_service.readers.stream import TensorStream
from lossd_service.settings import Settings

_WRITTEN_OUT = {"values": np.float64, "integers": np.int64, "text": object}


@dataclass
class _Arguments:
    values: dict[str, Any]
    slots: list[Slot]  # among the values, for the tensors that are yet to arrive


class MessageBody:
    """`source` has the data of a stream; a unary call has none."""

    def __init__(
        self,
        operation: Operation[Any, Any],
        source: ByteSource | None,
        spool: Spool,
        settings: Settings,
    ) -> None:
        self._operation = operation
        self._source = source
        self._spool = spool
        self._settings = settings
        self._slots: list[Slot] = []
        self._unpacker = Unpacker(self._tensor, is_request=True)

    def read(self, message_class: Any, head: bytes) -> Call[Any] | Iterator[Call[Any] | LossdError]:
        if self._operation.batch:
            return self._calls(message_class, head)
        arguments = self._arguments(parse(message_class, head))
        stream = self._stream()
        call = self._call(arguments, stream)
        if stream:
            stream.finish(call)
        return call

    def _calls(self, message_class: Any, head: bytes) -> Iterator[Call[Any] | LossdError]:
        # Counted before they are parsed: an empty request is 2 bytes here, and hundreds there.
        count, rest = 0, memoryview(head)
        while rest:
            number, _, rest = split_field(rest)
            if number != 1:
                raise InvalidInput(f"A {message_class.DESCRIPTOR.name} holds nothing but requests.")
            count += 1
            self._settings.enforce("max_batch_requests", count, "requests in a batch")
        batch = [attempt(self._arguments, each) for each in parse(message_class, head).requests]
        for item in batch if self._slots else ():
            if isinstance(item, LossdError):
                raise item  # where the other requests' bytes lie may depend on this one
        stream = self._stream()
        for item in batch:
            yield item if isinstance(item, LossdError) else attempt(self._call, item, stream)
        if stream:
            stream.finish()

    def _arguments(self, message: Message) -> _Arguments:
        before = len(self._slots)
        values = self._unpacker.unpack(message)
        return _Arguments(values, sorted(self._slots[before:], key=_span))

    def _call(self, arguments: _Arguments, stream: TensorStream | None) -> Call[Any]:
        values = arguments.values
        if stream:
            fields = {slot.name: name for name, slot in values.items() if isinstance(slot, Slot)}
            slots = {fields.get(slot.name, slot.name): slot for slot in arguments.slots}
            tensors = stream.tensors(slots)
            values = _placed(values, {slot.name: tensors[name] for name, slot in slots.items()})
        if "ids" in values:
            values["ids"] = _tag("ids", values["ids"])
        if "slices" in values:
            values["slices"] = {key: _tag("slices", tag) for key, tag in values["slices"].items()}
        address = {key: values.pop(key, "") for key in self._operation.address}
        return make_call(self._operation.options, values).at(**address)

    def _stream(self) -> TensorStream | None:
        self._slots.sort(key=_span)
        end = 0
        for slot in self._slots:
            if slot.start != end:
                raise InvalidInput(
                    f"{slot.name.partition('#')[0]} has the stream_offset {slot.start:,}, "
                    f"but the tensors before it end at {end:,}."
                )
            end = slot.stop
        return TensorStream(self._source, self._slots, self._spool) if self._source else None

    def _tensor(self, name: str, tensor: Message) -> Array | Tensor | Slot:
        given = {field.name: value for field, value in tensor.ListFields()}  # each read is a copy
        ways = [way for way in given if way not in ("shape", "dtype")]
        if len(ways) > 1:
            raise InvalidInput(f"{name} has both {ways[0]} and {ways[1]}; give only one.")
        shape, way = _checked_shape(name, tensor), ways[0] if ways else "values"
        if way in _WRITTEN_OUT:
            flat = np.array(given.get(way, [])[:], _WRITTEN_OUT[way])
            return _shaped(name, flat, shape or flat.shape)
        if (dtype := dtype_of(tensor)) is None:
            raise InvalidInput(f"{name} comes as bytes, so it needs a dtype, such as DTYPE_F32.")
        nbytes = math.prod(shape) * dtype.itemsize
        if way == "data":
            if len(data := given[way]) != nbytes:
                raise InvalidInput(
                    f"{name} has {len(data):,} bytes, but its dtype and its shape {shape} "
                    f"take {nbytes:,}."
                )
            flat = np.frombuffer(data, np.uint8 if dtype.kind == "b" else dtype)
            return HostTensor(flat.reshape(shape))
        if self._source is None:
            raise InvalidInput(f"{name} has a stream_offset, which is for the Stream methods.")
        start = tensor.stream_offset
        self._slots.append(Slot(f"{name}#{len(self._slots)}", dtype, shape, start, start + nbytes))
        return self._slots[-1]


def parse(message_class: Any, serialised: bytes) -> Message:
    try:
        return message_class.FromString(serialised)
    except DecodeError:
        raise InvalidInput(f"The request is not a {message_class.DESCRIPTOR.full_name}.") from None


def _placed(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    if isinstance(value, dict):
        return {name: _placed(item, tensors) for name, item in value.items()}
    return tensors[value.name] if isinstance(value, Slot) else value


def _tag(name: str, parts: Mapping[str, Any] | None) -> Tag | Array:
    if not parts:
        raise InvalidInput(f"{name} needs values, or text and offsets.")
    if len(parts) == 1 and isinstance(written_out := parts.get("values"), np.ndarray):
        return written_out
    tensors = {part: as_numbers(name, tensor) for part, tensor in parts.items()}
    return Tag(*map(tensors.get, ("values", "text", "offsets")))


def _span(slot: Slot) -> tuple[int, int]:
    return slot.start, slot.stop


def _checked_shape(name: str, tensor: Message) -> Shape:
    if not is_possible(shape := tuple(tensor.shape[: MAX_AXES + 1])):
        raise InvalidInput(f"{name} has the impossible shape {brief(shape)}.")
    return shape


def _shaped(name: str, flat: Array, shape: Shape) -> Array:
    if flat.size != math.prod(shape):
        raise InvalidInput(
            f"{name} has {flat.size:,} elements, but its shape {shape} takes {math.prod(shape):,}."
        )
    return flat.reshape(shape)

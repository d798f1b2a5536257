"""From models to messages."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor

from lossd.calls import Call
from lossd.errors import InvalidInput, LossdError, brief
from lossd.models.base import Options
from lossd.tags import SLICE_PREFIX, Tag, tag_of
from lossd.tensors import HostTensor, Tensor
from lossd.transports.grpc.contract import Message
from lossd.transports.grpc.forms import Form, form_of, is_dict, is_map, kinds_of, numbers_of
from lossd.transports.grpc.parts import field_prefix
from lossd.wire import DTYPE_NAMES

_PYTHON_TYPES: Mapping[int | Form, tuple[type, ...]] = {
    FieldDescriptor.TYPE_STRING: (str,),
    FieldDescriptor.TYPE_ENUM: (str,),
    FieldDescriptor.TYPE_BOOL: (bool,),
    FieldDescriptor.TYPE_INT64: (int,),
    FieldDescriptor.TYPE_DOUBLE: (float,),
    Form.NAMES: (list,),
    Form.LIST: (list,),
    Form.TENSOR: (Tensor, np.ndarray),
}


class Packed:
    """A call or a result as a message. Its tensors' bytes are left to `whole` or to a stream."""

    def __init__(self, message_class: Any, value: object) -> None:
        self._message = message_class()
        self._places: list[tuple[Message, Tensor]] = []
        self._fill(self._message, value)
        self.tensor_bytes = sum(tensor.nbytes for _, tensor in self._places)

    def head(self) -> tuple[bytes, list[Tensor]]:
        """The head of a stream, and the tensors that are to follow it."""
        offset = 0
        for place, tensor in self._places:
            place.stream_offset = offset
            offset += tensor.nbytes
        return self._message.SerializeToString(), [tensor for _, tensor in self._places]

    def whole(self) -> bytes:
        """A field given twice is merged, so the outermost tensors' bytes can bypass protobuf."""
        outermost = {id(value): field.number for field, value in self._message.ListFields()}
        appended: list[bytes | memoryview] = []
        for place, tensor in self._places:
            data = tensor.read(0, tensor.size).view(np.uint8).data if tensor.size else b""
            if number := outermost.get(id(place)):
                prefix = field_prefix(place.DATA_FIELD_NUMBER, len(data))
                appended += field_prefix(number, len(prefix) + len(data)), prefix, data
            else:
                place.data = bytes(data)
        return b"".join((self._message.SerializeToString(), *appended))

    def _fill(self, message: Message, value: Any) -> None:
        message.SetInParent()
        descriptor = message.DESCRIPTOR
        match form_of(descriptor):
            case Form.TENSOR if not isinstance(value, Mapping):  # that gives only its shape
                tensor = value if isinstance(value, Tensor) else HostTensor(value)
                message.shape.extend(tensor.shape)
                message.dtype = f"DTYPE_{DTYPE_NAMES[tensor.dtype]}"
                self._places.append((message, tensor))
            case Form.RECORD | Form.TENSOR:
                self._fill_record(message, _fields_in(value))
            case Form.UNION if value is not None:
                self._set(message, next(f for f in descriptor.fields if _takes(f, value)), value)
            case Form.LIST:
                self._set(message, descriptor.fields[0], value)
            case Form.TUPLE:
                for field, item in zip(descriptor.fields, value, strict=True):
                    self._set(message, field, item)
            case Form.NAMES:
                types = set(map(type, value))
                name = "text" if types == {str} else "integers" if types == {int} else "mixed"
                self._set(message, descriptor.fields_by_name[name], value)
            case Form.TIME:
                message.FromDatetime(value)

    def _fill_record(self, message: Message, values: Mapping[str, Any]) -> None:
        fields, kinds = message.DESCRIPTOR.fields_by_name, kinds_of(message.DESCRIPTOR)
        holders: dict[str, Message] = dict.fromkeys(values, message)
        if kinds:
            form = getattr(message, values["kind"])
            form.SetInParent()
            holders |= {name: form for name in values if name in kinds or name not in fields}
            del holders["kind"]
        for name, holder in holders.items():
            if (value := values[name]) is None:
                continue
            if (field := holder.DESCRIPTOR.fields_by_name.get(name)) is None:
                raise LossdError(f"{holder.DESCRIPTOR.full_name} has no field for {brief(name)}.")
            try:
                self._set(holder, field, value)
            except InvalidInput:
                raise
            except ValueError:
                raise InvalidInput(
                    f"{name} holds text that is not valid Unicode, or an integer beyond 64 bits."
                ) from None

    def _set(self, message: Message, field: FieldDescriptor, value: Any) -> None:
        if field.is_repeated:
            self._extend(getattr(message, field.name), field, value)
        elif field.message_type:
            self._fill(getattr(message, field.name), value)
        else:
            setattr(message, field.name, _scalar(field, value))

    def _extend(self, target: Any, field: FieldDescriptor, values: Any) -> None:
        if is_dict(field):
            value_field = field.message_type.fields_by_name["value"]
            for key, value in values.items():
                if not is_map(field):
                    self._fill_record(target.add(), {"key": key, "value": value})
                elif value_field.message_type:
                    self._fill(target[key], value)
                else:
                    target[key] = _scalar(value_field, value)
        elif field.message_type:
            for value in values:
                self._fill(target.add(), value)
        elif field.enum_type or field.type == field.TYPE_DOUBLE:
            target.extend([_scalar(field, value) for value in values])
        else:
            target.extend(values)


def _scalar(field: FieldDescriptor, value: Any) -> Any:
    if value is None:
        return math.nan
    return (
        numbers_of(field.enum_type)[value] if isinstance(value, str) and field.enum_type else value
    )


def _takes(field: FieldDescriptor, value: object) -> bool:
    types = _PYTHON_TYPES.get(form_of(field.message_type) if field.message_type else field.type)
    return types is None or isinstance(value, types)


def _fields_in(value: Any) -> Mapping[str, Any]:
    if isinstance(value, Call):
        return {**value.address, **_fields_in(value.options), **_with_tags(value.tensors)}
    if isinstance(value, Options):
        given = value.model_fields_set | {"kind"}
        return {name: field for name, field in vars(value).items() if name in given}
    return value if isinstance(value, Mapping) else vars(value)


def _with_tags(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """The tensors in their order, with those of ids and of each slice gathered into a Tag."""
    fields: dict[str, Any] = {}
    for name, tensor in tensors.items():
        if (key := tag_of(name)) is None:
            fields[name] = tensor
            continue
        tag = Tag.among(tensors, key)
        holder = fields.setdefault("slices", {}) if key.startswith(SLICE_PREFIX) else fields
        parts = {"values": tag.numbers, "text": tag.text, "offsets": tag.offsets}
        holder[key.removeprefix(SLICE_PREFIX)] = parts
    return fields

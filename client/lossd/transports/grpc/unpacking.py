"""From messages to plain values, which the models then validate."""

import math
from collections.abc import Callable
from datetime import UTC
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.unknown_fields import UnknownFieldSet

from lossd.errors import InvalidInput
from lossd.transports.grpc.contract import Message
from lossd.transports.grpc.forms import Form, form_of, is_dict, is_map, kinds_of, literals_of
from lossd.wire import DTYPES


class Unpacker:
    """In a request, what is not set is left out, so that the model's defaults apply. In a result
    it is None, or zero where the field cannot be absent.

    `tensor` is given the name of the field and the Tensor message in it.
    """

    def __init__(self, tensor: Callable[[str, Message], Any], *, is_request: bool) -> None:
        self._tensor = tensor
        self._is_request = is_request

    def unpack(self, message: Message, name: str = "The request") -> Any:
        descriptor = message.DESCRIPTOR
        # An option that this server does not know would change the number without a sign.
        if self._is_request and len(strays := UnknownFieldSet(message)):
            raise InvalidInput(
                f"{descriptor.name} has no field number {strays[0].field_number} of that type on "
                "this server; the client was built from another version of the contract."
            )
        match form_of(descriptor):
            case Form.RECORD:
                return self._record(message, sparse=self._is_request)
            case Form.TENSOR:
                return self._tensor(name, message)
            case Form.TUPLE:
                return [self._get(message, field) for field in descriptor.fields]
            case Form.TIME:
                return self._time(message, name)
            case form:
                given = message.ListFields()
                if len(given) > 1:
                    raise InvalidInput(f"{name}: fill only one of text, integers and mixed.")
                if given:
                    field, value = given[0]
                    return self._value(field, value, name)
                return None if form is Form.UNION else []

    def _record(self, message: Message, sparse: bool) -> dict[str, Any]:
        kinds = kinds_of(message.DESCRIPTOR)
        if not (sparse or kinds):
            return {field.name: self._get(message, field) for field in message.DESCRIPTOR.fields}
        values: dict[str, Any] = {}
        for field, value in message.ListFields():
            if field.name not in kinds:
                values[field.name] = self._value(field, value, field.name)
            else:
                form = self.unpack(value) if sparse else self._record(value, sparse=True)
                values |= {"kind": field.name, **form}
        return values

    def _get(self, message: Message, field: FieldDescriptor) -> Any:
        if field.has_presence and not message.HasField(field.name):
            return None
        return self._value(field, getattr(message, field.name), field.name)

    def _value(self, field: FieldDescriptor, value: Any, name: str) -> Any:
        if not field.is_repeated:
            return self._single(field, value, name)
        if is_dict(field):
            key_field, value_field = field.message_type.fields
            if is_map(field):
                return {key: self._single(value_field, value[key], name) for key in sorted(value)}
            pairs = {self._get(pair, key_field): self._get(pair, value_field) for pair in value}
            if len(pairs) < len(value):
                raise InvalidInput(f"{name} gives one key twice.")
            return pairs
        if field.message_type or field.enum_type:
            return [self._single(field, item, name) for item in value]
        if field.type == field.TYPE_DOUBLE and not self._is_request:
            return [None if math.isnan(number) else number for number in value]
        return value[:]

    def _single(self, field: FieldDescriptor, value: Any, name: str) -> Any:
        if field.message_type:
            return self.unpack(value, name)
        if not field.enum_type:
            return value
        # A number that is no known value stays as it is, for the model to refuse.
        return literals_of(field.enum_type).get(value, value or None)

    def _time(self, message: Message, name: str) -> Any:
        try:
            return message.ToDatetime(UTC)
        except ValueError:
            raise InvalidInput(f"{name} is not a valid time.") from None


def dtype_of(tensor: Message) -> np.dtype[Any] | None:
    literals = literals_of(tensor.DESCRIPTOR.fields_by_name["dtype"].enum_type)
    return DTYPES.get(literals.get(tensor.dtype, "").upper())

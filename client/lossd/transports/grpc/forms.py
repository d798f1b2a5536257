"""What a message stands for in Python, which follows from how it is declared.

A message is a model or a dict with the same field names, unless `Form` says otherwise. Besides:

- an enum's values are a Literal's: LOSS_CROSS_ENTROPY is "cross_entropy";
- a map is a dict, and so are repeated messages of a `key` and a `value`, which keep their order;
- a `oneof kind` holds an operation's forms: the fields of the one that is set count as the outer
  message's, and `kind` is its name;
- among repeated numbers, where nothing can be absent, NaN is None.
"""

from collections.abc import Mapping
from enum import Enum, auto
from functools import cache

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor


class Form(Enum):
    RECORD = auto()
    UNION = auto()  # nothing but a `oneof value`: whichever field is set
    LIST = auto()  # nothing but `items`: a list that may be absent, or lies in another
    TUPLE = auto()  # its fields, in order
    NAMES = auto()
    TENSOR = auto()
    TIME = auto()


_BY_NAME = {
    "google.protobuf.Timestamp": Form.TIME,
    "lossd.v1.Edge": Form.TUPLE,
    "lossd.v1.Names": Form.NAMES,
    "lossd.v1.Tensor": Form.TENSOR,
}


@cache
def form_of(message: Descriptor) -> Form:
    if message.full_name in _BY_NAME:
        return _BY_NAME[message.full_name]
    if list(message.fields_by_name) == ["items"]:
        return Form.LIST
    holders = {field.containing_oneof and field.containing_oneof.name for field in message.fields}
    return Form.UNION if holders == {"value"} and len(message.fields) > 1 else Form.RECORD


@cache
def is_dict(field: FieldDescriptor) -> bool:
    entry = field.message_type
    return bool(field.is_repeated and entry and list(entry.fields_by_name) == ["key", "value"])


def is_map(field: FieldDescriptor) -> bool:
    return bool(field.message_type.GetOptions().map_entry)


@cache
def kinds_of(message: Descriptor) -> Mapping[str, FieldDescriptor]:
    kinds = message.oneofs_by_name.get("kind")
    return {field.name: field for field in kinds.fields} if kinds else {}


@cache
def literals_of(enum: EnumDescriptor) -> Mapping[int, str]:
    unspecified, *values = enum.values
    prefix = unspecified.name.removesuffix("UNSPECIFIED")
    return {value.number: value.name.removeprefix(prefix).lower() for value in values}


@cache
def numbers_of(enum: EnumDescriptor) -> Mapping[str, int]:
    return {literal: number for number, literal in literals_of(enum).items()}

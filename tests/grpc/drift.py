"""Where a model and its message differ. Annotations are compared with descriptors, not values."""

from datetime import datetime
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, Union, get_args, get_origin

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from pydantic import BaseModel, TypeAdapter, ValidationError

from lossd.tags import TAG_ARGUMENTS
from lossd.transports.grpc.forms import Form, form_of, is_dict, kinds_of, literals_of

SCALARS = {
    bool: FieldDescriptor.TYPE_BOOL,
    int: FieldDescriptor.TYPE_INT64,
    float: FieldDescriptor.TYPE_DOUBLE,
    str: FieldDescriptor.TYPE_STRING,
}


def in_request(model, message, address=()):
    """Each form of a request is compared with the message's fields plus its kind's."""
    kinds, forms = kinds_of(message), model.forms()
    if set(kinds) != set(forms):
        yield f"{message.name}: the kinds are {sorted(kinds)}, not {sorted(forms)}"
        return
    shared = {field.name: field for field in message.fields if field.name not in kinds}
    for kind, form in (forms or {None: model}).items():
        fields = shared | (dict(kinds[kind].message_type.fields_by_name) if kind else {})
        declared = {name: info for name, info in form.model_fields.items() if name != "kind"}
        expected = {name: info.annotation for name, info in declared.items()}
        for name in form.arrays:
            expected[name] = _array_type(name, expected.get(name))
        expected |= dict.fromkeys(address, str)
        yield from _in_fields(message.name, expected, fields, set(), is_request=True)
        for name, info in declared.items():
            if name in fields and not _can_be_left_out(fields[name], info):
                yield f"{message.name}.{name}: must be optional, or 0 would read as left out"


def in_result(model, message, seen=None, is_request=False):
    seen = set() if seen is None else seen
    if (model, message) not in seen:
        seen.add((model, message))
        expected = {name: info.annotation for name, info in model.model_fields.items()}
        yield from _in_fields(message.name, expected, message.fields_by_name, seen, is_request)


class Tag:
    pass


def _array_type(name, option):
    if name in TAG_ARGUMENTS:
        return Tag if name == "ids" else dict[str, Tag]
    return np.ndarray if option is None else Union[option, np.ndarray]  # noqa: UP007


def _can_be_left_out(field, info):
    if field.has_presence or field.enum_type:
        return True
    if field.is_repeated:
        try:
            TypeAdapter(info.annotation).validate_python([])
        except ValidationError:
            return True  # empty means nothing else
        return info.is_required() or info.get_default(call_default_factory=True) in ([], {})
    return not info.is_required() and info.default in (0, "")


def _in_fields(where, expected, fields, seen, is_request):
    for name in sorted(expected.keys() ^ set(fields)):
        yield f"{where}.{name}: only in the {'model' if name in expected else 'proto'}"
    for name in sorted(expected.keys() & set(fields)):
        field, annotation = fields[name], expected[name]
        yield from (f"{where}.{name}: {x}" for x in _in_field(annotation, field, seen, is_request))
        if not is_request and NoneType in _members(annotation) and not field.has_presence:
            yield f"{where}.{name}: cannot be absent, as None needs"


def _members(annotation):
    if hasattr(alias := get_origin(annotation), "__value__"):  # as NDArray is, from numpy 2.5 on
        return _members(alias.__value__)
    if get_origin(annotation) is Annotated:
        return _members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for each in get_args(annotation) for member in _members(each)]
    return [annotation]


def _in_field(annotation, field, seen, is_request, element=False):
    """`element` is for one item of a repeated field."""

    def check(annotation, field, element=False):
        return list(_in_field(annotation, field, seen, is_request, element))

    members = [member for member in _members(annotation) if member is not NoneType]
    message = field.message_type
    form = form_of(message) if message and (element or not field.is_repeated) else None
    misfit = [f"{annotation} does not fit its type"]
    if element and NoneType in _members(annotation) and not _holds_none(field):
        return misfit
    if form is Form.UNION:
        fits = [[not check(member, choice) for choice in message.fields] for member in members]
        return [] if all(map(any, fits)) and all(map(any, zip(*fits, strict=True))) else misfit
    if form is Form.LIST:
        return check(annotation, message.fields[0])
    if len(members) != 1:
        return misfit
    [kind], origin = members, get_origin(members[0]) or members[0]
    arguments = get_args(kind)

    if field.is_repeated and not element:
        if not is_dict(field):
            return check(arguments[0], field, element=True) if origin is list else misfit
        if origin is not dict:
            return misfit
        key, value = message.fields
        return check(arguments[0], key) + check(arguments[1], value, element=True)
    if form is Form.NAMES:
        return (
            []
            if origin is list and {*_members(arguments[0])} - {NoneType} == {str, int}
            else misfit
        )
    if form is Form.TUPLE:
        if origin not in (list, tuple):
            return misfit
        items = arguments if origin is tuple else arguments * len(message.fields)
        return [x for pair in zip(items, message.fields, strict=True) for x in check(*pair)]
    if form in (Form.TENSOR, Form.TIME):
        return [] if origin is (np.ndarray if form is Form.TENSOR else datetime) else misfit
    if form is Form.RECORD:
        if kind is Tag or isinstance(kind, str | ForwardRef):
            name = getattr(kind, "__forward_arg__", getattr(kind, "__name__", kind))
            return [] if message.name == name else misfit
        if kind == dict[str, Any]:  # a definition, whose kinds the requests hold to the models
            return [] if kinds_of(message) else misfit
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            return list(in_result(kind, message, seen, is_request))
        return misfit
    if origin is Literal:
        values = set(literals_of(field.enum_type).values()) if field.enum_type else set()
        return (
            [] if values == set(arguments) else [f"has {sorted(values)}, not {sorted(arguments)}"]
        )
    return [] if SCALARS.get(kind) == field.type else misfit


def _holds_none(field):
    if field.is_repeated and field.message_type:
        return form_of(field.message_type) is Form.UNION
    return field.has_presence or field.type == field.TYPE_DOUBLE

"""What all requests and results are built from."""

from collections import Counter
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Self, TypeAlias

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    StrictInt,
    StrictStr,
    ValidationError,
    WithJsonSchema,
)

from lossd.convert import as_list, as_names
from lossd.errors import BY_CODE, InvalidInput, LossdError, brief, listing
from lossd.tensors import Array

Name: TypeAlias = str | int


def _names(value: Any) -> Any:
    if isinstance(value, Mapping):
        raise ValueError("pass a list in column order, such as [id2label[i] for i in range(C)]")
    values = as_list(value)
    return as_names(values) if isinstance(values, list) else values


def _distinct(names: list[Name]) -> list[Name]:
    if len(set(map(type, names))) > 1:
        raise ValueError("use either text or integers, not both")
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"{listing(repeated)} must not be repeated")
    return names


def _one_or_many(value: Any) -> Any:
    values = as_list(value)
    return values if isinstance(values, list) else [values]


Listed = BeforeValidator(_one_or_many)
"""Lets a list be given as an array, or as its only value."""

Names: TypeAlias = Annotated[list[StrictStr | StrictInt], BeforeValidator(_names)]
ClassNames: TypeAlias = Annotated[Names, Field(min_length=1), AfterValidator(_distinct)]

_NUMBER_SCHEMA: dict[str, Any] = {
    "anyOf": [{"type": "number"}, {"type": "string", "enum": ["Infinity", "-Infinity"]}]
}
ARRAY_SCHEMA: dict[str, Any] = {"anyOf": [{"type": "array", "items": {}}, *_NUMBER_SCHEMA["anyOf"]]}

Number: TypeAlias = Annotated[float, WithJsonSchema(_NUMBER_SCHEMA)]
Numbers: TypeAlias = Annotated[
    Array,
    PlainValidator(
        lambda value: value if isinstance(value, np.ndarray) else np.array(value, float)
    ),
    PlainSerializer(np.ndarray.tolist, when_used="json"),
    WithJsonSchema(ARRAY_SCHEMA),
]


class Options(BaseModel):
    """The arguments of an operation, other than its arrays."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    arrays: ClassVar[Mapping[str, str]] = {}
    """The operation's arrays, each with its description."""

    @classmethod
    def takes_tensor(cls, name: str) -> bool:
        return name in cls.arrays

    @classmethod
    def forms(cls) -> Mapping[str, type[Self]]:
        """Where an operation has several forms, the subclass for each `kind`."""
        return {}

    @classmethod
    def variant(cls, fields: Mapping[str, Any]) -> type[Self]:
        """The class that reads these fields."""
        if not (forms := cls.forms()):
            return cls
        kind = fields.get("kind")
        if not isinstance(kind, str) or kind not in forms:
            raise InvalidInput(f"kind must be one of {', '.join(forms)}, but is {brief(kind)}.")
        return forms[kind]

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            fault = error.errors(include_url=False)[0]
        if fault["type"] == "extra_forbidden":
            raise unknown("argument", str(fault["loc"][0]), [*cls.arrays, *cls.model_fields])
        where = "".join(
            f"[{step}]" if isinstance(step, int) else step if position == 0 else ""
            for position, step in enumerate(fault["loc"])
        )
        if fault["type"] == "missing":
            raise InvalidInput(f"{where} is required.")
        if fault["type"] == "value_error":
            cause = fault["msg"].removeprefix("Value error, ").removesuffix(".")
            raise InvalidInput(f"{where}: {cause}." if where else f"{cause}.")
        rule = fault["msg"].partition(" after validation")[0].partition(", unable to")[0]
        if fault["type"] == "list_type" and isinstance(fault["input"], str):
            rule += ', such as ["a", "b"]'
        raise InvalidInput(f"{where}: {rule}, but is {brief(fault['input'])}.")


def unknown(what: str, name: str, known: Iterable[str]) -> InvalidInput:
    known = list(dict.fromkeys(known))
    close = get_close_matches(name[:100], known, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(known) or 'none'}."
    return InvalidInput(f"Unknown {what} {brief(name)}. {hint}")


class Result(BaseModel):  # noqa: PLW1641 - pydantic gives a frozen model its hash
    """What an operation returns."""

    model_config = ConfigDict(
        frozen=True, ser_json_inf_nan="strings", use_attribute_docstrings=True
    )

    def __eq__(self, other: object) -> bool:
        """pydantic's own would raise on a field that is an array."""
        return type(other) is type(self) and all(
            _equal(value, getattr(other, name)) for name, value in vars(self).items()
        )


def _equal(ours: Any, theirs: Any) -> bool:
    arrays = isinstance(ours, np.ndarray) or isinstance(theirs, np.ndarray)
    return np.array_equal(ours, theirs) if arrays else bool(ours == theirs)


class Nothing(Result):
    """The result of an operation that has nothing to say."""


class Failure(Result):
    """An error, as data."""

    code: str
    """invalid_input, not_found, conflict, unauthorized, too_large, unavailable or internal."""
    detail: str
    """What went wrong, and what to do about it."""
    row: int | None = None
    """The row at fault, counted from 0."""

    @classmethod
    def of(cls, error: LossdError) -> "Failure":
        return Failure(code=error.code, detail=str(error), row=error.row)

    def error(self) -> LossdError:
        return BY_CODE.get(self.code, LossdError)(self.detail, self.row)

"""One request to an operation: its options and its arrays, whichever way they travel."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from lossd.convert import as_labels, as_numbers, is_a
from lossd.errors import InvalidInput
from lossd.layout import find_layout
from lossd.models.base import Options
from lossd.models.scoring import SCORE_KINDS, ScoreKind, ScoreOptions
from lossd.tags import TAG_ARGUMENTS, tag_tensors
from lossd.tensors import Tensor

OptionsT = TypeVar("OptionsT", bound=Options, covariant=True)
ScoreOptionsT = TypeVar("ScoreOptionsT", bound=ScoreOptions)

# The option in which a data frame's header travels, for each array.
_HEADERS: Mapping[str, str] = {
    "labels": "label_columns",
    **dict.fromkeys(map(str, SCORE_KINDS), "column_names"),
}


@dataclass(frozen=True, slots=True)
class Call(Generic[OptionsT]):
    options: OptionsT
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    address: Mapping[str, str] = field(default_factory=dict)  # what it is about: an entry's name

    def at(self, **address: str) -> "Call[OptionsT]":
        return Call(self.options, self.tensors, address)

    def required(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise InvalidInput(f"{name} is required.")
        return self.tensors[name]

    def scores(self) -> tuple[ScoreKind, Tensor]:
        given = [kind for kind in SCORE_KINDS if kind in self.tensors]
        if len(given) != 1:
            raise InvalidInput(
                "Give the scores under exactly one of logits, log_probs and probs; "
                f"found {' and '.join(given) or 'none'}."
            )
        return given[0], self.tensors[given[0]]


def make_call(model: type[OptionsT], arguments: Any) -> Call[OptionsT]:
    """Sorts named arguments into options and arrays. None stands for an argument left out."""
    if not isinstance(arguments, Mapping):
        raise InvalidInput(
            f"A request is an object of arguments, not a {type(arguments).__name__}."
        )
    fields = {name: value for name, value in arguments.items() if value is not None}
    model = model.variant(fields)
    tensors = {}
    for name in model.arrays:
        if name not in fields or (name in model.model_fields and isinstance(fields[name], str)):
            continue
        value = fields.pop(name)
        if name == "labels":
            tensors[name], names = as_labels(value)
            if names is not None:
                fields["label_names"] = names
        elif name in TAG_ARGUMENTS:
            tensors.update(tag_tensors(name, value))
        else:
            tensors[name] = as_numbers(name, value)
        if (option := _HEADERS.get(name, "")) in model.model_fields and (header := _header(value)):
            fields[option] = header
    return Call(model.parse(fields), tensors)


def _header(value: Any) -> list[str]:
    """A data frame's column names, unless they are only the positions that its library made up."""
    if is_a(value, "pyarrow", "Table") or is_a(value, "pyarrow", "RecordBatch"):
        return list(value.column_names)
    if is_a(value, "pandas", "DataFrame"):
        made_up: list[Any] = [*range(value.shape[1])]
    elif is_a(value, "polars", "DataFrame"):
        made_up = [f"column_{position}" for position in range(value.shape[1])]
    else:
        return []
    return [] if list(value.columns) == made_up else list(map(str, value.columns))


def in_streaming_order(call: Call[ScoreOptionsT]) -> Call[ScoreOptionsT]:
    """The call with its scores last and their classes last, so that rows arrive whole."""
    kind, scores = call.scores()
    options, labels = call.options, call.required("labels")
    layout = find_layout(scores.shape, labels.shape, options.class_axis)
    if layout.class_axis is not None:
        options = options.model_copy(update={"class_axis": -1})
        scores = scores.move_last(layout.class_axis)
        labels = labels.move_last(layout.class_axis) if layout.soft else labels
    others = {name: tensor for name, tensor in call.tensors.items() if name != kind}
    return Call(options, {**others, "labels": labels, kind: scores}, call.address)

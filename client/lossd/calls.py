"""One request to an operation: its options and its arrays, whichever way they travel."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from lossd.convert import as_labels, as_numbers
from lossd.errors import InvalidInput
from lossd.headers import headers
from lossd.layout import find_layout
from lossd.models.base import Options
from lossd.models.scoring import SCORE_KINDS, ScoreKind, ScoreOptions
from lossd.tags import TAG_ARGUMENTS, tag_tensors
from lossd.tensors import Tensor

OptionsT = TypeVar("OptionsT", bound=Options, covariant=True)
ScoreOptionsT = TypeVar("ScoreOptionsT", bound=ScoreOptions)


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
    if "labels" in tensors and "column_names" in model.model_fields:
        fields |= headers(arguments, one_row=not tensors["labels"].shape)
    return Call(model.parse(fields), tensors)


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

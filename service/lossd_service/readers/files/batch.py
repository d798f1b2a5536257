"""Some rows of a file: as a call, and as the place of an error in that call."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from lossd.calls import Call, ScoreOptionsT
from lossd.errors import InvalidInput, brief
from lossd.layout import Layout, find_layout
from lossd.models.base import Name
from lossd.models.scoring import ScoreOptions
from lossd.tensors import Array, HostTensor, Tensor
from lossd_service.readers.files import kinds
from lossd_service.readers.files.reading import Reading

_ABOUT_A_ROW = re.compile(r"(\w+), row \d+(?: \(at \[(\d+), (.*?)\]\))?: (.*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Batch:
    reading: Reading
    scores: Array
    labels: Array
    label_names: list[Name] | None
    extras: Mapping[str, Tensor]  # ids, slices and sample weights
    place: Callable[[int], str]
    place_of_label: Callable[[int], str]

    def call(self, options: ScoreOptionsT) -> Call[ScoreOptionsT]:
        reading, flat = self.reading, self.scores.ndim < 3
        if options.shift and flat:
            raise InvalidInput("shift needs a file whose every row is a whole sequence.")
        doubted = reading.kind == "logits" and options.check_input and self.scores.ndim == 2
        if doubted and (start := kinds.first_probabilities(self.scores)) is not None:
            raise InvalidInput(
                f"{self.place(start)}: from here on, these logits look like probabilities. All "
                "rows must be of one kind; if that is probabilities, pass --input probs."
            )
        names = {"classes": reading.classes, "label_names": self.label_names, "column_names": None}
        arrays = {"labels": HostTensor(self.labels), reading.kind: HostTensor(self.scores)}
        return Call(options.model_copy(update=names), {**self.extras, **arrays})

    def layout(self, options: ScoreOptions) -> Layout:
        try:
            return find_layout(self.scores.shape, self.labels.shape, options.class_axis)
        except InvalidInput as error:
            raise InvalidInput(f"{self.place(0)}: {error}") from None

    def counted_rows(self, options: ScoreOptions) -> Array:
        """The scores of the rows that are not ignored, as (rows, classes)."""
        layout = self.layout(options)
        axis = -1 if layout.class_axis is None else layout.class_axis
        rows = np.moveaxis(self.scores, axis, -1).reshape(-1, layout.width)
        names = self.label_names or ()
        ignored = [at for at, name in enumerate(names) if name == options.ignore_index]
        counted = ~np.isin(self.labels, ignored if names else options.ignore_index)
        return rows if layout.soft or counted.all() else rows[counted.reshape(-1)]

    def located(self, error: InvalidInput, first_row: int) -> InvalidInput:
        """An error about a row, counted from `first_row`, as one about the file's line."""
        found = _ABOUT_A_ROW.match(str(error))
        if not found or error.row is None:
            return InvalidInput(f"{self.place(0).rpartition(', ')[0]}: {in_flags(str(error))}")
        field, sample, within, cause = found.groups()
        offset = int(sample) if sample else error.row - first_row
        where = (self.place_of_label if field == "labels" else self.place)(offset)
        where += f", at [{within}]" if within else ""
        if field == self.reading.kind and len(columns := self.reading.scores) > 1:
            cause = re.sub(r"column (\d+)", lambda at: brief(columns[int(at[1])]), cause)
        subject = "" if field == self.reading.kind else f"in the {field.replace('_', ' ')}, "
        return InvalidInput(f"{where}: {subject}{in_flags(cause)}", error.row)


def in_flags(message: str) -> str:
    """The engine's advice, in the terms of someone who has a file."""
    message = re.sub(r"(?<=[Pp]ass) them as (\w+)", r" --input \1", message)
    return message.replace("classes=[...]", "--classes").replace(
        "set check_input=False", "--no-check-input"
    )

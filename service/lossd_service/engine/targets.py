"""Labels and sample weights in all their forms, read a block of rows at a time."""

import math
from dataclasses import dataclass

import numpy as np

from lossd.calls import Call
from lossd.errors import InvalidInput, brief, listing
from lossd.layout import Layout
from lossd.models.scoring import ScoreOptions
from lossd.tensors import Array, Shape, Tensor, widen
from lossd_service.engine.checks import SUM_TOLERANCE
from lossd_service.engine.classes import UNKNOWN, Classes, ignored_column
from lossd_service.engine.kernels.rows import IGNORED, row_sums
from lossd_service.engine.refusals import Span, show


@dataclass(frozen=True, slots=True)
class Targets:
    labels: Array  # int64 column indices or IGNORED; of a soft row, the likeliest
    counted: Array | None  # which rows are not ignored; None if all count
    soft: Array | None  # the labels as float64 rows, unless every one is one-hot
    sample_weights: Array | None


class TargetReader:
    def __init__(
        self, call: Call[ScoreOptions], layout: Layout, class_count: int, classes: Classes | None
    ) -> None:
        self._options = options = call.options
        self._layout = layout
        self._class_count = class_count
        self._classes = classes
        self._labels = call.required("labels")
        if layout.soft and layout.class_axis is not None:
            self._labels = self._labels.move_last(layout.class_axis)
        self._label_order = None  # which column of the labels each class is
        if layout.soft and classes and options.label_columns:
            if len(options.label_columns) != class_count:
                raise InvalidInput(f"label_columns must name {class_count:,} columns.")
            if (order := classes.of_header(options.label_columns, "labels")) is not None:
                self._label_order = order.argsort()
        if options.shift and not layout.rows:
            raise InvalidInput("shift needs a sequence of rows, but there is only one row.")

        self._sample_weights = call.tensors.get("sample_weights")
        self._rows_per_weight = 1
        if self._sample_weights is not None:
            self._rows_per_weight = _rows_per_weight(self._sample_weights.shape, layout.rows)

        self._named = None
        if options.label_names is not None:
            if layout.soft:
                raise InvalidInput("Labels of the scores' shape must be numbers, not names.")
            self._named = self._indices_of_names(options.label_names)

    def read(self, span: Span) -> Targets:
        # Under shift, the last position of each sequence has no label to be scored against.
        live = None
        if self._options.shift:
            live = np.arange(span.start + 1, span.stop + 1) % span.shape[-1] != 0
            span = Span(span.start + 1, span.stop + 1, span.shape)
        soft = None
        if self._layout.soft:
            labels, soft = self._from_rows(span, live)
        else:
            labels = self._from_values(span, live)
        counted = None if labels.min() >= 0 else labels >= 0
        return Targets(labels, counted, soft, self._read_sample_weights(span, counted))

    def _from_values(self, span: Span, live: Array | None) -> Array:
        given = _read_rows(self._labels, span, 1)
        ignore_index = self._options.ignore_index
        if given.dtype.kind == "f":
            whole = (given == np.rint(given)) & (np.abs(given) < np.float64(2**63))
            span.require(
                "labels",
                whole if live is None else whole | ~live,
                lambda i: f"{show(given[i])} is not a class index",
            )
        values = given.astype(np.int64, copy=False)
        if given.dtype == np.uint64:
            values = np.where(values < 0, np.iinfo(np.int64).max, values)  # do not wrap to -100

        if self._named is not None:
            known = (values >= 0) & (values < len(self._named) - 1)
            labels = self._named[np.where(known, values, -1)]
        elif live is None and self._are_plain_indices(values, ignore_index):
            return values
        else:
            labels = self._indices_of_integers(values)
        if live is not None:
            labels[~live] = IGNORED
        span.require("labels", labels != UNKNOWN, lambda i: self._why_unknown(given[i]))
        return labels

    def _are_plain_indices(self, values: Array, ignore_index: int) -> bool:
        classes = self._classes
        if classes is not None and (classes.are_integers or classes.resemble_other_indices):
            return False
        # As unsigned, a negative label is a huge one.
        in_range = int(values.view(np.uint64).max()) < self._class_count
        return in_range and not 0 <= ignore_index < self._class_count

    def _indices_of_integers(self, values: Array) -> Array:
        classes = self._classes
        ignored = values == self._options.ignore_index
        if classes is not None and classes.are_integers:
            indices = classes.indices_of_values(values)
        elif classes is not None and classes.resemble_other_indices and not ignored.all():
            raise InvalidInput(
                f"Integer labels beside the classes {listing(classes.names)} could be names or "
                "column indices. Pass the labels as strings, or classes as integers: either way "
                "a label is then its class's name."
            )
        else:
            indices = np.where(values.view(np.uint64) < self._class_count, values, UNKNOWN)
        indices[ignored] = IGNORED
        return indices

    def _indices_of_names(self, names: list[str | int]) -> Array:
        """The column of each of `label_names`, then UNKNOWN for positions outside it."""
        known = self._classes.indices if self._classes else {}
        indices = np.array([*(known.get(str(name), UNKNOWN) for name in names), UNKNOWN])
        indices[indices == self._ignored_column()] = IGNORED
        if numbers := {at: name for at, name in enumerate(names) if isinstance(name, int)}:
            indices[list(numbers)] = self._indices_of_integers(np.array(list(numbers.values())))
        return indices

    def _ignored_column(self) -> int:
        return ignored_column(self._options.ignore_index, self._classes, self._class_count)

    def _why_unknown(self, value: np.generic) -> str:
        label: str | int = int(value.item())
        if (names := self._options.label_names) is not None:
            if not 0 <= int(label) < len(names):
                return f"{label} is not a position in the {len(names):,} label_names"
            label = names[int(label)]
        classes = self._classes
        if classes is not None and (classes.are_integers or isinstance(label, str)):
            return f"{brief(label)} is not one of the classes ({listing(classes.names)})"
        if isinstance(label, str):
            return f"{brief(label)} is a name, so pass classes=[...] to name the score columns"
        return (
            f"{label} is out of range: there are {self._class_count:,} classes, counted from 0, "
            f"and ignore_index is {self._options.ignore_index}"
        )

    def _from_rows(self, span: Span, live: Array | None) -> tuple[Array, Array | None]:
        rows = _read_rows(self._labels, span, self._class_count).reshape(len(span), -1)
        if self._label_order is not None:
            rows = rows.take(self._label_order, axis=1)
        if live is not None:
            rows = np.where(live[:, None], rows, np.arange(self._class_count) == 0)
        labels, ignored = rows.argmax(axis=1), self._ignored_column()
        highest = rows[np.arange(len(rows)), labels]
        soft = None
        if not ((highest == 1).all() and np.count_nonzero(rows != 0) == len(rows)):
            soft = rows.astype(np.float64, copy=False)
            self._check_soft(soft, span, ignored)
        labels[labels == ignored] = IGNORED
        if live is not None:
            labels[~live] = IGNORED
        return labels, soft

    def _check_soft(self, rows: Array, span: Span, ignored: int) -> None:
        if not rows.min() >= 0:
            lowest = rows.min(axis=1)
            span.require("labels", lowest >= 0, lambda i: f"{show(lowest[i])} is not a probability")
        sums = row_sums(rows)
        span.require(
            "labels",
            np.abs(sums - 1) <= SUM_TOLERANCE,
            lambda i: f"a one-hot or soft label must sum to 1, not to {show(sums[i])}",
        )
        if (hard_only := self._options.hard_label_loss) or ignored >= 0:
            rule = (
                "cannot be ignored by class; give them a sample weight of 0"
                if ignored >= 0
                else f"are for cross_entropy, not for {hard_only}"
            )
            one_hot = (np.count_nonzero(rows, axis=1) == 1) & (sums == 1)
            span.require(
                "labels", one_hot, lambda i: f"this is not one-hot, and soft labels {rule}"
            )

    def _read_sample_weights(self, span: Span, counted: Array | None) -> Array | None:
        if self._sample_weights is None:
            return None
        if (step := self._rows_per_weight) == 1:
            weights = _read_rows(self._sample_weights, span, 1).astype(np.float64)
        else:
            samples = Span(span.start // step, (span.stop - 1) // step + 1, span.shape)
            per_sample = _read_rows(self._sample_weights, samples, 1).astype(np.float64)
            weights = per_sample[np.arange(span.start, span.stop) // step - samples.start]
        if counted is not None:
            weights[~counted] = 0
        span.require(
            "sample_weights",
            np.isfinite(weights) & (weights >= 0),
            lambda i: f"{show(weights[i])} is not a finite weight of 0 or more",
        )
        return weights


def _read_rows(tensor: Tensor, span: Span, width: int) -> Array:
    """The span's values, flat. A shifted span ends past the tensor, where it reads zeros."""
    stop = span.stop * width
    values = widen(tensor.read(span.start * width, min(stop, tensor.size)))
    return values if stop <= tensor.size else np.append(values, np.zeros(width, values.dtype))


def _rows_per_weight(weights: Shape, rows: Shape) -> int:
    def squeezed(shape: Shape) -> list[int]:
        return [length for length in shape if length != 1]

    if squeezed(weights) == squeezed(rows):
        return 1
    if weights[:1] == rows[:1] and math.prod(weights[1:]) == 1:
        return math.prod(rows[1:])
    raise InvalidInput(
        f"sample_weights have shape {weights}, but the rows have shape {rows}: give one weight "
        "for each row, or one for each sample on the leading axis."
    )

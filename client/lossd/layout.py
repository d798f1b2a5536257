"""Which axis of the scores holds the classes, judged from the two shapes."""

from dataclasses import dataclass
from functools import lru_cache

from lossd.errors import InvalidInput
from lossd.tensors import Shape


@dataclass(frozen=True, slots=True)
class Layout:
    rows: Shape  # the scores' shape without the class axis
    width: int  # scores in a row; 1 is the positive class's score in a binary task
    class_axis: int | None  # None where rows already lie one after the other
    soft: bool  # the labels have the scores' shape


@lru_cache(64)  # a loop sends the same shapes again and again
def find_layout(scores: Shape, labels: Shape, class_axis: int | None) -> Layout:
    if not scores:
        raise InvalidInput("The scores are a single number; pass an array of shape (N, C).")
    last = len(scores) - 1
    axes = {min(1, last), last} if class_axis is None else {checked_axis(class_axis, scores)}
    if last == 0 and _one_per_row(labels, scores):
        return Layout(scores, 1, None, soft=False)
    fits = [layout for axis in axes if (layout := _fit(scores, labels, axis))]
    if len(fits) > 1:
        raise InvalidInput(
            f"With scores of shape {scores} and labels of shape {labels}, the classes could be on "
            "axis 1 or on the last axis. Pass class_axis=1 or class_axis=-1."
        )
    if not fits:
        expected = " or ".join(str(_without(scores, axis)) for axis in sorted(axes))
        raise InvalidInput(
            f"Labels of shape {labels} do not fit scores of shape {scores}: expected "
            f"{scores if last == 0 else expected}, one label for each row."
        )
    if fits[0].width == 0:
        raise InvalidInput(f"Scores of shape {scores} have no classes.")
    return fits[0]


def checked_axis(axis: int, shape: Shape) -> int:
    """The axis counted from the front."""
    if not -len(shape) <= axis < len(shape):
        raise InvalidInput(f"class_axis is {axis}, but the scores have shape {shape}.")
    return axis % len(shape)


def _fit(scores: Shape, labels: Shape, axis: int) -> Layout | None:
    rows = _without(scores, axis)
    hard = _one_per_row(labels, rows)
    if not hard and labels != scores:
        return None
    in_order = axis == len(scores) - 1 or scores[axis] == 1
    return Layout(rows, scores[axis], None if in_order else axis, soft=not hard)


def _one_per_row(labels: Shape, rows: Shape) -> bool:
    """Labels may keep a class axis of length 1, as in (N, 1) and (N, 1, H, W)."""
    return labels in (rows, (*rows, 1), (*rows[:1], 1, *rows[1:]))


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]

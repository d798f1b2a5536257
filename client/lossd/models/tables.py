"""A report's tables. Each is held a column at a time, and reads as a sequence of rows."""

from collections import namedtuple
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any

from lossd.models.base import Name, Number, Result


class Table(Result):
    """`table.loss` or `table["loss"]` is a column, and `table[0]` a row with those fields."""

    def __len__(self) -> int:
        return len(next(iter(self.__dict__.values())))

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return map(_row_type(type(self)), *self.__dict__.values())

    def __getitem__(self, at: int | slice | str) -> Any:
        if isinstance(at, str):
            if at not in self.__dict__:
                columns = ", ".join(self.__dict__)
                raise KeyError(f"{at} is none of the columns {columns}; see also to_pandas().")
            return self.__dict__[at]
        row, cells = _row_type(type(self)), [column[at] for column in self.__dict__.values()]
        return list(map(row, *cells)) if isinstance(at, slice) else row(*cells)

    def to_dicts(self) -> list[dict[str, Any]]:
        return [row._asdict() for row in self]

    def to_pandas(self) -> Any:
        return data_frame(self.__dict__)


@cache
def _row_type(table: type[Table]) -> Any:
    return namedtuple("Row", table.model_fields)


def data_frame(*args: Any, **kwargs: Any) -> Any:
    return import_module("pandas").DataFrame(*args, **kwargs)


class PerClass(Table):
    """The classes that occur as a label or a prediction, in column order."""

    label: list[Name]
    """The class's name or, without names, its column."""
    count: list[int]
    """The rows that have this label."""
    support: list[float]
    """Their weight."""
    predicted: list[float]
    """The weight of the rows that were predicted as this class."""
    precision: list[float | None]
    recall: list[float | None]
    f1: list[float]
    cross_entropy: list[Number | None]
    """The mean over the rows that have this label."""


class Confusions(Table):
    """The cells off the confusion matrix's diagonal that are not 0, the heaviest first."""

    label: list[Name]
    prediction: list[Name]
    count: list[int]
    weight: list[float]


class Calibration(Table):
    """The bins of confidence. Only where slices and bins are many are the empty ones left out."""

    low: list[float]
    high: list[float]
    count: list[int]
    weight: list[float]
    confidence: list[float | None]
    """The mean probability of the predicted class."""
    accuracy: list[float | None]


class Worst(Table):
    """The rows with the highest losses, the highest first."""

    row: list[int]
    """Counted from 0 over all axes but the classes', ignored rows included."""
    id: list[Name | None]
    loss: list[Number]
    """As `reduction="none"` gives it."""
    label: list[Name]
    prediction: list[Name]
    confidence: list[float]


class LossHistogram(Table):
    """The bins of the rows' losses that are not empty: six to a decade, from 0.0001 to a million.

    One more bin takes all that is lower, one all that is higher, and one the infinite losses.
    """

    low: list[Number]
    high: list[Number]
    count: list[int]
    mistakes: list[int]
    """Those of the rows that were predicted wrongly."""


class ClassOrder(Table):
    """The classes that occur, with those that the similarity finds alike side by side."""

    label: list[Name]
    group: list[Name | None]
    """Where the similarity was made from groups."""

"""What an evaluation returns."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from lossd import display
from lossd.models.base import Number, Result
from lossd.models.scoring import Score
from lossd.models.tables import (
    Calibration,
    ClassOrder,
    Confusions,
    LossHistogram,
    PerClass,
    Worst,
    data_frame,
)
from lossd.tags import slice_value


class Interval(Result):
    """A 95% confidence interval."""

    low: Number
    high: Number

    def __iter__(self) -> Iterator[float]:  # type: ignore[override]
        """For `low, high = interval`."""
        return iter((self.low, self.high))


class Slices(dict[str, "Report"]):
    """Also answers to a slice's name, with its reports by value, and to any spelling of a key."""

    def __missing__(self, key: Any) -> Any:
        try:
            text = slice_value(key)
        except ValueError:
            raise KeyError(key) from None
        if named := Slices({r.slice_value or "": r for r in self.values() if r.slice_name == key}):
            return named
        found = [r for r in self.values() if text in (r.slice_value, r.title)]
        if len(found) != 1:
            raise KeyError(key)
        return found[0]


class Report(Score):
    """The loss, as `score` gives it, and every metric that applies."""

    class_count: int
    metrics: dict[str, Number | None]
    """An undefined metric is null, and `notes` says why."""
    intervals: dict[str, Interval]
    """For each metric that is a mean over rows, where the rows allow one."""
    notes: dict[str, str]
    """What to know about a metric, or about another part of the report, under its name."""
    auroc_error: float | None = None
    """Where auroc is binned, the exact figure is within this of it."""
    per_class: PerClass
    confusions: Confusions
    calibration: Calibration
    worst: Worst
    loss_histogram: LossHistogram | None = None
    """Null in the report of a slice."""
    class_order: ClassOrder | None = None
    """For a heat map. Null without a similarity, above 128 classes, and for a slice."""
    repeats: int = 0
    """In a run's report, the rows that were dropped because the run had their ids."""
    slice_name: str | None = None
    """In the report of a slice, its name."""
    slice_value: str | None = None
    """In the report of a slice, the value that its rows share, as text."""
    slices: Annotated[dict[str, "Report"], AfterValidator(Slices)] = Field(default_factory=Slices)
    """A report for each value of a slice, under the value; with several slices, as name=value."""

    @property
    def title(self) -> str:
        return "all rows" if self.slice_name is None else f"{self.slice_name}={self.slice_value}"

    def to_dict(self) -> dict[str, Any]:
        """Plain dicts and lists, shaped as the JSON is."""
        return self.model_dump()

    def to_pandas(self) -> Any:
        """A row for each metric, with its interval. The tables have a `to_pandas` of their own."""
        rows = [
            (value, *((i.low, i.high) if (i := self.intervals.get(name)) else (None, None)))
            for name, value in self.metrics.items()
        ]
        frame = data_frame(
            rows, index=[*self.metrics], columns=["value", "low", "high"], dtype=float
        )
        return frame.rename_axis("metric")

    def slices_to_pandas(self) -> Any:
        """A row for each value of each slice, and a column for each metric."""
        keys, figures = ["slice", "value", "count"], ["loss", *self.metrics]
        rows = [
            (r.slice_name, r.slice_value, r.count, r.loss, *map(r.metrics.get, self.metrics))
            for r in self.slices.values()
        ]
        return data_frame(rows, columns=keys + figures).astype(dict.fromkeys(figures, float))

    def __str__(self) -> str:
        return display.as_text(display.report_page(self))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return display.as_html(display.report_page(self))

"""Comparing two runs: what can be asked, and what comes back."""

import math
from typing import Any, Literal, TypeAlias

from pydantic import Field, model_validator

from lossd import comparison_display, display
from lossd.models.base import Name, Number, Options, Result
from lossd.models.tables import Table, data_frame

Pairing: TypeAlias = Literal["id", "order", "none"]
Method: TypeAlias = Literal["mcnemar", "paired_t", "welch_t", "bootstrap"]
Verdict: TypeAlias = Literal["worse", "better", "unclear"]


class CompareOptions(Options):
    """How to compare two runs."""

    bootstrap: bool = True
    """Give intervals for macro_f1, balanced_accuracy, ece and qwk too."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Of the bootstrap. The same rows and seed give the same result."""
    limit: int = Field(100, ge=0, le=10_000)
    """How many classes, slices and rows each table lists."""


class Difference(Result):
    """One metric in both runs, over the rows that were compared."""

    baseline: Number | None
    candidate: Number | None
    difference: Number | None
    """The candidate's value less the baseline's. Where it is null, a note says why."""
    low: Number | None
    """With `high`, the 95% interval of the difference."""
    high: Number | None
    p_value: float | None
    """Two-sided, against no difference."""
    method: Method | None
    """What gave the interval and the p-value."""
    higher_is_better: bool
    verdict: Verdict | None = None
    """Worse or better where the whole interval lies on that side, or the difference is infinite."""

    @property
    def harm(self) -> tuple[float, float] | None:
        """By how much the candidate is worse, at least and at most. Below 0 it is better."""
        low, high = self.low, self.high
        if self.difference is not None and math.isinf(self.difference):
            low = high = self.difference
        if low is None or high is None:
            return None
        return (-high, -low) if self.higher_is_better else (low, high)

    @model_validator(mode="after")
    def _judged(self) -> "Difference":
        if harm := self.harm:
            verdict = "worse" if harm[0] > 0 else "better" if harm[1] < 0 else "unclear"
            vars(self)["verdict"] = verdict
        return self


class Regressions(Table):
    """The classes or slices whose accuracy or cross_entropy got worse, the surest first."""

    name: list[Name]
    """A class, which stands for the rows that have it as their label, or a slice as name=value."""
    metric: list[str]
    samples: list[int]
    baseline: list[Number]
    candidate: list[Number]
    difference: list[Number]
    low: list[float | None]
    high: list[float | None]
    p_value: list[float | None]
    """Of this test alone."""
    significant: list[bool]
    """Whether it stands at 5%, allowing for all the classes or slices tested (Holm's method)."""


class Flips(Table):
    """Rows that only one of the runs predicts correctly, the largest change in loss first."""

    id: list[Name | None]
    row: list[int]
    """In the candidate."""
    label: list[Name]
    baseline: list[Name]
    """The baseline's prediction."""
    candidate: list[Name]
    baseline_loss: list[Number]
    """The row's cross-entropy."""
    candidate_loss: list[Number]


class Unmatched(Table):
    """The first rows with different labels, those only in the baseline, and in the candidate."""

    id: list[Name | None]
    baseline_label: list[Name | None]
    """Null where the run lacks the row."""
    candidate_label: list[Name | None]


class Comparison(Result):
    """How a candidate differs from a baseline."""

    baseline: str
    candidate: str
    pairing: Pairing
    """How rows found their pairs. With none, the runs count as independent and a note says why."""
    baseline_count: int
    """All of the baseline's rows."""
    candidate_count: int
    count: int
    """The pairs. Unless pairing is none, every figure covers these rows alone."""
    only_in_baseline: int
    only_in_candidate: int
    different_labels: int
    """The rows that have one id and two labels."""
    metrics: dict[str, Difference]
    """Each metric that both runs have."""
    notes: dict[str, str]
    """What to know about a metric, or about another part of the comparison, under its name."""
    worse_classes: Regressions
    worse_slices: Regressions
    broken_count: int
    """The rows that the baseline predicts correctly, and the candidate does not."""
    fixed_count: int
    """The rows that the candidate predicts correctly, and the baseline does not."""
    broken: Flips
    fixed: Flips
    unmatched: Unmatched

    @property
    def paired(self) -> bool:
        return self.pairing != "none"

    def to_dict(self) -> dict[str, Any]:
        """Plain dicts and lists, shaped as the JSON is."""
        return self.model_dump()

    def to_pandas(self) -> Any:
        """A row for each metric. The tables have a `to_pandas` of their own."""
        frame = data_frame([vars(found) for found in self.metrics.values()], index=[*self.metrics])
        figures = ("baseline", "candidate", "difference", "low", "high", "p_value")
        return frame.astype(dict.fromkeys(figures, float)).rename_axis("metric")

    def __str__(self) -> str:
        return display.as_text(comparison_display.page(self))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return display.as_html(comparison_display.page(self))

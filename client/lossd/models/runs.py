"""Runs: how one is set up, what a batch may say, and what can be asked of its rows."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field, SkipValidation, model_validator
from pydantic_core import from_json

from lossd.errors import InvalidInput, brief
from lossd.models.base import ClassNames, Listed, Name, Names, Number, Numbers, Options, Result
from lossd.models.evaluation import EvaluateOptions
from lossd.models.registry import PageOptions, Reference
from lossd.models.report import Interval
from lossd.models.scoring import Int64
from lossd.tags import slice_value

BATCH_ID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._:=+@-]{0,199}"
EXPORT_TYPES = {"parquet": "application/vnd.apache.parquet", "csv": "text/csv"}
_MOST_TAGS = 64
_LONGEST_TAG = 200


def checked_batch_id(batch_id: Any) -> str:
    text = str(batch_id) if hasattr(batch_id, "__index__") else batch_id
    if not (isinstance(text, str) and re.fullmatch(BATCH_ID_PATTERN, text)):
        raise InvalidInput(
            f"{brief(batch_id)} is not a valid batch_id: use up to 200 letters, digits and any of "
            ". _ : = + @ -, starting with a letter or digit."
        )
    return text


def _pairs(value: Any) -> Any:
    """From a mapping or, as in a query string, from a JSON object or key=value, or several."""
    if isinstance(value, list) and all(isinstance(text, str) for text in value):
        pairs = [pair for text in value for pair in _pairs(text).items()]
        if len(merged := dict(pairs)) < len(pairs):
            raise ValueError("a key must not be repeated")
        return merged
    if isinstance(value, str):
        key, equals, text = value.partition("=")
        if not (equals or value.startswith("{")):
            raise ValueError(f"write key=value or a JSON object, not {brief(value)}")
        value = from_json(value) if value.startswith("{") else {key: text}
    if not isinstance(value, Mapping):
        return value
    return {key: slice_value(cell) for key, cell in value.items()}


def _checked_tags(tags: dict[str, str]) -> dict[str, str]:
    for key, value in tags.items():
        if not key or "=" in key:
            raise ValueError(f"a key cannot be empty or hold '=', as {brief(key)} does")
        if not (key + value).isprintable() or max(len(key), len(value)) > _LONGEST_TAG:
            raise ValueError(f"{brief(key)}: use up to {_LONGEST_TAG} printable characters")
    return dict(sorted(tags.items()))


def _in_utc(time: datetime) -> datetime:
    try:
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError(f"{time} is out of range") from None


Pairs: TypeAlias = Annotated[dict[str, str], BeforeValidator(_pairs)]
Tags: TypeAlias = Annotated[
    dict[str, str],
    Field(max_length=_MOST_TAGS),
    BeforeValidator(_pairs),
    AfterValidator(_checked_tags),
]
Time: TypeAlias = Annotated[datetime, AfterValidator(_in_utc)]
SomeNames: TypeAlias = Annotated[Names, Listed]


class RunOptions(EvaluateOptions):
    """How all of a run's rows are scored. Fixed when it is created."""

    arrays: ClassVar[Mapping[str, str]] = {"weights": EvaluateOptions.arrays["weights"]}

    reduction: Literal["mean", "sum"] = "mean"
    """The mean divides by the rows' weights."""
    tags: Tags = Field(default_factory=dict)
    """Text to find the run by, such as its model."""
    step: Int64 | None = None
    """The training step, by which runs are charted."""
    keep_rows: bool = True
    """Keep each row's figures, for comparisons, exports, any worst rows and exact auroc."""

    # Each batch describes its own arrays.
    class_axis: ClassVar[None] = None  # type: ignore[misc]
    label_names: ClassVar[None] = None  # type: ignore[misc]
    column_names: ClassVar[None] = None  # type: ignore[misc]
    label_columns: ClassVar[None] = None  # type: ignore[misc]
    # Its histograms need every score, so a repeated row could not be taken out of them.
    auroc: ClassVar[bool] = False  # type: ignore[misc]
    # So do these, whose figures would not fit in a kept row.
    temperature: ClassVar[bool] = False  # type: ignore[misc]
    similarities: ClassVar[list[str]] = []  # type: ignore[misc]
    sweep_r: ClassVar[list[float]] = []  # type: ignore[misc]
    sweep_lower_bound: ClassVar[list[float]] = []  # type: ignore[misc]

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_needs_scores(cls, fields: Any) -> Any:
        for name in ("auroc", "temperature", "similarities", "sweep_r", "sweep_lower_bound"):
            if isinstance(fields, Mapping) and name in fields:
                raise ValueError(f"a run keeps no scores, so it cannot give {name}; use evaluate")
        return fields

    @classmethod
    def takes_tensor(cls, name: str) -> bool:
        return name in cls.arrays


class BatchOptions(Options):
    """Predictions and their labels. How they are scored is the run's to say."""

    arrays: ClassVar[Mapping[str, str]] = {
        name: about for name, about in EvaluateOptions.arrays.items() if name != "weights"
    }

    classes: ClassNames | None = None
    """The names of the score columns, in order. Every batch of a run has the same."""
    class_axis: Int64 | None = None
    """The axis of the classes, where the shapes leave it open."""
    check_input: bool | None = None
    """Refuse scores that contradict their name. By default, as the run says."""
    label_names: Names | None = None
    """For binary bodies, which cannot hold text: `labels` are positions in this list."""
    column_names: Names | None = None
    """A table's own header. It stands in for `classes` if it turns out to name the classes."""
    label_columns: Names | None = None
    """The header of a table of one-hot or soft labels, matched to the classes in the same way."""

    @classmethod
    def takes_tensor(cls, name: str) -> bool:
        return name != "weights" and EvaluateOptions.takes_tensor(name)


class Receipt(Result):
    """A batch that is on disk."""

    batch_id: str
    count: int
    """Its rows that count in the run: neither ignored nor repeats."""
    repeats: int
    """Its rows that were dropped, because the run had their ids."""
    already_stored: bool
    """The run had this very batch, so nothing changed."""


class Headline(Result):
    """The figures of a run's report that are listed with it."""

    loss: Number | None
    metrics: dict[str, Number | None]
    intervals: dict[str, Interval]
    notes: dict[str, str] = Field(default_factory=dict)
    """Why a metric is undefined or infinite, under its name."""

    def value_of(self, metric: str) -> float | None:
        """Of "loss" too. None where it is undefined, or the run lacks it."""
        return self.loss if metric == "loss" else self.metrics.get(metric)

    def interval_of(self, metric: str) -> Interval | None:
        """The loss has one where no weights or smoothing set it apart from a metric."""
        if metric == "loss" and self.loss is not None:
            for name in self.intervals.keys() & ("cross_entropy", "simloss"):
                if math.isclose(self.metrics[name] or 0, self.loss, rel_tol=1e-12):
                    return self.intervals[name]
        return self.intervals.get(metric)


class RunSummary(Headline):
    """A run as it stands."""

    name: str
    tags: dict[str, str]
    step: int | None
    created_at: datetime
    updated_at: datetime
    """When its last batch was stored."""
    similarity: str | None
    """As name@version."""
    weights: str | None
    """The stored class weights, as name@version."""
    keep_rows: bool
    has_ids: bool
    class_count: int | None
    """Null until the first rows."""
    slices: list[str]
    """The names that a report can be `by`."""
    batches: int
    count: int
    """The rows that count."""
    repeats: int
    """The rows that were dropped, because the run had their ids."""


class RunInfo(RunSummary):
    """A run with all that defines it."""

    options: RunOptions
    weight_values: list[float] | None
    """Class weights that were given as values."""
    classes: SkipValidation[list[Name] | None]
    """The names of the score columns, if they have any."""


class RunFilter(PageOptions):
    """Which runs to list."""

    tags: Tags = Field(default_factory=dict)
    """Only runs that have all of these: a JSON object, or one key=value."""
    since: Time | None = None
    """Only runs created at or after this time. Without a zone, it is UTC."""
    until: Time | None = None
    """Only runs created before this time."""
    similarity: Reference | None = None
    """Only runs that use this similarity: any version of a bare name."""
    weights: Reference | None = None
    """Only runs that use these stored class weights."""


class RunPage(Result):
    """Runs, in order of name."""

    items: list[RunSummary]
    next: str | None
    """Pass as `after` for the following page; null on the last."""


class BatchFilter(PageOptions):
    """Which of a run's batches to list."""

    after: str | None = Field(None, pattern=f"^{BATCH_ID_PATTERN}$")
    """The `next` of the page before."""
    limit: int = Field(1000, ge=1, le=10_000)
    """The most batch ids on the page."""


class BatchPage(Result):
    """The ids of a run's batches, in order of id."""

    batch_ids: list[str]
    next: str | None
    """Pass as `after` for the following page; null on the last."""


class ReportOptions(Options):
    """What to add to a run's report."""

    by: Annotated[list[str], Listed] = Field(default_factory=list)
    """Names of slices. Each of their values gets a report of its own."""
    confusions: int | None = Field(None, ge=0, le=1_000_000)
    """How many of the largest confusions to list. By default, as the run says."""


class WorstOptions(Options):
    """Which of a run's rows to rank by their loss."""

    label: SomeNames | None = None
    """Only rows with this label, or with one of these."""
    prediction: SomeNames | None = None
    """Only rows that were predicted as this class, or as one of these."""
    where: Pairs = Field(default_factory=dict)
    """Only rows that have all of these slice values: a JSON object, or one name=value."""
    mistakes: bool = False
    """Only rows that were predicted wrongly."""
    limit: int = Field(20, ge=1, le=10_000)
    """The most rows to list."""


class ExportOptions(Options):
    """Which of a run's kept rows to write out, counted from 0 in the order of their arrival."""

    format: Literal["parquet", "csv"] = "parquet"
    """A CSV file that starts past row 0 has no header, so that parts can be put end to end."""
    start: Int64 = Field(0, ge=0)
    """The first row."""
    stop: Int64 | None = Field(None, ge=0)
    """The row after the last; by default, the end."""
    slice_columns: Annotated[list[str], Listed] | None = None
    """The slices to give a column; by default, all."""


class Export(Result):
    """A file of a run's rows."""

    data: Numbers
    """Its bytes."""
    media_type: str
    run_created_at: datetime
    """Tells the parts of one run from those of a later run with the same name."""

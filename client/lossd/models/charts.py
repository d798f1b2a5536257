"""What charts are drawn from, beyond a report: a part of a similarity, and runs as flat points."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from lossd.models.base import Name, Numbers, Options, Result
from lossd.models.runs import Tags, Time
from lossd.models.tables import data_frame
from lossd.seriation import MOST_MAPPED


def _split(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


class TileOptions(Options):
    """Which classes to show, counted from 0 in an order that keeps similar ones together."""

    start: int = Field(0, ge=0, lt=2**31)
    """The first class."""
    limit: int = Field(MOST_MAPPED, ge=1, le=MOST_MAPPED)
    """The most classes."""


class Tile(Result):
    """A square on a similarity's diagonal, small enough to draw."""

    similarity: str
    """As name@version."""
    class_count: int
    """Of the whole similarity."""
    start: int
    classes: list[Name]
    """Those of the square, by name or else by column."""
    groups: list[Name | None]
    """Each one's group, where the similarity was made from groups."""
    matrix: Numbers
    """S[true class, other class] among them."""


class SeriesOptions(Options):
    """Which runs and metrics to list."""

    metrics: Annotated[list[str], BeforeValidator(_split)] = Field(default_factory=list)
    """Names such as loss,accuracy. By default the loss and every metric."""
    tags: Tags = Field(default_factory=dict)
    """Only runs that have all of these: a JSON object, or one key=value."""
    since: Time | None = None
    """Only runs created at or after this time: ISO 8601, or Unix seconds or milliseconds."""
    until: Time | None = None
    """Only runs created before this time."""
    by: str | None = None
    """The key of a tag, whose value becomes each point's `group`."""


class Point(Result):
    """One metric of one run. Each field is of one plain type, as a chart's column must be."""

    time: datetime
    """When the run was created."""
    step: int | None
    run: str
    tags: str
    """As key=value, with commas between."""
    group: str | None
    """The value of the tag that `by` names."""
    metric: str
    value: float | None
    """Null where it is infinite or undefined, and `note` then says which and why."""
    low: float | None
    """With `high`, the 95% interval."""
    high: float | None
    note: str | None


class Series(Result):
    """Runs' metrics as flat rows."""

    points: list[Point]
    """In order of time."""

    def to_pandas(self) -> Any:
        return data_frame(list(map(vars, self.points)), columns=list(Point.model_fields))

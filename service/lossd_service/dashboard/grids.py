"""Tables, as the one template that shows them all needs them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lossd.display import legible, number, reason_for
from lossd.models.report import Interval, Report
from lossd.models.runs import Headline


class Cell(NamedTuple):
    text: str
    value: float | None = None  # what it sorts by, if not by its text
    href: str | None = None
    reason: str | None = None  # why it is undefined or infinite
    bar: float | None = None  # from 0 to 1
    style: str | None = None


@dataclass(frozen=True, slots=True)
class Grid:
    """The first cell of a row heads it."""

    id: str
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    named: int = 1  # how many of the first columns hold names, and not numbers
    order: tuple[int, Literal["ascending", "descending"]] | None = None  # that the rows are in

    @property
    def reasons(self) -> list[str]:
        return list(dict.fromkeys(cell.reason for row in self.rows for cell in row if cell.reason))


def name(value: object, href: str | None = None) -> Cell:
    return Cell(legible(value), href=href)


def amount(value: float | None, reason: str | None = None, *, bar: bool = False) -> Cell:
    """`reason` shows only where the value is undefined or infinite."""
    if value is None or not math.isfinite(value):
        text = "undefined" if value is None else "∞" if value > 0 else "−∞"
        return Cell(text, value, reason=reason, style="odd")
    return Cell(number(value), value, bar=value if bar else None)


def loss(value: float | None, undefined: str | None = None) -> Cell:
    return amount(value, undefined if value is None else reason_for("loss", value, {}))


def metric(of: Report | Headline, key: str, *, bar: bool = False) -> Cell:
    """The loss or a metric. Blank where that metric does not apply."""
    if key != "loss" and key not in of.metrics:
        return Cell("", style="odd")
    value = of.loss if key == "loss" else of.metrics[key]
    return amount(value, reason_for(key, value, of.notes), bar=bar)


def interval(ends: Interval | None) -> Cell:
    if ends is None:
        return Cell("", style="odd")
    return Cell(f"{amount(ends.low).text} to {amount(ends.high).text}", ends.low, style="quiet")

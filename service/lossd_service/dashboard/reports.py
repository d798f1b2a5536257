"""All that a page shows of a report, whether of a run or of a file."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lossd import figures
from lossd.display import counted, legible
from lossd.figures import Figure
from lossd.figures.bars import BAR_HEIGHT
from lossd.figures.canvas import Link
from lossd.figures.distributions import loss_name
from lossd.models.report import Report
from lossd.models.tables import Worst
from lossd.seriation import MOST_MAPPED
from lossd_service.dashboard import grids
from lossd_service.dashboard.grids import Cell, Grid

MAPPED_CONFUSIONS = MOST_MAPPED**2
"""As many as a heat map can have."""

MOST_CLASSES = 500
_CARDS = 6
# Those that apply, in this order, until the cards are full.
_HEADLINES = (
    "loss",
    "cross_entropy",
    "simloss",
    "accuracy",
    "auroc",
    "superclass_accuracy",
    "mae",
    "mistake_severity",
    "macro_f1",
    "ece",
    "top5_accuracy",
    "brier",
    "mcc",
)


class Card(NamedTuple):
    name: str
    value: Cell
    interval: Cell


@dataclass(frozen=True)
class ReportView:
    """`link` gives the address of the rows of a class, a confusion or a slice."""

    report: Report
    link: Link

    def cards(self) -> list[Card]:
        """The loss has one of its own only where it is none of the metrics."""
        report = self.report
        apart = loss_name(report) == "loss"
        names = [n for n in _HEADLINES if n in report.metrics or (n == "loss" and apart)][:_CARDS]
        return [
            Card(name, grids.metric(report, name), grids.interval(report.intervals.get(name)))
            for name in names
        ]

    def distributions(self) -> list[Figure]:
        return [figures.reliability(self.report), figures.loss_histogram(self.report)]

    def confusions(self) -> list[Figure]:
        """The heat map and the list beside it or, of many classes, the list alone."""
        first = figures.confusion_matrix(self.report, self.link)
        if first.width is None:
            return [first]
        most = min(max(int(first.height // BAR_HEIGHT) + 1, 5), 22)
        return [first, figures.top_confusions(self.report, self.link, most)]

    def metrics(self) -> Grid:
        report = self.report
        rows = [
            [grids.name(key), grids.metric(report, key), grids.interval(report.intervals.get(key))]
            for key in report.metrics
        ]
        return Grid("metrics", "All metrics", ("metric", "value", "95% interval"), rows)

    def simlosses(self) -> Grid:
        rows = [
            [grids.name(each.similarity), Cell(each.change), grids.loss(each.loss)]
            for each in self.report.simlosses
        ]
        caption = "Values from different matrices do not compare."
        return Grid("simlosses", "SimLosses", ("similarity", "with", "loss"), rows, caption, 2)

    def notes(self) -> dict[str, str]:
        """Those that nothing else on the page gives."""
        report = self.report
        said = {key for key, value in report.metrics.items() if value in (None, math.inf)}
        return {key: note for key, note in report.notes.items() if key not in {*said, "confusions"}}

    def classes(self) -> Grid:
        table, caption = self.report.per_class, "The lowest F1 first."
        shown = heapq.nsmallest(
            MOST_CLASSES, range(len(table)), key=lambda at: (table.f1[at], -table.count[at])
        )
        if len(shown) < len(table):
            caption = f"The {len(shown):,} of {len(table):,} with the lowest F1."
        rows = [
            [grids.name(row.label, self.link(label=row.label)), *class_cells(row)]
            for row in map(table.__getitem__, shown)
        ]
        columns = "class", *CLASS_COLUMNS
        return Grid("classes", "Classes", columns, rows, caption, order=(4, "ascending"))

    def slices(self) -> Iterator[Grid]:
        by_name: dict[str, list[Report]] = {}
        for part in self.report.slices.values():
            by_name.setdefault(part.slice_name or "", []).append(part)
        for number, (name, parts) in enumerate(by_name.items()):
            parts.sort(key=lambda part: math.inf if part.loss is None else -part.loss)
            rows = [
                [
                    grids.name(part.slice_value, self.link(slice=name, value=part.slice_value)),
                    grids.amount(part.count),
                    grids.metric(part, "loss"),
                    grids.metric(part, "accuracy", bar=True),
                    grids.interval(part.intervals.get("accuracy")),
                    grids.metric(part, "macro_f1"),
                    grids.metric(part, "ece"),
                ]
                for part in parts
            ]
            columns = legible(name), "rows", "loss", "accuracy", "95% interval", "macro_f1", "ece"
            title, caption = f"Slices by {legible(name)}", "The highest loss first."
            yield Grid(f"slices{number}", title, columns, rows, caption, order=(2, "descending"))

    def worst(self) -> Grid:
        worst = self.report.worst
        caption = f"The {len(worst):,} highest losses of {counted(self.report.count, 'row')}."
        return rows_grid(worst, self.link, "Worst rows", caption)


CLASS_COLUMNS = "rows", "precision", "recall", "f1", "cross_entropy"


def class_cells(row: Any) -> Sequence[Cell]:
    absent = "Undefined, as no row that counts has this label."
    return (
        grids.amount(row.count),
        grids.amount(row.precision, "Undefined, as this class was never predicted."),
        grids.amount(row.recall, absent),
        grids.amount(row.f1, bar=True),
        grids.loss(row.cross_entropy, absent),
    )


def rows_grid(worst: Worst, link: Link, title: str, caption: str) -> Grid:
    key = "row" if None in worst.id else "id"
    rows = [
        [
            grids.amount(row.row) if key == "row" else grids.name(row.id),
            grids.name(row.label, link(label=row.label)),
            grids.name(row.prediction, link(label=row.label, prediction=row.prediction)),
            grids.amount(row.confidence, bar=True),
            grids.loss(row.loss),
        ]
        for row in worst
    ]
    columns = key, "label", "prediction", "confidence", "loss"
    return Grid("rows", title, columns, rows, caption, named=3, order=(4, "descending"))

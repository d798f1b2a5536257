"""The sums of one group, laid out for metrics to read."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lossd.tensors import Array
from lossd_service.engine.report.moments import Ratio
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.tally import distinct


class Cells(NamedTuple):
    """The cells of the confusion matrix that have rows."""

    label: Array
    prediction: Array
    rows: Array
    weight: Array
    cross_entropy: Array  # weighted sums


class Bins(NamedTuple):
    """Every bin of confidence."""

    rows: Array
    weight: Array
    confidence: Array  # weighted sums
    correct: Array


class ClassTotals(NamedTuple):
    """The classes that occur as a label or a prediction."""

    column: Array
    rows: Array
    support: Array
    predicted: Array
    correct: Array
    cross_entropy: Array


@dataclass(frozen=True)
class Totals:
    scheme: Scheme
    cells: Cells
    bins: Bins
    ratios: dict[str, Ratio]
    areas: tuple[float | None, float | None] | None  # `Ranking.areas`, where rows were kept
    macro_auroc: tuple[float, float] | None
    has_histograms: bool
    tempered: Array | None = field(default=None, kw_only=True)  # sums of `temperature.row_terms`

    @cached_property
    def weight(self) -> float:
        return float(self.bins.weight.sum())

    @cached_property
    def classes(self) -> ClassTotals:
        cells = self.cells
        columns, at = distinct(np.concatenate([cells.label, cells.prediction]))
        label, prediction = at[: len(cells.label)], at[len(cells.label) :]
        return ClassTotals(
            columns,
            np.bincount(label, cells.rows, len(columns)),
            np.bincount(label, cells.weight, len(columns)),
            np.bincount(prediction, cells.weight, len(columns)),
            np.bincount(label, cells.weight * (label == prediction), len(columns)),
            np.bincount(label, cells.cross_entropy, len(columns)),
        )

    @cached_property
    def averaged(self) -> ClassTotals:
        """The classes that macro averages cover."""
        classes = self.classes
        kept = (classes.support > 0) | (classes.predicted > 0)
        kept &= classes.column != self.scheme.ignored_class
        return ClassTotals(*(column[kept] for column in classes))

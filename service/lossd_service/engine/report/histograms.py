"""Macro one-vs-rest AUROC, from a histogram of each class's log-odds.

A positive and a negative row that share a bin count as a tie. The exact figure counts them as 0,
½ or 1, so it differs by at most half the share of such pairs: that is the bound reported.
"""

import math
from collections.abc import Mapping

import numba
import numpy as np

from lossd.tensors import Array
from lossd_service.engine.kernels.compiling import loop
from lossd_service.engine.report.arrays import prefixed, under
from lossd_service.engine.report.records import Records
from lossd_service.engine.report.tally import Tally

_CELLS = 1 << 22  # shared between the classes, within these limits:
_FEWEST_BINS, _MOST_BINS = 64, 1 << 16
_HALF_RANGE = 8.0  # half of the bins lie within this of a uniform guess's log-odds
_VECTOR = numba.types.Array(numba.float64, 1, "A", readonly=True)


class Histograms:
    """Rows wait as bin numbers until they outweigh the table, so a small block stays cheap."""

    def __init__(self, class_count: int) -> None:
        self._class_count = class_count
        self._bins = min(max(_CELLS // class_count, _FEWEST_BINS), _MOST_BINS)
        self._positives = Tally.of(self._bins, np.empty(0, np.int64), [None])
        self._negatives: Array | None = None  # classes × bins, flat
        self._waiting: list[tuple[Array, Array, Array | None]] = []  # bins, labels, weights
        self._waiting_cells = 0

    @classmethod
    def of(cls, log_probs: Array, records: Records) -> "Histograms":
        """`log_probs` has a row for each record, and is used up."""
        self = cls(log_probs.shape[1])
        np.minimum(log_probs, 0, out=log_probs)
        rest = np.expm1(log_probs)
        log_probs -= np.log(np.negative(rest, out=rest), out=rest)
        log_probs += math.log(self._class_count - 1)
        odds = log_probs.clip(-1e9, 1e9, out=log_probs)
        odds /= np.add(np.abs(odds, out=rest), _HALF_RANGE, out=rest)
        odds += 1
        odds *= self._bins / 2
        bins = odds.astype(np.uint16)
        own = records.label * self._bins + bins[np.arange(len(bins)), records.label]
        self._positives = Tally.of(self._bins, own, [records.weight])
        self._waiting, self._waiting_cells = [(bins, records.label, records.weight)], bins.size
        return self

    def merge(self, other: "Histograms") -> None:
        self._positives.merge(other._positives)
        if other._negatives is not None:
            self._table()[:] += other._negatives
        self._waiting += other._waiting
        self._waiting_cells += other._waiting_cells
        if self._waiting_cells > _CELLS or len(self._waiting) > 1024:
            self._table()

    def macro_auroc(self) -> tuple[float, float] | None:
        """The mean over classes with rows on both sides, and the most by which it can be off."""
        keys, [weights] = self._positives.totals()
        table, classes = self._table().reshape(-1, self._bins), keys // self._bins
        below = np.empty(len(keys))
        step = _CELLS // self._bins
        for first in range(0, len(table), step):
            part = slice(*classes.searchsorted([first, first + step]))
            below[part] = (
                table[first : first + step].cumsum(1).take(keys[part] - first * self._bins)
            )
        positive, negative = np.bincount(classes, weights, len(table)), table.sum(axis=1)
        if not (count := np.count_nonzero(ranked := (positive > 0) & (negative > 0))):
            return None
        kept = ranked[classes]
        shares, others = weights[kept] / positive[classes[kept]] / count, negative[classes[kept]]
        tied = float((shares * (table.take(keys[kept]) / others)).sum()) / 2
        return min(float((shares * (below[kept] / others)).sum()) - tied, 1), tied

    def to_arrays(self) -> dict[str, Array]:
        cells = np.flatnonzero(table := self._table())
        positives = prefixed("positives", self._positives.to_arrays())
        return {**positives, "cells": cells, "negatives": table[cells]}

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._positives.load(under("positives", arrays))
        self._table()[arrays["cells"]] = arrays["negatives"]

    def _table(self) -> Array:
        if self._negatives is None:
            self._negatives = np.zeros(self._class_count * self._bins)
        table = self._negatives.reshape(-1, self._bins)
        for bins, labels, weights in self._waiting:
            _add_negatives(table, bins, labels, np.ones(len(bins)) if weights is None else weights)
        self._waiting, self._waiting_cells = [], 0
        return self._negatives


@loop(numba.float64[:, ::1], numba.uint16[:, :], _VECTOR.copy(numba.int64), _VECTOR)
def _add_negatives(table: Array, bins: Array, labels: Array, weights: Array) -> None:
    """A class at a time, so that the part of the table in use stays in the cache."""
    for column in range(len(table)):
        for row in range(len(bins)):
            if labels[row] != column:
                table[column, bins[row, column]] += weights[row]

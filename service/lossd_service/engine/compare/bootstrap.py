"""A bootstrap for the figures that are not means over rows, at a cost that the rows do not raise.

Samples fall into blocks at random, by their keys. The blocks are then as independent as the
samples are, so it is their sums that are drawn with replacement: in both runs the same ones.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lossd.tensors import Array
from lossd_service.engine.compare import loops
from lossd_service.engine.compare.means import Terms
from lossd_service.engine.report.metrics.kinds import Figure, Undefined
from lossd_service.engine.report.moments import Ratio
from lossd_service.engine.report.records import Records
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.totals import Bins, Cells, ClassTotals, Totals

# With very many classes there are fewer blocks and draws. The t distribution allows for that.
_BLOCKS, _FEWEST_BLOCKS, _BLOCKS_TIMES_CLASSES = 1024, 16, 1 << 21
_DRAWS, _FEWEST_DRAWS, _DRAWS_TIMES_CLASSES = 1000, 200, 1 << 22
_SUMS_AT_ONCE = 1 << 22
_NO_CELLS = Cells(*np.empty((len(Cells._fields), 0)))


def block_count(classes: int) -> int:
    return min(max(_BLOCKS_TIMES_CLASSES // classes, _FEWEST_BLOCKS), _BLOCKS)


@dataclass(frozen=True)
class _Drawn(Totals):
    """Totals that know their classes, though not the cells between them."""

    by_class: ClassTotals

    @property
    def classes(self) -> ClassTotals:
        return self.by_class


class Blocks:
    """One run's sums, for each block."""

    def __init__(self, scheme: Scheme, count: int, figures: Sequence[Figure]) -> None:
        self._scheme, self._figures = scheme, figures
        self._classes = np.zeros((count, scheme.class_count, 3))
        self._bins = np.zeros((count, scheme.options.bins, 3))
        self._means = {name: np.zeros(count) for figure in figures for name in figure.reads}

    def add(self, blocks: Array, bins: Array, rows: Records, terms: Mapping[str, Terms]) -> None:
        weights = np.empty(0) if rows.weight is None else rows.weight
        columns = blocks, rows.label, rows.prediction, bins, rows.confidence, weights
        loops.add_counts(self._classes, self._bins, *columns)
        for name, sums in self._means.items():
            self._means[name] = sums + np.bincount(blocks, terms[name][0], len(sums))

    @property
    def bins(self) -> Bins:
        return _bins(self._bins.sum(axis=0))

    @property
    def filled(self) -> Array:
        return np.flatnonzero(self._bins[..., 0].sum(axis=1))

    def figures(self, blocks: Array, draws: Array) -> Array:
        """Every figure under each draw, which says how often it takes each of these blocks."""
        values = np.full((len(draws), len(self._figures)), np.nan)
        for row, totals in zip(values, self._totals(blocks, draws), strict=True):
            for at, figure in enumerate(self._figures if totals.weight else ()):
                try:
                    row[at] = figure.value(totals)
                except Undefined:
                    continue
        return values

    def _totals(self, blocks: Array, draws: Array) -> Iterator[Totals]:
        columns = np.flatnonzero(self._classes.sum(axis=0).any(axis=1))
        classes, bins = self._classes[np.ix_(blocks, columns)], self._bins[blocks]
        step = max(1, _SUMS_AT_ONCE // classes[0].size)
        for some in np.split(draws, range(step, len(draws), step)):
            sums = (np.tensordot(some, table, 1) for table in (classes, bins))
            for draw, by_class, by_bin in zip(some, *sums, strict=True):
                support, predicted, correct = by_class.T
                weight = float(by_bin[:, 0].sum())
                means = {
                    name: Ratio(float(draw @ of_blocks[blocks]), weight, 0, 0, 0, 0)
                    for name, of_blocks in self._means.items()
                }
                totals = ClassTotals(columns, support, support, predicted, correct, support)
                yield _Drawn(
                    self._scheme, _NO_CELLS, _bins(by_bin), means, None, None, False, totals
                )


def _bins(sums: Array) -> Bins:
    return Bins(sums[:, 0], *sums.T)


def standard_errors(
    sides: Sequence[Blocks], classes: int, paired: bool, seed: int
) -> tuple[Array, int] | None:
    """Of each figure's difference, and their degrees of freedom. None for too few samples."""
    filled = [side.filled for side in sides]
    if (freedom := min(map(len, filled)) - 1) < 1:
        return None
    count = min(max(_DRAWS_TIMES_CLASSES // classes, _FEWEST_DRAWS), _DRAWS)
    random = np.random.default_rng(seed)

    def drawn(blocks: Array) -> tuple[Array, Array]:
        picks = random.integers(len(blocks), size=(count, len(blocks)))
        picks += np.arange(count)[:, None] * len(blocks)
        times = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
        return blocks, times.astype(np.float64)

    draws = [drawn(np.union1d(*filled))] * 2 if paired else list(map(drawn, filled))
    baseline, candidate = (side.figures(*draw) for side, draw in zip(sides, draws, strict=True))
    defined = [values[~np.isnan(values)] for values in (candidate - baseline).T]
    errors = np.array([values.std(ddof=1) if len(values) > 1 else np.nan for values in defined])
    return errors * np.sqrt((freedom + 1) / freedom), freedom

"""All that is summed over the rows of two runs. Any thread digests a piece, and one adds them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from lossd.tensors import Array
from lossd_service.engine.compare import loops
from lossd_service.engine.compare.bootstrap import Blocks, block_count
from lossd_service.engine.compare.means import Products, Terms
from lossd_service.engine.compare.rows import KeyedRows
from lossd_service.engine.compare.sides import Common
from lossd_service.engine.report.metrics import means_of, row_terms
from lossd_service.engine.report.metrics.kinds import Figure, Mean
from lossd_service.engine.report.ranking import Ranking
from lossd_service.engine.report.records import Records
from lossd_service.engine.report.summary import MOST_SLICE_VALUES
from lossd_service.engine.report.sums import bin_of
from lossd_service.engine.report.tally import Groups, Tally, distinct
from lossd_service.engine.report.totals import Cells, Totals

Scope: TypeAlias = tuple[str, str]  # ("whole", ""), ("class", "") or ("slice", its name)

WHOLE, CLASSES = ("whole", ""), ("class", "")
BY_GROUP = ("accuracy", "cross_entropy")  # the means that each class and slice is judged by


class _SideDigest(NamedTuple):
    records: Records
    terms: Mapping[str, Terms]
    blocks: Array
    bins: Array
    cells: Tally
    ranking: Ranking | None


@dataclass(frozen=True, slots=True)
class Digest:
    sides: Sequence[_SideDigest | None]
    products: Sequence[tuple[Scope, str, Array, Sequence[Terms | None]]]


class SideSums:
    """What one run's metrics need beyond their means."""

    def __init__(self, common: Common, side: int, figures: Sequence[Figure]) -> None:
        self.scheme = scheme = common.sides[side].scheme
        self._block_count = block_count(len(common.names)) if figures else 1
        self.blocks = Blocks(scheme, self._block_count, figures)
        self._cells = Tally.of(scheme.class_count**2, np.empty(0, np.int64), [None])
        self._ranking = Ranking(Records.none(), Groups()) if scheme.class_count == 2 else None

    def digest(self, rows: KeyedRows, keys: Array) -> _SideDigest:
        records, classes = rows.records(), self.scheme.class_count
        return _SideDigest(
            records,
            row_terms(self.scheme, records),
            loops.scatter(keys, self._block_count),
            bin_of(records.confidence, self.scheme.options.bins),
            Tally.of(classes**2, records.label * classes + records.prediction, [records.weight]),
            Ranking(records, Groups()) if self._ranking else None,
        )

    def add(self, digest: _SideDigest) -> None:
        self.blocks.add(digest.blocks, digest.bins, digest.records, digest.terms)
        self._cells.merge(digest.cells)
        if self._ranking and digest.ranking:
            self._ranking.merge(digest.ranking)

    def cells(self) -> Cells:
        """With their weights alone."""
        keys, (weights,) = self._cells.totals()
        return Cells(*np.divmod(keys, self.scheme.class_count), weights, weights, 0 * weights)

    def areas(self) -> tuple[float | None, float | None] | None:
        return self._ranking.areas(0) if self._ranking else None


class PairSums:
    def __init__(self, common: Common, slices: Sequence[str], resample: bool) -> None:
        self._common, self._slices = common, slices
        figures = (metric for metric in common.compared if isinstance(metric, Figure))
        self.resampled = [figure for figure in figures if resample and figure.resampled]
        self.sides = [SideSums(common, side, self.resampled) for side in (0, 1)]
        means = {mean.name for side in common.sides for mean in means_of(side.scheme)}
        self.by_group = [m for m in common.compared if isinstance(m, Mean) and m.name in BY_GROUP]
        sizes = {CLASSES: len(common.names)}
        sizes |= {("slice", name): 2 * MOST_SLICE_VALUES for name in slices}
        self.products = {WHOLE: {name: Products(1) for name in means}} | {
            scope: {mean.name: Products(size) for mean in self.by_group}
            for scope, size in sizes.items()
        }

    def digest(self, both: Sequence[KeyedRows | None]) -> Digest:
        """Of the same rows in both runs, or of rows that only one has."""
        present = [rows for rows in both if rows]
        keys = present[0].columns["key"]
        sides = [
            sums.digest(rows, keys) if rows else None
            for sums, rows in zip(self.sides, both, strict=True)
        ]
        samples = _sample_numbers(present)
        products = []
        for scope, groups in self._groupings(both):
            by_sample = _BySample(groups, samples)
            for name in self.products[scope]:
                terms = [side and side.terms.get(name) for side in sides]
                products.append((scope, name, by_sample.groups, list(map(by_sample.sum, terms))))
        return Digest(sides, products)

    def add(self, digest: Digest) -> None:
        for sums, side in zip(self.sides, digest.sides, strict=True):
            if side:
                sums.add(side)
        for scope, name, groups, terms in digest.products:
            self.products[scope][name].add(groups, *terms)

    def totals(self, side: int) -> Totals:
        sums = self.sides[side]
        ratios = {name: products.ratio(0, side) for name, products in self.products[WHOLE].items()}
        parts = sums.cells(), sums.blocks.bins, ratios, sums.areas()
        return Totals(sums.scheme, *parts, macro_auroc=None, has_histograms=False)

    def _groupings(self, both: Sequence[KeyedRows | None]) -> Iterator[tuple[Scope, Array]]:
        side, rows = next((side, rows) for side, rows in enumerate(both) if rows)
        yield WHOLE, np.zeros(len(rows), np.int64)
        yield CLASSES, self._common.classes(side, rows.columns["label"])
        for name in self._slices:
            found = (rows.slicing(name) for rows in both if rows)
            yield ("slice", name), next(codes for codes in found if codes is not None)


def _sample_numbers(present: Sequence[KeyedRows]) -> Array | None:
    """None where each row is a sample."""
    keys = [rows.columns["key"] for rows in present]
    starts = np.logical_and.reduce([key[1:] != key[:-1] for key in keys])
    return None if starts.all() else np.append(0, starts.cumsum())


class _BySample:
    """Sums the rows that one sample has in one group."""

    def __init__(self, groups: Array, samples: Array | None) -> None:
        self.groups, self._of_rows = groups, None
        if samples is not None:
            width = int(groups.max()) + 1
            keys, self._of_rows = distinct(samples * width + groups)
            self.groups = keys % width

    def sum(self, terms: Terms | None) -> Terms | None:
        if terms is None or self._of_rows is None:
            return terms
        a, b = (np.bincount(self._of_rows, term).astype(np.float64) for term in terms)
        return a, b

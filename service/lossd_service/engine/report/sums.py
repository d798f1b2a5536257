"""All that is summed over rows, for the whole or for each value of one slice."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lossd.tensors import Array
from lossd_service.engine.losses import LossTotals
from lossd_service.engine.report.arrays import prefixed, under
from lossd_service.engine.report.extras import NO_EXTRAS, Extras, tempered_sums
from lossd_service.engine.report.metrics import row_terms
from lossd_service.engine.report.moments import Moments
from lossd_service.engine.report.ranking import Ranking
from lossd_service.engine.report.records import Records
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.spread import spread_of
from lossd_service.engine.report.tally import Groups, Tally
from lossd_service.engine.report.worst import WorstRows
from lossd_service.engine.sweeps import Sweep

_MOST_WORST_IN_A_SLICE = 20
_ROUNDING = 1e-11  # 0.6 belongs to the bin that starts at 0.6, however its row's sum was rounded


class Sums:
    """Each attribute is a part that has `merge`, `to_arrays` and `load`."""

    def __init__(
        self, scheme: Scheme, records: Records, groups: Groups, extras: Extras = NO_EXTRAS
    ) -> None:
        classes, bins, weight = scheme.class_count, scheme.options.bins, records.weight
        self.losses = _losses(scheme.shares, records, groups)
        self.swept = _swept(scheme.sweep, records, extras, groups) if scheme.sweep else None
        tempers = scheme.options.temperature
        self.tempered = tempered_sums(records, extras.tempered, groups) if tempers else None
        self.cells = Tally.of(
            classes**2,
            groups.keys(records.label * classes + records.prediction, classes**2),
            [None, weight, records.weighted(records.cross_entropy)],
        )
        self.bins = Tally.of(
            bins,
            groups.keys(bin_of(records.confidence, bins), bins),
            [None, weight, records.weighted(records.confidence), records.weighted(records.correct)],
        )
        terms = [term for pair in row_terms(scheme, records).values() for term in pair]
        self.moments = Moments(terms, records.sample, groups)
        most = scheme.options.worst
        most = most if groups.codes is None else min(most, _MOST_WORST_IN_A_SLICE)
        self.worst = WorstRows(most, records, groups)
        self.spread = spread_of(records) if groups.codes is None else None
        ranked = classes == 2 and scheme.keeps_log_odds
        self.ranking = Ranking(records, groups) if ranked else None

    def merge(self, other: "Sums", regroup: Array | None = None) -> None:
        for name, part in self._parts().items():
            part.merge(getattr(other, name), regroup)

    def check_range(self, group: int, times: float = 1) -> None:
        weight = float(self.bins.group(group)[1][1].sum())
        (loss_totals(self.losses, group)[0] + LossTotals(finite_weight=weight)).check_range(times)

    def to_arrays(self) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        for name, part in self._parts().items():
            arrays |= prefixed(name, part.to_arrays())
        return arrays

    def load(self, arrays: Mapping[str, Array]) -> None:
        for name, part in self._parts().items():
            part.load(under(name, arrays))

    def _parts(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if part is not None}


def bin_of(confidence: Array, bins: int) -> Array:
    found: Array = np.minimum((confidence * bins + _ROUNDING).astype(np.int64), bins - 1)
    return found


def _swept(sweep: Sweep, records: Records, extras: Extras, groups: Groups) -> Tally:
    """The columns of `_losses`, for each similarity in turn."""
    losses = extras.simlosses if len(records) else [records.loss] * len(sweep.variants)
    each = (_losses(sweep.weights, replace(records, loss=loss), groups) for loss in losses)
    return Tally.by_group(np.concatenate([tally.totals()[1] for tally in each]))


def loss_totals(tally: Tally, group: int) -> list[LossTotals]:
    """Of each loss in `Sums.swept`, or of the one in `Sums.losses`."""
    rows = tally.group(group)[1].sum(axis=1).reshape(-1, 6).tolist()
    return [
        LossTotals(int(count), total, weight, int(infinite), infinite_weight)
        for count, total, weight, infinite, infinite_weight, _ in rows
    ]


def _losses(class_weights: Array | None, records: Records, groups: Groups) -> Tally:
    """The fields of `LossTotals`, then the number of soft labels."""
    shares = records.weight
    if class_weights is not None:
        shares = records.weighted(class_weights[records.label])
    count, total, none = (
        groups.sizes(len(records)),
        groups.sums(records.loss),
        np.zeros(groups.count),
    )
    soft = none if records.soft is None else groups.sums(records.soft)
    if np.isfinite(total).all():
        weight = count if shares is None else groups.sums(shares)
        return Tally.by_group([count, total, weight, none, none, soft])
    infinite = records.loss == np.inf
    shares = np.ones(len(records)) if shares is None else shares
    columns = np.where(infinite, 0, records.loss), shares * ~infinite, infinite, shares * infinite
    return Tally.by_group([count, *map(groups.sums, columns), soft])

"""Figures of each row that only some requests ask for. They are summed at once, and not kept."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lossd.tensors import Array
from lossd_service.engine.report import temperature
from lossd_service.engine.report.records import Records
from lossd_service.engine.report.tally import Groups, Tally, sum_by_key


@dataclass(frozen=True, slots=True)
class Extras:
    """For the same rows as their `Records`. Empty where there are no rows."""

    simlosses: Sequence[Array] = ()  # for each similarity of a sweep
    tempered: Array | None = None  # `temperature.row_terms`


NO_EXTRAS = Extras()


def tempered_sums(records: Records, terms: Array | None, groups: Groups) -> Tally:
    if terms is None or not len(terms):
        return Tally(1, np.empty(0, np.int64), np.empty((temperature.COLUMNS, 0)))
    if records.weight is not None:
        terms = terms * records.weight[:, None]
    if groups.codes is None:
        return Tally.by_group(terms.sum(axis=0, keepdims=True).T)
    return Tally(1, *sum_by_key(groups.codes, terms.T))

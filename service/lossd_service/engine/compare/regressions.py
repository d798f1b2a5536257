"""The classes and slices that got worse."""

from collections.abc import Sequence

import numpy as np

from lossd.models.base import Name
from lossd.models.comparison import Regressions
from lossd.tensors import Array
from lossd_service.engine.compare.sums import PairSums, Scope
from lossd_service.engine.report.tables import defined

_ALPHA = 0.05


def regressions(
    sums: PairSums, scopes: Sequence[tuple[Scope, Sequence[Name]]], paired: bool, most: int
) -> tuple[Regressions, int]:
    """The surest first, and how many there are in all. Each scope comes with its groups' names."""
    labels: list[tuple[Sequence[Name], str]] = []
    tables = [np.empty((10, 0))]
    for scope, names in scopes:
        for mean in sums.by_group:
            products = sums.products[scope][mean.name]
            groups = products.in_both()
            found = products.estimates(groups, mean.proportion, paired)
            harm = (found.baseline - found.candidate) * (1 if mean.higher_is_better else -1)
            source = np.full(len(groups), len(labels))
            figures = found.baseline, found.candidate, found.candidate - found.baseline
            tables.append(np.array([source, groups, found.samples, harm, *figures, *found.test]))
            labels.append((names, mean.name))
    table = np.concatenate(tables, axis=1)
    harm, p_value = table[3], table[-1]
    # A loss that became infinite has no p-value, and needs none.
    doubt = np.where(harm == np.inf, 0, p_value)
    worse = np.flatnonzero(harm > 0)
    kept = worse[np.lexsort((-harm[worse], doubt[worse]))[:most]]
    source, group, samples = table[:3, kept].astype(np.int64).tolist()
    baseline, candidate, difference, low, high, p_values = table[4:, kept]
    found_worse = Regressions(
        name=[labels[at][0][which] for at, which in zip(source, group, strict=True)],
        metric=[labels[at][1] for at in source],
        samples=samples,
        baseline=baseline.tolist(),
        candidate=candidate.tolist(),
        difference=difference.tolist(),
        low=defined(low),
        high=defined(high),
        p_value=defined(p_values),
        significant=holm(doubt)[kept].tolist(),
    )
    return found_worse, len(worse)


def holm(p_values: Array) -> Array:
    """Which tests stand, with a 5% chance that any does falsely. NaN is no test."""
    order = p_values.argsort()
    tests = np.count_nonzero(~np.isnan(p_values))
    stands = np.empty(len(order), bool)
    stands[order] = np.logical_and.accumulate(
        p_values[order] * (tests - np.arange(len(order))) <= _ALPHA
    )
    return stands

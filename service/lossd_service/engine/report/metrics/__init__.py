"""Every metric. A new one is a line in the `metrics` of its family, and perhaps a function."""

import numpy as np

from lossd.tensors import Array
from lossd_service.engine.report.metrics import agreement, likelihood, mildness, probabilities
from lossd_service.engine.report.metrics.kinds import Mean, Metric
from lossd_service.engine.report.records import Records
from lossd_service.engine.report.scheme import Scheme

_FAMILIES = (likelihood, agreement, probabilities, mildness)


def metrics_of(scheme: Scheme) -> list[Metric]:
    """Those that apply, in the report's order."""
    return [metric for family in _FAMILIES for metric in family.metrics(scheme)]


def means_of(scheme: Scheme) -> list[Mean]:
    return [metric for metric in metrics_of(scheme) if isinstance(metric, Mean)]


def row_terms(scheme: Scheme, records: Records) -> dict[str, tuple[Array, Array | None]]:
    """For each mean, every row's part in its numerator and in its denominator (None for 1)."""
    terms: dict[str, tuple[Array, Array | None]] = {}
    means = means_of(scheme)
    if any(mean.of_mistakes for mean in means):
        wrong = np.flatnonzero(~records.correct)
        mistakes, their_weight = records[wrong], records.weighted((~records.correct).astype(float))
    for mean in means:
        if mean.of_mistakes:
            values = np.zeros(len(records))
            values[wrong] = mean.values(mistakes)
            terms[mean.name] = records.weighted(values), their_weight
        else:
            values = mean.values(records).astype(np.float64, copy=False)
            terms[mean.name] = records.weighted(values), records.weight
    return terms

"""Cross-entropy, and its other scales."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lossd_service.engine.report import temperature
from lossd_service.engine.report.metrics.kinds import Figure, Mean, Metric, Rescaled, Undefined
from lossd_service.engine.report.records import present
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.totals import Totals


def metrics(scheme: Scheme) -> Iterator[Metric]:
    loss: dict[str, Any] = {"higher_is_better": False, "depends_on": ("epsilon",)}
    yield Mean("cross_entropy", lambda rows: rows.cross_entropy, **loss)
    yield Rescaled("perplexity", "cross_entropy", lambda mean: float(np.exp(mean)), **loss)
    yield Figure("normalized_cross_entropy", _normalized, **loss)
    if scheme.options.temperature:
        yield Figure("temperature", lambda totals: _tempered(totals).temperature, **loss)
        yield Figure(
            "tempered_cross_entropy", lambda totals: _tempered(totals).cross_entropy, **loss
        )


def _tempered(totals: Totals) -> temperature.Fit:
    try:
        return temperature.fit(present(totals.tempered), totals.weight)
    except temperature.NoOptimum as reason:
        raise Undefined(str(reason)) from None


def _normalized(totals: Totals) -> float:
    support = totals.classes.support
    shares = support[support > 0] / support.sum()
    entropy = -float(np.nansum(shares * np.log(shares)))
    if not entropy:
        raise Undefined("Every label is the same class, so the labels' entropy is 0.")
    return totals.ratios["cross_entropy"].mean / entropy

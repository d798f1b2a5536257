"""Cross-entropy, and its other scales."""

from collections.abc import Iterator

import numpy as np

from lossd_service.engine.report.metrics.kinds import Figure, Mean, Metric, Rescaled, Undefined
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.totals import Totals


def metrics(scheme: Scheme) -> Iterator[Metric]:
    yield Mean("cross_entropy", lambda rows: rows.cross_entropy)
    yield Rescaled("perplexity", "cross_entropy", lambda loss: float(np.exp(loss)))
    yield Figure("normalized_cross_entropy", _normalized)


def _normalized(totals: Totals) -> float:
    support = totals.classes.support
    shares = support[support > 0] / support.sum()
    entropy = -float(np.nansum(shares * np.log(shares)))
    if not entropy:
        raise Undefined("Every label is the same class, so the labels' entropy is 0.")
    return totals.ratios["cross_entropy"].mean / entropy

"""Cross-entropy, and its other scales."""

from collections.abc import Iterator

import numpy as np
from scipy.special import entr

from lossd_service.engine.report.metrics.kinds import Figure, Mean, Metric, Rescaled, Undefined
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.totals import Totals


def metrics(scheme: Scheme) -> Iterator[Metric]:
    yield Mean("cross_entropy", lambda rows: rows.cross_entropy)
    yield Rescaled("perplexity", "cross_entropy", lambda loss: float(np.exp(loss)))
    yield Figure("normalized_cross_entropy", _normalized)


def _normalized(totals: Totals) -> float:
    support = totals.classes.support
    entropy = float(entr(support / support.sum()).sum())
    if not entropy:
        raise Undefined("Every label is the same class, so the labels' entropy is 0.")
    return totals.ratios["cross_entropy"].mean / entropy

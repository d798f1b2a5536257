"""The histogram of the rows' losses. Its bins are fixed, so that histograms merge."""

import numpy as np

from lossd.models.tables import LossHistogram
from lossd_service.engine.report.records import Records
from lossd_service.engine.report.tally import Tally

_PER_DECADE = 6
_LOWEST, _HIGHEST = -4, 6  # powers of ten
_INNER = 10.0 ** (np.arange(_LOWEST * _PER_DECADE, _HIGHEST * _PER_DECADE + 1) / _PER_DECADE)
# The first bin takes all below the inner edges, the next to last all above, and the last infinity.
_EDGES = np.concatenate([[0], _INNER, [np.inf, np.inf]])
_BINS = len(_EDGES) - 1


def spread_of(records: Records) -> Tally:
    """Under the keys 2 · bin + whether the prediction is correct."""
    places = records.loss.clip(_INNER[0] / 1.2, _INNER[-1] * 1.2)
    np.log10(places, out=places)
    places *= _PER_DECADE
    places += 1 - _LOWEST * _PER_DECADE
    keys = places.astype(np.int64)
    keys += records.loss == np.inf
    keys *= 2
    keys += records.correct
    counts = np.bincount(keys, minlength=2 * _BINS)
    return Tally(2 * _BINS, np.arange(2 * _BINS), counts[None].astype(np.float64))


def loss_histogram(spread: Tally) -> LossHistogram:
    counts = spread.totals()[1].astype(np.int64).reshape(_BINS, 2)
    kept = np.flatnonzero(counts.any(axis=1))
    return LossHistogram(
        low=_EDGES[kept].tolist(),
        high=_EDGES[kept + 1].tolist(),
        count=counts[kept].sum(axis=1).tolist(),
        mistakes=counts[kept, 0].tolist(),
    )

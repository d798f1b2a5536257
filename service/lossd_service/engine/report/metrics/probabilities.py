"""How far the probabilities can be trusted, and how well they rank."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from lossd.tensors import Array
from lossd_service.engine.report.metrics.kinds import Figure, Mean, Metric, Undefined
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.totals import Totals

_ONE_CLASS = "Every label is the same class, so there is nothing to rank it against."


def metrics(scheme: Scheme) -> Iterator[Metric]:
    yield Mean("brier", lambda rows: rows.brier, most=2, higher_is_better=False)
    gap = partial(Figure, higher_is_better=False, depends_on=("bins",))
    yield gap("ece", lambda totals: float(_gaps(totals).sum()) / totals.weight, resampled=True)
    yield gap("mce", lambda totals: float(np.nanmax(_gaps(totals) / totals.bins.weight)))
    area = partial(Figure, higher_is_better=True)
    if scheme.class_count == 2:
        yield area("auroc", partial(_area, 0, _ONE_CLASS))
        yield area("average_precision", partial(_area, 1, "No label is the positive class."))
    elif scheme.options.auroc:
        yield area("auroc", _macro_auroc)


def _gaps(totals: Totals) -> Array:
    gaps: Array = np.abs(totals.bins.correct - totals.bins.confidence)
    return gaps


def _area(which: int, why_undefined: str, totals: Totals) -> float:
    if totals.areas is None:
        raise Undefined("It needs every row's score, and the rows were too many or not kept.")
    if (area := totals.areas[which]) is None:
        raise Undefined(why_undefined)
    return area


def _macro_auroc(totals: Totals) -> float:
    if not totals.has_histograms:
        raise Undefined("It needs every class's score, which is kept only for all rows together.")
    if totals.macro_auroc is None:
        raise Undefined(_ONE_CLASS)
    return totals.macro_auroc[0]

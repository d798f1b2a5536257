"""How well the predicted classes agree with the labels."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from lossd.tensors import Array
from lossd_service.engine.report.metrics.kinds import Figure, Mean, Metric, Undefined
from lossd_service.engine.report.records import Records
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.totals import ClassTotals, Totals


def metrics(scheme: Scheme) -> Iterator[Metric]:
    share = partial(Mean, most=1, proportion=True, higher_is_better=True)
    figure = partial(Figure, higher_is_better=True)
    yield share("accuracy", lambda rows: rows.correct)
    for k in scheme.top_k:
        yield share(f"top{k}_accuracy", partial(_in_top, k))
    yield figure("balanced_accuracy", _balanced_accuracy, resampled=True)
    yield figure("macro_precision", lambda t: _mean(precision(t.averaged)))
    yield figure("macro_recall", lambda t: _mean(recall(t.averaged)))
    yield figure("macro_f1", lambda t: _mean(f1(t.averaged)), resampled=True)
    yield figure("weighted_f1", _weighted_f1)
    yield figure("mcc", _mcc)
    yield figure("kappa", _kappa)


def precision(classes: ClassTotals) -> Array:
    """NaN where undefined."""
    return classes.correct / classes.predicted


def recall(classes: ClassTotals) -> Array:
    return classes.correct / classes.support


def f1(classes: ClassTotals) -> Array:
    return classes.correct / (classes.support / 2 + classes.predicted / 2)


def _in_top(k: int, rows: Records) -> Array:
    return rows.rank < k


def _mean(values: Array) -> float:
    """In which an undefined value counts as 0."""
    return float(np.fmax(values, 0).sum()) / len(values)


def _balanced_accuracy(totals: Totals) -> float:
    return _mean(recall(totals.classes)[totals.classes.support > 0])


def _weighted_f1(totals: Totals) -> float:
    classes = totals.averaged
    return float((f1(classes) * classes.support).sum() / classes.support.sum())


def _mcc(totals: Totals) -> float:
    labels, predictions, missed = _shares(totals)
    spread = math.sqrt(_chance_of_differing(labels, labels))
    spread *= math.sqrt(_chance_of_differing(predictions, predictions))
    if not spread:
        raise Undefined("Every label, or every prediction, is the same class.")
    return max(-1, min((_chance_of_differing(labels, predictions) - missed) / spread, 1))


def _kappa(totals: Totals) -> float:
    labels, predictions, missed = _shares(totals)
    if not (by_chance := _chance_of_differing(labels, predictions)):
        raise Undefined("Every label and every prediction is the same class.")
    return 1 - missed / by_chance


def _shares(totals: Totals) -> tuple[Array, Array, float]:
    """Of each class among the labels and among the predictions, and of mistakes."""
    classes, cells = totals.classes, totals.cells
    missed = float(cells.weight[cells.label != cells.prediction].sum()) / totals.weight
    return (
        classes.support / classes.support.sum(),
        classes.predicted / classes.predicted.sum(),
        missed,
    )


def _chance_of_differing(first: Array, second: Array) -> float:
    """1 - Σ first · second, without the cancellation where one class has nearly all."""
    others = 1 - second
    top = second.argmax()
    others[top] = second[:top].sum() + second[top + 1 :].sum()
    return float((first * others).sum())

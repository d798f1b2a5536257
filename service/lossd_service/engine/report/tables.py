"""A report's tables, from one group's totals."""

from collections.abc import Mapping

import numpy as np

from lossd.models.tables import Calibration, ClassOrder, Confusions, PerClass, Worst
from lossd.seriation import MOST_MAPPED
from lossd.tensors import Array
from lossd_service.engine.report.metrics.agreement import f1, precision, recall
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.totals import Bins, ClassTotals, Totals
from lossd_service.engine.report.worst import highest_first


def per_class(totals: Totals, most: int) -> PerClass:
    classes = totals.averaged
    if len(classes.column) > most:
        kept = np.sort(highest_first(classes.support, most))
        classes = ClassTotals(*(column[kept] for column in classes))
    return PerClass(
        label=totals.scheme.names(classes.column),
        count=_counts(classes.rows),
        support=classes.support.tolist(),
        predicted=classes.predicted.tolist(),
        precision=defined(precision(classes)),
        recall=defined(recall(classes)),
        f1=f1(classes).tolist(),
        cross_entropy=defined(classes.cross_entropy / classes.support),
    )


def confusions(totals: Totals, most: int) -> tuple[Confusions, int]:
    """The heaviest, and how many there are in all."""
    cells = totals.cells
    every = np.flatnonzero((cells.label != cells.prediction) & (cells.weight > 0))
    kept = every[highest_first(cells.weight[every], most)]
    table = Confusions(
        label=totals.scheme.names(cells.label[kept]),
        prediction=totals.scheme.names(cells.prediction[kept]),
        count=_counts(cells.rows[kept]),
        weight=cells.weight[kept].tolist(),
    )
    return table, len(every)


def class_order(totals: Totals) -> ClassOrder | None:
    kinship, columns = totals.scheme.kinship, totals.classes.column
    if not len(kinship.places) or len(columns) > MOST_MAPPED:
        return None
    columns = columns[np.argsort(kinship.places[columns], kind="stable")]
    return ClassOrder(label=totals.scheme.names(columns), group=kinship.groups_of(columns))


def calibration(totals: Totals, most: int) -> Calibration:
    """Where there are more than `most` bins, the empty ones are left out."""
    count = len(totals.bins.rows)
    kept = np.arange(count) if count <= most else np.flatnonzero(totals.bins.rows)
    bins = Bins(*(column[kept] for column in totals.bins))
    return Calibration(
        low=(kept / count).tolist(),
        high=((kept + 1) / count).tolist(),
        count=_counts(bins.rows),
        weight=bins.weight.tolist(),
        confidence=defined(bins.confidence / bins.weight),
        accuracy=defined(bins.correct / bins.weight),
    )


def worst(scheme: Scheme, columns: Mapping[str, Array]) -> Worst:
    return Worst(
        row=columns["row"].tolist(),
        id=columns["id"].tolist(),
        loss=columns["loss"].tolist(),
        label=scheme.names(columns["label"]),
        prediction=scheme.names(columns["prediction"]),
        confidence=columns["confidence"].tolist(),
    )


def _counts(sums: Array) -> list[int]:
    return list(sums.astype(np.int64).tolist())


def defined(values: Array) -> list[float | None]:
    cells = values.astype(object)
    cells[np.isnan(values)] = None
    return list(cells.tolist())

"""The metrics that know, from a similarity, which mistakes are mild."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from lossd.tensors import Array
from lossd_service.engine.ranges import RangeMaximum
from lossd_service.engine.report.metrics.kinds import Figure, Mean, Metric, Undefined
from lossd_service.engine.report.records import Records, present
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.tally import sum_by_key
from lossd_service.engine.report.totals import Cells, Totals
from lossd_service.engine.similarities import Similarity


def metrics(scheme: Scheme) -> Iterator[Metric]:
    if scheme.similarity is None:
        return
    yield Mean(
        "simloss",
        lambda rows: present(rows.simloss),
        higher_is_better=False,
        depends_on=("matrix", "epsilon"),
    )
    yield Mean(
        "mistake_similarity",
        partial(_alike, scheme.similarity),
        most=1,
        of_mistakes=True,
        higher_is_better=True,
        depends_on=("matrix",),
    )
    kinship, furthest = scheme.kinship, scheme.class_count - 1
    distance = partial(_distance, kinship.places)
    error = partial(Mean, higher_is_better=False, depends_on=("kinship",))
    share = partial(Mean, most=1, proportion=True, higher_is_better=True, depends_on=("kinship",))
    figure = partial(Figure, depends_on=("kinship",))
    if kinship.kind == "ordinal":
        yield error("mae", distance, most=furthest)
        yield error("mse", lambda rows: distance(rows) ** 2, most=furthest**2)
        yield share("within_one", lambda rows: distance(rows) <= 1)
        yield figure("amae", _amae, higher_is_better=False)
        yield figure("qwk", _qwk, higher_is_better=True, resampled=True, reads=("mse",))
        yield error("rps", lambda rows: present(rows.rps), most=1)
    if kinship.kind == "groups":
        together = partial(share, values=lambda rows: distance(rows) == 0)
        yield together("superclass_accuracy")
        yield together("failed_superclass_accuracy", of_mistakes=True)
    if kinship.heights is not None:
        severity = partial(_meeting_height, kinship.places, kinship.heights)
        yield error("mistake_severity", severity, of_mistakes=True)


def _alike(similarity: Similarity, rows: Records) -> Array:
    pairs = torch.from_numpy(np.stack([rows.label, rows.prediction])).to(similarity.device)
    return similarity.pairs(*pairs).numpy(force=True)


def _distance(places: Array, rows: Records | Cells) -> Array:
    distance: Array = np.abs(places[rows.label] - places[rows.prediction])
    return distance


def _meeting_height(places: Array, heights: RangeMaximum, rows: Records) -> Array:
    return heights.between(places[rows.label], places[rows.prediction])


def _amae(totals: Totals) -> float:
    cells = totals.cells
    errors = cells.weight * _distance(totals.scheme.kinship.places, cells)
    _, (error, weight) = sum_by_key(cells.label, [errors, cells.weight])
    return float((error[weight > 0] / weight[weight > 0]).mean())


def _qwk(totals: Totals) -> float:
    """By chance, E(y - ŷ)² is the two variances plus the squared gap between the means."""
    classes = totals.classes
    places = totals.scheme.kinship.places[classes.column]
    shares = np.stack([classes.support, classes.predicted])
    shares /= shares.sum(axis=1, keepdims=True)
    means = (shares * places).sum(axis=1)
    by_chance = (shares * (places - means[:, None]) ** 2).sum() + (means[0] - means[1]) ** 2
    if not by_chance:
        raise Undefined("Every label and every prediction is the same class.")
    return 1 - totals.ratios["mse"].mean / float(by_chance)

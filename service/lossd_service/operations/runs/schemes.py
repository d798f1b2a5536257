"""From a run's fixed options to the calls and the scheme that the engine works with."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lossd.calls import Call
from lossd.errors import InvalidInput, listing
from lossd.models.evaluation import EvaluateOptions
from lossd.models.runs import RunOptions
from lossd.tensors import HostTensor, Tensor
from lossd_service.engine.report.scheme import Scheme
from lossd_service.operations.context import Context
from lossd_service.operations.evaluation import Evaluation
from lossd_service.store.runs.tables import Columns

_SCORING = [name for name in EvaluateOptions.model_fields if name in RunOptions.model_fields]


def scoring_call(
    options: RunOptions,
    weight_values: list[float] | None,
    tensors: Mapping[str, Tensor],
    **of_batch: Any,
) -> Call[EvaluateOptions]:
    fields = {name: getattr(options, name) for name in _SCORING}
    fields |= {name: value for name, value in of_batch.items() if value is not None}
    if weight_values is not None:
        tensors = {"weights": HostTensor(np.array(weight_values)), **tensors}
    return Call(EvaluateOptions.model_construct(**fields), tensors)


def run_scheme(
    context: Context, options: RunOptions, weights: list[float] | None, columns: Columns | None
) -> Scheme:
    """As `evaluate` makes it, of no rows. Stored summaries never hold log-odds."""
    scores = np.empty((0, columns.class_count) if columns else 0)
    labels = scores if columns and columns.label_rows else np.empty(0, np.int64)
    tensors = {"probs": HostTensor(scores), "labels": HostTensor(labels)}
    evaluation = Evaluation(context, keeps_log_odds=False)
    evaluation.add(scoring_call(options, weights, tensors, classes=columns and columns.classes))
    assert evaluation.summary is not None
    return evaluation.summary.scheme


def check_columns(name: str, run: Columns, batch: Columns) -> None:
    if batch.class_count != run.class_count:
        raise InvalidInput(
            f"This batch has {batch.class_count:,} classes, but run {name!r} has "
            f"{run.class_count:,}."
        )
    ours, theirs = ([*map(str, columns.classes or ())] for columns in (run, batch))
    if ours != theirs:
        pairs = enumerate(zip(ours, theirs, strict=False))
        at = next((column for column, pair in pairs if pair[0] != pair[1]), 0)
        raise InvalidInput(
            f"This batch's classes are not those of run {name!r}, in its order. From column {at} "
            f"on, the batch has {listing(theirs[at:]) or 'no names'}, and the run "
            f"{listing(ours[at:]) or 'no names'}."
        )
    if batch.label_rows != run.label_rows:
        form = "one-hot or soft rows" if run.label_rows else "one class for each row"
        raise InvalidInput(f"A run keeps one form of label, and run {name!r} has {form}.")

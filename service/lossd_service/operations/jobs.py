"""From a call to a job: its score columns, lined up with the entries that it names."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from lossd.calls import Call
from lossd.errors import InvalidInput
from lossd.layout import Layout, find_layout
from lossd.models.scoring import ScoreOptions
from lossd.tensors import Array, Tensor, widen
from lossd_service.engine.classes import column_classes
from lossd_service.engine.refusals import show
from lossd_service.engine.scan import Job
from lossd_service.operations.context import Context
from lossd_service.operations.sweeps import members_of, sweep_of


def prepare(context: Context, call: Call[ScoreOptions]) -> Job:
    options, catalogue = call.options, context.catalogue
    layout = find_layout(call.scores()[1].shape, call.required("labels").shape, options.class_axis)
    context.settings.enforce("max_classes", layout.width, "classes")
    given_weights = call.tensors.get("weights")
    if given_weights is not None and options.weights:
        raise InvalidInput("weights are given twice, as values and by name; keep one.")
    similarity = catalogue.similarity(options.similarity) if options.similarity else None
    weights = catalogue.weights(options.weights) if options.weights else None
    members = members_of(context, options, similarity) if options.simloss_count else []
    named = similarity, weights, *(entry for _, entry in members)
    entries = [entry for entry in named if entry]

    of_entries = next((entry.classes for entry in entries if entry.classes), None)
    classes = column_classes(options, of_entries, layout.width)
    # Names are matched before sizes: a list of those that differ says more than two counts do.
    if similarity and classes:
        similarity = catalogue.similarity_in_order(similarity, classes)
    class_weights = weights.value if weights else None
    if weights and classes and (order := weights.order_of(classes)) is not None:
        class_weights = weights.value[order]

    claims = {f"{entry.summary.ref} has": entry.summary.class_count for entry in entries}
    if classes:
        claims["classes names"] = len(classes)
    if given_weights is not None:
        claims["weights are for"] = given_weights.size
    class_count = _class_count(layout, claims)
    if given_weights is not None:
        class_weights = checked_weights(given_weights)
    return Job(
        call,
        layout,
        class_count,
        classes,
        similarity=similarity.value if similarity else None,
        similarity_ref=similarity.summary.ref if similarity else None,
        weights=class_weights,
        weights_ref=weights.summary.ref if weights else None,
        sweep=sweep_of(context, members, classes, class_weights) if members else None,
    )


def row_losses(context: Context, job: Job, blocks: Iterable[Array]) -> Array | None:
    """Runs through every block. Under reduction=none, their losses are kept, as the labels lie."""
    if job.call.options.reduction != "none":
        deque(blocks, maxlen=0)
        return None
    shape = job.layout.rows if job.layout.soft else job.call.required("labels").shape
    return context.collect(shape, np.dtype(np.float64), blocks)


def _class_count(layout: Layout, claims: dict[str, int]) -> int:
    binary = layout.width == 1
    count = 2 if binary else layout.width
    if binary and layout.rows == (0,):  # an empty list has as many classes as anything else says
        count = next(iter(claims.values()), count)
    for subject, claimed in claims.items():
        if claimed < 2:
            raise InvalidInput(f"{subject} fewer than two classes, and even a binary task has two.")
        if claimed != count:
            found = "one column, which is a binary task" if binary else f"{count:,}"
            raise InvalidInput(f"{subject} {claimed:,} classes, but the scores have {found}.")
    return count


def checked_weights(tensor: Tensor) -> Array:
    if len(tensor.shape) != 1:
        raise InvalidInput(f"weights must be one value per class, but have shape {tensor.shape}.")
    weights = widen(tensor.whole()).astype(np.float64)
    if not (fine := np.isfinite(weights) & (weights >= 0)).all():
        index = int(fine.argmin())
        raise InvalidInput(
            f"weights[{index}] is {show(weights[index])}, but must be finite and 0 or more."
        )
    return weights

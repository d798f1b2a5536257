"""`score` and `log_softmax`."""

from collections.abc import Iterable, Iterator

import numpy as np

from lossd.api import scoring as api
from lossd.calls import Call
from lossd.errors import InvalidInput, LossdError, attempt
from lossd.layout import Layout, checked_axis
from lossd.models.scoring import BatchResult, LogSoftmax, LogSoftmaxOptions, Score, ScoreOptions
from lossd.tensors import Array
from lossd_service.engine.losses import LossTotals
from lossd_service.engine.normalise import normalised_blocks
from lossd_service.engine.scan import scan
from lossd_service.operations.context import Context, handles, handles_batch
from lossd_service.operations.jobs import prepare, row_losses


def score(context: Context, call: Call[ScoreOptions]) -> Score:
    job, backend, reduction = prepare(context, call), context.backend, call.options.reduction
    totals = LossTotals()
    swept = [totals] * call.options.simloss_count

    def blocks() -> Iterator[Array]:
        nonlocal totals
        for block in scan(backend, job, lambda block: block):
            totals += block.totals
            for k, (_, more) in enumerate(block.swept):
                swept[k] += more
            yield block.losses

    losses = row_losses(context, job, blocks())
    totals.check_range()
    return Score(
        loss=totals.sum if reduction == "sum" else totals.mean,
        losses=losses,
        count=totals.count,
        weight_sum=totals.weight_sum,
        infinite_rows=totals.infinite_rows,
        finite_loss=totals.finite_mean,
        similarity=job.similarity_ref,
        weights=job.weights_ref,
        device=str(backend.device),
        simlosses=job.sweep.results(swept, reduction) if job.sweep else [],
    )


def score_batch(context: Context, calls: Iterable[Call[ScoreOptions] | LossdError]) -> BatchResult:
    return BatchResult.of(attempt(score, context, c) if isinstance(c, Call) else c for c in calls)


def log_softmax(context: Context, call: Call[LogSoftmaxOptions]) -> LogSoftmax:
    logits = call.required("logits")
    axis = checked_axis(call.options.class_axis, logits.shape)
    width, rows = logits.shape[axis], logits.shape[:axis] + logits.shape[axis + 1 :]
    if width == 0 and logits.shape != (0,):
        raise InvalidInput(f"Logits of shape {logits.shape} have no classes.")
    context.settings.enforce("max_classes", width, "classes")
    narrow = logits.dtype.kind in "fV" and logits.dtype.itemsize <= 4
    dtype = np.dtype("float32" if narrow else "float64")
    layout = Layout(rows, width, None if axis == len(rows) else axis, soft=False)
    blocks = normalised_blocks(context.backend, logits, layout, call.options.check_input, dtype)
    result = context.collect((*rows, width), dtype, blocks if width else ())
    return LogSoftmax(log_probs=np.moveaxis(result, -1, axis))


HANDLERS = (
    handles(api.SCORE, score)
    | handles_batch(api.SCORE_BATCH, score_batch)
    | handles(api.LOG_SOFTMAX, log_softmax)
)

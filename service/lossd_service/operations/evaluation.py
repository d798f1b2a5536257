"""`evaluate`, of one call or of a job that comes as many."""

import math
from dataclasses import dataclass, replace
from functools import partial

from lossd.api import evaluation as api
from lossd.calls import Call
from lossd.errors import InvalidInput
from lossd.models.evaluation import EvaluateOptions
from lossd.models.report import Report
from lossd.tags import tag_of
from lossd.tensors import Array
from lossd_service.engine.losses import divides_by_class_weights
from lossd_service.engine.report.compose import compose
from lossd_service.engine.report.kinship import Kinship
from lossd_service.engine.report.reading import Reading
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.summary import Summary
from lossd_service.engine.scan import Doubt, Job
from lossd_service.operations.context import Context, handles
from lossd_service.operations.jobs import prepare, row_losses
from lossd_service.store.runs.series import pack, unpack

_MOST_LOG_ODDS = 100_000_000  # past this, a binary task's memory matters more than its auroc


@dataclass(frozen=True, slots=True)
class Stretch:
    """Some consecutive rows of a job, counted from 0, as plain data that can travel."""

    summary: bytes
    rows: int
    doubt: Doubt


class Evaluation:
    """One report on any number of calls with the same options and classes.

    The first call that has rows fixes the versions of the similarity and the weights. A call that
    is refused changes nothing. Whether logits are really probabilities is judged over all of them.
    """

    def __init__(self, context: Context, *, keeps_log_odds: bool = True) -> None:
        self._context = context
        self._keeps_log_odds = keeps_log_odds
        self._doubt = Doubt()
        self._fixed = False
        self.summary: Summary | None = None
        self.rows = 0  # ignored ones included

    @property
    def doubts_logits(self) -> bool:
        """Nothing so far shows that the scores are not probabilities under the name of logits."""
        return not self._doubt.lifted

    def fix_scheme(self) -> None:
        """Holds all further calls to the classes and versions so far, even if those had no rows."""
        self._fixed = True

    def stretch(self) -> Stretch:
        assert self.summary is not None
        return Stretch(pack(self.summary.to_arrays()), self.rows, self._doubt)

    def extend(self, stretch: Stretch) -> None:
        """With the rows that come next, evaluated elsewhere under the same fixed scheme."""
        assert self.summary is not None
        following = Summary.from_arrays(self.summary.scheme, unpack(stretch.summary))
        for sums in following.all_sums():
            sums.worst.move(self.rows)
        self.summary.merge(following)
        self.rows += stretch.rows
        self._doubt.lifted |= stretch.doubt.lifted
        self._doubt.rows += stretch.doubt.rows

    def add(self, call: Call[EvaluateOptions], first_row: int | None = None) -> Array | None:
        """Returns each row's loss, under reduction=none.

        Errors and the worst rows count from `first_row`: by default, from the rows added so far.
        """
        first_row = self.rows if first_row is None else first_row
        earlier = self.summary if self.rows or self._fixed else None
        doubt = replace(self._doubt)
        try:
            call = _pinned(call, earlier.scheme) if earlier else call
            job = prepare(self._context, call)
            count = math.prod(job.layout.rows)
            if earlier and not count:
                return row_losses(self._context, job, ())
            if earlier:
                scheme = _same(earlier.scheme, job)
            else:
                scheme = scheme_of(self._context, call.options, job, self._keeps_log_odds)
            slices = len({*map(tag_of, call.tensors)} - {None, "ids"})
            if scheme.class_count == 2 and (self.rows + count) * (1 + slices) > _MOST_LOG_ODDS:
                scheme = replace(scheme, keeps_log_odds=False)
            reading = Reading(self._context.backend, job, scheme, first_row)
            blocks = reading.blocks(doubt, partial(self._context.headroom.fit, earlier))
            losses = row_losses(self._context, job, blocks)
        except InvalidInput as error:
            raise renumbered(error, first_row) from None
        if earlier:
            earlier.merge(reading.summary)
        self.summary, self._doubt = earlier or reading.summary, doubt
        self.rows += count
        return losses

    def report(self) -> Report:
        """On the rows so far. More may be added afterwards."""
        if self.summary is None:
            raise InvalidInput("There is nothing to evaluate.")
        self._doubt.settle()
        return compose(self.summary, str(self._context.backend.device))


def scheme_of(
    context: Context, options: EvaluateOptions, job: Job, keeps_log_odds: bool = True
) -> Scheme:
    reference = job.similarity_ref
    return Scheme(
        options,
        job.class_count,
        job.classes,
        job.similarity,
        reference,
        context.catalogue.kinship(reference, job.classes) if reference else Kinship(),
        job.weights_ref,
        shares=job.weights if divides_by_class_weights(options, job.layout.soft) else None,
        keeps_log_odds=keeps_log_odds,
        sweep=job.sweep,
    )


def _pinned(call: Call[EvaluateOptions], scheme: Scheme) -> Call[EvaluateOptions]:
    versions = {
        "similarity": scheme.similarity_ref,
        "similarities": scheme.sweep.listed if scheme.sweep else [],
        "weights": scheme.weights_ref,
    }
    return replace(call, options=call.options.model_copy(update=versions))


def _same(scheme: Scheme, job: Job) -> Scheme:
    names = [classes.names if classes else None for classes in (scheme.classes, job.classes)]
    if job.class_count != scheme.class_count or names[0] != names[1]:
        raise InvalidInput(
            f"These rows have {job.class_count:,} classes that are not the {scheme.class_count:,} "
            "of the rows before, in the same order."
        )
    return scheme


def renumbered(error: InvalidInput, first_row: int) -> InvalidInput:
    if error.row is None or not first_row:
        return error
    row = first_row + error.row
    return InvalidInput(str(error).replace(f"row {error.row}", f"row {row}", 1), row)


def evaluate(context: Context, call: Call[EvaluateOptions]) -> Report:
    evaluation = Evaluation(context)
    losses = evaluation.add(call)
    report = evaluation.report()
    return report if losses is None else report.model_copy(update={"losses": losses})


HANDLERS = handles(api.EVALUATE, evaluate)

"""The single pass over a request: from its arrays to checked rows and their losses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from lossd.calls import Call
from lossd.layout import Layout
from lossd.models.scoring import ScoreKind, ScoreOptions
from lossd.tensors import Array
from lossd_service.engine import checks
from lossd_service.engine.backend import Backend
from lossd_service.engine.classes import Classes
from lossd_service.engine.kernels.rows import Question, Rows
from lossd_service.engine.losses import Loss, LossTotals
from lossd_service.engine.refusals import Span
from lossd_service.engine.scores import Block, blocks_of, with_both_classes
from lossd_service.engine.similarities import Similarity
from lossd_service.engine.targets import TargetReader, Targets

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Job:
    """A call, with all that is known of its classes in the order of the score columns."""

    call: Call[ScoreOptions]
    layout: Layout
    class_count: int
    classes: Classes | None
    similarity: Similarity | None
    similarity_ref: str | None
    weights: Array | None
    weights_ref: str | None


@dataclass(frozen=True, slots=True)
class Scanned:
    """All that is left of a block once its scores are dropped."""

    span: Span
    rows: Rows
    targets: Targets
    losses: Array
    totals: LossTotals


def scan(backend: Backend, job: Job, digest: Callable[[Scanned], T]) -> Iterator[T]:
    """`digest` of each block, in order. The request is only valid once the last one is through."""
    call, options, layout = job.call, job.call.options, job.layout
    field, scores = call.scores()
    kind: ScoreKind = "log_probs" if (field, options.chosen_loss) == ("logits", "nll") else field
    binary = layout.width == 1
    reader = TargetReader(call, layout, job.class_count, job.classes)
    loss = Loss(options, job.class_count, job.weights, label_rows=layout.soft)
    question = Question(
        linear=kind == "probs",
        allow_negative=kind == "probs" and not options.check_input,
        similarity=job.similarity if options.chosen_loss == "simloss" else None,
        epsilon=options.epsilon,
    )
    must_sum_to_one = options.check_input and kind != "logits"
    doubted = options.check_input and kind == "logits"

    def work(block: Block) -> tuple[T, int]:
        nonlocal doubted
        given, span = block.scores(), block.span
        targets = reader.read(span)
        both = with_both_classes(given, kind) if binary else given
        rows = backend.kernel(both, targets.labels, question, loss.spread(targets))
        checks.check_rows(field, kind, given, rows, targets.counted, span, must_sum_to_one)
        if doubted and not checks.resemble_probabilities(given, targets.counted):
            doubted = False
        losses, totals = loss.of_rows(rows, targets, span)
        return digest(Scanned(span, rows, targets, losses, totals)), totals.count

    count = 0
    for result, counted in backend.map(work, blocks_of(scores, layout)):
        count += counted
        yield result
    if doubted:
        checks.refuse_probabilities_as_logits(count, binary)

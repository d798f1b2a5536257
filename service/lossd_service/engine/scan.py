"""The single pass over a request: from its arrays to checked rows and their losses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from lossd.calls import Call
from lossd.layout import Layout
from lossd.models.scoring import ScoreKind, ScoreOptions
from lossd.tensors import Array
from lossd_service.engine import checks
from lossd_service.engine.backend import Backend
from lossd_service.engine.classes import Classes
from lossd_service.engine.kernels.rows import Question, Rows, Survey
from lossd_service.engine.losses import Loss, LossTotals
from lossd_service.engine.refusals import Span
from lossd_service.engine.scores import Block, blocks_of, with_both_classes
from lossd_service.engine.similarities import Similarity
from lossd_service.engine.sweeps import Sweep, SweepScorer
from lossd_service.engine.targets import TargetReader, Targets

T = TypeVar("T")

_LARGE_BLOCKS_IN_HAND = 5  # within the memory that a stream is admitted with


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
    sweep: Sweep | None = None

    @property
    def kind(self) -> ScoreKind:
        """What the scores are read as."""
        field, _ = self.call.scores()
        return "log_probs" if (field, self.call.options.chosen_loss) == ("logits", "nll") else field


@dataclass(slots=True)
class Doubt:
    """Whether logits are really probabilities, judged over any number of scans."""

    lifted: bool = False
    rows: int = 0  # that resemble probabilities
    binary: bool = False

    def settle(self) -> None:
        if not self.lifted:
            checks.refuse_probabilities_as_logits(self.rows, self.binary)


@dataclass(frozen=True, slots=True)
class Scanned:
    """What the kernel and the loss made of a block."""

    span: Span
    rows: Rows
    targets: Targets
    losses: Array
    totals: LossTotals
    scores: Array | torch.Tensor | None  # (n, C), under a survey; a digest must not keep them
    swept: Sequence[tuple[Array, LossTotals]]  # the losses and totals under each of a sweep


def scan(
    backend: Backend,
    job: Job,
    digest: Callable[[Scanned], T],
    survey: Survey | None = None,
    shared_doubt: Doubt | None = None,
    bulky: bool = False,
) -> Iterator[T]:
    """`digest` of each block, in order. The request is only valid once the last one is through.

    A caller that shares its doubt between scans settles it too. A `bulky` digest takes many
    times a block's memory, so its blocks are kept small.
    """
    call, options, layout = job.call, job.call.options, job.layout
    field, scores = call.scores()
    kind = job.kind
    binary = layout.width == 1
    reader = TargetReader(call, layout, job.class_count, job.classes)
    loss = Loss(options, job.class_count, job.weights, label_rows=layout.soft)
    question = Question(
        linear=kind == "probs",
        allow_negative=kind == "probs" and not options.check_input,
        similarity=job.similarity if survey or options.chosen_loss == "simloss" else None,
        epsilon=options.epsilon,
        survey=survey,
        stack=job.sweep.stack if job.sweep and job.sweep.stack.fits else None,
    )
    scorer = SweepScorer(job.sweep, options, backend.kernel) if job.sweep else None
    must_sum_to_one = options.check_input and kind != "logits"
    doubt = shared_doubt or Doubt()
    doubt.lifted |= not (options.check_input and kind == "logits")
    doubt.binary = binary

    def work(block: Block) -> tuple[T, int]:
        given, span = block.scores(), block.span
        targets = reader.read(span)
        both = with_both_classes(given, kind) if binary else given
        rows = backend.kernel(both, targets.labels, question, loss.spread(targets))
        checks.check_rows(field, kind, given, rows, targets.counted, span, must_sum_to_one)
        if not (doubt.lifted or checks.resemble_probabilities(given, targets.counted)):
            doubt.lifted = True
        losses, totals = loss.of_rows(rows, targets, span)
        swept = scorer.of_rows(both, question, rows, targets, span) if scorer else ()
        scanned = Scanned(span, rows, targets, losses, totals, both if survey else None, swept)
        return digest(scanned), totals.count

    in_hand = None if bulky else _large_blocks_in_hand(question.similarity, job.sweep)
    blocks = blocks_of(scores, layout, large=in_hand is not None, short=bulky)
    for result, counted in backend.map(work, blocks, in_hand):
        doubt.rows += counted
        yield result
    if shared_doubt is None:
        doubt.settle()


def _large_blocks_in_hand(similarity: Similarity | None, sweep: Sweep | None) -> int | None:
    """Blocks are larger, and fewer, where each one costs a reading of some large table."""
    used = [similarity]
    if sweep:
        used += [sweep.stack.source] if sweep.stack.fits else sweep.stack.members
    if any(each and each.in_bulk for each in used):
        return 1
    return _LARGE_BLOCKS_IN_HAND if sweep and sweep.stack.outgrows_cache else None

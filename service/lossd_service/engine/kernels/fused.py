"""The row kernel for the CPU. It hands what its loops cannot do exactly to the definition."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numba.core.registry import cpu_target

from lossd.tensors import BFLOAT16, Array, from_torch, widen
from lossd_service.engine.kernels import loops
from lossd_service.engine.kernels.definition import TorchKernel
from lossd_service.engine.kernels.rows import (
    IGNORED,
    SMALLEST_EXACT_MASS,
    Question,
    Rows,
    Survey,
    row_sums,
)
from lossd_service.engine.kernels.simd import WIDTH

_LARGEST_SQUARED_LOG = 300  # unchecked probabilities beyond e^±this have no square in float64
_SINGLE_PRECISION = 5e-7  # the most by which a confidence from float32 terms is off, relatively
_SHORT_ROW = 8  # up to here, transposing costs less than the lanes that a row would leave empty
_LONGEST_IN_LANES = 1024  # WIDTH longer rows would not stay in the cache
_CACHE_LINE_BYTES = 64

_BITS: dict[np.dtype[Any], loops.Bits] = {
    np.dtype(np.float64): np.dtype(np.float64),
    np.dtype(np.float32): np.dtype(np.float32),
    BFLOAT16: np.dtype(np.int16),
}
_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
# On x86 without F16C, LLVM would call a library that is not linked.
if "+f16c" in _FEATURES.split(",") or not _TRIPLE.startswith(("x86", "i386", "i686")):
    _BITS[np.dtype(np.float16)] = np.dtype(np.uint16)

_NO_TABLE = np.empty((0, 0))
_NO_INDICES = np.empty(0, np.int64)
_ANSWERS = ("prediction", "rank", "confidence", "squares", "cumulative_squares")


class FusedKernel:
    device = torch.device("cpu")

    def __init__(self) -> None:
        self._definition = TorchKernel(self.device)

    def __call__(
        self,
        scores: Array | torch.Tensor,
        labels: Array,
        question: Question,
        spread: Array | None = None,
    ) -> Rows:
        scores = from_torch(scores) if isinstance(scores, torch.Tensor) else scores
        rare = spread is not None and (question.linear or question.epsilon)
        if scores.dtype not in _BITS or rare:
            return self._definition(scores, labels, question, spread)
        if question.similarity and spread is not None:  # a pass weighs the row by only one table
            spread_loss = self(scores, labels, Question(linear=False), spread).spread_loss
            return replace(self(scores, labels, question), spread_loss=spread_loss)

        rows, unsure = _read(scores, labels, question, spread)
        if question.survey and not question.linear and scores.dtype != np.float64:
            self._sharpen(rows, scores, labels, question.survey)
        if unsure is not None and (unsure := unsure & (labels != IGNORED)).any():
            spread = spread if spread is None or spread.ndim == 1 else spread[unsure]
            exact = self._definition(scores[unsure], labels[unsure], question, spread)
            for field in Rows.__slots__:
                if (values := getattr(rows, field)) is not None:
                    values[unsure] = getattr(exact, field)
        return rows

    def _sharpen(self, rows: Rows, scores: Array, labels: Array, survey: Survey) -> None:
        """Reads again, in float64, the few rows whose confidence is at the edge of a bin."""
        assert rows.confidence is not None
        scaled = rows.confidence * survey.bins
        edge = np.rint(scaled)
        close = (np.abs(scaled - edge) < _SINGLE_PRECISION * edge) & (edge < survey.bins)
        if len(at := np.flatnonzero(close)):
            wide = widen(scores[at]).astype(np.float64)
            rows.confidence[at] = self(wide, labels[at], Question(False, survey=survey)).confidence


def _read(
    scores: Array, labels: Array, question: Question, spread: Array | None
) -> tuple[Rows, Array | None]:
    """The rows, and which of them may be wrong."""
    bits = _BITS[scores.dtype]
    if question.similarity or question.survey or question.stack or spread is not None:
        sums, found = _row_by_row(scores.view(bits), labels, question, spread)
    else:
        sums, found = _plain_sums(scores.view(bits), labels, question), {}
    peak, log_sum, true_score = sums[loops.PEAK], sums[loops.TOTAL], sums[loops.TRUE_SCORE]
    np.log(log_sum, out=log_sum)
    if question.linear:
        np.log(true_score, out=true_score)

    unsure = None
    if question.similarity:
        found["log_mass"] = np.log(sums[loops.WEIGHED]) - log_sum
        unsure = ~(sums[loops.WEIGHED] >= SMALLEST_EXACT_MASS)
    elif spread is not None:
        found["spread_loss"] = log_sum * row_sums(spread) - sums[loops.WEIGHED]
        unsure = ~np.isfinite(sums[loops.WEIGHED])  # perhaps only a masked class of weight 0
    if question.allow_negative:  # a negative term has made its sum NaN
        wild = ~(np.abs(log_sum) <= (_LARGEST_SQUARED_LOG if question.survey else np.inf))
        unsure = wild if unsure is None else unsure | wild
    return Rows(peak, log_sum, true_score, **found), unsure


def _plain_sums(scores: Array, labels: Array, question: Question) -> Array:
    """Short rows, and those whose classes lie apart, are read sixteen rows at a time."""
    bits, (count, classes) = scores.dtype, scores.shape
    in_columns = scores.strides[0] == scores.itemsize
    if classes > (_LONGEST_IN_LANES if in_columns else _SHORT_ROW):
        return _row_by_row(scores, labels, question, None)[0]
    sums, tile = np.empty((3, count + WIDTH)), np.empty((classes, WIDTH), loops.precision(bits))
    loops.sum_columns(bits)(_adjacent(scores.T), labels, question.linear, sums, tile)
    return sums[:, :count]


def _row_by_row(
    scores: Array, labels: Array, question: Question, spread: Array | None
) -> tuple[Array, dict[str, Array]]:
    """The rows' sums, and the fields of `Rows` that a survey and a stack add."""
    bits, (count, classes), similarity = scores.dtype, scores.shape, question.similarity
    sums = np.ones((4 if similarity or spread is not None else 3, count))
    block = _adjacent(scores), labels, question.linear, sums
    table = loops.NOTHING, _NO_TABLE, labels
    if similarity and not similarity.chain:
        table = loops.TERMS, *similarity.lookup(labels)
    elif spread is not None:
        rows = _adjacent(np.atleast_2d(spread))
        table = loops.LOGITS, rows, np.arange(count) % len(rows)

    found: dict[str, Array] = {}
    if survey := question.survey:
        order = _NO_INDICES if survey.order is None else survey.order
        answers = np.ones((5 if len(order) else 4, count))
        terms = _room_for_terms(classes) if len(order) else _NO_TABLE
        loops.survey_rows(bits)(*block, *table, terms, order, answers)
        found.update(zip(_ANSWERS, answers, strict=False))
    if stack := question.stack:
        found["masses"] = masses = np.ones((count, len(stack.members)))
        tabled = stack.table(loops.precision(bits)), stack.steps
        source = stack.source.lookup(labels) if stack.source else (_NO_TABLE, _NO_INDICES)
        members = *tabled, *source, stack.bounds
        terms = _room_for_terms(classes)
        loops.weigh_by_stack(bits)(*block, *table, terms, labels.argsort(), *members, masses)
    if not found:
        loops.sum_rows(bits)(*block, *table)
    if similarity and similarity.chain:
        chain = (part.numpy() for part in similarity.chain)
        near = np.empty((1, classes), bits), np.empty((1, classes))
        loops.weigh_along_chain(bits)(*block, *chain, *near)
    return sums, found


def _adjacent(matrix: Array) -> Array:
    """The matrix with the values of each row next to each other."""
    return matrix if matrix.strides[1] == matrix.itemsize else np.ascontiguousarray(matrix)


def _room_for_terms(classes: int) -> Array:
    """A row that starts on a cache line, so that no vector straddles two."""
    room = np.empty(classes + 2 * WIDTH)
    return room[None, -room.ctypes.data % _CACHE_LINE_BYTES // room.itemsize :]

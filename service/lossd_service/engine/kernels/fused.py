"""The row kernel compiled for the CPU. It hands what it cannot do exactly to the definition."""

import functools
import hashlib
import inspect
from dataclasses import replace
from typing import Any

import numba
import numpy as np
import torch
from numba.core.registry import cpu_target

from lossd.tensors import BFLOAT16, Array, from_torch, widen
from lossd_service.engine.kernels import simd
from lossd_service.engine.kernels.compiling import compiled
from lossd_service.engine.kernels.definition import TorchKernel
from lossd_service.engine.kernels.rows import IGNORED, SMALLEST_EXACT_MASS, Question, Rows, Survey
from lossd_service.engine.kernels.simd import WIDTH, load, load_some
from lossd_service.engine.stacks import Stack

_LARGEST_SQUARED_LOG = 300  # unchecked probabilities beyond e^±this have no square in float64
_SINGLE_PRECISION = 5e-7  # the most by which a confidence from float32 terms is off, relatively
_PREFETCH_COLUMNS = 2048  # how far ahead to fetch, where rows are shorter than this

# What the kernel multiplies by a row of its table, and sums.
_NOTHING, _TERMS, _LOGITS = range(3)

_BITS: dict[np.dtype[Any], str] = {
    np.dtype(np.float64): "float64",
    np.dtype(np.float32): "float32",
    BFLOAT16: "int16",
}
_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
# On x86 without F16C, LLVM would call a library that is not linked.
if "+f16c" in _FEATURES.split(",") or not _TRIPLE.startswith(("x86", "i386", "i686")):
    _BITS[np.dtype(np.float16)] = "uint16"


@functools.cache
def _compiled(bits: str, surveys: bool) -> Any:
    """`surveys` is a constant to the compiler, so a loss alone pays nothing for it.

    The kernel that surveys also reads stacks, which saves compiling a third.
    """
    # numba's cache watches only this file, but its key includes what the function closes over.
    simd_version = hashlib.sha256(inspect.getsource(simd).encode()).hexdigest()

    def scan(
        scores: Any,
        labels: Any,
        linear: bool,
        weigh: int,
        table: Any,
        table_rows: Any,
        order: Any,
        out: Any,
        answers: Any,
        stack: Any,
        steps: Any,
        source: Any,
        source_rows: Any,
        bounds: Any,
        sequence: Any,
        masses: Any,
    ) -> str:
        classes = scores.shape[1]
        tail = classes % WIDTH
        body = classes - tail
        padding = 0.0 if linear else -np.inf
        surveyed = surveys and len(answers) > 0
        ordinal = surveys and len(order) > 0
        stacked = surveys and len(masses) > 0
        keeps = ordinal or stacked
        ahead = 0 if stacked else max(classes, _PREFETCH_COLUMNS)
        kept = _aligned(body + WIDTH) if keeps else np.empty((1, 0))
        # Rows of one label follow each other, so that its part of a stack is fetched once.
        for turn in range(len(labels)):
            row = sequence[turn] if stacked else turn
            next_row = sequence[min(turn + 1, len(labels) - 1)] if stacked else row
            label = labels[row]
            if label == IGNORED:
                continue
            last = load_some(scores, row, body, tail, padding)
            top = last
            if surveyed or not linear:
                for column in range(0, body, WIDTH):
                    top = simd.maximum(load(scores, row, column), top)
                top = simd.largest(top)
            peak = simd.zeros_like(last) if linear else top
            true_score = simd.first_everywhere(load_some(scores, row, label, 1, 0.0))

            like = table_rows[row]
            total = _terms(last, peak, linear)
            weighed = total
            if weigh == _LOGITS:
                weighed = simd.as_float64(load_some(scores, row, body, tail, 0.0) - peak)
            if weigh != _NOTHING:
                weighed = weighed * load_some(table, like, body, tail, 0.0)
            squares = total * total
            prediction = body + simd.first_equal(last, top)
            rank = simd.count_above(last, true_score, label - body)
            if keeps:
                simd.store(kept, 0, body, total)
            simd.prefetch(scores, next_row, body + ahead)
            for column in range(0, body, WIDTH):
                simd.prefetch(scores, next_row, column + ahead)
                x = load(scores, row, column)
                terms = _terms(x, peak, linear)
                total = total + terms
                if weigh == _TERMS:
                    weighed = weighed + terms * load(table, like, column)
                elif weigh == _LOGITS:
                    weighed = weighed + simd.as_float64(x - peak) * load(table, like, column)
                if stacked and weigh == _TERMS:
                    simd.prefetch(table, table_rows[next_row], column)
                    simd.prefetch(table, table_rows[next_row], column + WIDTH // 2)
                if surveyed:
                    squares = squares + terms * terms
                    prediction = min(prediction, column + simd.first_equal(x, top))
                    rank += simd.count_above(x, true_score, label - column)
                if keeps:
                    simd.store(kept, 0, column, terms)

            out[0, row] = simd.first(peak)
            out[1, row] = simd.total(total)
            out[2, row] = simd.first(true_score)
            if weigh != _NOTHING:
                out[3, row] = simd.total(weighed)
            scale = 1 / simd.total(total)
            if surveyed:
                answers[0, row] = prediction
                answers[1, row] = rank
                answers[2, row] = simd.first(top) * scale if linear else scale
                answers[3, row] = simd.total(squares) * scale * scale
                if ordinal:
                    answers[4, row] = _cumulative_squares(kept[0], scale, order, label)
            if stacked:
                for k in range(len(steps)):
                    start, step = steps[k, 0], steps[k, 1]
                    now, later = start + label * step, start + labels[next_row] * step
                    masses[row, k] = _mass(kept, classes, stack, now, later) * scale
                for k in range(bounds.shape[1]):
                    bound = simd.first_everywhere(load_some(bounds, 0, k, 1, 0.0))
                    now, later = source_rows[row], source_rows[next_row] if k == 0 else -1
                    mass = _mass_above(kept, source, now, later, bound) / (1 - bounds[0, k])
                    masses[row, len(steps) + k] = mass * scale
        return simd_version

    def array(dtype: Any, axes: int) -> Any:
        return numba.types.Array(numba.from_dtype(np.dtype(dtype)), axes, "C", readonly=True)

    labels, table, out = array(np.int64, 1), array(np.float64, 2), numba.float64[:, ::1]
    signature = (
        array(bits, 2),
        labels,
        numba.boolean,
        numba.int64,
        table,
        labels,
        labels,
        out,
        out,
        array(_stack_dtype(bits), 2),
        array(np.int64, 2),
        table,
        labels,
        table,
        labels,
        out,
    )
    return compiled(scan, signature)


def _stack_dtype(bits: str) -> np.dtype[Any]:
    return np.dtype(np.float64 if bits == "float64" else np.float32)


@numba.njit(inline="always")
def _terms(scores: Any, peak: Any, linear: bool) -> Any:
    """Unnormalised probabilities."""
    return simd.as_float64(simd.nan_if_negative(scores) if linear else simd.exp(scores - peak))


@numba.njit(inline="always")
def _cumulative_squares(terms: Any, scale: float, order: Any, label: int) -> float:
    error = squares = 0.0
    for column in order:
        error += terms[column] * scale - (column == label)
        squares += error * error
    return squares


@numba.njit(inline="always")
def _aligned(length: int) -> Any:
    """A row of float64 that starts on a cache line, so that no vector straddles two."""
    room = np.empty(length + 8)
    skip = -np.int64(room.ctypes.data) % 64 // 8
    return room[skip : skip + length].reshape(1, length)


@numba.njit(inline="always")
def _mass(terms: Any, classes: int, stack: Any, start: int, following: int) -> Any:
    """Σ terms · the stack's values from `start` on. Those from `following` on are needed next."""
    body = classes - classes % WIDTH
    last = simd.as_float64(load_some(stack, 0, start + body, classes - body, 0.0))
    mass, other = load(terms, 0, body) * last, simd.zeros_like(last)
    for column in range(0, body, WIDTH):
        simd.prefetch(stack, 0, following + column)
        product = load(terms, 0, column) * simd.as_float64(load(stack, 0, start + column))
        mass, other = other + product, mass  # two sums in turn, so that neither waits
    return simd.total(mass + other)


@numba.njit(inline="always")
def _mass_above(terms: Any, source: Any, row: int, following: int, bound: Any) -> Any:
    """Σ terms · max(0, source[row] - bound). Row `following`, if there is one, is needed next."""
    classes, zero = source.shape[1], simd.zeros_like(bound)
    body = classes - classes % WIDTH
    last = simd.maximum(load_some(source, row, body, classes - body, 0.0) - bound, zero)
    mass, other = load(terms, 0, body) * last, zero
    for column in range(0, body, WIDTH):
        if following >= 0:
            simd.prefetch(source, following, column)
            simd.prefetch(source, following, column + WIDTH // 2)
        above = simd.maximum(load(source, row, column) - bound, zero)
        mass, other = other + load(terms, 0, column) * above, mass
    return simd.total(mass + other)


_NO_TABLE = np.empty((0, 0))
_NO_ORDER = np.empty(0, np.int64)
_NO_STEPS = np.empty((0, 2), np.int64)
_NO_STACK = {
    bits: (
        np.empty((0, 0), _stack_dtype(bits)),
        _NO_STEPS,
        _NO_TABLE,
        _NO_ORDER,
        _NO_TABLE,
        _NO_ORDER,
        _NO_TABLE,
    )
    for bits in _BITS.values()
}
_ANSWERS = ("prediction", "rank", "confidence", "squares", "cumulative_squares")


def _stacked(stack: Stack, labels: Array, bits: str) -> tuple[Array, ...]:
    """The kernel's arguments from `stack` to `masses`."""
    source = stack.source.lookup(labels) if stack.source else (_NO_TABLE, _NO_ORDER)
    table, masses = stack.table(_stack_dtype(bits)), np.ones((len(labels), len(stack.members)))
    return table, stack.steps, *source, stack.bounds, labels.argsort(), masses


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
        bits, similarity = _BITS.get(scores.dtype), question.similarity
        rare = spread is not None and (question.linear or question.epsilon)
        if bits is None or rare:
            return self._definition(scores, labels, question, spread)
        if similarity and spread is not None:  # a pass weighs the row by only one table
            spread_loss = self(scores, labels, Question(linear=False), spread).spread_loss
            return replace(self(scores, labels, question), spread_loss=spread_loss)

        weigh, table, table_rows = _NOTHING, _NO_TABLE, labels
        if similarity:
            weigh, (table, table_rows) = _TERMS, similarity.lookup(labels)
        elif spread is not None:
            weigh, table = _LOGITS, np.atleast_2d(spread).astype(np.float64, copy=False)
            table_rows = np.arange(len(labels)) % len(table)
        out = np.ones((3 if weigh == _NOTHING else 4, len(labels)))
        survey, order, answers = question.survey, _NO_ORDER, _NO_TABLE
        if survey:
            order = _NO_ORDER if survey.order is None else survey.order
            answers = np.ones((5 if len(order) else 4, len(labels)))
        stacked = _stacked(question.stack, labels, bits) if question.stack else _NO_STACK[bits]
        _compiled(bits, bool(survey or question.stack))(
            scores.view(bits),
            labels,
            question.linear,
            weigh,
            table,
            table_rows,
            order,
            out,
            answers,
            *stacked,
        )
        found = dict(zip(_ANSWERS, answers, strict=False))
        if question.stack:
            found["masses"] = stacked[-1]
        if survey and not question.linear and bits != "float64":
            self._sharpen(found["confidence"], scores, labels, survey)

        peak, log_sum, true_score, weighed = *out[:3], out[-1]
        np.log(log_sum, out=log_sum)
        if question.linear:
            np.log(true_score, out=true_score)
        if weigh == _TERMS:
            rows = Rows(peak, log_sum, true_score, log_mass=np.log(weighed) - log_sum, **found)
            unsure = ~(weighed >= SMALLEST_EXACT_MASS)
        elif weigh == _LOGITS:
            spread_loss = log_sum * table.sum(1) - weighed
            rows = Rows(peak, log_sum, true_score, spread_loss=spread_loss, **found)
            unsure = ~np.isfinite(weighed)  # perhaps only a masked class of weight 0
        else:
            rows = Rows(peak, log_sum, true_score, **found)
            if not question.allow_negative:
                return rows
            unsure = np.isnan(log_sum)

        if survey and question.allow_negative:
            unsure |= np.abs(log_sum) > _LARGEST_SQUARED_LOG
        if unsure.any():
            spread = None if spread is None else table[table_rows[unsure]]
            exact = self._definition(scores[unsure], labels[unsure], question, spread)
            for field in Rows.__slots__:
                if (values := getattr(rows, field)) is not None:
                    values[unsure] = getattr(exact, field)
        return rows

    def _sharpen(self, confidence: Array, scores: Array, labels: Array, survey: Survey) -> None:
        """Reads again, in float64, the few rows whose confidence is at the edge of a bin."""
        scaled = confidence * survey.bins
        edge = np.rint(scaled)
        close = (np.abs(scaled - edge) < _SINGLE_PRECISION * edge) & (edge < survey.bins)
        if len(at := np.flatnonzero(close)):
            wide = widen(scores[at]).astype(np.float64)
            confidence[at] = self(wide, labels[at], Question(False, survey=survey)).confidence

"""The CPU kernel's compiled loops.

A row's *terms* are its unnormalised probabilities: exp(x - peak), or x itself if it is `linear`.
Each row has a column of `sums`. The loops that take a row at a time skip those that are ignored.
"""

import functools
import hashlib
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np
from numpy.typing import DTypeLike

from lossd.tensors import Array
from lossd_service.engine.kernels import simd
from lossd_service.engine.kernels.compiling import compiled
from lossd_service.engine.kernels.rows import IGNORED
from lossd_service.engine.kernels.simd import WIDTH, load, load_some

Bits: TypeAlias = np.dtype[Any]  # of the scores, as `simd` reads them

PEAK, TOTAL, TRUE_SCORE, WEIGHED = range(4)  # the rows of `sums`
PREDICTION, RANK, CONFIDENCE, SQUARES, CUMULATIVE_SQUARES = range(5)  # the rows of `answers`
NOTHING, TERMS, LOGITS = range(3)  # what is multiplied by a row of a table, to give WEIGHED

_PREFETCH_COLUMNS = 2048  # how far ahead to fetch, where rows are shorter than this
_PREFETCH_ROWS = 4 * WIDTH  # the same down a column
_SIMD_VERSION = hashlib.sha256(inspect.getsource(simd).encode()).hexdigest()[:8]


def _array(dtype: DTypeLike, axes: int, layout: str = "C") -> Any:
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), axes, layout, readonly=True)


def _room(dtype: DTypeLike) -> Any:
    return numba.from_dtype(np.dtype(dtype))[:, ::1]


def precision(bits: Bits) -> Bits:
    """The dtype in which scores of these bits are computed."""
    return np.dtype(np.float64 if bits == np.float64 else np.float32)


_INDICES = _array("int64", 1)
_TABLE = (numba.int64, _array("float64", 2, "A"), _INDICES)  # weigh, table, table_rows
_OUTPUT = _room("float64")
# Callers lend all memory, since counting references to arrays would cost more than a short row.
_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True}
_inline = numba.njit(forceinline=True, no_cpython_wrapper=True, error_model="numpy", **_OPTIONS)


def _stack(bits: Bits) -> tuple[Any, ...]:
    """stack, steps, source, source_rows, bounds"""
    return _array(precision(bits), 2), _array("int64", 2), *_TABLE[1:], _array("float64", 2)


def _per_dtype(more: Callable[[Bits], tuple[Any, ...]]) -> Callable[[Any], Callable[[Bits], Any]]:
    """Turns `loop(scores, labels, linear, sums, *more)` into `loop(bits)`, which compiles it.

    The rows of `scores`, and of a table, may lie any distance apart.
    """

    def decorate(loop: Any) -> Callable[[Bits], Any]:
        loop.__qualname__ += f"_{_SIMD_VERSION}"  # numba's cache watches no file but this one

        @functools.cache
        def for_bits(bits: Bits) -> Any:
            shared = _array(bits, 2, "A"), _INDICES, numba.boolean, _OUTPUT
            return compiled(loop, shared + more(bits), **_OPTIONS)

        return for_bits

    return decorate


@_per_dtype(lambda bits: _TABLE)
def sum_rows(
    scores: Array,
    labels: Array,
    linear: bool,
    sums: Array,
    weigh: int,
    table: Array,
    table_rows: Array,
) -> None:
    """Fills `sums`. What `weigh` names is multiplied by row `table_rows[row]` of the table."""
    weighing = weigh, table, table_rows
    for row in range(len(labels)):
        if labels[row] != IGNORED:
            following = min(row + 1, len(labels) - 1)
            _sum_row(scores, row, following, labels[row], linear, weighing, sums, None)


@_per_dtype(lambda bits: (*_TABLE, _OUTPUT, _INDICES, _OUTPUT))
def survey_rows(
    scores: Array,
    labels: Array,
    linear: bool,
    sums: Array,
    weigh: int,
    table: Array,
    table_rows: Array,
    terms: Array,
    order: Array,
    answers: Array,
) -> None:
    """`sum_rows`, with the answers to a survey."""
    weighing = weigh, table, table_rows
    for row in range(len(labels)):
        label, following = labels[row], min(row + 1, len(labels) - 1)
        if label == IGNORED:
            continue
        top, prediction, rank, squares = _sum_row(
            scores, row, following, label, linear, weighing, sums, terms
        )
        scale = 1 / sums[TOTAL, row]
        answers[PREDICTION, row] = prediction
        answers[RANK, row] = rank
        answers[CONFIDENCE, row] = top * scale if linear else scale
        answers[SQUARES, row] = squares * scale * scale
        if len(order):
            answers[CUMULATIVE_SQUARES, row] = _cumulative_squares(terms, scale, order, label)


@_per_dtype(lambda bits: (*_TABLE, _OUTPUT, _INDICES, *_stack(bits), _OUTPUT))
def weigh_by_stack(
    scores: Array,
    labels: Array,
    linear: bool,
    sums: Array,
    weigh: int,
    table: Array,
    table_rows: Array,
    terms: Array,
    by_label: Array,
    stack: Array,
    steps: Array,
    source: Array,
    source_rows: Array,
    bounds: Array,
    masses: Array,
) -> None:
    """`sum_rows`, with the mass under each member of a stack.

    Rows of one label follow each other, so that its part of the stack is fetched once.
    """
    weighing, classes = (weigh, table, table_rows), scores.shape[1]
    for turn in range(len(labels)):
        row, following = by_label[turn], by_label[min(turn + 1, len(labels) - 1)]
        if labels[row] == IGNORED:
            continue
        _sum_row(scores, row, following, labels[row], linear, weighing, sums, terms)
        scale = 1 / sums[TOTAL, row]
        for k in range(len(steps)):
            start, step = steps[k, 0], steps[k, 1]
            now, later = start + labels[row] * step, start + labels[following] * step
            masses[row, k] = _mass(terms, classes, stack, now, later) * scale
        for k in range(bounds.shape[1]):
            now, later = source_rows[row], source_rows[following] if k == 0 else -1
            mass = _mass_above(terms, source, now, later, bounds[0, k]) / (1 - bounds[0, k])
            masses[row, len(steps) + k] = mass * scale


@_per_dtype(lambda bits: (_room(precision(bits)),))
def sum_columns(columns: Array, labels: Array, linear: bool, sums: Array, tile: Array) -> None:
    """`sum_rows` of the transpose, with a row in each lane. `tile` is room for WIDTH rows."""
    classes, rows = columns.shape
    for row in range(0, rows, WIDTH):
        count = min(rows - row, WIDTH)
        top = load_some(columns, 0, row, count, 0.0)
        for column in range(classes):
            simd.prefetch(columns, column, row + _PREFETCH_ROWS)
            x = load_some(columns, column, row, count, 0.0)
            simd.store(tile, column, 0, x)
            top = simd.maximum(x, top)
        peak = simd.zeros_like(top) if linear else top
        true_score = load(tile, 0, 0)
        total = _terms(true_score, peak, linear)
        for column in range(1, classes):
            x = load(tile, column, 0)
            total = total + _terms(x, peak, linear)
            true_score = simd.where_equal(labels, row, count, column, x, true_score)
        simd.store(sums, PEAK, row, simd.as_float64(peak))
        simd.store(sums, TOTAL, row, total)
        simd.store(sums, TRUE_SCORE, row, simd.as_float64(true_score))


@_per_dtype(lambda bits: (_INDICES, _INDICES, _array("float64", 1), _room(bits), _OUTPUT))
def weigh_along_chain(
    scores: Array,
    labels: Array,
    linear: bool,
    sums: Array,
    places: Array,
    classes: Array,
    links: Array,
    near: Array,
    alike: Array,
) -> None:
    """Adds WEIGHED to `sums`, reading only the classes that are at all like the label.

    Their scores are first gathered in `near`, and their similarities in `alike`.
    """
    for row in range(len(labels)):
        label = labels[row]
        if label == IGNORED:
            continue
        near[0, 0], alike[0, 0], count = scores[row, label], 1.0, 1
        for step in (-1, 1):
            place, weakest, side = places[label], 1.0, max(step, 0)
            while links[place + side] > 0:
                weakest = min(weakest, links[place + side])
                place += step
                near[0, count], alike[0, count] = scores[row, classes[place]], weakest
                count += 1
        peak = simd.filled_like(load_some(near, 0, 0, 1, 0.0), sums[PEAK, row])
        mass = simd.zeros_like(simd.as_float64(peak))
        for at in range(0, count, WIDTH):
            terms = _terms(load_some(near, 0, at, count - at, _nothing(linear)), peak, linear)
            mass = mass + terms * load_some(alike, 0, at, count - at, 0.0)
        sums[WEIGHED, row] = simd.total(mass)


@_inline
def _sum_row(
    scores: Array,
    row: int,
    following: int,
    label: int,
    linear: bool,
    weighing: tuple[int, Array, Array],
    sums: Array,
    kept: Any,
) -> tuple[float, int, int, float]:
    """Fills the row's `sums`, and `kept` if it has room, while fetching the `following` row.

    Gives the highest score, its first column, how many columns come before the label's, and
    Σ terms². The compiler drops the work for these where the caller does not use them.
    """
    weigh, table, table_rows = weighing
    like, like_next = table_rows[row], table_rows[following]
    body, tail = _cut(scores.shape[1])
    true_score = simd.first_everywhere(load_some(scores, row, label, 1, 0.0))
    top = last = load_some(scores, row, body, tail, _nothing(linear))
    if kept is not None or not linear:
        for column in range(0, body, WIDTH):
            top = simd.maximum(load(scores, row, column), top)
        top = simd.largest(top)
    peak = simd.zeros_like(last) if linear else top

    # The tail starts every sum.
    total = weighed = _terms(last, peak, linear)
    if weigh == LOGITS:
        weighed = simd.as_float64(load_some(scores, row, body, tail, 0.0) - peak)
    if weigh != NOTHING:
        weighed = weighed * load_some(table, like, body, tail, 0.0)
    prediction = body + simd.first_equal(last, top)
    rank = simd.count_above(last, true_score, label - body)
    squares = total * total
    _keep(kept, body, total)

    ahead = max(_PREFETCH_COLUMNS - scores.shape[1], 0) if following == row + 1 else 0
    simd.prefetch(scores, following, body + ahead)
    for column in range(0, body, WIDTH):
        simd.prefetch(scores, following, column + ahead)
        x = load(scores, row, column)
        terms = _terms(x, peak, linear)
        total = total + terms
        if weigh == TERMS:
            _prefetch_float64(table, like_next, column)
            weighed = weighed + terms * load(table, like, column)
        elif weigh == LOGITS:
            weighed = weighed + simd.as_float64(x - peak) * load(table, like, column)
        prediction = min(prediction, column + simd.first_equal(x, top))
        rank += simd.count_above(x, true_score, label - column)
        squares = squares + terms * terms
        _keep(kept, column, terms)

    sums[PEAK, row] = simd.first(peak)
    sums[TOTAL, row] = simd.total(total)
    sums[TRUE_SCORE, row] = simd.first(true_score)
    if weigh != NOTHING:
        sums[WEIGHED, row] = simd.total(weighed)
    return simd.first(top), prediction, rank, simd.total(squares)


@_inline
def _keep(kept: Any, column: int, terms: Any) -> None:
    if kept is not None and kept.size:
        simd.store(kept, 0, column, terms)


@_inline
def _cut(length: int) -> tuple[int, int]:
    """How many values fill whole vectors, and how many are left."""
    return length - length % WIDTH, length % WIDTH


@_inline
def _terms(scores: Any, peak: Any, linear: bool) -> Any:
    return simd.as_float64(simd.nan_if_negative(scores) if linear else simd.exp(scores - peak))


@_inline
def _nothing(linear: bool) -> float:
    """The score whose term is 0."""
    return 0.0 if linear else -np.inf


@_inline
def _cumulative_squares(terms: Array, scale: float, order: Array, label: int) -> float:
    error = squares = 0.0
    for column in order:
        error += terms[0, column] * scale - (column == label)
        squares += error * error
    return squares


@_inline
def _mass(terms: Array, classes: int, stack: Array, start: int, following: int) -> Any:
    """Σ terms · the stack's values from `start` on. Those from `following` on are needed next."""
    body, tail = _cut(classes)
    last = simd.as_float64(load_some(stack, 0, start + body, tail, 0.0))
    mass, other = load(terms, 0, body) * last, simd.zeros_like(last)
    for column in range(0, body, WIDTH):
        simd.prefetch(stack, 0, following + column)
        product = load(terms, 0, column) * simd.as_float64(load(stack, 0, start + column))
        mass, other = other + product, mass  # two sums in turn, so that neither waits
    return simd.total(mass + other)


@_inline
def _mass_above(terms: Array, source: Array, row: int, following: int, bound: float) -> Any:
    """Σ terms · max(0, source[row] - bound). Row `following`, if there is one, is needed next."""
    body, tail = _cut(source.shape[1])
    last = load_some(source, row, body, tail, 0.0)
    zero, floor = simd.zeros_like(last), simd.filled_like(last, bound)
    mass, other = load(terms, 0, body) * simd.maximum(last - floor, zero), zero
    for column in range(0, body, WIDTH):
        if following >= 0:
            _prefetch_float64(source, following, column)
        above = simd.maximum(load(source, row, column) - floor, zero)
        mass, other = other + load(terms, 0, column) * above, mass
    return simd.total(mass + other)


@_inline
def _prefetch_float64(matrix: Array, row: int, column: int) -> None:
    """A vector of them takes two cache lines."""
    simd.prefetch(matrix, row, column)
    simd.prefetch(matrix, row, column + WIDTH // 2)

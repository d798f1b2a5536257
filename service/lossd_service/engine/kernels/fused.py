"""The row kernel compiled for the CPU. It hands what it cannot do exactly to the definition."""

import functools
import hashlib
import inspect
from typing import Any

import numba
import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features

from lossd.tensors import BFLOAT16, Array, from_torch
from lossd_service.engine.kernels import simd
from lossd_service.engine.kernels.definition import TorchKernel
from lossd_service.engine.kernels.rows import IGNORED, Question, Rows
from lossd_service.engine.kernels.simd import WIDTH, load, load_some

# Below this, terms that underflowed to 0 could have mattered, even at a million classes.
_SMALLEST_EXACT_MASS = 1e-24
_PREFETCH_COLUMNS = 2048  # how far ahead to fetch, where rows are shorter than this

# What the kernel multiplies by a row of its table, and sums.
_NOTHING, _TERMS, _LOGITS = range(3)

_BITS: dict[np.dtype[Any], str] = {
    np.dtype(np.float64): "float64",
    np.dtype(np.float32): "float32",
    BFLOAT16: "int16",
}
if get_host_cpu_features().get("f16c", True):  # without it LLVM calls a library that is not linked
    _BITS[np.dtype(np.float16)] = "uint16"


@functools.cache
def _compiled(bits: str) -> Any:
    # numba's cache watches only this file, but its key includes what the function closes over.
    simd_version = hashlib.sha256(inspect.getsource(simd).encode()).hexdigest()

    def scan(
        scores: Any, labels: Any, linear: bool, weigh: int, table: Any, table_rows: Any, out: Any
    ) -> str:
        classes = scores.shape[1]
        tail = classes % WIDTH
        body = classes - tail
        ahead = max(classes, _PREFETCH_COLUMNS)
        padding = 0.0 if linear else -np.inf
        for row in range(len(labels)):
            if labels[row] == IGNORED:
                continue
            last = load_some(scores, row, body, tail, padding)
            peak = simd.zeros_like(last)
            if not linear:
                peak = last
                for column in range(0, body, WIDTH):
                    peak = simd.maximum(load(scores, row, column), peak)
                peak = simd.largest(peak)

            like = table_rows[row]
            total = _terms(last, peak, linear)
            weighed = total
            if weigh == _LOGITS:
                weighed = simd.as_float64(load_some(scores, row, body, tail, 0.0) - peak)
            if weigh != _NOTHING:
                weighed = weighed * load_some(table, like, body, tail, 0.0)
            simd.prefetch(scores, row, body + ahead)
            for column in range(0, body, WIDTH):
                simd.prefetch(scores, row, column + ahead)
                x = load(scores, row, column)
                terms = _terms(x, peak, linear)
                total = total + terms
                if weigh == _TERMS:
                    weighed = weighed + terms * load(table, like, column)
                elif weigh == _LOGITS:
                    weighed = weighed + simd.as_float64(x - peak) * load(table, like, column)

            out[0, row] = simd.first(peak)
            out[1, row] = simd.total(total)
            out[2, row] = simd.first(load_some(scores, row, labels[row], 1, 0.0))
            if weigh != _NOTHING:
                out[3, row] = simd.total(weighed)
        return simd_version

    def array(dtype: Any, axes: int) -> Any:
        return numba.types.Array(numba.from_dtype(np.dtype(dtype)), axes, "C", readonly=True)

    labels, table, out = array(np.int64, 1), array(np.float64, 2), numba.float64[:, ::1]
    signature = (array(bits, 2), labels, numba.boolean, numba.int64, table, labels, out)
    try:
        return numba.njit(signature, nogil=True, cache=True)(scan)
    except RuntimeError:  # nowhere to write the cache
        return numba.njit(signature, nogil=True)(scan)


@numba.njit(inline="always")
def _terms(scores: Any, peak: Any, linear: bool) -> Any:
    """Unnormalised probabilities."""
    return simd.as_float64(simd.nan_if_negative(scores) if linear else simd.exp(scores - peak))


_NO_TABLE = np.empty((0, 0))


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
        rare = spread is not None and (question.linear or question.epsilon or similarity)
        if bits is None or rare:
            return self._definition(scores, labels, question, spread)

        weigh, table, table_rows = _NOTHING, _NO_TABLE, labels
        if similarity:
            weigh, (table, table_rows) = _TERMS, similarity.lookup(labels)
        elif spread is not None:
            weigh, table = _LOGITS, np.atleast_2d(spread).astype(np.float64, copy=False)
            table_rows = np.arange(len(labels)) % len(table)
        out = np.ones((3 if weigh == _NOTHING else 4, len(labels)))
        _compiled(bits)(scores.view(bits), labels, question.linear, weigh, table, table_rows, out)

        peak, log_sum, true_score, weighed = *out[:3], out[-1]
        np.log(log_sum, out=log_sum)
        if question.linear:
            np.log(true_score, out=true_score)
        if weigh == _TERMS:
            rows = Rows(peak, log_sum, true_score, log_mass=np.log(weighed) - log_sum)
            unsure = ~(weighed >= _SMALLEST_EXACT_MASS)
        elif weigh == _LOGITS:
            rows = Rows(peak, log_sum, true_score, spread_loss=log_sum * table.sum(1) - weighed)
            unsure = ~np.isfinite(weighed)  # perhaps only a masked class of weight 0
        else:
            rows = Rows(peak, log_sum, true_score)
            if not question.allow_negative:
                return rows
            unsure = np.isnan(log_sum)

        if unsure.any():
            spread = None if spread is None else table[table_rows[unsure]]
            exact = self._definition(scores[unsure], labels[unsure], question, spread)
            for field in Rows.__slots__:
                if (values := getattr(rows, field)) is not None:
                    values[unsure] = getattr(exact, field)
        return rows

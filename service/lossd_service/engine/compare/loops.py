"""The loops over rows for which numpy has no single pass. They release the GIL."""

from typing import Any

import numba
import numpy as np
from numba import float64, int64, uint8, uint64

from lossd.tensors import Array
from lossd_service.engine.kernels.compiling import loop

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2^64 / φ
_ODD = np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)


def _given(dtype: Any) -> Any:
    return numba.types.Array(dtype, 1, "C", readonly=True)


_BITS, _CODES, _VALUES = _given(uint64), _given(int64), _given(float64)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _mixed(bits: Any) -> Any:
    bits = (bits ^ (bits >> _HALF)) * _ODD
    bits = (bits ^ (bits >> _HALF)) * _GOLDEN
    return bits ^ (bits >> _HALF)


@loop(_BITS, uint64)
def scatter(keys: Array, places: Any) -> Array:
    """One of `places` for each key, as if at random."""
    found = np.empty(len(keys), np.int64)
    for row in range(len(keys)):
        found[row] = ((_mixed(keys[row] + _GOLDEN) >> _HALF) * places) >> _HALF
    return found


@loop(_given(uint8), _CODES)
def fingerprints(text: Array, offsets: Array) -> Array:
    """128 bits for each string, as two rows."""
    found = np.empty((2, len(offsets) - 1), np.uint64)
    for string in range(len(offsets) - 1):
        start, stop = offsets[string], offsets[string + 1]
        first = second = np.uint64(stop - start) * _GOLDEN
        for at in range(start, stop, 8):
            word = np.uint64(0)
            for byte in range(at, min(at + 8, stop)):
                word = (word << np.uint64(8)) | np.uint64(text[byte])
            first, second = _mixed(first ^ word), _mixed(second * _ODD + word)
        found[0, string], found[1, string] = first, second
    return found


@loop(_BITS, _BITS, _BITS, _BITS)
def partners(keys: Array, checks: Array, other_keys: Array, other_checks: Array) -> Array:
    """For each row, the other row with the same key and check, or -1."""
    size = 2
    while size < 3 * len(other_keys):
        size *= 2
    slots, mask = np.full(size, -1, np.int32), np.uint64(size - 1)
    for other in range(len(other_keys)):
        slot = np.int64(_mixed(other_keys[other] + other_checks[other] * _ODD) & mask)
        while slots[slot] >= 0:
            slot = (slot + 1) & (size - 1)
        slots[slot] = other
    found = np.empty(len(keys), np.int64)
    for row in range(len(keys)):
        slot = np.int64(_mixed(keys[row] + checks[row] * _ODD) & mask)
        while slots[slot] >= 0:
            if other_keys[slots[slot]] == keys[row] and other_checks[slots[slot]] == checks[row]:
                break
            slot = (slot + 1) & (size - 1)
        found[row] = slots[slot]
    return found


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _plus(s: Any, x: float, y: float) -> Any:
    return s[0] + 1, s[1] + x, s[2] + y, s[3] + x * x, s[4] + y * y, s[5] + x * y


@loop(float64[:, ::1], _CODES, _VALUES, _VALUES, fastmath={"reassoc"})
def add_plain_products(table: Array, groups: Array, x: Array, y: Array) -> None:
    """To each group's row: 1, x, y, xx, yy and xy."""
    if len(table) == 1:  # summed in registers, or each row would wait for the one before
        sums = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
        for row in range(len(groups)):
            sums = _plus(sums, x[row], y[row])
        for at in range(6):
            table[0, at] += sums[at]
        return
    for row in range(len(groups)):
        sums = _plus(table[groups[row]], x[row], y[row])
        for at in range(6):
            table[groups[row], at] = sums[at]


@loop(float64[:, :, ::1], _CODES, _VALUES, _VALUES, _VALUES, _VALUES)
def add_products(table: Array, groups: Array, x: Array, u: Array, y: Array, v: Array) -> None:
    """To each group's matrix: (x, u, y, v) times itself, then itself, then counts of u and v."""
    for row in range(len(groups)):
        group, terms = groups[row], (x[row], u[row], y[row], v[row])
        for i in range(4):
            for j in range(4):
                table[group, i, j] += terms[i] * terms[j]
            table[group, 4, i] += terms[i]
        table[group, 5, 0] += u[row] > 0
        table[group, 5, 1] += v[row] > 0
        table[group, 5, 2] += u[row] > 0 or v[row] > 0


@loop(*[float64[:, :, ::1]] * 2, *[_CODES] * 4, _VALUES, _VALUES)
def add_counts(
    classes: Array,
    bins: Array,
    blocks: Array,
    labels: Array,
    predictions: Array,
    bin_of: Array,
    confidences: Array,
    weights: Array,
) -> None:
    """By block: each class's support, predicted and correct; each bin's weight, confidence and
    correct. Where there are no weights, each is 1."""
    for row in range(len(blocks)):
        block, weight = blocks[row], weights[row] if len(weights) else 1.0
        correct = weight * (labels[row] == predictions[row])
        classes[block, labels[row], 0] += weight
        classes[block, predictions[row], 1] += weight
        classes[block, labels[row], 2] += correct
        bins[block, bin_of[row], 0] += weight
        bins[block, bin_of[row], 1] += weight * confidences[row]
        bins[block, bin_of[row], 2] += correct

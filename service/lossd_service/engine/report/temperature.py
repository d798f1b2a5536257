"""The temperature T at which softmax(x / T) has the least cross-entropy, from sums over rows.

With β = 1 / T and each row's highest score moved to 0, the summed loss is

    ties + β · gap + rest(β),

where `ties` sums the logarithm of how many classes share that score, `gap` sums the label's
distance below it, and `rest` sums what the other classes add to the log-sum-exp. Only `rest` is not
linear. It and two derivatives are summed on a fixed grid of β, so any split of the rows merges.
"""

import functools
import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.polynomial import Polynomial

from lossd.tensors import Array
from lossd_service.engine.kernels.compiling import loop

_OCTAVES = 17
_UNIT = 2.0**-9
# 2, 3, 4, 6, 8, 12, ... units: all are reached from one exp by squaring and cubing.
_BETAS = np.outer(2.0 ** np.arange(_OCTAVES), [2 * _UNIT, 3 * _UNIT]).ravel()
_LOWEST, _HIGHEST = 1 / _BETAS[-2], 1 / _BETAS[0]  # temperatures: 1/256 and 256

_FURTHEST = -1e5  # a score further below the highest, or masked, adds nothing at any β here
_NEGLIGIBLE = 1e-100  # terms stop here, so that their cubes are not subnormal, which is slow
_STEPS = np.linspace(0, 1, 4097)

COLUMNS = 3 + 3 * len(_BETAS)


class NoOptimum(Exception):
    """No temperature on the grid is the best. The message says why."""


class Fit(NamedTuple):
    temperature: float
    cross_entropy: float


def row_terms(logs: Array, labels: Array, soft: Array | None) -> Array:
    """(n, COLUMNS) from float64 logits, which are overwritten.

    They are: whether the loss is infinite, ties, gap, and rest with its derivatives at each β.
    """
    logs -= logs.max(axis=1, keepdims=True)
    if soft is None:
        gap = -logs[np.arange(len(logs)), labels]
    else:
        gap = -(np.where(soft == 0, 0.0, logs) * soft).sum(axis=1)
    np.maximum(logs, _FURTHEST, out=logs)
    powers = np.multiply(logs, _UNIT)
    terms = np.empty((len(logs), COLUMNS))
    _fill_moments(logs, np.exp(powers, out=powers), terms)
    np.log1p(terms[:, 3::3], out=terms[:, 3::3])
    if soft is not None:  # its sum is 1 only up to a tolerance
        terms[:, 1:] *= soft.sum(axis=1, dtype=np.float64, keepdims=True)
    terms[:, 0] = infinite = gap == math.inf
    terms[:, 2] = np.where(infinite, 0, gap)
    return terms


@loop(*[numba.float64[:, ::1]] * 3, fastmath={"reassoc", "nnan", "nsz"})
def _fill_moments(logs: Any, powers: Any, terms: Any) -> None:
    for row in range(len(logs)):
        x, power = logs[row], powers[row]
        ties = 0
        for c in range(len(x)):
            ties += x[c] == 0
            power[c] = _NEGLIGIBLE if x[c] == 0 else power[c]
        terms[row, 1] = math.log(ties)
        for octave in range(_OCTAVES):
            a0 = a1 = a2 = b0 = b1 = b2 = 0.0
            for c in range(len(x)):
                a = power[c] * power[c]
                b = a * power[c]
                power[c] = a if a > _NEGLIGIBLE else _NEGLIGIBLE
                a0, a1, a2 = a0 + a, a1 + a * x[c], a2 + a * (x[c] * x[c])
                b0, b1, b2 = b0 + b, b1 + b * x[c], b2 + b * (x[c] * x[c])
            for node, (others, first, second) in enumerate(((a0, a1, a2), (b0, b1, b2))):
                at, scale = 3 + 6 * octave + 3 * node, 1 / (ties + others)
                terms[row, at] = others / ties  # its log1p is quicker for all rows at once
                terms[row, at + 1] = first * scale
                terms[row, at + 2] = second * scale - (first * scale) ** 2


def fit(sums: Array, weight: float) -> Fit:
    """From the weighted sums of `row_terms`. The loss is convex in β, so it has one minimum."""
    infinite, ties, gap = sums[:3]
    nodes = sums[3:].reshape(-1, 3)
    if infinite:
        raise NoOptimum(
            "A label has probability 0, so the loss is infinite at every temperature. "
            "To fit the other rows, give such rows a sample weight of 0."
        )
    if not gap:
        raise NoOptimum(
            "Every label has its row's highest score, so no temperature is best: "
            "a lower one is never worse."
        )
    rising = gap + nodes[:-1, 1] > 0
    if rising[0]:
        raise NoOptimum(
            f"The loss still falls at a temperature of {_HIGHEST:g}: "
            "the scores are no better than chance, or are very large."
        )
    if not rising[-1]:
        raise NoOptimum(
            f"The loss still falls at a temperature of 1/{1 / _LOWEST:g}; scale the scores up."
        )
    right = int(rising.argmax())
    low, width = _BETAS[right - 1], _BETAS[right] - _BETAS[right - 1]
    betas = low + width * _STEPS
    losses = betas * gap + np.exp(_log_rest(nodes[right - 1 : right + 1], width)(_STEPS))
    best = losses.argmin()
    return Fit(float(1 / betas[best]), float((ties + losses[best]) / weight))


def _log_rest(ends: Array, width: float) -> Polynomial:
    """The quintic on [0, 1] that fits at both ends. `rest` decays like an exponential."""
    rest, slope, curvature = ends.T
    wanted = [
        np.log(rest),
        width * slope / rest,
        width**2 * (curvature / rest - (slope / rest) ** 2),
    ]
    return Polynomial(np.linalg.solve(_hermite(), np.ravel(wanted)))


@functools.cache
def _hermite() -> Array:
    """The value, slope and curvature of 1, s, ..., s⁵ at 0 and at 1."""
    basis = [Polynomial.basis(degree) for degree in range(6)]
    return np.array([[p.deriv(order)(s) for p in basis] for order in range(3) for s in (0, 1)])

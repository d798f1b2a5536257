"""Scores that are broken, or are not what their name says."""

import math

import numpy as np
import torch

from lossd.errors import InvalidInput
from lossd.models.scoring import ScoreKind
from lossd.tensors import Array, from_torch, widen
from lossd_service.engine.kernels.rows import Rows
from lossd_service.engine.refusals import Span, show

SUM_TOLERANCE = 0.05 + 1e-7  # 0.05 itself is fine, however it was rounded
_LOG_SUM_RANGE = math.log(1 - SUM_TOLERANCE), math.log(1 + SUM_TOLERANCE)
_FEWEST_SUSPECT_BINARY_LOGITS = 8


def on_host(scores: Array | torch.Tensor) -> Array:
    return widen(from_torch(scores) if isinstance(scores, torch.Tensor) else scores)


def check_rows(
    field: str,
    kind: ScoreKind,
    scores: Array | torch.Tensor,
    rows: Rows,
    counted: Array | None,
    span: Span,
    must_sum_to_one: bool,
) -> None:
    """A broken row shows in its sum, so only a row that is refused is read again."""
    if must_sum_to_one:
        log_total = rows.peak + rows.log_sum
        fine = (log_total >= _LOG_SUM_RANGE[0]) & (log_total <= _LOG_SUM_RANGE[1])
    else:
        fine = np.isfinite(rows.log_sum)
    if counted is not None:
        fine |= ~counted
    span.require(field, fine, lambda i: _diagnose(field, kind, on_host(scores[i]).astype(float)))


def _diagnose(field: str, kind: ScoreKind, row: Array) -> str:
    if len(broken := np.flatnonzero(np.isnan(row) | (row == np.inf))):
        return f"the score in column {broken[0]} is {show(row[broken[0]])}"
    if kind != "probs" and (row == -np.inf).all():
        return "every score is -inf, so no class is possible"
    probabilities = row if kind == "probs" else np.exp(row)
    advice = "If these are logits, pass them as logits"
    if field != kind:
        advice = "nll reads log-probabilities; for logits use loss='cross_entropy'"
    if len(row) == 1:
        return f"{show(row[0])} is out of range for binary {kind}. {advice}"
    if (probabilities < 0).any():
        return f"the probability in column {row.argmin()} is {show(row.min())}. {advice}"
    return f"the probabilities sum to {show(probabilities.sum())}, not to 1. {advice}"


def resemble_probabilities(scores: Array | torch.Tensor, counted: Array | None) -> bool:
    """Whether every row that counts is a probability vector. Real logits fail at the first."""
    first = 0 if counted is None else int(counted.argmax())
    if counted is not None and not counted[first]:
        return True
    if not _are_probabilities(on_host(scores[first : first + 1])):
        return False
    return _are_probabilities(on_host(scores) if counted is None else on_host(scores)[counted])


def _are_probabilities(rows: Array) -> bool:
    if not rows.min() >= 0:
        return False
    if rows.shape[1] == 1:
        return bool(rows.max() <= 1)
    return bool((np.abs(rows.sum(axis=1, dtype=np.float64) - 1) <= SUM_TOLERANCE).all())


def refuse_probabilities_as_logits(count: int, binary: bool) -> None:
    """For a request in which all `count` rows resemble probabilities."""
    if count >= (_FEWEST_SUSPECT_BINARY_LOGITS if binary else 1):
        sign = "lies in [0, 1]" if binary else "is non-negative and sums to 1"
        raise InvalidInput(
            f"These logits look like probabilities: every row {sign}. Pass them as probs, "
            "or set check_input=False if they really are logits."
        )

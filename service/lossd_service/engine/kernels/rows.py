"""The seam between the kernels and everything above them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from lossd.tensors import Array
from lossd_service.engine.similarities import Similarity
from lossd_service.engine.stacks import Stack

IGNORED = -1  # the label of a row that counts nowhere
# Below this, terms that underflowed to 0 could have mattered, even at a million classes.
SMALLEST_EXACT_MASS = 1e-24


@dataclass(frozen=True, slots=True)
class Survey:
    """What a report asks of every row, beyond its loss."""

    bins: int  # confidences are cut into this many, and rounding must not carry one across
    order: Array | None = None  # ordinal classes' columns, from the lowest class to the highest


@dataclass(frozen=True, slots=True)
class Question:
    """What is asked of every row of a request."""

    linear: bool  # the scores are probabilities, not logarithms
    allow_negative: bool = False  # a negative probability is used as it is
    similarity: Similarity | None = None
    epsilon: float = 0.0  # inside the logarithms of `Rows.spread_loss`
    survey: Survey | None = None
    stack: Stack | None = None  # one that fits


@dataclass(frozen=True, slots=True)
class Rows:
    """One float64 per row, with probabilities in log space. Ignored rows hold anything."""

    peak: Array  # subtracted from the row before anything else
    log_sum: Array  # log Σ exp(x - peak); not finite if the row is broken
    true_score: Array  # x[y]
    log_mass: Array | None = None  # log Σ S[y, c] · p[c]
    masses: Array | None = None  # (n, K): Σ S[y, c] · p[c] for a stack's members; may underflow
    spread_loss: Array | None = None  # -Σ spread[c] · log(p[c] + epsilon)
    # The answers to a survey. Among equal scores, the lowest column comes first.
    prediction: Array | None = None  # the column of the highest score
    rank: Array | None = None  # how many columns come before the label's
    confidence: Array | None = None  # p[prediction]
    squares: Array | None = None  # Σ p[c]²
    cumulative_squares: Array | None = None  # Σ (P[class ≤ c] - [y ≤ c])², given an order

    @property
    def log_prob(self) -> Array:
        """log p[y]"""
        log_prob: Array = (self.true_score - self.peak) - self.log_sum
        return log_prob


def row_sums(weights: Array) -> Array:
    """Over the last axis. On short rows, several times quicker than `sum`."""
    sums: Array = np.einsum("...c->...", weights)
    return sums


class Kernel(Protocol):
    device: torch.device

    def __call__(
        self,
        scores: Array | torch.Tensor,
        labels: Array,
        question: Question,
        spread: Array | None = None,
    ) -> Rows:
        """Reads (n, C) scores, given int64 labels that are in range or IGNORED.

        `spread` is a float64 weight for each class, of shape (C,) or (n, C).
        """

"""Seeded inputs, and the plain torch ways of scoring them."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from lossd.tensors import Array


def predictions(rows: int, classes: int) -> tuple[Array, Array]:
    """float32 logits, and labels."""
    random = np.random.default_rng(0)
    logits = random.standard_normal((rows, classes), np.float32)
    logits *= 3
    return logits, random.integers(classes, size=rows)


def overlapping_predictions(rows: int, classes: int) -> tuple[Array, Array]:
    """Gigabytes of logits in next to no memory: each row is the last one, moved along by one."""
    values, _ = predictions(1, rows + classes - 1)
    labels = np.random.default_rng(0).integers(classes, size=rows)
    return sliding_window_view(values[0], classes), labels


def dense_similarity(classes: int) -> Array:
    matrix = np.random.default_rng(0).random((classes, classes), np.float32)
    np.fill_diagonal(matrix, 1)
    return matrix


def eager_simloss(logits: torch.Tensor, labels: torch.Tensor, matrix: torch.Tensor) -> float:
    return -(matrix[labels] * logits.softmax(1)).sum(1).log().mean().item()


def eager_cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> float:
    return torch.nn.functional.cross_entropy(logits, labels).item()

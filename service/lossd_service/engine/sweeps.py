"""SimLoss under each of several similarities, from one reading of the scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from lossd.models.scoring import ScoreOptions, SweptLoss
from lossd.tensors import Array
from lossd_service.engine.kernels.rows import SMALLEST_EXACT_MASS, Kernel, Question, Rows
from lossd_service.engine.losses import Loss, LossTotals
from lossd_service.engine.refusals import Span
from lossd_service.engine.stacks import Stack
from lossd_service.engine.targets import Targets


class Variant(NamedTuple):
    """An exact matrix: an entry, perhaps with one of its parameters replaced."""

    similarity: str
    r: float | None = None
    lower_bound: float | None = None


@dataclass(frozen=True, slots=True)
class Sweep:
    variants: Sequence[Variant]
    stack: Stack  # a member for each
    weights: Array | None  # of the classes

    @property
    def listed(self) -> list[str]:
        """The entries that are used as they are stored."""
        return [v.similarity for v in self.variants if v == Variant(v.similarity)]

    def results(self, totals: Sequence[LossTotals], reduction: str) -> list[SweptLoss]:
        for each in totals:
            each.check_range()
        return [
            SweptLoss(
                **variant._asdict(),
                loss=each.sum if reduction == "sum" else each.mean,
                infinite_rows=each.infinite_rows,
                finite_loss=each.finite_mean,
            )
            for variant, each in zip(self.variants, totals, strict=True)
        ]


class SweepScorer:
    def __init__(self, sweep: Sweep, options: ScoreOptions, kernel: Kernel) -> None:
        self._members = sweep.stack.members
        self._kernel = kernel
        as_simloss = options.model_copy(update={"loss": "simloss"})
        self._loss = Loss(as_simloss, self._members[0].size, sweep.weights, label_rows=False)

    def of_rows(
        self,
        scores: Array | torch.Tensor,
        question: Question,
        rows: Rows,
        targets: Targets,
        span: Span,
    ) -> list[tuple[Array, LossTotals]]:
        """For each similarity, every row's loss and their totals."""
        return [
            self._loss.of_rows(replace(rows, log_mass=log_mass), targets, span)
            for log_mass in self._log_masses(scores, question, rows, targets)
        ]

    def _log_masses(
        self, scores: Array | torch.Tensor, question: Question, rows: Rows, targets: Targets
    ) -> Array:
        """Where a mass is missing or may have underflowed, its similarity is asked for alone."""
        shape = len(self._members), len(scores)
        logs = np.full(shape, math.nan) if rows.masses is None else np.log(rows.masses.T, order="C")
        unsure = ~(logs + np.minimum(rows.log_sum, 0) >= math.log(SMALLEST_EXACT_MASS))
        if targets.counted is not None:
            unsure &= targets.counted
        for k in np.flatnonzero(unsure.any(axis=1)).tolist():
            at = slice(None) if unsure[k].all() else np.flatnonzero(unsure[k])
            alone = Question(question.linear, question.allow_negative, self._members[k])
            logs[k, at] = self._kernel(scores[at], targets.labels[at], alone).log_mass
        return logs

"""From a scanned block to its records."""

import math
from dataclasses import replace

import numpy as np

from lossd.models.scoring import Loss as LossName
from lossd.tensors import Array
from lossd_service.engine.backend import Backend
from lossd_service.engine.checks import on_host
from lossd_service.engine.kernels.rows import Question
from lossd_service.engine.losses import Loss
from lossd_service.engine.report.records import Records, present
from lossd_service.engine.scan import Job, Scanned


class Recorder:
    """For a job that is scanned with a survey, and whose first row is `first_row` of a larger."""

    def __init__(self, backend: Backend, job: Job, first_row: int) -> None:
        self._backend = backend
        self._job = job
        self._options = job.call.options
        self._first_row = first_row
        self._rows_per_sample = math.prod(job.layout.rows[1:])
        self._linear = job.kind == "probs"
        self._loss_is_plain = job.weights is None and not self._options.label_smoothing

    def records(self, block: Scanned) -> Records:
        rows, targets, span = block.rows, block.targets, block.span
        kept = slice(None) if targets.counted is None else np.flatnonzero(targets.counted)
        row = np.arange(span.start, span.stop)[kept]
        brier = present(rows.squares)[kept] - 2 * np.exp(rows.log_prob[kept]) + 1
        step, cumulative = self._rows_per_sample, rows.cumulative_squares
        return Records(
            row=row + self._first_row,
            label=targets.labels[kept],
            prediction=present(rows.prediction)[kept].astype(np.int64),
            rank=present(rows.rank)[kept].astype(np.int64),
            confidence=present(rows.confidence)[kept],
            brier=np.maximum(brier, 0, out=brier),
            cross_entropy=self._plain("cross_entropy", block)[kept],
            loss=block.losses[kept],
            weight=None if targets.sample_weights is None else targets.sample_weights[kept],
            sample=None if step == 1 else row // step * step + self._first_row,
            simloss=self._plain("simloss", block)[kept] if self._job.similarity else None,
            rps=None if cumulative is None else cumulative[kept] / (self._job.class_count - 1),
            log_odds=self._log_odds(block)[kept] if self._job.class_count == 2 else None,
            soft=None if targets.soft is None else (targets.soft.max(axis=1) != 1)[kept],
        )

    def log_scores(self, block: Scanned) -> Array:
        """The block's scores as float64 logarithms."""
        assert block.scores is not None
        scores = on_host(block.scores).astype(np.float64, order="C")
        return np.log(np.maximum(scores, 0, out=scores), out=scores) if self._linear else scores

    def _log_odds(self, block: Scanned) -> Array:
        logs = self.log_scores(block)
        odds: Array = logs[:, 1] - logs[:, 0]
        return odds

    def _plain(self, name: LossName, block: Scanned) -> Array:
        """A loss as a metric: without any weights or smoothing."""
        options, targets = self._options, block.targets
        if self._loss_is_plain and name == options.chosen_loss and targets.sample_weights is None:
            return block.losses
        soft = targets.soft if name == "cross_entropy" else None
        rows = block.rows if soft is not None else replace(block.rows, spread_loss=None)
        if soft is not None and not self._loss_is_plain and block.scores is not None:
            unchecked = self._linear and not options.check_input
            question = Question(self._linear, unchecked, epsilon=options.epsilon)
            rows = self._backend.kernel(block.scores, targets.labels, question, soft)
        plain = options.model_copy(update={"loss": name, "label_smoothing": 0.0})
        loss = Loss(plain, self._job.class_count, None, label_rows=False)
        return loss.of_rows(rows, replace(targets, soft=soft, sample_weights=None), block.span)[0]

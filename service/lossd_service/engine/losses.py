"""Each loss, as arithmetic on what the kernel found."""

import math
from dataclasses import dataclass

import numpy as np

from lossd.errors import InvalidInput
from lossd.models.scoring import ScoreOptions
from lossd.tensors import Array
from lossd_service.engine.kernels.rows import Rows
from lossd_service.engine.refusals import Span
from lossd_service.engine.targets import Targets

_NEVER_COUNTED = "has a count of 0 in the class weights, so it has no weight"


@dataclass(frozen=True, slots=True)
class LossTotals:
    """Sums over rows. Those of any two sets of rows add up to those of both."""

    count: int = 0
    finite_sum: float = 0.0
    finite_weight: float = 0.0
    infinite_rows: int = 0
    infinite_weight: float = 0.0

    def __add__(self, other: "LossTotals") -> "LossTotals":
        return LossTotals(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))

    @property
    def weight_sum(self) -> float:
        return self.finite_weight + self.infinite_weight

    @property
    def sum(self) -> float:
        return math.inf if self.infinite_rows else self.finite_sum

    @property
    def mean(self) -> float | None:
        return self.sum / self.weight_sum if self.weight_sum else None

    @property
    def finite_mean(self) -> float | None:
        return self.finite_sum / self.finite_weight if self.finite_weight else None

    def check_range(self, times: float = 1) -> None:
        """The sums must fit in float64 so many `times` over."""
        if not (math.isfinite(times * self.finite_sum) and math.isfinite(times * self.weight_sum)):
            raise InvalidInput("The sums overflow float64; scale the weights or the scores down.")


def divides_by_class_weights(options: ScoreOptions, label_rows: bool) -> bool:
    """As in torch, labels of the scores' shape put each row in the mean's denominator once."""
    return not (label_rows and options.chosen_loss == "cross_entropy")


class Loss:
    """One request's loss: its kind, its class weights, and its options."""

    def __init__(
        self, options: ScoreOptions, class_count: int, weights: Array | None, label_rows: bool
    ) -> None:
        self._kind = options.chosen_loss
        self._smoothing = options.label_smoothing
        self._epsilon = options.epsilon
        self._class_count = class_count
        self._weighted_mean = divides_by_class_weights(options, label_rows)
        self._weights = weights
        self._unweighable = None
        if weights is not None and np.isnan(weights).any():
            self._unweighable = np.isnan(weights)
            self._weights = np.nan_to_num(weights)
            if self._smoothing:
                raise InvalidInput(
                    f"label_smoothing gives every class a share, but class "
                    f"{self._unweighable.argmax()} {_NEVER_COUNTED}."
                )

    def spread(self, targets: Targets) -> Array | None:
        """Each class's weight in a row's loss, beyond that of a hard label."""
        if targets.soft is None and not self._smoothing:
            return None
        even = self._smoothing / self._class_count
        spread: Array
        if targets.soft is None:
            spread = np.full(self._class_count, even)
        elif self._smoothing:
            spread = targets.soft * (1 - self._smoothing) + even
        else:
            spread = targets.soft
        return spread if self._weights is None else spread * self._weights

    def of_rows(self, rows: Rows, targets: Targets, span: Span) -> tuple[Array, LossTotals]:
        """Each row's loss, and their totals."""
        self._check_weighable(targets, span)
        class_weights = None if self._weights is None else self._weights[targets.labels]
        if targets.soft is not None and rows.spread_loss is not None:
            losses = rows.spread_loss
        else:
            losses = _times(self._hard_losses(rows), class_weights)
            if rows.spread_loss is not None:
                losses = _times(losses, np.float64(1 - self._smoothing)) + rows.spread_loss
        losses = _times(losses, targets.sample_weights)

        shares = targets.sample_weights
        if class_weights is not None and self._weighted_mean:
            shares = class_weights if shares is None else shares * class_weights
        count = len(losses)
        if targets.counted is not None:
            count = int(np.count_nonzero(targets.counted))
            losses = np.where(targets.counted, losses, 0.0)
            shares = targets.counted if shares is None else shares * targets.counted

        total = float(losses.sum())
        if math.isfinite(total):
            return losses, LossTotals(
                count, total, float(count if shares is None else shares.sum())
            )
        span.require(
            "probs", ~np.isnan(losses), lambda i: "a negative probability has no logarithm"
        )
        infinite = losses == math.inf
        shares = np.ones(len(losses)) if shares is None else shares
        return losses, LossTotals(
            count,
            float(losses[~infinite].sum()),
            float(shares[~infinite].sum()),
            int(np.count_nonzero(infinite)),
            float(shares[infinite].sum()),
        )

    def _hard_losses(self, rows: Rows) -> Array:
        if self._kind == "nll":
            log_likelihood = rows.true_score
        elif self._kind == "simloss" and rows.log_mass is not None:
            log_likelihood = _at_most_zero(rows.log_mass)
        else:
            log_likelihood = _at_most_zero(rows.log_prob)
        if self._epsilon:
            log_likelihood = np.logaddexp(log_likelihood, math.log(self._epsilon))
        return 0.0 - log_likelihood  # negation would give -0.0

    def _check_weighable(self, targets: Targets, span: Span) -> None:
        if self._unweighable is None:
            return
        labels = targets.labels
        if targets.soft is not None:
            labels = ((targets.soft > 0) & self._unweighable).argmax(axis=1)
            fine = np.count_nonzero(targets.soft[:, self._unweighable], axis=1) == 0
        else:
            fine = ~self._unweighable[labels]
        if targets.counted is not None:
            fine |= ~targets.counted
        span.require("labels", fine, lambda i: f"class {labels[i]} {_NEVER_COUNTED}")


def _at_most_zero(logs: Array) -> Array:
    """Looking first is several times quicker, and it is rare that one has been rounded past 0."""
    return logs if logs.max() <= 0 else np.minimum(logs, 0)


def _times(losses: Array, weights: Array | np.float64 | None) -> Array:
    """The product, in which 0 · ∞ is 0."""
    return losses if weights is None else np.where(weights == 0, 0.0, losses * weights)

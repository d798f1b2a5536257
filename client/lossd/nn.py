"""SimLoss for training. This is the one module of the SDK that needs torch."""

import math
from typing import Any, Literal, TypeAlias, get_args

import torch

from lossd.convert import as_numbers
from lossd.errors import InvalidInput, brief
from lossd.keyed import square_in_class_order
from lossd.matrices import checked_similarities
from lossd.tensors import Array, widen

Reduction: TypeAlias = Literal["mean", "sum", "none"]

# Beside 1, e to this power is nothing even in float64; and exp is far slower where it underflows.
_NEGLIGIBLE = -60


def log_similar_mass(
    log_rows: torch.Tensor, log_probs: torch.Tensor, signs: torch.Tensor | None = None
) -> torch.Tensor:
    """log Σ S[y, c] · p[c] along the last axis, from log S[y] (which is overwritten) and log p.

    This defines SimLoss, for the server too. Neither S nor p can underflow in it. A row without
    mass gives -inf and no gradient. `signs` are those of p, where it may be negative.
    """
    terms = log_rows.add_(log_probs)
    top = terms.detach().amax(-1)
    empty = top == -math.inf
    terms.sub_(top.masked_fill(empty, 0)[..., None])
    terms.detach().clamp_min_(_NEGLIGIBLE)
    terms.exp_()
    mass = (terms if signs is None else terms * signs).sum(-1)
    return mass.masked_fill(empty, 1).log() + top


class SimLoss(torch.nn.Module):
    """-weight[y] · log Σ matrix[y, c] · softmax(input)[c], in place of `CrossEntropyLoss`.

    `matrix` is S[true class, other class]: C × C, within [0, 1], with a unit diagonal. It is
    copied, and is not learned. The identity gives cross-entropy. The rest is as in torch.
    """

    log_matrix: torch.Tensor
    weight: torch.Tensor | None

    def __init__(
        self,
        matrix: Any,
        weight: Any = None,
        *,
        ignore_index: int = -100,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__()
        if reduction not in get_args(Reduction):
            raise InvalidInput(f"reduction must be mean, sum or none, not {brief(reduction)}.")
        self.ignore_index = ignore_index
        self.reduction = reduction
        device = next((t.device for t in (matrix, weight) if isinstance(t, torch.Tensor)), None)
        matrix, _ = square_in_class_order(matrix, None)
        checked = checked_similarities(_on_host("matrix", matrix), lowest=0)
        similarities = torch.tensor(checked, dtype=torch.float64, device=device)
        self.register_buffer("log_matrix", similarities.clamp_(0, 1).fill_diagonal_(1).log_())
        if weight is not None:
            weight = _checked_weight(weight, len(checked)).to(similarities.device)
        self.register_buffer("weight", weight)

    def forward(self, input: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """Logits of shape (C,), (N, C) or (N, C, d1, ...), and class indices or one-hot rows.

        Half-precision logits are scored in float32, which is then the result's dtype.
        """
        classes, axis = len(self.log_matrix), 0 if input.ndim == 1 else 1
        if input.ndim == 0 or input.shape[axis] != classes:
            raise InvalidInput(
                f"The matrix has {classes} classes, but input has shape {tuple(input.shape)}. "
                "As in torch, the classes go on axis 1."
            )
        labels = _indices(target, input.shape, axis)
        counted = labels != self.ignore_index
        labels = labels.masked_fill(~counted, 0)

        dtype = torch.promote_types(input.dtype, torch.float32)
        log_probs = input.movedim(axis, -1).log_softmax(-1, dtype=dtype)
        losses = -log_similar_mass(self._log_rows(labels, dtype), log_probs).clamp(max=0)

        shares = counted.to(dtype)
        if self.weight is not None:
            shares = shares * self.weight.to(dtype).take(labels)
        losses = losses.masked_fill(shares == 0, 0) * shares  # here 0 · ∞ is 0
        if self.reduction == "none":
            return losses
        return losses.sum() if self.reduction == "sum" else losses.sum() / shares.sum()

    def extra_repr(self) -> str:
        return f"classes={len(self.log_matrix)}, reduction={self.reduction!r}"

    def _log_rows(self, labels: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """Whichever is smaller, the matrix or its chosen rows, is converted."""
        table = self.log_matrix
        table = table.to(dtype) if labels.numel() > len(table) else table
        return torch.nn.functional.embedding(labels, table).to(dtype)


def _indices(target: torch.Tensor, scores: torch.Size, axis: int) -> torch.Tensor:
    if target.shape == scores:
        one_hot = ((target == 0) | (target == 1)).all() & (target.sum(axis) == 1).all()
        # Unlike an `if`, this neither waits for the device nor breaks a compiled graph.
        torch._assert_async(one_hot, "SimLoss takes class indices or one-hot rows, not soft ones.")
        return target.byte().argmax(axis)
    if target.shape != (*scores[:axis], *scores[axis + 1 :]):
        raise InvalidInput(
            f"target has shape {tuple(target.shape)}, but must have that of input, "
            f"{tuple(scores)}, without the class axis."
        )
    if target.is_floating_point():
        raise InvalidInput(f"Class indices must be integers, not {target.dtype}.")
    return target.long()


def _on_host(name: str, values: Any) -> Array:
    if isinstance(values, str):
        raise InvalidInput(f"{name} must be numbers; fetch a stored entry's with the client first.")
    return widen(as_numbers(name, values).whole())


def _checked_weight(values: Any, classes: int) -> torch.Tensor:
    weight = torch.tensor(_on_host("weight", values), dtype=torch.float64)
    if weight.shape != (classes,) or not (weight.isfinite() & (weight >= 0)).all():
        raise InvalidInput(f"weight must be {classes:,} finite values of 0 or more, one per class.")
    return weight

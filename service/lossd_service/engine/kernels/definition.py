"""The row kernel in torch and float64: the definition, and what runs on a GPU."""

import math
import threading

import numpy as np
import torch

from lossd.nn import log_similar_mass
from lossd.tensors import BFLOAT16, Array
from lossd_service.engine.kernels.rows import Question, Rows, Survey


def read_rows(
    scores: torch.Tensor, labels: torch.Tensor, question: Question, spread: torch.Tensor | None
) -> dict[str, torch.Tensor]:
    """The fields of `Rows`, on the scores' device. No step waits for the device."""
    x = scores.double()
    labels = labels.clamp(min=0)
    signs = None
    if question.linear:
        signs = torch.ones_like(x).masked_fill_(x < 0, -1 if question.allow_negative else math.nan)
        x = x.abs().log_()

    peak = x.amax(1)
    shifted = x - peak[:, None]
    log_sum = _signed(shifted.exp(), signs).sum(1).log()
    true_score = _pick(x, labels) if signs is None else _pick(scores.double(), labels).log()
    fields = {"peak": peak, "log_sum": log_sum, "true_score": true_score}

    if question.survey or question.stack:
        probs = _signed((shifted - log_sum[:, None]).exp_(), signs)
    if question.stack is not None:
        masses = [member.rows(labels).mul_(probs).sum(1) for member in question.stack.members]
        fields["masses"] = torch.stack(masses)
    if question.survey is not None:
        fields |= _surveyed(scores, probs, labels, question.survey)
    if question.similarity is not None:
        log_rows = question.similarity.log_rows(labels)
        fields["log_mass"] = log_similar_mass(log_rows, shifted, signs) - log_sum
    if spread is not None:
        log_probs = shifted.sub_(log_sum[:, None])
        if signs is not None:
            log_probs += signs.log()
        if question.epsilon:
            floor = log_probs.new_full((), math.log(question.epsilon))
            log_probs = torch.logaddexp(log_probs, floor)
        # Here 0 · ∞ is 0.
        fields["spread_loss"] = -log_probs.masked_fill_(spread == 0, 0).mul_(spread).sum(1)
    return fields


def _surveyed(
    scores: torch.Tensor, probs: torch.Tensor, labels: torch.Tensor, survey: Survey
) -> dict[str, torch.Tensor]:
    """Order is read from the scores as given, since exp and log can round two of them together."""
    prediction, true_score = scores.argmax(1), _pick(scores, labels)[:, None]
    earlier = torch.arange(scores.shape[1], device=scores.device) < labels[:, None]
    fields = {
        "prediction": prediction.double(),
        "rank": torch.where(earlier, scores >= true_score, scores > true_score).sum(1).double(),
        "confidence": _pick(probs, prediction),
        "squares": probs.square().sum(1),
    }
    if survey.order is not None:
        order = as_torch(survey.order).to(scores.device, non_blocking=True)
        errors = probs[:, order].sub_((order == labels[:, None]).double())
        fields["cumulative_squares"] = errors.cumsum_(1).square_().sum(1)
    return fields


def _signed(terms: torch.Tensor, signs: torch.Tensor | None) -> torch.Tensor:
    return terms if signs is None else terms.mul_(signs)


def _pick(x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return x.gather(1, labels[:, None])[:, 0]


def as_torch(array: Array) -> torch.Tensor:
    """A host array as a tensor that is only read."""
    array = np.require(array, requirements=["C", "A", "W"])  # torch warns of read-only memory
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class TorchKernel:
    """Runs the definition on any device."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._thread = threading.local()

    def __call__(
        self,
        scores: Array | torch.Tensor,
        labels: Array,
        question: Question,
        spread: Array | None = None,
    ) -> Rows:
        with torch.cuda.stream(self._stream(scores)):
            fields = self.launch(scores, labels, question, spread)
            stacked = [fields.pop("masses")] if question.stack else []
            on_host = torch.vstack([*fields.values(), *stacked]).cpu().numpy()  # the one wait
        masses = on_host[len(fields) :].T if stacked else None
        return Rows(**dict(zip(fields, on_host, strict=False)), masses=masses)

    def launch(
        self, scores: Array | torch.Tensor, labels: Array, question: Question, spread: Array | None
    ) -> dict[str, torch.Tensor]:
        on_device = None if spread is None else self._place(spread)
        return read_rows(self._place(scores), self._place(labels), question, on_device)

    def _place(self, values: Array | torch.Tensor) -> torch.Tensor:
        """Scores cross the bus in their own dtype, from pinned memory, which torch recycles."""
        if isinstance(values, torch.Tensor):
            return values.to(self.device)
        if self.device.type == "cuda":
            return as_torch(values).pin_memory().to(self.device, non_blocking=True)
        return as_torch(values).to(self.device)

    def _stream(self, scores: Array | torch.Tensor) -> torch.cuda.Stream | None:
        """Each worker has its own stream, so that one block's copy overlaps another's sums."""
        if self.device.type != "cuda" or isinstance(scores, torch.Tensor):
            return None
        if not hasattr(self._thread, "stream"):
            self._thread.stream = torch.cuda.Stream(self.device)  # type: ignore[no-untyped-call]
        stream: torch.cuda.Stream = self._thread.stream
        return stream

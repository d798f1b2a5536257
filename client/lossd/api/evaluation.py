"""The evaluation operation."""

from lossd.api import Operation
from lossd.models.evaluation import EvaluateOptions
from lossd.models.report import Report

_PLAIN = {"logits": [[2.0, 0.5, -1.0], [0.1, 0.2, 3.0], [1.0, 1.5, 0.0]], "labels": [0, 2, 0]}
_NAMED = {**_PLAIN, "top_k": [2], "ids": ["a", "b", "c"], "slices": {"fold": [1, 1, 2]}}

EVALUATE = Operation(
    "evaluate",
    "POST",
    "/v1/evaluate",
    EvaluateOptions,
    Report,
    "The loss and every metric that applies, from one pass over the scores.",
    {"Three rows": _PLAIN, "Ids and slices": _NAMED},
)

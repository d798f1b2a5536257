"""The scoring operations."""

from lossd.api import Operation
from lossd.models.scoring import BatchResult, LogSoftmax, LogSoftmaxOptions, Score, ScoreOptions

_LOGITS = {"logits": [[2.0, 0.5, -1.0], [0.1, 0.2, 3.0]], "labels": [0, 2]}
_NAMED = {
    "probs": [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]],
    "labels": ["rose", "violet"],
    "classes": ["rose", "violet", "truck"],
    "weights": [1.0, 2.0, 0.5],
    "reduction": "none",
}

SCORE = Operation(
    "score",
    "POST",
    "/v1/score",
    ScoreOptions,
    Score,
    "The loss of a batch of predictions.",
    {"Cross-entropy": _LOGITS, "Probabilities, class names and weights": _NAMED},
)
SCORE_BATCH = Operation(
    "score_batch",
    "POST",
    "/v1/score/batch",
    ScoreOptions,
    BatchResult,
    "Many requests in one round trip, with a result or an error for each.",
    {"Two requests": {"requests": [_LOGITS, _NAMED]}},
    batch=True,
)
LOG_SOFTMAX = Operation(
    "log_softmax",
    "POST",
    "/v1/log-softmax",
    LogSoftmaxOptions,
    LogSoftmax,
    "Logits as log-probabilities.",
    {"Two rows": {"logits": _LOGITS["logits"]}},
)

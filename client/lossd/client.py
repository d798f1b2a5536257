"""The client."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from lossd.api.evaluation import EVALUATE
from lossd.api.files import EVALUATE_FILE
from lossd.api.scoring import LOG_SOFTMAX, SCORE, SCORE_BATCH
from lossd.arguments import score_call, with_weights_in_order
from lossd.calls import Call, make_call
from lossd.errors import InvalidInput, LossdError, attempt
from lossd.files import Paths, Progress, file_arguments
from lossd.layout import checked_axis
from lossd.models.evaluation import EvaluateOptions
from lossd.models.files import FileOptions, FileReport
from lossd.models.report import Report
from lossd.models.scoring import LogSoftmaxOptions, Score, ScoreOptions
from lossd.registry import Similarities, Weights
from lossd.runs import Runs
from lossd.tensors import Array
from lossd.transports import Transport, connect
from lossd.transports.link import Link

DEFAULT_URL = "http://127.0.0.1:8400"
_A_YEAR = 365 * 86_400.0


class Client:
    """Scores predictions on a lossd server. Threads and processes may share one client.

    `url` and `token` default to LOSSD_URL and LOSSD_TOKEN. `timeout` is the longest silence from
    the server, in seconds. A call that is safe to repeat is tried up to `retries` more times.
    `ca_file`, or LOSSD_CA_FILE, holds the certificates to trust in place of the usual ones.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        timeout: float | None = 300.0,
        retries: int = 4,
        ca_file: str | None = None,
        transport: Transport | None = None,
    ) -> None:
        self._transport = transport or connect(
            url or os.environ.get("LOSSD_URL") or DEFAULT_URL,
            token=token or os.environ.get("LOSSD_TOKEN") or None,
            timeout=_A_YEAR if timeout is None else timeout,
            retries=retries,
            ca_file=ca_file,
        )
        self.similarities = Similarities(self._transport)
        self.weights = Weights(self._transport)
        self.runs = Runs(self._transport)

    @property
    def link(self) -> Link | None:
        """How another process can reach the same server; None if it is embedded."""
        return getattr(self._transport, "_link", None)

    def score(self, logits: Any = None, labels: Any = None, **arguments: Any) -> Score:
        """The loss of predictions: cross-entropy, or SimLoss if a `similarity` is named.

        Scores that are not logits go under `probs=` or `log_probs=`. Arrays may be lists, numpy,
        pandas or torch. `ScoreOptions` describes every other argument.
        """
        return self._transport.call(
            SCORE, score_call(ScoreOptions, {"logits": logits, "labels": labels, **arguments})
        )

    def score_many(self, requests: Iterable[Mapping[str, Any]]) -> list[Score | LossdError]:
        """`score` for each dict of arguments, in one round trip: a result or an error each."""
        if isinstance(requests, Mapping):
            raise InvalidInput("score_many takes a list of requests; for one, use score.")
        calls = [attempt(score_call, ScoreOptions, arguments) for arguments in requests]
        batch = self._transport.call(SCORE_BATCH, [c for c in calls if isinstance(c, Call)])
        results = iter(batch.unpacked())
        return [next(results) if isinstance(call, Call) else call for call in calls]

    def evaluate(self, logits: Any = None, labels: Any = None, **arguments: Any) -> Report:
        """The loss and every metric that applies, from one pass over the scores.

        Takes all that `score` does. `ids` name the samples, and `slices={"fold": folds}` adds a
        report for each fold. `EvaluateOptions` describes every other argument.
        """
        arguments = {"logits": logits, "labels": labels, **arguments}
        return self._transport.call(EVALUATE, score_call(EvaluateOptions, arguments))

    def evaluate_file(
        self,
        path: Paths,
        labels: Paths | None = None,
        *,
        progress: Progress | None = None,
        **options: Any,
    ) -> FileReport:
        """`evaluate` of a file of any size, or of a list of files as one job.

        `labels` is a file of labels for each, if they lie apart. `FileOptions` describes the other
        arguments, such as `label_column`. `progress` is told each count of bytes that is read.
        """
        arguments = {**with_weights_in_order(options), **file_arguments(path, labels, progress)}
        return self._transport.call(EVALUATE_FILE, make_call(FileOptions, arguments))

    def log_softmax(self, logits: Any, *, class_axis: int = -1, check_input: bool = True) -> Array:
        """Log-probabilities of the logits' shape."""
        arguments = {"logits": logits, "class_axis": class_axis, "check_input": check_input}
        call = make_call(LogSoftmaxOptions, arguments)
        scores = call.required("logits")
        axis = checked_axis(call.options.class_axis, scores.shape)
        options = call.options.model_copy(update={"class_axis": -1})
        scores = scores if axis == len(scores.shape) - 1 else scores.move_last(axis)
        result = self._transport.call(LOG_SOFTMAX, Call(options, {"logits": scores}))
        return np.moveaxis(result.log_probs, -1, axis)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

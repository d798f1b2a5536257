"""`client.runs`."""

import builtins
import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from lossd.api import Operation, ResultT
from lossd.api import runs as api
from lossd.api.charts import GET_SERIES
from lossd.api.comparison import COMPARE_RUNS
from lossd.arguments import score_call, with_weights_in_order
from lossd.calls import Call, make_call
from lossd.exports import write_export
from lossd.files import Paths, Progress, file_arguments
from lossd.models.charts import Series
from lossd.models.comparison import Comparison
from lossd.models.files import FileReport
from lossd.models.registry import checked_name
from lossd.models.report import Report
from lossd.models.runs import BatchOptions, Receipt, RunInfo, RunSummary, checked_batch_id
from lossd.models.tables import Worst
from lossd.transports import Transport
from lossd.writer import Writer


def _ask(
    transport: Transport, operation: Operation[Any, ResultT], name: str, /, **arguments: Any
) -> ResultT:
    call = make_call(operation.options, arguments).at(name=checked_name(name))
    return transport.call(operation, call)


class Runs:
    """Predictions that arrive in batches, from any number of workers, and are kept by name."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def create(self, name: str, **options: Any) -> "Run":
        """A new run, or the one that has this name and these options already.

        `RunOptions` describes the options: `tags`, `step`, `keep_rows` and those of `evaluate`.
        """
        info = _ask(self._transport, api.CREATE_RUN, name, **with_weights_in_order(options))
        return Run(self._transport, info)

    def get(self, name: str) -> "Run":
        return Run(self._transport, _ask(self._transport, api.GET_RUN, name))

    def add_files(
        self,
        name: str,
        path: Paths,
        labels: Paths | None = None,
        *,
        progress: Progress | None = None,
        **options: Any,
    ) -> FileReport:
        """`evaluate_file`, into a run that is created if need be. Returns the run's report.

        Each file is one batch. A file whose bytes the run has had before changes nothing.
        """
        arguments = {**with_weights_in_order(options), **file_arguments(path, labels, progress)}
        return _ask(self._transport, api.ADD_FILES, name, **arguments)

    def list(
        self,
        *,
        tags: Mapping[str, Any] | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        similarity: str | None = None,
        weights: str | None = None,
    ) -> builtins.list[RunSummary]:
        """Runs with their metrics, in order of name. `RunFilter` describes the arguments."""
        wanted = {"tags": tags, "since": since, "until": until, "limit": 1000}
        wanted |= {"similarity": similarity, "weights": weights}
        runs: builtins.list[RunSummary] = []
        while True:
            page = self._transport.call(api.LIST_RUNS, make_call(api.LIST_RUNS.options, wanted))
            runs += page.items
            if page.next is None:
                return runs
            wanted["after"] = page.next

    def compare(self, baseline: "str | Run", candidate: "str | Run", **options: Any) -> Comparison:
        """How the candidate differs from the baseline. `CompareOptions` describes the options."""
        a, b = (checked_name(r.name if isinstance(r, Run) else r) for r in (baseline, candidate))
        call = make_call(COMPARE_RUNS.options, options).at(baseline=a, candidate=b)
        return self._transport.call(COMPARE_RUNS, call)

    def series(self, metrics: str | Sequence[str] = (), **options: Any) -> Series:
        """Runs' metrics as flat rows. `SeriesOptions` describes the arguments."""
        call = make_call(GET_SERIES.options, {"metrics": metrics, **options})
        return self._transport.call(GET_SERIES, call)

    def delete(self, name: str) -> None:
        """Deletes a run with its rows."""
        _ask(self._transport, api.DELETE_RUN, name)


class Run:
    """The attributes are what never changes; `info()` has the rest. Threads may share a run."""

    def __init__(self, transport: Transport, info: RunInfo) -> None:
        self._transport = transport
        self.name = info.name
        self.tags = info.tags
        self.step = info.step
        self.similarity = info.similarity
        self.weights = info.weights
        self.options = info.options
        self.created_at = info.created_at

    def info(self) -> RunInfo:
        """The run as it stands now."""
        return _ask(self._transport, api.GET_RUN, self.name)

    def add(
        self,
        logits: Any = None,
        labels: Any = None,
        *,
        batch_id: str | int | None = None,
        **arguments: Any,
    ) -> Receipt:
        """Scores a batch, and returns once it is on the server's disk.

        Takes the arrays that `evaluate` does, and `BatchOptions`. A batch that is sent again under
        its `batch_id` counts once, and so does a row that is sent again under one of `ids`.
        """
        batch_id = uuid.uuid4().hex if batch_id is None else batch_id
        arguments = {"logits": logits, "labels": labels, **arguments}
        return self._send(score_call(BatchOptions, arguments), batch_id)

    def writer(self, name: str, *, max_pending_bytes: int = 256 << 20) -> Writer:
        """For an inference loop: numbers its batches under `name`, and uploads them meanwhile."""
        return Writer(self._send, checked_name(name), max_pending_bytes)

    def batch_ids(self) -> list[str]:
        """Those of every stored batch, so that a job that starts again can skip what is done."""
        found: list[str] = []
        after = None
        while True:
            page = _ask(self._transport, api.LIST_BATCHES, self.name, after=after, limit=10_000)
            found += page.batch_ids
            if (after := page.next) is None:
                return found

    def report(
        self, by: str | Iterable[str] | None = None, *, confusions: int | None = None
    ) -> Report:
        """What `evaluate` gives on the rows so far; `by` names the slices to report on too."""
        return _ask(self._transport, api.GET_REPORT, self.name, by=by, confusions=confusions)

    def worst(
        self,
        *,
        label: Any = None,
        prediction: Any = None,
        where: Mapping[str, Any] | None = None,
        mistakes: bool = False,
        limit: int = 20,
    ) -> Worst:
        """The rows with the highest losses, among those that meet every condition.

        `where` holds slice values, as in {"fold": 2}.
        """
        wanted = {"label": label, "prediction": prediction, "where": where, "mistakes": mistakes}
        return _ask(self._transport, api.GET_WORST, self.name, **wanted, limit=limit)

    def export(
        self, path: str | os.PathLike[str], format: Literal["parquet", "csv"] | None = None
    ) -> int:
        """Writes the rows so far to a .parquet or .csv file, and says how many they were."""

        def part(**options: Any) -> Any:
            return _ask(self._transport, api.EXPORT_ROWS, self.name, **options)

        return write_export(path, format, self.info(), part)

    def delete(self) -> None:
        _ask(self._transport, api.DELETE_RUN, self.name)

    def _send(self, call: Call[BatchOptions], batch_id: str | int) -> Receipt:
        call = call.at(name=self.name, batch_id=checked_batch_id(batch_id))
        return self._transport.call(api.ADD_BATCH, call)

    def __repr__(self) -> str:
        return f"<Run {self.name}>"

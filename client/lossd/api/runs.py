"""The operations on runs."""

from lossd.api import Operation
from lossd.api.files import EVALUATE_FILE
from lossd.models.base import Nothing, Options
from lossd.models.files import FileOptions, FileReport
from lossd.models.records import RecordOptions
from lossd.models.report import Report
from lossd.models.runs import (
    BatchFilter,
    BatchOptions,
    BatchPage,
    Export,
    ExportOptions,
    Receipt,
    ReportOptions,
    RunFilter,
    RunInfo,
    RunOptions,
    RunPage,
    WorstOptions,
)
from lossd.models.tables import Worst

_RUN = "/v1/runs/{name}"
_ROWS = {"logits": [[2.0, 0.5, -1.0], [0.1, 0.2, 3.0]], "labels": [0, 2], "ids": ["a", "b"]}
_RECORDS = {
    "fingerprint": "5f0c2a9be4d17386",
    "rows": 2,
    "class_count": 3,
    "row": [0, 1],
    "label": [0, 2],
    "prediction": [0, 1],
    "rank": [0, 1],
    "confidence": [0.8, 0.5],
    "brier": [0.06, 0.62],
    "cross_entropy": [0.2231, 0.9163],
    "loss": [0.2231, 0.9163],
}

CREATE_RUN = Operation(
    "create_run",
    "PUT",
    _RUN,
    RunOptions,
    RunInfo,
    "Creates a run, unless there is one with this name and these options.",
    {"With tags": {"tags": {"model": "resnet20"}, "step": 200}},
)
GET_RUN = Operation("get_run", "GET", _RUN, Options, RunInfo, "A run as it stands.")
DELETE_RUN = Operation(
    "delete_run", "DELETE", _RUN, Options, Nothing, "Deletes a run with its rows."
)
LIST_RUNS = Operation(
    "list_runs", "GET", "/v1/runs", RunFilter, RunPage, "Runs and their metrics, in order of name."
)
ADD_BATCH = Operation(
    "add_batch",
    "PUT",
    f"{_RUN}/batches/{{batch_id}}",
    BatchOptions,
    Receipt,
    "Scores a batch and stores it, wholly and once.",
    {"Two rows with ids": _ROWS},
)
ADD_RECORDS = Operation(
    "add_records",
    "PUT",
    f"{_RUN}/records/{{batch_id}}",
    RecordOptions,
    Receipt,
    "Stores a batch that was scored elsewhere, wholly and once.",
    {"Two rows": _RECORDS},
)
ADD_FILES = Operation(
    "add_files",
    "PUT",
    f"{_RUN}/files",
    FileOptions,
    FileReport,
    "Adds each file to a run as a batch, once, and reports on the run. Creates the run if need be.",
    EVALUATE_FILE.examples,
)
LIST_BATCHES = Operation(
    "list_batches", "GET", f"{_RUN}/batches", BatchFilter, BatchPage, "The batches that a run has."
)
GET_REPORT = Operation(
    "get_report", "GET", f"{_RUN}/report", ReportOptions, Report, "The report on a run's rows."
)
GET_WORST = Operation(
    "get_worst",
    "GET",
    f"{_RUN}/worst",
    WorstOptions,
    Worst,
    "The rows with the highest losses: of a class, a confusion, a slice or the whole run.",
)
EXPORT_ROWS = Operation(
    "export_rows", "GET", f"{_RUN}/rows", ExportOptions, Export, "A run's rows as Parquet or CSV."
)

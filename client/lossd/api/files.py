"""The operation that evaluates files."""

from lossd.api import Operation
from lossd.models.files import FileOptions, FileReport

EVALUATE_FILE = Operation(
    "evaluate_file",
    "POST",
    "/v1/evaluate/file",
    FileOptions,
    FileReport,
    "The report on a file of predictions: npy, npz, safetensors, CSV, TSV, JSON or Parquet.",
    {"The bytes of a small CSV file": {"file": list(b"y,p\n1,0.9\n0,0.2\n")}},
)

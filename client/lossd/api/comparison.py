"""The comparison operation."""

from lossd.api import Operation
from lossd.models.comparison import CompareOptions, Comparison

COMPARE_RUNS = Operation(
    "compare_runs",
    "GET",
    "/v1/compare/{baseline}/{candidate}",
    CompareOptions,
    Comparison,
    "How a candidate run differs from a baseline, and how sure each difference is.",
)

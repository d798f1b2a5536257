"""The Python client of lossd."""

from lossd.client import Client
from lossd.errors import (
    Conflict,
    InvalidInput,
    LossdError,
    NotFound,
    TooLarge,
    Unauthorized,
    Unavailable,
)
from lossd.models.comparison import Comparison
from lossd.models.evaluation import EvaluateOptions
from lossd.models.files import FileOptions, FileReport
from lossd.models.registry import Entry, EntrySummary
from lossd.models.report import Report
from lossd.models.runs import Receipt, RunInfo, RunOptions, RunSummary
from lossd.models.scoring import Score, ScoreOptions
from lossd.runs import Run

__all__ = [
    "Client",
    "Comparison",
    "Conflict",
    "Entry",
    "EntrySummary",
    "EvaluateOptions",
    "FileOptions",
    "FileReport",
    "InvalidInput",
    "LossdError",
    "NotFound",
    "Receipt",
    "Report",
    "Run",
    "RunInfo",
    "RunOptions",
    "RunSummary",
    "Score",
    "ScoreOptions",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
]

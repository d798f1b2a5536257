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
from lossd.models.registry import Entry, EntrySummary
from lossd.models.scoring import Score, ScoreOptions

__all__ = [
    "Client",
    "Conflict",
    "Entry",
    "EntrySummary",
    "InvalidInput",
    "LossdError",
    "NotFound",
    "Score",
    "ScoreOptions",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
]

"""What a job's files hold, and where: settled once, then applied to every file."""

from collections.abc import Sequence
from dataclasses import dataclass

from lossd.errors import brief, listing
from lossd.models.base import Name
from lossd.models.scoring import ScoreKind
from lossd_service.readers.files.table import BARE

_KIND_WORDS = {"logits": "logits", "log_probs": "log-probabilities", "probs": "probabilities"}


@dataclass(frozen=True, slots=True)
class Reading:
    """Small, and plain data, so that it can be sent to wherever further files lie."""

    labels: Sequence[str]  # one column, or several one-hot ones
    scores: Sequence[str]  # one column of lists or of binary scores, or one for each class
    classes: Sequence[Name] | None  # None counts them from 0
    binary: bool = False  # the one score is the second class's
    kind: ScoreKind = "logits"
    kind_from: str = ""  # how that is known
    label_names: list[Name] | None = None  # if the labels are positions in a list
    ids: str | None = None
    slices: Sequence[str] = ()
    weights: str | None = None
    passed_over: Sequence[str] = ()
    closed: bool = False  # the scores were searched for, so a further file may not add any

    def describe(self) -> list[str]:
        """A line for each thing that was read."""
        lines = {
            "labels": _columns(self.labels) + " (one-hot)" * (len(self.labels) > 1),
            "scores": f"{_columns(self.scores)}, as {_KIND_WORDS[self.kind]} ({self.kind_from})",
            "classes": listing(self.classes) if self.classes else "counted from 0",
            "the score is for": self.binary and brief(self.classes[-1] if self.classes else 1),
            "ids": self.ids is not None and brief(self.ids),
            "slices": listing(self.slices),
            "sample weights": self.weights is not None and brief(self.weights),
            "passed over": listing(self.passed_over, 12),
        }
        return [f"{what}: {text}" for what, text in lines.items() if text]


def _columns(columns: Sequence[str]) -> str:
    if len(columns) > 6:
        return f"{len(columns):,} columns, {brief(columns[0])} to {brief(columns[-1])}"
    return "the array" if list(columns) == [BARE] else listing(columns)

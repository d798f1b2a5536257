"""Rows that were scored elsewhere, on their way into a run."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import Field

from lossd.models.base import ClassNames, Options
from lossd.models.runs import Time
from lossd.tags import tag_of


class RecordOptions(Options):
    """A batch as a run keeps it: in each array, one value for every row that counts.

    If no row does, the arrays may be left out.
    """

    arrays: ClassVar[Mapping[str, str]] = {
        "row": "The row's number in the batch, rising. Ignored rows leave gaps.",
        "label": "The column of the true class.",
        "prediction": "The column of the highest score; among equals, the first.",
        "rank": "How many classes come before the label.",
        "confidence": "The prediction's probability.",
        "brier": "The squared errors of the probabilities, summed over classes.",
        "cross_entropy": "Without weights or smoothing.",
        "loss": "The run's loss, with every weight and smoothing.",
        "weight": "Sample weights, if there are any.",
        "sample": "Where samples have several rows, the first row of this row's sample.",
        "simloss": "Without weights, if the run has a similarity.",
        "rps": "The ranked probability score, if the run's similarity is ordinal.",
        "log_odds": "Of the second class, if there are two.",
        "soft": "Under label_rows, whether the label is only the likeliest of a soft one.",
        "ids": "The integer or text that names the row's sample.",
        "slices": "By name, the row's value.",
    }

    fingerprint: str = Field(pattern=r"^[0-9a-f]{16,128}$")
    """A hash of the scores, in hexadecimal. The same input counts once, under any batch id."""
    rows: int = Field(ge=1, le=2**32)
    """The batch's rows, ignored ones included."""
    class_count: int = Field(ge=2, lt=2**31)
    """How many classes were scored."""
    classes: ClassNames | None = None
    """Their names, in order. Every batch of a run has the same."""
    label_rows: bool = False
    """The labels were one-hot or soft rows."""
    rows_per_id: int = Field(1, ge=1, le=2**32)
    """How many rows on end, ignored ones included, one id names."""
    from_logits: bool = False
    """The scores were logits, so the run stops doubting those that follow."""
    device: str = Field("cpu", pattern=r"^(cpu|cuda:[0-9]{1,3})$")
    """Where they were scored."""
    run_created_at: Time | None = None
    """Refuses the batch if the name has meanwhile gone to another run."""

    @classmethod
    def takes_tensor(cls, name: str) -> bool:
        return tag_of(name) is not None or (name in cls.arrays and name != "slices")

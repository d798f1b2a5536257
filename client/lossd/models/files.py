"""Evaluating files: what can be asked, and what comes back."""

from collections.abc import Mapping
from html import escape
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

from pydantic import BeforeValidator, Field, model_validator

from lossd.errors import Conflict
from lossd.models.evaluation import EvaluateOptions
from lossd.models.reading import ReadOptions
from lossd.models.report import Report
from lossd.models.scoring import Loss

FileNames: TypeAlias = Annotated[
    list[Annotated[str, Field(max_length=4096)]],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]
Sizes: TypeAlias = list[Annotated[int, Field(ge=0)]]

# How the batch ids of files begin: of whole ones, and of the shards that a cluster scored.
FILE_BATCH, SHARD_BATCH = "file:", "shard:"


def added_otherwise(run: str, how: Literal["with", "without"]) -> Conflict:
    return Conflict(
        f"Run {run!r} has files that were added {how} --dask, and would not know them again. Add "
        f"these {how} --dask too, or use another run."
    )


class FileOptions(ReadOptions, EvaluateOptions):
    """Files of predictions, how to read them, and what to report on them."""

    arrays: ClassVar[Mapping[str, str]] = {
        "file": "The bytes of a file of predictions, or of several files end to end.",
        "labels_file": "The same for the labels, if they lie apart: one file for each.",
        "weights": EvaluateOptions.arrays["weights"],
    }

    filename: FileNames = Field(default_factory=list)
    """What to call each file in messages. Nothing is ever opened by this name."""
    file_sizes: Sizes = Field(default_factory=list)
    """The bytes of each file, where there are several."""
    labels_filename: FileNames = Field(default_factory=list)
    """What to call each file of labels."""
    labels_file_sizes: Sizes = Field(default_factory=list)
    """The bytes of each file of labels, where there are several."""
    ordinal: float | None = Field(None, ge=0, le=1)
    """In place of a stored similarity: r^|i - j|, with the classes in the order of the scores."""

    @classmethod
    def takes_tensor(cls, name: str) -> bool:
        return name in cls.arrays

    @property
    def chosen_loss(self) -> Loss:
        return super().chosen_loss if self.ordinal is None else self.loss or "simloss"

    @model_validator(mode="before")
    @classmethod
    def _ordinal_is_a_similarity(cls, fields: Any) -> Any:
        if fields.get("ordinal") is not None and fields.get("loss") == "simloss":
            return {**fields, "loss": None}
        return fields

    @model_validator(mode="after")
    def _suits_a_file(self) -> Self:
        if self.ordinal is not None and self.similarity:
            raise ValueError("give similarity or ordinal, not both")
        if self.reduction == "none":
            raise ValueError("a file may have any number of rows, so reduction is mean or sum")
        return self


class FileReport(Report):
    """A report, with how its files were read."""

    read: list[str]
    """What was read as what, a line for each thing."""

    def __str__(self) -> str:
        return "\n  ".join(["Read", *self.read]) + f"\n\n{super().__str__()}"

    __repr__ = __str__

    def _repr_html_(self) -> str:
        items = "".join(f"<li>{escape(line)}</li>" for line in self.read)
        return f'<ul class="tex2jax_ignore mathjax_ignore">{items}</ul>{super()._repr_html_()}'

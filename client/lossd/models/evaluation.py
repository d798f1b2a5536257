"""What can be asked of an evaluation."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from lossd.models.base import Listed
from lossd.models.scoring import ScoreOptions
from lossd.tags import tag_of

TopK = Annotated[list[Annotated[int, Field(ge=1, lt=2**31)]], Field(max_length=32), Listed]


class EvaluateOptions(ScoreOptions):
    """Predictions, their labels, and what to report on them."""

    arrays: ClassVar[Mapping[str, str]] = {
        **ScoreOptions.arrays,
        "ids": "An integer or text that names each sample (the leading axis), or each row.",
        "slices": "By name, a value for each sample or row. Each value gets a report of its own.",
    }

    top_k: TopK | None = None
    """Each k gives a top-k accuracy. By default [5], where there are more than five classes."""
    bins: int = Field(15, ge=1, le=1000)
    """The equal bins of confidence behind `calibration`, ece and mce."""
    auroc: bool = False
    """Above two classes, also give the macro one-vs-rest auroc, which takes longer."""
    temperature: bool = False
    """Also give the temperature that minimises cross-entropy, and the cross-entropy at it."""
    worst: int = Field(20, ge=0, le=10_000)
    """How many of the rows with the highest losses to list."""
    confusions: int = Field(1000, ge=0, le=1_000_000)
    """How many of the largest confusions to list."""

    @model_validator(mode="after")
    def _can_be_tempered(self) -> Self:
        if self.temperature and self.epsilon:
            raise ValueError("temperature is fitted to plain cross-entropy, so leave epsilon out")
        return self

    @classmethod
    def takes_tensor(cls, name: str) -> bool:
        """`ids` and `slices` travel as several tensors, which `lossd.tags` describes."""
        return tag_of(name) is not None or (name in cls.arrays and name != "slices")

"""How a file of predictions is to be read."""

from typing import Annotated, Any, Self, TypeAlias

from pydantic import BeforeValidator, Field, model_validator

from lossd.convert import as_list
from lossd.models.base import Options
from lossd.models.scoring import ScoreKind


def _listed(value: Any) -> Any:
    values = value.split(",") if isinstance(value, str) else as_list(value)
    return [str(name) for name in values] if isinstance(values, list) else values


ColumnNames: TypeAlias = Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)]


class ReadOptions(Options):
    """Columns are named as in the header. Whatever is left out is found from the file."""

    label_column: str | None = None
    """The column or array of true classes."""
    label_columns: ColumnNames | None = None
    """One-hot outcome columns, in the order of score_columns."""
    score_columns: ColumnNames | None = None
    """The scores: names, a pattern such as logit_*, or a range such as first..last."""
    input: ScoreKind | None = None
    """What the scores are. By default their name says, or else the first 10,000 rows do."""
    id_column: str | None = None
    """Names each row in the report."""
    slice_columns: ColumnNames | None = None
    """Columns for whose every value there is a report of its own."""
    weight_column: str | None = None
    """Each row's weight. By default a column named sample_weight, if there is one."""

    @model_validator(mode="after")
    def _labels_are_named_once(self) -> Self:
        if self.label_column is not None and self.label_columns:
            raise ValueError("give label_column or label_columns, not both")
        return self

"""One file of a job, with the file of its labels if they lie apart."""

from dataclasses import dataclass
from typing import Any

from lossd.errors import InvalidInput
from lossd.models.evaluation import EvaluateOptions
from lossd.models.reading import ReadOptions
from lossd.tags import SLICE_PREFIX, tag_of
from lossd_service.readers.files import names
from lossd_service.readers.files.formats import open_table
from lossd_service.readers.files.source import Source
from lossd_service.readers.files.table import Table
from lossd_service.settings import Settings


@dataclass(frozen=True, slots=True)
class Shard:
    scores: Table
    labels: Table | None = None

    @property
    def has_rows(self) -> bool:
        return any(table.has_rows for table in self._tables)

    @property
    def stated(self) -> dict[str, Any]:
        """The options that the files carry, as a request's body does."""
        stated = {key: value for table in self._tables for key, value in table.stated.items()}
        if slices := [name for name in self.scores.columns if name.startswith(SLICE_PREFIX)]:
            stated["slice_columns"] = slices
        return stated

    def holder(self, column: str) -> Table:
        return self.labels if self.labels and not self.scores.has(column) else self.scores

    def describe(self, files: int) -> list[str]:
        more = f", and {files - 1:,} more" if files > 1 else ""
        return [
            f"{what}: {table.name}{f' ({table.remark})' if table.remark else ''}{more}"
            for what, table in zip(("file", "file of labels"), self._tables, strict=False)
        ]

    @property
    def _tables(self) -> list[Table]:
        return [self.scores, self.labels] if self.labels else [self.scores]


def open_shard(
    scores: Source,
    labels: Source | None,
    wanted: ReadOptions,
    settings: Settings,
    row_groups: range | None = None,
) -> Shard:
    """`row_groups` are some of those of a Parquet file that holds its own labels."""
    asked = [wanted.label_column, wanted.id_column, *(wanted.label_columns or ())]
    expected = names.LABELS | {names.key(name) for name in asked if name}

    def opened(source: Source) -> Table:
        table = open_table(
            source,
            settings,
            expected=expected,
            options=EvaluateOptions.model_fields,
            row_groups=row_groups,
        )
        if any(name.startswith("offsets.") and tag_of(name) for name in table.columns):
            raise InvalidInput(
                f"{source.name} is a request's body, with text as offsets. Post it to /v1/evaluate "
                "as application/x-safetensors."
            )
        return table

    return Shard(opened(scores), opened(labels) if labels else None)

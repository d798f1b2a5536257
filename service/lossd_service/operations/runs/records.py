"""Batches that were scored elsewhere, and arrive as records."""

from collections.abc import Iterator
from typing import cast

import numpy as np
import pyarrow.compute as pc

from lossd.calls import Call
from lossd.errors import InvalidInput, NotFound
from lossd.layout import Layout
from lossd.models.base import Options
from lossd.models.records import RecordOptions
from lossd.models.runs import Receipt
from lossd.models.scoring import ScoreOptions
from lossd.tags import tag_of
from lossd.tensors import Array
from lossd_service.engine.report.tagging import Column, Tags
from lossd_service.engine.runs.chunks import CHUNK_ROWS, Chunk, Ids
from lossd_service.engine.runs.vetting import Vetted
from lossd_service.operations.context import Context
from lossd_service.operations.runs.intake import Intake, addressed
from lossd_service.operations.runs.schemes import run_scheme
from lossd_service.operations.runs.staging import Staging
from lossd_service.operations.runs.storing import store_batch
from lossd_service.store.runs.tables import Columns


class _RecordIntake(Intake):
    """Figures differ between devices, so the sender's fingerprint stands in for the scores."""

    def _blocks(self, call: Call[Options]) -> Iterator[Chunk]:
        options = cast(RecordOptions, call.options)
        tagged = {name: tensor for name, tensor in call.tensors.items() if tag_of(name)}
        figures = {name: tensor for name, tensor in call.tensors.items() if name not in tagged}
        rows_per_id = options.rows_per_id if "ids" in map(tag_of, tagged) else None
        if options.rows % (rows_per_id or 1):
            raise InvalidInput("rows must be a multiple of rows_per_id.")
        scheme = self._fit(self._columns_of(options), rows_per_id)
        self._fingerprint.add_numbers("input", np.frombuffer(options.fingerprint.encode(), "u1"))
        self._has_logits, self._device = options.from_logits, options.device
        self.rows = options.rows
        if not call.tensors:
            return
        vetted = Vetted(scheme, figures, options.rows, options.label_rows)
        tags = Tags(Call(ScoreOptions(), tagged), Layout((vetted.count,), 1, None, soft=False))
        last_place = None
        for start in range(0, vetted.count, CHUNK_ROWS):
            records = vetted.records(start, min(start + CHUNK_ROWS, vetted.count))
            at, ids = np.arange(start, start + len(records)), None
            if tags.ids:
                places = records.row // options.rows_per_id
                ids, last_place = _ids(tags.ids, at, places, last_place), int(places[-1])
            yield Chunk(records, ids, tags.slices(at))

    def _columns_of(self, options: RecordOptions) -> Columns:
        """A batch that does not name its classes has the run's, or its similarity's."""
        run, names = self._run, options.classes
        self._context.settings.enforce("max_classes", options.class_count, "classes")
        if names is None and run.columns and run.columns.class_count == options.class_count:
            names = run.columns.classes
        given = Columns(
            class_count=options.class_count, classes=names, label_rows=options.label_rows
        )
        classes = run_scheme(self._context, run.options, run.weight_values, given).classes
        return given.model_copy(update={"classes": classes and list(classes.names)})


def _ids(column: Column, at: Array, places: Array, last_place: int | None) -> Ids:
    """Of the records `at` these positions. Those of one place in the batch's ids must agree."""
    first = np.diff(places, prepend=-1) != 0
    later = at[np.diff(places, prepend=-1 if last_place is None else last_place) == 0]
    if len(later) and not pc.all(pc.equal(*_pairs(column, later))).as_py():
        raise InvalidInput("ids must be the same within each stretch of rows_per_id rows.")
    return Ids(column.arrow(at[first]), first.cumsum() - 1)


def _pairs(column: Column, at: Array) -> tuple[object, object]:
    """The ids at these positions, and those just before them."""
    both = column.arrow(np.concatenate([at, at - 1]))
    return both[: len(at)], both[len(at) :]


def add_records(context: Context, call: Call[RecordOptions]) -> Receipt:
    run, batch_id = addressed(context, call)
    if call.options.run_created_at not in (None, run.head.created_at):
        raise NotFound(f"Run {run.head.name!r} was deleted while this batch was being scored.")
    with Staging(context) as staging:
        batch = _RecordIntake(context, run, staging).score([call])
        return store_batch(context, run, batch_id, batch, by_content=True)

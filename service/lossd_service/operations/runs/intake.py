"""Scoring a batch for a run. No lock is held meanwhile."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from lossd.calls import Call
from lossd.errors import InvalidInput
from lossd.models.base import Options
from lossd.models.registry import checked_name
from lossd.models.runs import BatchOptions, Receipt, checked_batch_id
from lossd_service.engine.report.recorder import Recorder
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.summary import Summary
from lossd_service.engine.report.tagging import Tags
from lossd_service.engine.runs.chunks import Chunk, Ids, coalesced, is_text, summarise
from lossd_service.engine.runs.claims import claims_in
from lossd_service.engine.runs.fingerprint import Fingerprint
from lossd_service.engine.scan import Doubt, Job, Scanned, scan
from lossd_service.operations.context import Context
from lossd_service.operations.evaluation import renumbered
from lossd_service.operations.jobs import prepare
from lossd_service.operations.runs.schemes import check_columns, run_scheme, scoring_call
from lossd_service.operations.runs.staging import ScoredBatch, Staging
from lossd_service.operations.runs.storing import check_size, store_batch
from lossd_service.store.runs import tables
from lossd_service.store.runs.tables import Columns, StoredRun

_HASHED_AT_ONCE = 4 << 20


class Intake:
    """One batch, which may come as many calls. Of their options, those of a batch are read."""

    def __init__(self, context: Context, run: StoredRun, staging: Staging) -> None:
        self._context = context
        self._run = run
        self._staging = staging
        self._fingerprint = Fingerprint()
        self._doubt = Doubt(lifted=run.head.progress.has_logits)
        self._columns: Columns | None = None
        self._scheme: Scheme | None = None
        self._rows_per_id: int | None = None
        self._text_ids = self._has_logits = False
        self._count = 0
        self._device = str(context.backend.device)
        self.rows = 0  # of the calls before the one being read

    def score(self, calls: Iterable[Call[Options]]) -> ScoredBatch:
        chunks = map(self._staged, coalesced(chain.from_iterable(map(self._blocks, calls))))
        summary = self._summary_of(chunks)
        self._doubt.settle()
        if self._rows_per_id is not None:
            for _, claims in claims_in(self._staging, self._rows_per_id):
                self._fingerprint.add_claims(claims.as_text() if self._text_ids else claims)
        columns = self._columns
        return ScoredBatch(
            self._fingerprint.digest(self.rows, columns and columns.class_count, self._rows_per_id),
            columns,
            self.rows,
            self._count,
            self._rows_per_id,
            self._text_ids,
            self._has_logits and self._count > 0,
            self._device,
            summary,
            self._staging,
        )

    def _summary_of(self, chunks: Iterator[Chunk]) -> Summary | None:
        if (first := next(chunks, None)) is None:
            return None
        assert self._scheme is not None
        return summarise(self._scheme, chain([first], chunks), self._context.headroom.fit)

    def _blocks(self, call: Call[Options]) -> Iterator[Chunk]:
        try:
            job = self._job(call)
            if rows := math.prod(job.layout.rows):
                yield from self._scan(job)
        except InvalidInput as error:
            raise renumbered(error, self.rows) from None
        self.rows += rows

    def _job(self, call: Call[Options]) -> Job:
        """A batch that does not name its classes has the run's."""
        run, (field, scores) = self._run, call.scores()
        given = {name: getattr(call.options, name) for name in BatchOptions.model_fields}
        tensors = {**call.tensors, field: self._fingerprint.watching(field, scores)}
        scoring = scoring_call(run.options, run.weight_values, tensors, **given)
        job = prepare(self._context, scoring)
        known = self._columns or run.columns
        unnamed = not scoring.options.classes and not (given["column_names"] and job.classes)
        if unnamed and known and known.classes and job.class_count == known.class_count:
            options = scoring.options.model_copy(update={"classes": known.classes})
            return prepare(self._context, replace(scoring, options=options))
        return job

    def _scan(self, job: Job) -> Iterator[Chunk]:
        tags, first_row = Tags(job.call, job.layout), self.rows
        scheme = self._settle(job, tags)
        recorder = Recorder(self._context.backend, job, first_row)
        self._has_logits |= job.kind == "logits"
        if job.layout.soft:
            labels, axis = job.call.required("labels"), job.layout.class_axis
            for part in (labels if axis is None else labels.move_last(axis)).chunks(
                _HASHED_AT_ONCE
            ):
                self._fingerprint.add_numbers("labels", part)

        def digest(block: Scanned) -> Chunk:
            records, ids = recorder.records(block), None
            rows = records.row - first_row
            if tags.ids:
                first = np.diff(rows // tags.ids.rows_per_value, prepend=-1) != 0
                ids = Ids(tags.ids.arrow(rows[first]), first.cumsum() - 1)
            return Chunk(records, ids, tags.slices(rows))

        return scan(self._context.backend, job, digest, scheme.survey, self._doubt)

    def _settle(self, job: Job, tags: Tags) -> Scheme:
        names = job.classes and list(job.classes.names)
        columns = Columns(class_count=job.class_count, classes=names, label_rows=job.layout.soft)
        return self._fit(columns, tags.ids.rows_per_value if tags.ids else None)

    def _fit(self, columns: Columns, rows_per_id: int | None) -> Scheme:
        """Refuses what does not fit the run, before any of it is read."""
        run = self._run
        known = self._columns or run.columns
        if known is None and (classes := run.options.classes):
            known = columns.model_copy(update={"class_count": len(classes), "classes": classes})
        if known is not None:
            check_columns(run.head.name, known, columns)
        if self._scheme is None:
            self._columns, self._rows_per_id = known or columns, rows_per_id
            self._scheme = run_scheme(self._context, run.options, run.weight_values, self._columns)
        elif rows_per_id != self._rows_per_id:
            raise InvalidInput(
                "Every part of a batch must have ids, for as many rows each, or none."
            )
        return self._scheme

    def _staged(self, chunk: Chunk) -> Chunk:
        self._fingerprint.add_chunk(chunk)
        self._count += len(chunk)
        self._text_ids |= bool(chunk.ids and is_text(chunk.ids.values))
        if self._run.head.keep_rows:
            check_size(self._context, self._count, "rows")
        if self._run.head.keep_rows or chunk.ids:
            self._staging.add(chunk)
        return chunk


def addressed(context: Context, call: Call[Options]) -> tuple[StoredRun, str]:
    """The run and the batch id that a call is about."""
    name, batch_id = checked_name(call.address["name"]), checked_batch_id(call.address["batch_id"])
    return tables.look_up(context.database, name), batch_id


def add_batch(context: Context, call: Call[BatchOptions]) -> Receipt:
    run, batch_id = addressed(context, call)
    with Staging(context) as staging:
        return store_batch(context, run, batch_id, Intake(context, run, staging).score([call]))

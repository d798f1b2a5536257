"""Storing a scored batch, in one transaction."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import sqlalchemy as sa

from lossd.errors import Conflict, InvalidInput, NotFound, TooLarge, brief
from lossd.models.runs import Receipt
from lossd.tensors import Array
from lossd_service.engine.report.summary import Summary
from lossd_service.engine.runs.chunks import Chunk, summarise
from lossd_service.engine.runs.claims import IdIndex, claims_in, without_repeats
from lossd_service.operations.context import Context
from lossd_service.operations.runs.schemes import check_columns
from lossd_service.operations.runs.staging import ScoredBatch
from lossd_service.operations.runs.views import RunView
from lossd_service.store.runs import tables
from lossd_service.store.runs.ids import StoredIds
from lossd_service.store.runs.rows import Kept, StoredRows
from lossd_service.store.runs.summaries import Summaries, add_slices
from lossd_service.store.runs.tables import Progress, StoredRun

_CHEAPLY_RANKED_ROWS = 1 << 16
_MOST_BATCHES = 1e15  # whose sums must fit together, since none can be taken back out


def store_batch(
    context: Context, run: StoredRun, batch_id: str, batch: ScoredBatch, *, by_content: bool = False
) -> Receipt:
    """`run` is as it was when the batch was scored. `by_content` knows it under any batch id."""
    _prepare_index(context, run, batch)
    with context.database.writing() as connection:
        now = tables.lock(connection, run.head.name)
        if now.head.id != run.head.id:
            raise NotFound(f"Run {run.head.name!r} was deleted while this batch was being scored.")
        stored = tables.find_batch(connection, now.head, batch_id)
        if stored is None and by_content:
            stored = tables.find_content(connection, now.head, batch.fingerprint)
        if stored:
            if stored.fingerprint != batch.fingerprint:
                raise Conflict(
                    f"Run {run.head.name!r} has a batch {batch_id!r} with other content. Give this "
                    "one another batch_id; to replace the first, delete the run."
                )
            fields = {name: stored._mapping[name] for name in ("count", "repeats")}
            return Receipt(batch_id=batch_id, already_stored=True, **fields)
        addition = _Addition(context, connection, now, batch)
        count = addition.store()
        repeats = batch.count - count
        tables.insert_batch(connection, now.head, batch_id, batch.fingerprint, count, repeats)
    if addition.index is not None:
        context.id_indexes.keep(run.head.id, _has_text_ids(now, batch), addition.index)
    return Receipt(batch_id=batch_id, count=count, repeats=repeats, already_stored=False)


def check_size(context: Context, amount: int, what: str) -> None:
    if amount > (most := context.settings.max_run_rows):
        raise TooLarge(
            f"A run keeps at most {most:,} {what} (LOSSD_MAX_RUN_ROWS). Split the job, or create "
            "the run with keep_rows=False and send no ids: it then has no limit."
        )


def _has_text_ids(run: StoredRun, batch: ScoredBatch) -> bool:
    return batch.text_ids or run.head.progress.id_type == "text"


def _prepare_index(context: Context, run: StoredRun, batch: ScoredBatch) -> None:
    """After a restart this reads all of the run's ids, so it is done before taking the lock."""
    head, text = run.head, _has_text_ids(run, batch)
    if batch.rows_per_id and context.id_indexes.get(head.id, text).count < head.progress.ids:
        with context.id_indexes.building, context.database.reading() as connection:
            if (now := tables.get(connection, head.name).head).id == head.id:
                index = context.id_indexes.get(head.id, text)
                index = StoredIds(connection, head.id, text).indexed(index, now.progress.ids)
                context.id_indexes.keep(head.id, text, index)


class _Addition:
    """A new batch and its locked run."""

    def __init__(
        self, context: Context, connection: sa.Connection, run: StoredRun, batch: ScoredBatch
    ) -> None:
        self._context = context
        self._connection = connection
        self._run = run
        self._batch = batch
        self._before = run.head.progress
        self._after = self._before.model_dump()
        self.index: IdIndex | None = None  # with the batch's ids

    def store(self) -> int:
        """Returns how many rows count."""
        batch, after = self._batch, self._after
        self._settle_columns()
        dropped = self._claim_ids()

        def chunks() -> Iterator[Chunk]:
            return without_repeats(batch.chunks, dropped, batch.rows_per_id or 1)

        summary, count = batch.summary, batch.count
        if summary is not None and len(dropped):
            summary = summarise(summary.scheme, chunks(), self._context.headroom.fit)
            count = sum(map(len, chunks()))
        after["batches"] += 1
        after["rows"] += batch.rows - len(dropped) * (batch.rows_per_id or 1)
        after["count"] += count
        after["repeats"] += batch.count - count
        after["has_logits"] |= batch.has_logits
        head, total = self._run.head, None
        if summary is not None and count:
            if head.keep_rows:
                check_size(self._context, after["count"], "rows")
                self._keep(chunks())
            total, head = self._add_summary(summary, count), replace(head, headline=None)
        head = replace(head, progress=Progress(**after))
        if total is not None:
            view = RunView(self._context, self._connection, replace(self._run, head=head))
            view.scheme = total.scheme
            head = replace(head, headline=view.headline(total).model_dump_json())
        tables.advance(self._connection, head)
        return count

    def _settle_columns(self) -> None:
        run, columns = self._run, self._batch.columns
        if columns and run.columns:
            check_columns(run.head.name, run.columns, columns)
        elif columns:
            tables.settle_columns(self._connection, run.head, columns)
            self._run = replace(run, columns=columns)
            self._after["class_count"] = columns.class_count

    def _claim_ids(self) -> Array:
        """Returns the places in the batch's ids that are repeats."""
        batch, head, dropped = self._batch, self._run.head, [np.empty(0, np.int64)]
        if batch.count and self._before.count and bool(batch.rows_per_id) != bool(self._before.ids):
            raise InvalidInput(
                f"The rows of run {head.name!r} have {'ids' if self._before.ids else 'no ids'}, "
                "and this batch must match: give ids in every batch, or in none."
            )
        if not (batch.count and batch.rows_per_id):
            return dropped[0]
        text = _has_text_ids(self._run, batch)
        stored = StoredIds(self._connection, head.id, text)
        index = self._context.id_indexes.get(head.id, text)
        if index.count > self._before.ids:  # the database was restored under this server
            self._context.id_indexes.forget(head.id)
            index = IdIndex()
        index = stored.indexed(index, self._before.ids)
        for places, claims in claims_in(batch.chunks, batch.rows_per_id):
            repeats, index = stored.claim(claims, index)
            check_size(self._context, index.count, "ids")
            if len(changed := repeats.at[claims.labels[repeats.at] != repeats.first_labels]):
                at = int(changed[0])
                raise _other_label(claims.ids[at].as_py(), int(places[at]) * batch.rows_per_id)
            dropped.append(places[repeats.at])
        self.index = index
        self._after |= {"ids": index.count, "id_type": "text" if text else "integer"}
        return np.concatenate(dropped)

    def _keep(self, chunks: Iterator[Chunk]) -> None:
        rows, rows_per_id = StoredRows(self._connection, self._run.head.id), self._batch.rows_per_id
        start, last_id, last_place = self._before.count, self._before.ids - 1, -1
        for chunk in chunks:
            numbers = None
            if rows_per_id:  # ids were numbered in the same order
                places = chunk.records.row // rows_per_id
                numbers = last_id + (np.diff(places, prepend=last_place) != 0).cumsum()
                last_id, last_place = int(numbers[-1]), int(places[-1])
            rows.append(start, start + len(chunk), Kept(chunk.moved(self._before.rows), numbers))
            start += len(chunk)

    def _add_summary(self, summary: Summary, count: int) -> Summary | None:
        """Returns the run's summary if a new headline would cost little beside the batch."""
        head, start = self._run.head, self._before.count
        summary.whole.check_range(0, times=_MOST_BATCHES)
        for sums in summary.all_sums():
            sums.worst.move(self._before.rows)
        self._after["slices"] = add_slices(self._connection, head, summary, count)
        self._after["device"] = self._batch.device
        summary.slices = {}
        stored = Summaries(self._connection, head.id, summary.scheme)
        last = stored.append(start, start + count, summary)
        ranked = summary.scheme.class_count == 2 and head.keep_rows
        too_dear = last.start or (ranked and start > max(_CHEAPLY_RANKED_ROWS, 4 * count))
        return None if too_dear else last.value


def _other_label(id: object, row: int) -> Conflict:
    return Conflict(
        f"ids, row {row}: {brief(id)} came before with another label. An id must name one sample "
        "in the whole run; if each shard counts from 0, put the shard's name in its ids.",
        row,
    )

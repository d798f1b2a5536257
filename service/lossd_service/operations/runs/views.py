"""Reading runs, from a snapshot that arriving batches do not disturb."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import sqlalchemy as sa

from lossd.calls import Call
from lossd.errors import InvalidInput
from lossd.models.base import unknown
from lossd.models.registry import checked_name
from lossd.models.report import Report
from lossd.models.runs import Headline, ReportOptions
from lossd.tensors import Array
from lossd_service.engine.report.compose import compose
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.summary import Summary
from lossd_service.engine.runs.chunks import Chunk, IdArray, Ids, coalesced, rank, summarise
from lossd_service.operations.context import Context
from lossd_service.operations.runs.schemes import run_scheme
from lossd_service.store.runs import tables
from lossd_service.store.runs.ids import StoredIds
from lossd_service.store.runs.rows import Kept, StoredRows
from lossd_service.store.runs.summaries import Summaries
from lossd_service.store.runs.tables import StoredRun

_TOO_NEW = "This metric is newer than the run's summary, and the rows were not kept."


class RunView:
    """Good for as long as its connection's transaction, and for one thread."""

    def __init__(self, context: Context, connection: sa.Connection, run: StoredRun) -> None:
        self.run = run
        self._context = context
        self._connection = connection
        self._progress = progress = run.head.progress
        self._ids = StoredIds(connection, run.head.id, progress.id_type == "text")
        self.name = run.head.name
        self.keeps_rows = run.head.keep_rows
        self.count = progress.count
        self.repeats = progress.repeats
        self.has_ids = progress.id_type is not None
        self.slice_names = list(progress.slices)

    @cached_property
    def scheme(self) -> Scheme:
        run = self.run
        return run_scheme(self._context, run.options, run.weight_values, run.columns)

    def summary(self, by: Iterable[str] = ()) -> Summary:
        """Only a binary task's exact AUROC, or a metric newer than the run, reads any rows."""
        names, grown = self.known_slices(by), self._context.headroom.fit
        summary = self._stored_summary(None)
        grown(summary)
        for name in names:
            summary.slices[name] = self._stored_summary(name).slices[name]
            grown(summary)
        if not self.keeps_rows:
            return summary
        if _lacks_means(summary):
            summary = summarise(self.scheme, self.chunks(slices=names), grown)
        if self.scheme.class_count == 2:
            rank(summary, self.chunks(ids=False, slices=names), grown)
        return summary

    def report(self, by: Iterable[str] = (), confusions: int | None = None) -> Report:
        report = self._composed(self.summary(by), confusions)
        if self.run.columns is None:
            return report.model_copy(update={"class_count": self._known_class_count()})
        if not self.repeats:
            return report
        note = f"Rows that came again under the same id, and count once: {self.repeats:,}."
        notes = report.notes | {"repeats": note}
        return report.model_copy(update={"repeats": self.repeats, "notes": notes})

    def headline(self, summary: Summary | None = None) -> Headline:
        """`summary` spares reading the stored one, of which it is a copy."""
        if summary is None or self.scheme.class_count == 2 or _lacks_means(summary):
            summary = self.summary()
        report = self._composed(summary, confusions=0)
        odd = [name for name, value in report.metrics.items() if value in (None, math.inf)]
        notes = {name: report.notes[name] for name in odd if name in report.notes}
        return Headline(
            loss=report.loss, metrics=report.metrics, intervals=report.intervals, notes=notes
        )

    def chunks(
        self,
        ids: bool = True,
        slices: Iterable[str] | None = None,
        start: int = 0,
        stop: int | None = None,
    ) -> Iterator[Chunk]:
        """The kept rows from position `start` to `stop`, with the named slices or with all."""
        names = self.slice_names if slices is None else self.known_slices(slices)

        def completed(kept: Kept) -> Chunk:
            chunk, numbers = kept
            found = None
            if ids and numbers is not None:
                first = int(numbers[0])
                found = Ids(self._ids.between(first, int(numbers[-1]) + 1).ids, numbers - first)
            return Chunk(chunk.records, found, {name: chunk.slicing(name) for name in names})

        return coalesced(map(completed, self.kept(start, stop)))

    def kept(self, start: int = 0, stop: int | None = None) -> Iterator[Kept]:
        """As they are stored: for a search that wants only a few rows' ids, from `ids_of`."""
        if not self.keeps_rows:
            raise InvalidInput(
                f"Run {self.name!r} has only its summary, as it was created with keep_rows=False."
            )
        return self._kept(start, self.count if stop is None else min(stop, self.count))

    def ids_of(self, numbers: Array) -> IdArray:
        return self._ids.take(numbers).ids

    def known_slices(self, names: Iterable[str]) -> list[str]:
        names = list(dict.fromkeys(names))
        for name in names:
            if self.count and name not in self.slice_names:
                raise unknown("slice", name, self.slice_names)
        return names if self.count else []

    def _composed(self, summary: Summary, confusions: int | None) -> Report:
        if confusions is not None:
            options = self.scheme.options.model_copy(update={"confusions": confusions})
            summary.scheme = replace(self.scheme, options=options)
        return _without_lacking(compose(summary, self._progress.device))

    def _kept(self, start: int, stop: int) -> Iterator[Kept]:
        for piece in StoredRows(self._connection, self.run.head.id).pieces(start, stop):
            if start <= piece.start and piece.stop <= stop:
                yield piece.value
            else:
                part = slice(max(start - piece.start, 0), stop - piece.start)
                chunk, numbers = piece.value
                yield Kept(chunk[part], None if numbers is None else numbers[part])

    def _stored_summary(self, slice_name: str | None) -> Summary:
        stored = Summaries(self._connection, self.run.head.id, self.scheme, slice_name)
        return stored.total(self.count)

    def _known_class_count(self) -> int:
        """Before any rows: what the options say, or 0."""
        options = self.run.options
        said = options.classes or options.similarity or options.weights or self.run.weight_values
        return self.scheme.class_count if said else 0


def _lacks_means(summary: Summary) -> bool:
    return any(
        math.isnan(ratio.samples) for sums in summary.all_sums() for ratio in sums.moments.ratios(0)
    )


def _without_lacking(report: Report) -> Report:
    for part in (report, *report.slices.values()):
        for name, value in part.metrics.items():
            if value is not None and math.isnan(value):
                part.metrics[name], part.notes[name] = None, _TOO_NEW
    return report


@contextmanager
def viewing(context: Context, *names: str) -> Iterator[Sequence[RunView]]:
    """The named runs, all as of one moment."""
    with context.database.reading() as connection:
        found = [tables.get(connection, checked_name(name)) for name in names]
        yield [RunView(context, connection, run) for run in found]


def get_report(context: Context, call: Call[ReportOptions]) -> Report:
    with viewing(context, call.address["name"]) as [view]:
        return view.report(call.options.by, call.options.confusions)

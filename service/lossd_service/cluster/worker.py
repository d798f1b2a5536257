"""A job as one worker sees it. Each public method is a kind of task."""

import pickle
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, TypeVar

import distributed

from lossd.calls import Call
from lossd.errors import Conflict, InvalidInput
from lossd.models.files import FileOptions
from lossd.models.registry import Collection, EntrySummary
from lossd.models.report import Report, Slices
from lossd.models.runs import Receipt
from lossd.tags import SLICE_PREFIX
from lossd_service.cluster.messages import (
    Brief,
    Carried,
    File,
    Part,
    Partial,
    Patterns,
    Settled,
    Wanted,
)
from lossd_service.cluster.remote import RemoteRun
from lossd_service.cluster.storage import Storage, short_hash
from lossd_service.engine.backend import Backend
from lossd_service.operations import Operations
from lossd_service.operations.catalogue import Catalogue
from lossd_service.operations.context import Context
from lossd_service.operations.files import FileEvaluation, FileJob, require_stated
from lossd_service.operations.runs.files import scored
from lossd_service.operations.runs.staging import Staging
from lossd_service.readers.files.batch import Batch
from lossd_service.readers.files.shard import open_shard
from lossd_service.readers.files.stream import batches
from lossd_service.settings import Settings
from lossd_service.store.entries import Content, EntryStore
from lossd_service.store.runs.tables import StoredRun

T = TypeVar("T")
R = TypeVar("R")

_NO_RUN = "It needs every row's score, which workers keep only in a run: pass --run."


@dataclass(frozen=True, slots=True)
class _Plan:
    call: Call[FileOptions]
    sample: Batch  # of no rows: the layout and the classes
    stated: dict[str, Any]
    first_name: str
    run: StoredRun | None


class _InTask(Backend):
    """Dask gives a task one thread, and has others to fill the other cores."""

    def map(
        self, work: Callable[[T], R], items: Iterable[T], most_in_hand: int | None = None
    ) -> Iterator[R]:
        return super().map(work, items, most_in_hand=1)


class _NotCarried(Exception):
    def __init__(self, wanted: Wanted) -> None:
        self.wanted = wanted


class _Carrying(EntryStore):
    """A registry of just the entries that the driver has sent."""

    def __init__(self, context: Context, parcels: Callable[[], list[Any]]) -> None:
        super().__init__(context.database)
        self._parcels = parcels

    def find(self, collection: Collection, reference: str) -> EntrySummary:
        return self._entry(collection, reference).summary

    def content(self, collection: Collection, reference: str) -> Content:
        entry = self._entry(collection, reference)
        return Content(entry.definition, entry.array)

    def _entry(self, collection: Collection, reference: str) -> Carried:
        for entry in self._parcels():
            if not isinstance(entry, Carried) or entry.wanted.collection != collection:
                continue
            if reference in (entry.wanted.reference, entry.summary.ref):
                return entry
        raise _NotCarried(Wanted(collection, reference))


@cache
def _operations() -> Operations:
    """One for the process, under its own LOSSD_* variables: by default on a GPU, if it has one."""
    settings = Settings.parse({}).model_copy(update={"database_url": None})
    return Operations(settings, temporary=True)


class WorkerJob:
    """Shared by the worker's threads."""

    def __init__(self, brief: Brief, parcels: Callable[[], list[Any]]) -> None:
        context = _operations().context()
        catalogue = Catalogue(_Carrying(context, parcels), context.backend.device, context.settings)
        self._context = replace(
            context, backend=_InTask(context.backend.kernel), catalogue=catalogue
        )
        self._brief = brief
        self._parcels = parcels
        self._storage = Storage(brief)
        self._remote = RemoteRun(self._context, brief) if brief.run else None
        self._over = False

    def find(self, patterns: Patterns) -> list[File]:
        return self._storage.find(patterns)

    def survey(self, file: File) -> list[Part]:
        return self._storage.survey(file)

    def settle(self, files: list[File]) -> Settled | Wanted:
        try:
            return self._settle(files)
        except _NotCarried as missing:
            return missing.wanted

    def score(self, part: Part) -> Partial:
        evaluation = self._evaluation(self._plan)
        with closing(self._batches(part)) as every:
            try:
                for batch in every:
                    evaluation.add_batch(batch)
            except InvalidInput as error:
                error.row = None  # it counts within the part; the message has the file's row
                raise
        return Partial(evaluation.stretch(), frozenset([str(self._context.backend.device)]))

    def merge(self, *partials: Partial) -> Partial:
        evaluation, devices = self._joined(partials)
        return Partial(evaluation.stretch(), devices)

    def report(self, *partials: Partial) -> Report:
        evaluation, devices = self._joined(partials)
        report = evaluation.report()
        for each in (report, *report.slices.values()):
            if report.class_count == 2 and each.weight_sum:
                each.notes.update(auroc=_NO_RUN, average_precision=_NO_RUN)
        where = {"device": ", ".join(sorted(devices))}
        slices = {name: each.model_copy(update=where) for name, each in report.slices.items()}
        return report.model_copy(update={**where, "slices": Slices(slices)})

    def add(self, part: Part, batch_id: str, turn: str) -> Receipt | None:
        """Scores at once, and sends when the event named `turn` is set. None for no rows."""
        plan, remote = self._plan, self._remote
        assert plan.run is not None
        assert remote is not None
        with Staging(self._context) as staging, closing(self._batches(part)) as every:
            try:
                batch = scored(remote.intake(plan.run, staging), plan.call.options, every)
            except InvalidInput as error:
                error.row = None
                raise
            if not batch.rows:
                return None
            call = remote.records(plan.run, part, batch)
        distributed.secede()  # the worker takes another shard meanwhile
        while not distributed.Event(turn).wait(timeout=1):
            self._check_wanted()
        return remote.send(part, batch_id, call)

    def close(self) -> None:
        self._over = True
        if self._remote:
            self._remote.close()

    @cached_property
    def _plan(self) -> _Plan:
        settled = next(parcel for parcel in self._parcels() if isinstance(parcel, Settled))
        plan: _Plan = pickle.loads(settled.plan)  # from a worker of this cluster, as its tasks are
        return plan

    def _settle(self, files: list[File]) -> Settled:
        context, remote = self._context, self._remote
        self._storage.identify(files[0])  # which says best why a file cannot be read
        run = remote.find() if remote else None
        classes = run.columns.classes if run and run.columns else None
        sources = list(map(self._storage.sources, files))
        job = FileJob(context, self._brief.call, run.options if run else None, classes, sources)
        with closing(job.batches(job.first)) as every:
            first = next(every)
        evaluation = FileEvaluation(context, job.call, first, keeps_log_odds=False)
        evaluation.add_batch(first)
        scores, labels = first.scores[:0].copy(), first.labels[:0].copy()
        sample = Batch(job.reading, scores, labels, first.label_names, {}, str, str)
        run = remote.create(job, run) if remote else None
        plan = _Plan(job.call, sample, job.first.stated, job.first.scores.name, run)
        how = replace(job.reading, kind_from="", passed_over=()), job.call.options.class_axis
        slices = [name.removeprefix(SLICE_PREFIX) for name in job.reading.slices]
        return Settled(
            pickle.dumps(plan), job.read, short_hash(how), slices, evaluation.doubts_logits
        )

    def _evaluation(self, plan: _Plan) -> FileEvaluation:
        evaluation = FileEvaluation(self._context, plan.call, plan.sample, keeps_log_odds=False)
        evaluation.add_batch(plan.sample)
        evaluation.fix_scheme()
        return evaluation

    def _joined(self, partials: Iterable[Partial]) -> tuple[FileEvaluation, frozenset[str]]:
        evaluation, devices = self._evaluation(self._plan), frozenset[str]()
        for partial in partials:
            evaluation.extend(partial.stretch)
            devices |= partial.devices
        return evaluation, devices

    def _batches(self, part: Part) -> Generator[Batch, None, None]:
        plan, sources = self._plan, self._storage.sources(part.file)
        shard = open_shard(
            *sources, self._brief.call.options, self._context.settings, part.row_groups
        )
        if shard.has_rows:
            require_stated(shard, plan.stated, plan.first_name)
            with closing(batches(shard, plan.sample.reading)) as every:
                for batch in every:
                    self._check_wanted()
                    yield batch
        if self._storage.identify(part.file)[0].mark != part.identity.mark:
            raise Conflict(
                f"{part.file.scores.name} changed during the job, or differs between workers."
            )

    def _check_wanted(self) -> None:
        if self._over:
            raise CancelledError("The job is over.")

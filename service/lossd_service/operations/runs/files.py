"""Files of predictions as batches of a run, which is created if need be."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import xxhash

from lossd.calls import Call, make_call
from lossd.errors import Conflict, InvalidInput
from lossd.models.evaluation import EvaluateOptions
from lossd.models.files import FILE_BATCH, SHARD_BATCH, FileOptions, FileReport, added_otherwise
from lossd.models.registry import OrdinalSimilarity, checked_name
from lossd.models.runs import BatchFilter, BatchOptions, Receipt, RunOptions
from lossd_service.operations.context import Context
from lossd_service.operations.files import FileJob
from lossd_service.operations.runs.intake import Intake
from lossd_service.operations.runs.lifecycle import ensure_run
from lossd_service.operations.runs.staging import ScoredBatch, Staging
from lossd_service.operations.runs.storing import store_batch
from lossd_service.operations.runs.views import viewing
from lossd_service.readers.files.batch import Batch, in_flags
from lossd_service.readers.files.shard import Shard
from lossd_service.readers.files.source import Source
from lossd_service.store.entries import Content
from lossd_service.store.runs import tables
from lossd_service.store.runs.tables import StoredRun

_READ_BYTES = 4 << 20


def add_files(context: Context, call: Call[FileOptions]) -> FileReport:
    """Each file is a batch that goes by the hash of its bytes, so that it counts once."""
    name = checked_name(call.address["name"])
    with context.database.reading() as connection:
        run = tables.find(connection, name)
        after = BatchFilter(after=SHARD_BATCH, limit=1)
        following = tables.batch_ids(connection, run.head, after) if run else []
    if any(batch_id.startswith(SHARD_BATCH) for batch_id in following):
        raise added_otherwise(name, "with")
    classes = run.columns.classes if run and run.columns else None
    job = FileJob(context, call, run.options if run else None, classes)

    def put_ordinal(entry: str, count: int, r: float) -> str:
        content = Content(OrdinalSimilarity(classes=count, r=r))
        return context.catalogue.store.put("similarities", entry, content, count).ref

    run = ensure_run(context, name, run_call(job, run, put_ordinal))
    read = list(job.read)
    for sources, shard in job.shards():
        receipt = _add(context, run, job, shard, f"{FILE_BATCH}{_hash(*sources)}")
        added = "was there already" if receipt.already_stored else f"added {receipt.count:,} rows"
        read.append(f"run {name}: {shard.scores.name} {added}")
    with viewing(context, name) as [view]:
        report = view.report(job.reading.slices)
    return FileReport.model_construct(**dict(report), read=read)


def run_call(
    job: FileJob, run: StoredRun | None, put_ordinal: Callable[[str, int, float], str]
) -> Call[RunOptions]:
    """The job's options, for the run to be created with or compared to."""
    options = job.call.options
    fields: dict[str, Any] = {} if run is None else dict(run.options)
    for name, field in EvaluateOptions.model_fields.items():
        value, off = getattr(options, name), field.get_default(call_default_factory=True)
        # An option that runs do not take is refused by name, unless it is off.
        if name not in BatchOptions.model_fields and (name in fields or value != off):
            fields[name] = value
    if run is not None and not fields["weights"]:
        fields["weights"] = run.weight_values
    if "weights" in job.call.tensors:
        fields["weights"] = job.call.tensors["weights"]
    if options.ordinal is not None:
        with closing(job.batches(job.first)) as batches:
            count = max(next(batches).layout(options).width, 2)
        name = f"ordinal-{count}-{options.ordinal}"
        fields["similarity"] = put_ordinal(name, count, options.ordinal)
    return make_call(RunOptions, fields)


def scored(intake: Intake, options: FileOptions, batches: Iterator[Batch]) -> ScoredBatch:
    """A file's batches as one batch of a run. Errors name the file and its row."""
    of_batch = EvaluateOptions.model_construct(
        **{name: getattr(options, name) for name in EvaluateOptions.model_fields}
    )
    current: Batch | None = None

    def calls() -> Iterator[Call[EvaluateOptions]]:
        """An error in reading has its place already, and one in scoring gets `current`'s."""
        nonlocal current
        for batch in batches:
            call, current = batch.call(of_batch), batch
            yield call
            current = None

    try:
        return intake.score(calls())
    except InvalidInput as error:
        if current is not None:
            raise current.located(error, intake.rows) from None
        raise InvalidInput(in_flags(str(error)), error.row) from None


def _add(context: Context, run: StoredRun, job: FileJob, shard: Shard, batch_id: str) -> Receipt:
    with Staging(context) as staging, closing(job.batches(shard)) as batches:
        batch = scored(Intake(context, run, staging), job.call.options, batches)
        try:
            return store_batch(context, run, batch_id, batch)
        except Conflict as error:
            if error.row is None:
                raise Conflict(
                    f"Run {run.head.name!r} has {shard.scores.name} already, but read in another "
                    "way. Read it as before, or use another run."
                ) from None
            raise Conflict(f"{shard.scores.name}: {error}", error.row) from None


def _hash(*sources: Source | None) -> str:
    digest = xxhash.xxh3_128()
    for source in filter(None, sources):
        with source.opened() as file:
            for data in iter(partial(file.read, _READ_BYTES), b""):
                digest.update(data)
    return digest.hexdigest()

"""Files of predictions as batches of a run, which is created if need be."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import xxhash

from lossd.calls import Call, make_call
from lossd.errors import Conflict, InvalidInput
from lossd.models.evaluation import EvaluateOptions
from lossd.models.files import FileOptions, FileReport
from lossd.models.registry import OrdinalSimilarity, checked_name
from lossd.models.runs import BatchOptions, Receipt, RunOptions
from lossd_service.operations.context import Context
from lossd_service.operations.files import FileJob
from lossd_service.operations.runs.intake import Intake
from lossd_service.operations.runs.lifecycle import ensure_run
from lossd_service.operations.runs.staging import Staging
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
    classes = run.columns.classes if run and run.columns else None
    job = FileJob(context, call, run.options if run else None, classes)
    run = ensure_run(context, name, _run_call(context, job, run))
    read = list(job.read)
    for sources, shard in job.shards():
        receipt = _add(context, run, job, shard, f"file:{_hash(*sources)}")
        added = "was there already" if receipt.already_stored else f"added {receipt.count:,} rows"
        read.append(f"run {name}: {shard.scores.name} {added}")
    with viewing(context, name) as [view]:
        report = view.report(job.reading.slices)
    return FileReport.model_construct(**dict(report), read=read)


def _run_call(context: Context, job: FileJob, run: StoredRun | None) -> Call[RunOptions]:
    """The job's options, for the run to be created with or compared to."""
    options = job.call.options
    fields: dict[str, Any] = {} if run is None else dict(run.options)
    for name, field in EvaluateOptions.model_fields.items():
        value = getattr(options, name)
        # An option that runs do not take is refused by name, unless it is off.
        if name not in BatchOptions.model_fields and (name in fields or value != field.default):
            fields[name] = value
    if run is not None and not fields["weights"]:
        fields["weights"] = run.weight_values
    if "weights" in job.call.tensors:
        fields["weights"] = job.call.tensors["weights"]
    if options.ordinal is not None:
        with closing(job.batches(job.first)) as batches:
            count = max(next(batches).layout(options).width, 2)
        content = Content(OrdinalSimilarity(classes=count, r=options.ordinal))
        name = f"ordinal-{count}-{options.ordinal}"
        fields["similarity"] = context.catalogue.store.put("similarities", name, content, count).ref
    return make_call(RunOptions, fields)


def _add(context: Context, run: StoredRun, job: FileJob, shard: Shard, batch_id: str) -> Receipt:
    options = job.call.options
    of_batch = EvaluateOptions.model_construct(
        **{name: getattr(options, name) for name in EvaluateOptions.model_fields}
    )
    current: Batch | None = None

    def calls(batches: Iterator[Batch]) -> Iterator[Call[EvaluateOptions]]:
        """An error in reading has its place already, and one in scoring gets `current`'s."""
        nonlocal current
        for batch in batches:
            call, current = batch.call(of_batch), batch
            yield call
            current = None

    with Staging(context) as staging, closing(job.batches(shard)) as batches:
        intake = Intake(context, run, staging)
        try:
            return store_batch(context, run, batch_id, intake.score(calls(batches)))
        except InvalidInput as error:
            if current is not None:
                raise current.located(error, intake.rows) from None
            raise InvalidInput(in_flags(str(error)), error.row) from None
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

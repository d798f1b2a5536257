"""`evaluate_file`: any number of files as one job."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any

from lossd.api import files as api
from lossd.calls import Call, make_call
from lossd.errors import InvalidInput, listing
from lossd.models.base import Name
from lossd.models.evaluation import EvaluateOptions
from lossd.models.files import FileOptions, FileReport
from lossd.models.report import Report
from lossd_service.operations.context import Context, handles
from lossd_service.operations.evaluation import Evaluation
from lossd_service.operations.unstored import with_ordinal
from lossd_service.readers.files.batch import Batch, in_flags
from lossd_service.readers.files.settle import settle
from lossd_service.readers.files.shard import open_shard
from lossd_service.readers.files.stream import batches
from lossd_service.readers.files.upload import sources_in

_READER_BYTES = 64 << 20  # however small the upload, since it may be compressed


def evaluate_file(context: Context, call: Call[FileOptions]) -> FileReport:
    context.reserve(_READER_BYTES)
    sources = sources_in(call, context.reserve)
    opened = (open_shard(*pair, call.options, context.settings) for pair in sources)
    shards = (shard for shard in opened if shard.has_rows)
    if (first := next(shards, None)) is None:
        raise InvalidInput(f"{sources[0][0].name} has no rows.")
    stated = first.stated
    job = _over(stated, call)
    reading = settle(first, job.options, job.options, _classes_of_entries(context, job.options))
    read = [*first.describe(len(sources)), *reading.describe()]
    if stated:
        read.append(f"options in the file: {listing(stated)}")

    def stream() -> Generator[Batch, None, None]:
        for shard in chain([first], shards):
            if shard.stated != stated:
                raise InvalidInput(
                    f"{shard.scores.name} states other classes or options than {first.scores.name}."
                )
            yield from batches(shard, reading, context.backend.map)

    with closing(stream()) as every:
        report = _evaluate(context, job, every)
    return FileReport.model_construct(**dict(report), read=read)


def _evaluate(context: Context, job: Call[FileOptions], every: Iterable[Batch]) -> Report:
    shared = {name: getattr(job.options, name) for name in EvaluateOptions.model_fields}
    weights = {name: tensor for name, tensor in job.tensors.items() if name == "weights"}
    evaluation = None
    for batch in every:
        if evaluation is None:
            if (r := job.options.ordinal) is not None:
                class_count = max(batch.layout(job.options).width, 2)
                context, shared["similarity"] = with_ordinal(context, class_count, r)
            evaluation = Evaluation(context)
        call = batch.call(EvaluateOptions.model_construct(**shared))
        try:
            evaluation.add(replace(call, tensors={**call.tensors, **weights}))
        except InvalidInput as error:
            raise batch.located(error, evaluation.rows) from None
    try:
        return (evaluation or Evaluation(context)).report()
    except InvalidInput as error:
        raise InvalidInput(in_flags(str(error))) from None


def _over(stated: Mapping[str, Any], call: Call[FileOptions]) -> Call[FileOptions]:
    """The request's options, over those that the file states."""
    given = {name: getattr(call.options, name) for name in call.options.model_fields_set}
    return make_call(FileOptions, {**stated, **given, **call.tensors}) if stated else call


def _classes_of_entries(context: Context, options: FileOptions) -> Sequence[Name]:
    catalogue = context.catalogue
    similarity = catalogue.similarity(options.similarity).classes if options.similarity else None
    weights = catalogue.weights(options.weights).classes if options.weights else None
    return classes.names if (classes := similarity or weights) else ()


HANDLERS = handles(api.EVALUATE_FILE, evaluate_file)

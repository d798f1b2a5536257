"""`evaluate_file`: any number of files as one job."""

from collections.abc import Generator, Iterator, Mapping, Sequence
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
from lossd_service.readers.files.shard import Shard, open_shard
from lossd_service.readers.files.source import Source
from lossd_service.readers.files.stream import batches
from lossd_service.readers.files.upload import UNNAMED, sources_in

_READER_BYTES = 64 << 20  # however small the upload, since it may be compressed
_CURL_HINT = " With curl, send it by --data-binary, since -d drops its line breaks."


class FileJob:
    """A request's files, all to be read as the first one is.

    Where the request does not say, a run's options and `classes` settle the reading. `sources`
    stand in for files that the call does not hold.
    """

    def __init__(
        self,
        context: Context,
        call: Call[FileOptions],
        of_run: EvaluateOptions | None = None,
        classes: Sequence[Name] | None = None,
        sources: Sequence[tuple[Source, Source | None]] | None = None,
    ) -> None:
        context.reserve(_READER_BYTES)
        self._map = context.backend.map
        sources = sources or sources_in(call, context.reserve)
        opened = ((pair, open_shard(*pair, call.options, context.settings)) for pair in sources)
        shards = ((pair, shard) for pair, shard in opened if shard.has_rows)
        if (first := next(shards, None)) is None:
            name = sources[0][0].name
            raise InvalidInput(f"{name} has no rows.{_CURL_HINT if name == UNNAMED else ''}")
        self._shards, self.first = chain([first], shards), first[1]
        self.call = _over(stated := self.first.stated, call)
        options = self.call.options
        if of_run is not None:
            unsaid = EvaluateOptions.model_fields.keys() - options.model_fields_set - {"classes"}
            options = options.model_copy(update={name: getattr(of_run, name) for name in unsaid})
            self.call, classes = replace(self.call, options=options), classes or of_run.classes
        classes = classes or _classes_of_entries(context, options)
        self.reading = settle(self.first, options, options, classes)
        self.read = [*self.first.describe(len(sources)), *self.reading.describe()]
        if stated:
            self.read.append(f"options in the file: {listing(stated)}")

    def shards(self) -> Iterator[tuple[tuple[Source, Source | None], Shard]]:
        """Those that have rows, once."""
        for sources, shard in self._shards:
            require_stated(shard, self.first.stated, self.first.scores.name)
            yield sources, shard

    def batches(self, shard: Shard) -> Generator[Batch, None, None]:
        return batches(shard, self.reading, self._map)


class FileEvaluation(Evaluation):
    """Of a job's batches, the `first` of which shows their layout. Errors name file and row."""

    def __init__(
        self, context: Context, job: Call[FileOptions], first: Batch, *, keeps_log_odds: bool = True
    ) -> None:
        shared = {name: getattr(job.options, name) for name in EvaluateOptions.model_fields}
        if (r := job.options.ordinal) is not None:
            class_count = max(first.layout(job.options).width, 2)
            context, shared["similarity"] = with_ordinal(context, class_count, r)
        super().__init__(context, keeps_log_odds=keeps_log_odds)
        self._options = EvaluateOptions.model_construct(**shared)
        self._weights = {name: tensor for name, tensor in job.tensors.items() if name == "weights"}

    def add_batch(self, batch: Batch) -> None:
        call = batch.call(self._options)
        try:
            self.add(replace(call, tensors={**call.tensors, **self._weights}))
        except InvalidInput as error:
            raise batch.located(error, self.rows) from None

    def report(self) -> Report:
        try:
            return super().report()
        except InvalidInput as error:
            raise InvalidInput(in_flags(str(error))) from None


def evaluate_file(context: Context, call: Call[FileOptions]) -> FileReport:
    job, evaluation = FileJob(context, call), None
    for _, shard in job.shards():
        with closing(job.batches(shard)) as every:
            for batch in every:
                evaluation = evaluation or FileEvaluation(context, job.call, batch)
                evaluation.add_batch(batch)
    report = (evaluation or Evaluation(context)).report()
    return FileReport.model_construct(**dict(report), read=job.read)


def require_stated(shard: Shard, stated: Mapping[str, Any], first_name: str) -> None:
    if shard.stated != stated:
        raise InvalidInput(
            f"{shard.scores.name} states other classes or options than {first_name}."
        )


def _over(stated: Mapping[str, Any], call: Call[FileOptions]) -> Call[FileOptions]:
    """The request's options, over those that the file states."""
    given = {name: getattr(call.options, name) for name in call.options.model_fields_set}
    return make_call(FileOptions, {**stated, **given, **call.tensors}) if stated else call


def _classes_of_entries(context: Context, options: FileOptions) -> Sequence[Name]:
    catalogue = context.catalogue
    similarity = catalogue.similarity(options.similarity).classes if options.similarity else None
    listed = (catalogue.similarity(reference).classes for reference in options.similarities)
    weights = catalogue.weights(options.weights).classes if options.weights else None
    return (
        classes.names
        if (classes := similarity or weights or next(filter(None, listed), None))
        else ()
    )


HANDLERS = handles(api.EVALUATE_FILE, evaluate_file)

"""From a job's first file and the user's options to a `Reading`."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from lossd.errors import InvalidInput
from lossd.models.base import Name
from lossd.models.reading import ReadOptions
from lossd.models.scoring import ScoreOptions
from lossd_service.readers.files import kinds, names, score_columns
from lossd_service.readers.files.classes import Named, binary_classes, name_classes
from lossd_service.readers.files.labels import LabelValues, find_labels
from lossd_service.readers.files.reading import Reading
from lossd_service.readers.files.shard import Shard
from lossd_service.readers.files.stream import batches


def settle(
    shard: Shard, wanted: ReadOptions, scoring: ScoreOptions, of_entry: Sequence[Name] = ()
) -> Reading:
    """`of_entry` are the classes of the similarity or weights in use."""
    with np.errstate(all="ignore"):
        reading = _layout(shard, wanted, scoring.classes, of_entry)
        reading = replace(reading, label_names=scoring.label_names)
        return _with_kind(shard, reading, wanted, scoring)


def _layout(
    shard: Shard, wanted: ReadOptions, given: Sequence[Name] | None, of_entry: Sequence[Name]
) -> Reading:
    table, labelled = shard.scores, shard.labels or shard.scores
    for one in (table, labelled):
        if not one.has_rows:
            raise InvalidInput(f"{one.name} has no rows.")

    def column(name: str | None, usual: Sequence[str]) -> str | None:
        name = next(iter(usual), None) if name is None else name
        return None if name is None else shard.holder(name).find(name)

    header = [*table.columns, *labelled.columns]
    labels = find_labels(labelled, wanted, alone=shard.labels is not None)
    ids = column(
        wanted.id_column,
        [n for n in header if n == "ids" and not shard.holder(n).columns[n].is_list],
    )
    weights = column(wanted.weight_column, [n for n in header if names.key(n) in names.WEIGHTS])
    slices = [shard.holder(name).find(name) for name in wanted.slice_columns or ()]
    taken = {*slices, *(name for name in (ids, weights) if name is not None)}
    taken |= set() if shard.labels else set(labels)

    values = LabelValues(labelled, labels)
    known = [str(name) for name in given or of_entry]
    if wanted.score_columns:
        columns = score_columns.chosen(table, wanted.score_columns, taken - set(slices))
        scores = score_columns.classes_named_by(columns, {*known, *values.first})
    else:
        scores = score_columns.Search(table, taken, values, known).find(wanted.input)
    columns = [table.find(name) for name in scores.classes]
    if any(table.columns[name].is_list for name in columns):
        if len(columns) > 1:
            raise InvalidInput("The scores are one column of lists, or columns of numbers.")
        named = Named(columns, list(given) if given else None)
    else:
        named = (binary_classes if len(columns) == 1 else name_classes)(
            scores, values, given, of_entry
        )
    if len(labels) > 1 and not table.columns[columns[0]].is_list:
        if not wanted.score_columns or len(labels) != len(columns):
            raise InvalidInput(
                f"{len(labels)} one-hot --label-columns need as many --score-columns, in the same "
                "order."
            )
        partners = dict(zip(columns, labels, strict=True))
        labels = [partners[name] for name in named.columns]
    taken |= set(columns)
    return Reading(
        labels,
        named.columns,
        named.classes or list(of_entry) or None,
        binary=len(columns) == 1 and not table.columns[columns[0]].is_list,
        ids=ids,
        slices=slices,
        weights=weights,
        passed_over=[name for name in table.columns if name not in taken],
        closed=not wanted.score_columns,
    )


def _with_kind(
    shard: Shard, reading: Reading, wanted: ReadOptions, scoring: ScoreOptions
) -> Reading:
    if stated := wanted.input or names.stated_kind(reading.scores):
        return replace(reading, kind=stated, kind_from="as asked" if wanted.input else "by name")
    with closing(batches(shard, reading)) as first:
        judged = kinds.judge(shard.scores.name, (batch.counted_rows(scoring) for batch in first))
    return replace(reading, kind=judged, kind_from="judged by their values")

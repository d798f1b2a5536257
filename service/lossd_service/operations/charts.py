"""A similarity's tiles, and runs as a flat series."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from lossd.api import charts as api
from lossd.calls import Call
from lossd.display import reason_for
from lossd.errors import InvalidInput, TooLarge
from lossd.models.base import Name
from lossd.models.charts import Point, Series, SeriesOptions, Tile, TileOptions
from lossd.models.runs import RunFilter, RunSummary
from lossd.seriation import seriate
from lossd_service.operations.context import Context, handles
from lossd_service.operations.runs.lifecycle import list_runs

_MOST_POINTS = 100_000
_BYTES_PER_POINT = 2000  # the model, and its JSON


def get_tile(context: Context, call: Call[TileOptions]) -> Tile:
    entry, start = context.catalogue.similarity(call.address["name"]), call.options.start
    similarity, ref = entry.value, entry.summary.ref
    if start >= similarity.size:
        raise InvalidInput(f"start is {start:,}, but {ref} has {similarity.size:,} classes.")
    kinship = context.catalogue.kinship(ref, None)
    ordered = len(kinship.places) > 0
    columns = np.argsort(kinship.places, kind="stable") if ordered else np.arange(similarity.size)
    columns = columns[start : start + call.options.limit]
    on_device = torch.from_numpy(columns).to(similarity.device)
    rows, others = np.nonzero(~np.eye(len(columns), dtype=bool))
    matrix = np.eye(len(columns))
    if len(rows):
        matrix[rows, others] = similarity.pairs(on_device[rows], on_device[others]).numpy(
            force=True
        )
    if not ordered:  # too many to order as a whole
        order = seriate(matrix)
        columns, matrix = columns[order], matrix[np.ix_(order, order)]
    classes: list[Name] = columns.tolist()
    return Tile(
        similarity=ref,
        class_count=similarity.size,
        start=start,
        classes=[entry.classes.names[at] for at in columns] if entry.classes else classes,
        groups=kinship.groups_of(columns),
        matrix=matrix,
    )


def get_series(context: Context, call: Call[SeriesOptions]) -> Series:
    wanted = call.options
    page = RunFilter(tags=wanted.tags, since=wanted.since, until=wanted.until, limit=1000)
    points: list[Point] = []
    while True:
        found = list_runs(context, Call(page))
        more = [point for run in found.items if run.count for point in _points(run, wanted)]
        context.reserve(_BYTES_PER_POINT * len(more))
        points += more
        if len(points) > _MOST_POINTS:
            raise TooLarge(
                f"The series has more than {_MOST_POINTS:,} points. "
                "Ask for fewer, with metrics, tags, since or until."
            )
        if found.next is None:
            return Series(points=sorted(points, key=lambda point: point.time))
        page = page.model_copy(update={"after": found.next})


def _points(run: RunSummary, wanted: SeriesOptions) -> Iterator[Point]:
    tags = ",".join(f"{key}={value}" for key, value in run.tags.items())
    for metric in ("loss", *run.metrics):
        if wanted.metrics and metric not in wanted.metrics:
            continue
        value, interval = run.value_of(metric), run.interval_of(metric)
        yield Point(
            time=run.created_at,
            step=run.step,
            run=run.name,
            tags=tags,
            group=run.tags.get(wanted.by or ""),
            metric=metric,
            value=_finite(value),
            low=_finite(interval.low) if interval else None,
            high=_finite(interval.high) if interval else None,
            note=reason_for(metric, value, run.notes),
        )


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


HANDLERS = handles(api.GET_TILE, get_tile) | handles(api.GET_SERIES, get_series)

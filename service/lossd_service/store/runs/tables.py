"""A run's own row, its tags and its batch ids."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, SkipValidation

from lossd.errors import NotFound
from lossd.models.base import Name
from lossd.models.registry import split_reference
from lossd.models.runs import BatchFilter, Headline, RunFilter, RunOptions
from lossd_service.store.database import Database
from lossd_service.store.entries import entry_id
from lossd_service.store.schema import entries, run_batches, run_definitions, run_tags, runs


class Progress(BaseModel):
    """What a run's batches add up to."""

    model_config = ConfigDict(frozen=True)

    batches: int = 0
    rows: int = 0  # that have a number, which ignored ones do and repeats do not
    count: int = 0
    repeats: int = 0
    ids: int = 0
    id_type: Literal["integer", "text"] | None = None
    class_count: int | None = None
    slices: dict[str, int] = {}  # how many values each has
    has_logits: bool = False
    device: str = "cpu"


class Columns(BaseModel):
    """What the first rows settle, and all later ones must match."""

    model_config = ConfigDict(frozen=True)

    class_count: int
    classes: SkipValidation[list[Name] | None]
    label_rows: bool  # the labels have the scores' shape


@dataclass(frozen=True, slots=True)
class Head:
    """The part of a run that is listed."""

    id: int
    name: str
    step: int | None
    keep_rows: bool
    similarity: str | None
    weights: str | None
    created_at: datetime
    updated_at: datetime
    progress: Progress
    headline: str | None


@dataclass(frozen=True, slots=True)
class StoredRun:
    head: Head
    options: RunOptions  # which name exact versions
    weight_values: list[float] | None
    columns: Columns | None


_SIMILARITY, _WEIGHTS = entries.alias("similarity"), entries.alias("weights")
_HEADS = (
    sa.select(runs, _SIMILARITY.c.name.label("s"), _SIMILARITY.c.version.label("s_version"))
    .add_columns(_WEIGHTS.c.name.label("w"), _WEIGHTS.c.version.label("w_version"))
    .outerjoin(_SIMILARITY, _SIMILARITY.c.id == runs.c.similarity_id)
    .outerjoin(_WEIGHTS, _WEIGHTS.c.id == runs.c.weights_id)
)
_IS_NAMED = runs.c.name == sa.bindparam("named")
_RUN = (
    _HEADS.add_columns(*run_definitions.c)
    .join(run_definitions, run_definitions.c.run_id == runs.c.id)
    .where(_IS_NAMED)
)
_LOCK = sa.select(runs.c.id).where(_IS_NAMED).with_for_update()
_UPDATE = runs.update().where(runs.c.id == sa.bindparam("run"))
_BATCH = sa.select(run_batches).where(
    run_batches.c.run_id == sa.bindparam("run"), run_batches.c.batch_id == sa.bindparam("batch")
)


def find(connection: sa.Connection, name: str) -> StoredRun | None:
    row = connection.execute(_RUN, {"named": name}).first()
    return None if row is None else _stored(row)


def look_up(database: Database, name: str) -> StoredRun:
    """As `get`, in one round trip and no transaction."""
    if row := database.first(_RUN, {"named": name}):
        return _stored(row)
    with database.looking_up() as connection:
        return get(connection, name)


def _stored(row: Any) -> StoredRun:
    return StoredRun(
        _head(row),
        RunOptions.model_construct(**json.loads(row.options)),
        row.weight_values and json.loads(row.weight_values),
        row.columns and Columns.model_construct(**json.loads(row.columns)),
    )


def get(connection: sa.Connection, name: str) -> StoredRun:
    if (run := find(connection, name)) is None:
        raise NotFound(f"There is no run {name!r}. Create it first, or list the runs.")
    return run


def lock(connection: sa.Connection, name: str) -> StoredRun:
    """The run, which nobody else can change until the transaction ends."""
    connection.execute(_LOCK, {"named": name}).all()  # apart, so that the read is not an older one
    return get(connection, name)


def insert(
    connection: sa.Connection, name: str, options: RunOptions, weight_values: list[float] | None
) -> None:
    now = _stored_time(datetime.now(UTC))
    similarity, weights = options.similarity, options.weights
    fields = {
        "name": name,
        "step": options.step,
        "keep_rows": options.keep_rows,
        "similarity_id": similarity and entry_id(connection, "similarities", similarity),
        "weights_id": weights and entry_id(connection, "weights", weights),
        "created_at": now,
        "updated_at": now,
        "progress": Progress().model_dump_json(),
        "headline": Headline(loss=None, metrics={}, intervals={}).model_dump_json(),
    }
    run_id = connection.scalar(runs.insert().returning(runs.c.id), fields)
    definition = {
        "run_id": run_id,
        "options": json.dumps(options.model_dump()),  # defaults too, which may change
        "weight_values": None if weight_values is None else json.dumps(weight_values),
    }
    connection.execute(run_definitions.insert(), definition)
    if tags := [{"run_id": run_id, "key": k, "value": v} for k, v in options.tags.items()]:
        connection.execute(run_tags.insert(), tags)


def delete(connection: sa.Connection, run: Head) -> None:
    connection.execute(runs.delete().where(runs.c.id == run.id))


def page(connection: sa.Connection, wanted: RunFilter) -> list[Head]:
    """One more than the limit, if there are more."""
    query = _HEADS.where(runs.c.name > (wanted.after or ""))
    for key, value in wanted.tags.items():
        tag = run_tags.c.run_id == runs.c.id, run_tags.c.key == key, run_tags.c.value == value
        query = query.where(sa.exists().where(*tag))
    if wanted.since:
        query = query.where(runs.c.created_at >= _stored_time(wanted.since))
    if wanted.until:
        query = query.where(runs.c.created_at < _stored_time(wanted.until))
    for entry, reference in ((_SIMILARITY, wanted.similarity), (_WEIGHTS, wanted.weights)):
        if reference:
            name, version = split_reference(reference)
            query = query.where(entry.c.name == name)
            query = query.where(entry.c.version == version) if version else query
    return list(map(_head, connection.execute(query.order_by(runs.c.name).limit(wanted.limit + 1))))


def tags_of(connection: sa.Connection, heads: Sequence[Head]) -> defaultdict[int, dict[str, str]]:
    tags: defaultdict[int, dict[str, str]] = defaultdict(dict)
    query = sa.select(run_tags).where(run_tags.c.run_id.in_([head.id for head in heads]))
    for run_id, key, value in sorted(map(tuple, connection.execute(query))):
        tags[run_id][key] = value
    return tags


def settle_columns(connection: sa.Connection, run: Head, columns: Columns) -> None:
    update = run_definitions.update().where(run_definitions.c.run_id == run.id)
    connection.execute(update, {"columns": json.dumps(dict(columns))})


def advance(connection: sa.Connection, run: Head) -> None:
    """Stores its progress and headline."""
    fields = {
        "run": run.id,
        "updated_at": _stored_time(datetime.now(UTC)),
        "progress": run.progress.model_dump_json(),
        "headline": run.headline,
    }
    connection.execute(_UPDATE, fields)


def save_headline(connection: sa.Connection, run: Head, headline: Headline) -> None:
    """Unless a batch has arrived since `run` was read."""
    unchanged = _UPDATE.where(runs.c.progress == run.progress.model_dump_json())
    connection.execute(unchanged, {"run": run.id, "headline": headline.model_dump_json()})


def find_batch(connection: sa.Connection, run: Head, batch_id: str) -> sa.Row[Any] | None:
    return connection.execute(_BATCH, {"run": run.id, "batch": batch_id}).first()


def find_content(connection: sa.Connection, run: Head, fingerprint: str) -> sa.Row[Any] | None:
    alike = run_batches.c.run_id == run.id, run_batches.c.fingerprint == fingerprint
    return connection.execute(sa.select(run_batches).where(*alike).limit(1)).first()


def insert_batch(
    connection: sa.Connection, run: Head, batch_id: str, fingerprint: str, count: int, repeats: int
) -> None:
    fields = {"batch_id": batch_id, "fingerprint": fingerprint, "count": count, "repeats": repeats}
    connection.execute(run_batches.insert(), {"run_id": run.id, **fields})


def batch_ids(connection: sa.Connection, run: Head, wanted: BatchFilter) -> list[str]:
    """One more than the limit, if there are more."""
    ids = run_batches.c.batch_id
    query = sa.select(ids).where(run_batches.c.run_id == run.id, ids > (wanted.after or ""))
    return list(connection.scalars(query.order_by(ids).limit(wanted.limit + 1)))


def _head(row: Any) -> Head:
    return Head(
        row.id,
        row.name,
        row.step,
        row.keep_rows,
        row.s and f"{row.s}@{row.s_version}",
        row.w and f"{row.w}@{row.w_version}",
        row.created_at.replace(tzinfo=UTC),
        row.updated_at.replace(tzinfo=UTC),
        Progress.model_validate_json(row.progress),
        row.headline,
    )


def _stored_time(time: datetime) -> datetime:
    return time.replace(tzinfo=None)

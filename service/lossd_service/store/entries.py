"""The registry's rows: named, versioned, immutable."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count, takewhile
from typing import Any

import numpy as np
import sqlalchemy as sa

from lossd import wire
from lossd.errors import Conflict, NotFound, listing
from lossd.models.registry import (
    DEFINITIONS,
    Collection,
    Definition,
    EntryPage,
    EntrySummary,
    PageOptions,
    split_reference,
)
from lossd.tensors import Array, HostTensor, Shape
from lossd_service.store.database import Database
from lossd_service.store.schema import entries, entry_chunks, entry_names, runs

_CHUNK_BYTES = 4 << 20
_NOUNS = {"similarities": "similarity", "weights": "class weights"}

_IS_NAMED = (entries.c.collection == sa.bindparam("within")) & (
    entries.c.name == sa.bindparam("named")
)
_LATEST = sa.select(entries).where(_IS_NAMED).order_by(entries.c.version.desc()).limit(1)
_EXACT = sa.select(entries).where(_IS_NAMED, entries.c.version == sa.bindparam("numbered"))
_VERSIONS = sa.select(entries.c.version).where(_IS_NAMED).order_by(entries.c.version)
_CHUNK = sa.select(entry_chunks.c.data).where(
    entry_chunks.c.entry_id == sa.bindparam("entry"), entry_chunks.c.position == sa.bindparam("at")
)


@dataclass(frozen=True, slots=True)
class Content:
    definition: Definition
    array: Array | None = None

    def as_file(self) -> wire.Body:
        tensors = {} if self.array is None else {"array": HostTensor(self.array)}
        definition = json.dumps(self.definition.model_dump(exclude_none=True), sort_keys=True)
        return wire.Body(tensors, {"definition": definition})


class EntryStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def put(
        self, collection: Collection, name: str, content: Content, class_count: int
    ) -> EntrySummary:
        """A new version, unless the latest one has this content."""
        file = content.as_file()
        digest = hashlib.sha256()
        for piece in file:
            digest.update(piece)
        with self._database.writing(lock=f"{collection}/{name}") as connection:
            key = {"within": collection, "named": name}
            latest = connection.execute(_LATEST, key).first()
            if latest is not None and latest.content_hash == digest.hexdigest():
                return _summary(latest)
            row = connection.execute(
                entries.insert().returning(entries),
                {
                    "collection": collection,
                    "name": name,
                    "version": _next_version(connection, collection, name),
                    "kind": content.definition.kind,
                    "class_count": class_count,
                    "content_hash": digest.hexdigest(),
                    "created_at": datetime.now(UTC).replace(tzinfo=None),
                },
            ).one()
            chunks = (
                p[at : at + _CHUNK_BYTES] for p in file for at in range(0, len(p), _CHUNK_BYTES)
            )
            for position, data in enumerate(chunks):
                chunk = {"entry_id": row.id, "position": position, "data": data}
                connection.execute(entry_chunks.insert(), chunk)
        return _summary(row)

    def find(self, collection: Collection, reference: str) -> EntrySummary:
        if row := self._database.first(*_lookup(collection, reference)):
            return _summary(row)
        with self._database.looking_up() as connection:  # to say what there is instead
            return _summary(_find(connection, collection, reference))

    def versions(self, collection: Collection, name: str) -> list[int]:
        with self._database.looking_up() as connection:
            return list(connection.scalars(_VERSIONS, {"within": collection, "named": name}))

    def content(self, collection: Collection, reference: str) -> Content:
        data = bytearray()
        with self._chunks(collection, reference) as chunks:
            for chunk in chunks:
                data += chunk
        arrays, metadata = wire.load(np.frombuffer(data, np.uint8))
        return Content(_definition(collection, metadata), arrays.get("array"))

    def outline(self, collection: Collection, reference: str) -> tuple[Definition, Shape | None]:
        """An entry's definition and the shape of its array, without reading the array."""
        with self._chunks(collection, reference) as chunks:
            data = bytearray(next(chunks))
            end = wire.PREFIX_BYTES + wire.header_length(bytes(data[: wire.PREFIX_BYTES]))
            while len(data) < end:
                data += next(chunks)
        header = wire.parse_header(bytes(data[wire.PREFIX_BYTES : end]))
        shape = header.slots[0].shape if header.slots else None
        return _definition(collection, header.metadata), shape

    def page(self, collection: Collection, page: PageOptions) -> EntryPage:
        newer = entries.alias()
        superseded = sa.exists().where(
            newer.c.collection == entries.c.collection,
            newer.c.name == entries.c.name,
            newer.c.version > entries.c.version,
        )
        query = (
            sa.select(entries)
            .where(entries.c.collection == collection, entries.c.name > (page.after or ""))
            .where(~superseded)
            .order_by(entries.c.name)
            .limit(page.limit + 1)
        )
        with self._database.looking_up() as connection:
            rows = connection.execute(query).all()
        items = [_summary(row) for row in rows[: page.limit]]
        return EntryPage(items=items, next=items[-1].name if len(rows) > page.limit else None)

    def delete(self, collection: Collection, reference: str) -> None:
        """One version, or all those of a bare name."""
        name, version = split_reference(reference)
        with self._database.writing(lock=f"{collection}/{name}") as connection:
            found = _find(connection, collection, reference)
            doomed = _IS_NAMED if version is None else entries.c.id == found.id
            key = {"within": collection, "named": name}
            # Locked before the runs are read, to wait for any that is being created with them.
            ids = list(
                connection.scalars(sa.select(entries.c.id).where(doomed).with_for_update(), key)
            )
            uses = runs.c.similarity_id.in_(ids) | runs.c.weights_id.in_(ids)
            users = connection.scalars(sa.select(runs.c.name).where(uses).order_by(runs.c.name))
            if names := list(users):
                raise Conflict(
                    f"{reference!r} cannot be deleted while runs use it: {listing(names)}. "
                    "Delete them first."
                )
            connection.execute(entries.delete().where(entries.c.id.in_(ids)))

    @contextmanager
    def _chunks(self, collection: Collection, reference: str) -> Iterator[Iterator[bytes]]:
        with self._database.looking_up() as connection:
            entry = _find(connection, collection, reference)
            # One at a time, as PostgreSQL's driver holds all of a query's rows at once.
            chunks = (connection.scalar(_CHUNK, {"entry": entry.id, "at": at}) for at in count())
            yield takewhile(lambda chunk: chunk is not None, chunks)


def entry_id(connection: sa.Connection, collection: Collection, reference: str) -> int:
    """The entry cannot be deleted until the transaction ends."""
    return int(_find(connection, collection, reference, hold=True).id)


def _definition(collection: Collection, metadata: Mapping[str, str]) -> Definition:
    fields = json.loads(metadata["definition"])
    return DEFINITIONS[collection].variant(fields).parse(fields)


def _lookup(collection: Collection, reference: str) -> tuple[sa.Select[Any], dict[str, Any]]:
    name, version = split_reference(reference)
    return _EXACT if version else _LATEST, {
        "within": collection,
        "named": name,
        "numbered": version,
    }


def _find(
    connection: sa.Connection, collection: Collection, reference: str, hold: bool = False
) -> Any:
    query, key = _lookup(collection, reference)
    if hold:
        query = query.with_for_update(read=True, key_share=True)
    if row := connection.execute(query, key).first():
        return row
    if versions := list(connection.scalars(_VERSIONS, key)):
        advice = f"The latest version is {key['named']}@{versions[-1]}."
    else:
        advice = f"Store it first, or list the {collection} to see what there is."
    raise NotFound(f"There is no {_NOUNS[collection]} entry {reference!r}. {advice}")


def _next_version(connection: sa.Connection, collection: Collection, name: str) -> int:
    names = entry_names.c
    version: int | None = connection.scalar(
        entry_names.update()
        .where(names.collection == collection, names.name == name)
        .values(last_version=names.last_version + 1)
        .returning(names.last_version)
    )
    if version is None:
        first = {"collection": collection, "name": name, "last_version": 1}
        connection.execute(entry_names.insert(), first)
    return version or 1


def _summary(row: Any) -> EntrySummary:
    return EntrySummary(**{**row._mapping, "created_at": row.created_at.replace(tzinfo=UTC)})

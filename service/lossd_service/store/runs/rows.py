"""A run's kept rows, by their position in the order of arrival."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from lossd.tensors import Array
from lossd_service.engine.report.arrays import json_array, prefixed, under
from lossd_service.engine.report.records import Records
from lossd_service.engine.report.summary import Slicing
from lossd_service.engine.runs.chunks import Chunk, Ids
from lossd_service.store.runs.ids import id_arrays, ids_from
from lossd_service.store.runs.series import Series, narrowed


def chunk_arrays(chunk: Chunk) -> dict[str, Array]:
    """Rows count from the chunk's own first sample, which keeps their numbers short."""
    records = chunk.records
    base = int((records.row if records.sample is None else records.sample)[0])
    values = {name: list(slicing.values) for name, slicing in chunk.slices.items()}
    arrays = prefixed("records", chunk.moved(-base).records.to_arrays())
    arrays["header"] = json_array({"first_row": base, "slices": values})
    for number, slicing in enumerate(chunk.slices.values()):
        arrays[f"slices.{number}"] = narrowed(slicing.codes)
    if chunk.ids:
        arrays |= id_arrays(chunk.ids.values) | {"id_codes": narrowed(chunk.ids.codes)}
    return arrays


def chunk_from(arrays: Mapping[str, Array]) -> Chunk:
    header = json.loads(arrays["header"].tobytes())
    slices = {
        name: Slicing(values, arrays[f"slices.{number}"].astype(np.int64))
        for number, (name, values) in enumerate(header["slices"].items())
    }
    ids = (
        Ids(ids_from(arrays), arrays["id_codes"].astype(np.int64)) if "id_codes" in arrays else None
    )
    return Chunk(Records.from_arrays(under("records", arrays)), ids, slices).moved(
        header["first_row"]
    )


class Kept(NamedTuple):
    """Rows without their ids, which are stored once, under numbers."""

    chunk: Chunk
    id_numbers: Array | None


class StoredRows(Series[Kept]):
    small_bytes = 32 << 10
    most_bytes = 3 << 19

    def __init__(self, connection: sa.Connection, run_id: int) -> None:
        super().__init__(connection, run_id, "rows")

    def _encode(self, value: Kept) -> Mapping[str, Array]:
        arrays = chunk_arrays(replace(value.chunk, ids=None))
        if (numbers := value.id_numbers) is not None:
            arrays |= {"first_id": numbers[:1], "id_steps": narrowed(numbers - numbers[0])}
        return arrays

    def _decode(self, arrays: dict[str, Array]) -> Kept:
        numbers = arrays["id_steps"] + arrays["first_id"] if "first_id" in arrays else None
        return Kept(chunk_from(arrays), numbers)

    def _join(self, values: Sequence[Kept]) -> Kept:
        numbers = [kept.id_numbers for kept in values if kept.id_numbers is not None]
        chunk = Chunk.joined([replace(kept.chunk, ids=None) for kept in values])
        return Kept(chunk, np.concatenate(numbers) if numbers else None)

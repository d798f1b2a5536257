"""A run's summaries: one of all its rows and one for each slice, by the rows that they cover."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import sqlalchemy as sa

from lossd.errors import InvalidInput
from lossd.tags import MISSING
from lossd.tensors import Array
from lossd_service.engine.report.arrays import json_array
from lossd_service.engine.report.metrics import means_of
from lossd_service.engine.report.moments import Ratio
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.summary import MOST_SLICES, Summary, check_slice_size
from lossd_service.store.runs.series import Series
from lossd_service.store.runs.tables import Head


class Summaries(Series[Summary]):
    """That of a slice has that slice alone, and nothing in its `whole`."""

    most_bytes = 128 << 20

    def __init__(
        self, connection: sa.Connection, run_id: int, scheme: Scheme, slice_name: str | None = None
    ) -> None:
        name = "summary" if slice_name is None else f"summary {slice_name}"
        super().__init__(connection, run_id, name)
        self._scheme = scheme
        self.small_bytes = 512 << 10 if slice_name is None else 64 << 10

    def total(self, count: int) -> Summary:
        total = None
        for piece in self.pieces(0, count):
            total = piece.value if total is None else self._join([total, piece.value])
        return total or Summary(self._scheme)

    def _encode(self, value: Summary) -> Mapping[str, Array]:
        return value.to_arrays()

    def _decode(self, arrays: dict[str, Array]) -> Summary:
        return Summary.from_arrays(self._scheme, _with_todays_means(self._scheme, arrays))

    def _join(self, values: Sequence[Summary]) -> Summary:
        for value in values[1:]:
            values[0].merge(value)
        return values[0]


class _SliceValues(Series[list[str]]):
    """So that a batch can be held to their limit without reading the slice's summary."""

    small_bytes = most_bytes = 8 << 20

    def _encode(self, value: list[str]) -> Mapping[str, Array]:
        return {"values": json_array(value)}

    def _decode(self, arrays: dict[str, Array]) -> list[str]:
        return list(json.loads(arrays["values"].tobytes()))

    def _join(self, values: Sequence[list[str]]) -> list[str]:
        return [value for part in values for value in part]


def add_slices(connection: sa.Connection, run: Head, batch: Summary, count: int) -> dict[str, int]:
    """Returns how many values each slice now has. Rows that lack a slice are its MISSING."""
    scheme, start, sizes = batch.scheme, run.progress.count, dict(run.progress.slices)
    if len(names := dict.fromkeys([*sizes, *batch.slices])) > MOST_SLICES:
        raise InvalidInput(f"Run {run.name!r} would have more than {MOST_SLICES} slices.")
    for name in names:
        parts = [(start, start + count, _of_slice(batch, name))]
        if start and name not in sizes:
            earlier = Summaries(connection, run.id, scheme).total(start)
            parts.insert(0, (0, start, _of_slice(earlier, name)))
        values = _SliceValues(connection, run.id, f"values {name}")
        known = {value for piece in values.pieces(0, sizes.get(name, 0)) for value in piece.value}
        new = sorted({value for *_, part in parts for value in part.slices[name].groups} - known)
        sizes[name] = len(known) + len(new)
        check_slice_size(name, sizes[name])
        if new:
            values.append(len(known), sizes[name], new)
        for part in parts:
            Summaries(connection, run.id, scheme, name).append(*part)
    return sizes


def _of_slice(summary: Summary, name: str) -> Summary:
    alone = Summary(summary.scheme)
    if name in summary.slices:
        alone.slices[name] = summary.slices[name]
    else:
        alone.sliced(name).groups[MISSING] = 0
        alone.slices[name].sums.merge(summary.whole, np.zeros(1, np.int64))
    return alone


def _with_todays_means(scheme: Scheme, arrays: dict[str, Array]) -> dict[str, Array]:
    """A summary names its means. One that it lacks is NaN, which no merge makes a number again."""
    header = json.loads(arrays["header"].tobytes())
    *fixed, stored = header["layout"]
    if stored == (wanted := [mean.name for mean in means_of(scheme)]):
        return arrays
    at = [stored.index(name) if name in stored else -1 for name in wanted]
    for name, sums in arrays.items():
        if name.endswith(".moments.closed.sums"):
            by_mean = sums.reshape(len(stored), len(Ratio._fields), sums.shape[1])
            by_mean = np.concatenate([by_mean, np.full_like(by_mean[:1], np.nan)])[at]
            arrays[name] = by_mean.reshape(len(at) * len(Ratio._fields), sums.shape[1])
        elif name.endswith(".moments.open.sums"):
            arrays[name] = np.empty((2 * len(at), 0))  # a batch's samples are all closed
    return arrays | {"header": json_array(header | {"layout": [*fixed, wanted]})}

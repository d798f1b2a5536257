"""What a batch is recognised by: a hash of its input, never of figures that a device computed."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import xxhash

from lossd.tensors import Array, Tensor
from lossd_service.engine.runs.chunks import Chunk, is_text, text_arrays
from lossd_service.engine.runs.claims import Claims


class Fingerprint:
    """Each part of the input has a hash of its own, so neither their order nor cuts matter."""

    def __init__(self) -> None:
        self._parts: defaultdict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        self._wide: dict[str, bool] = {}  # whether float32 would lose anything

    def watching(self, name: str, tensor: Tensor) -> Tensor:
        """The tensor, hashed as its blocks are reserved."""
        return _Watched(tensor, lambda values: self.add_numbers(name, values))

    def add_numbers(self, name: str, values: Array) -> None:
        """A list or JSON makes float64 or integers of float32 values, which are still the same."""
        if values.dtype.kind in "iub" or values.dtype == np.float64:
            self._add(f"{name} float64", values.astype(np.float64, copy=False))
            if self._wide.get(name):
                return
            with np.errstate(all="ignore"):
                narrow = values.astype(np.float32)
            self._wide[name] = not np.array_equal(narrow, values, equal_nan=True)
            values = narrow
        self._add(f"{name} {values.dtype.name}", values)

    def add_chunk(self, chunk: Chunk) -> None:
        """Labels and slices count as they were read, however they were spelled."""
        records = chunk.records
        self._add("row", records.row)
        self._add("label", records.label)
        if records.weight is not None:
            self._add("weight", records.weight)
        if records.sample is not None:
            self._add("sample", records.sample)
        for name, slicing in chunk.slices.items():
            values = [xxhash.xxh3_64_intdigest(value.encode()) for value in slicing.values]
            self._add(f"slice {name}", np.array(values, np.uint64)[slicing.codes])

    def add_claims(self, claims: Claims) -> None:
        if not is_text(claims.ids):
            self._add("ids", claims.ids.to_numpy())
            return
        text, offsets = text_arrays(claims.ids)
        self._add("id lengths", np.diff(offsets))
        self._add("id text", text)

    def digest(self, *facts: object) -> str:
        unused = {f"{name} {'float32' if wide else 'float64'}" for name, wide in self._wide.items()}
        parts = sorted((k, v.hexdigest()) for k, v in self._parts.items() if k not in unused)
        return xxhash.xxh3_128_hexdigest(repr((facts, parts)).encode())

    def _add(self, part: str, values: Array) -> None:
        self._parts[part].update(np.ascontiguousarray(values).view(np.uint8).data)


class _Watched(Tensor):
    """The scan reserves every element once, in order, with the classes last."""

    def __init__(self, tensor: Tensor, watch: Callable[[Array], None]) -> None:
        super().__init__(tensor.shape, tensor.dtype)
        self._tensor = tensor
        self._watch = watch

    def read(self, start: int, stop: int) -> Array:
        return self._tensor.read(start, stop)

    def reserve(self, start: int, stop: int) -> Callable[[], Array]:
        values = self.read(start, stop)
        self._watch(values)
        return lambda: values

    def move_last(self, axis: int) -> Tensor:
        return _Watched(self._tensor.move_last(axis), self._watch)

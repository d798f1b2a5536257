"""What is kept of each row once its scores are gone. Every metric is computed from this."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from lossd.tensors import Array

_INTEGERS = ("row", "sample", "label", "prediction", "rank")


@dataclass(frozen=True)
class Records:
    """A column for each figure, and a place in each for every row that counts."""

    row: Array  # within the whole job
    label: Array
    prediction: Array
    rank: Array  # how many classes come before the label
    confidence: Array
    brier: Array
    cross_entropy: Array
    loss: Array  # the chosen loss, with every weight and smoothing
    weight: Array | None = None  # sample weights
    sample: Array | None = None  # where samples have several rows: the first row of each row's
    simloss: Array | None = None
    rps: Array | None = None
    log_odds: Array | None = None  # of class 1, where there are two
    soft: Array | None = None  # whether the label is only the likeliest of a soft one

    @classmethod
    def none(cls) -> "Records":
        """No rows, with every column."""
        return cls.from_arrays({field.name: np.empty(0) for field in fields(cls)})

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, rows: Array | slice) -> "Records":
        return Records(**{name: column[rows] for name, column in self._columns().items()})

    @cached_property
    def correct(self) -> Array:
        correct: Array = self.label == self.prediction
        return correct

    def weighted(self, values: Array) -> Array:
        """The values times the sample weights, where 0 · ∞ is 0."""
        if self.weight is None:
            return values
        weighted: Array = np.where(self.weight == 0, 0.0, values) * self.weight
        return weighted

    def to_arrays(self) -> dict[str, Array]:
        """The columns in the fewest bytes that lose nothing: about 32 a row, and 8 per extra."""
        arrays = self._columns()
        for name in arrays.keys() & _INTEGERS:
            arrays[name] = arrays[name].astype(np.min_scalar_type(arrays[name].max(initial=0)))
        if np.array_equal(self.loss, self._usual_loss()):
            del arrays["loss"]
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Records":
        columns: dict[str, Any] = {
            name: array.astype(np.int64) if name in _INTEGERS else array
            for name, array in arrays.items()
        }
        if "loss" not in columns:
            columns["loss"] = cls(**columns, loss=np.empty(0))._usual_loss()
        return cls(**columns)

    def _usual_loss(self) -> Array:
        return self.weighted(self.cross_entropy if self.simloss is None else self.simloss)

    def _columns(self) -> dict[str, Array]:
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: column for name, column in columns.items() if column is not None}


def present(column: Array | None) -> Array:
    """A column that the scheme promises."""
    if column is None:
        raise ValueError("These rows were read under another scheme.")
    return column

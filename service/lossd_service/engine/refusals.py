"""Errors that point at one row."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lossd.errors import InvalidInput
from lossd.tensors import Array, Shape


@dataclass(frozen=True, slots=True)
class Span:
    """Rows `start` to `stop` of a request whose rows have `shape`."""

    start: int
    stop: int
    shape: Shape

    def __len__(self) -> int:
        return self.stop - self.start

    def require(self, field: str, fine: Array, explain: Callable[[int], str]) -> None:
        """Refuses the first row that is not fine, in the words of `explain(its offset)`."""
        if fine.all():
            return
        offset = int(fine.argmin())
        row = self.start + offset
        where = f"row {row}"
        if len(self.shape) > 1:
            where += f" (at {[int(index) for index in np.unravel_index(row, self.shape)]})"
        raise InvalidInput(f"{field}, {where}: {explain(offset)}.", row)


def show(value: float | np.generic) -> str:
    """A number as a message gives it."""
    if isinstance(value, int | np.integer | np.bool_):
        return str(int(value))
    return f"{float(value):.9g}".replace("nan", "NaN")

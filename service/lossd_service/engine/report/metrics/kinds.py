"""The kinds of metric."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from lossd.tensors import Array
from lossd_service.engine.report.records import Records
from lossd_service.engine.report.totals import Totals


class Undefined(Exception):
    """These rows give a metric no value. The message becomes its note."""


@dataclass(frozen=True, slots=True)
class Mean:
    """A weighted mean over rows, which therefore has an interval."""

    name: str
    values: Callable[[Records], Array]
    most: float = math.inf  # and the least is 0
    proportion: bool = False  # every value is 0 or 1
    of_mistakes: bool = False  # `values` is given only the rows that were predicted wrongly


@dataclass(frozen=True, slots=True)
class Figure:
    """Any other function of the totals. It is only asked where the rows have some weight."""

    name: str
    value: Callable[[Totals], float]


@dataclass(frozen=True, slots=True)
class Rescaled:
    """An increasing function of a mean, and of its interval."""

    name: str
    mean: str
    function: Callable[[float], float]


Metric: TypeAlias = Mean | Figure | Rescaled

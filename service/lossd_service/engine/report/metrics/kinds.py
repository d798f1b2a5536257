"""The kinds of metric."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from lossd.tensors import Array
from lossd_service.engine.report.records import Records
from lossd_service.engine.report.totals import Totals

# What two runs must share for a metric to mean the same in both. The kinship is a similarity's
# order, groups or tree, whatever its values.
Basis: TypeAlias = Literal["matrix", "kinship", "bins", "epsilon"]


class Undefined(Exception):
    """These rows give a metric no value. The message becomes its note."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Traits:
    higher_is_better: bool
    depends_on: tuple[Basis, ...] = ()


@dataclass(frozen=True, slots=True)
class Mean(_Traits):
    """A weighted mean over rows, which therefore has an interval."""

    name: str
    values: Callable[[Records], Array]
    most: float = math.inf  # and the least is 0
    proportion: bool = False  # every value is 0 or 1
    of_mistakes: bool = False  # `values` is given only the rows that were predicted wrongly


@dataclass(frozen=True, slots=True)
class Figure(_Traits):
    """Any other function of the totals. It is only asked where the rows have some weight."""

    name: str
    value: Callable[[Totals], float]
    # Whether a comparison bootstraps it. If so it sees classes and bins, but no cells, and of the
    # means only those that it `reads`.
    resampled: bool = False
    reads: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Rescaled(_Traits):
    """An increasing function of a mean, and of its interval."""

    name: str
    mean: str
    function: Callable[[float], float]


Metric: TypeAlias = Mean | Figure | Rescaled

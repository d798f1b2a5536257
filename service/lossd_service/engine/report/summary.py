"""What a report is made from. The summaries of any split of the rows merge into that of all."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from lossd.errors import InvalidInput, brief
from lossd.tensors import Array
from lossd_service.engine.report.arrays import json_array, prefixed, under
from lossd_service.engine.report.extras import NO_EXTRAS, Extras
from lossd_service.engine.report.histograms import Histograms
from lossd_service.engine.report.metrics import means_of
from lossd_service.engine.report.records import Records
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.sums import Sums
from lossd_service.engine.report.tally import Groups

MOST_SLICES = 32
MOST_SLICE_VALUES = 1000
_COPIES_TO_SORT = 3


@dataclass(frozen=True, slots=True)
class Slicing:
    """One slice of some records: `values[codes[i]]` is the value of record i."""

    values: Sequence[str]  # distinct
    codes: Array  # int64


@dataclass(slots=True)
class Sliced:
    groups: dict[str, int]  # each value's number in the sums
    sums: Sums


def check_slice_size(name: str, values: int) -> None:
    if values > MOST_SLICE_VALUES:
        raise InvalidInput(
            f"The slice {brief(name)} has more than {MOST_SLICE_VALUES:,} values. "
            "Group them into fewer, such as ranges."
        )


class Summary:
    """Its size follows the classes, confusions and slice values that occur, and not the rows.

    The exception is `Scheme.keeps_log_odds`. Not safe to use from two threads at once.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        scheme: Scheme,
        records: Records | None = None,
        slices: Mapping[str, Slicing] | None = None,
        histograms: Histograms | None = None,
        extras: Extras = NO_EXTRAS,
    ) -> None:
        """Of these records, which are in the order of their rows, or of none."""
        self.scheme = scheme
        records = Records.none() if records is None else records
        self.whole = Sums(scheme, records, Groups(), extras)
        self.histograms = histograms
        self.slices: dict[str, Sliced] = {}
        for name, slicing in (slices or {}).items():
            check_slice_size(name, len(slicing.values))
            groups = {value: group for group, value in enumerate(slicing.values)}
            sums = Sums(scheme, records, Groups(slicing.codes, len(groups)), extras)
            self.slices[name] = Sliced(groups, sums)

    @np.errstate(all="ignore")
    def merge(self, other: "Summary") -> None:
        """Adds the other's rows, at a cost that follows the other's size; or changes nothing."""
        if len(self.slices.keys() | other.slices.keys()) > MOST_SLICES:
            raise InvalidInput(f"There are more than {MOST_SLICES} slices.")
        for name in self.slices.keys() & other.slices.keys():
            values = self.slices[name].groups.keys() | other.slices[name].groups.keys()
            check_slice_size(name, len(values))
        if self.scheme.keeps_log_odds and not other.scheme.keeps_log_odds:
            self._forget_log_odds()
        self.whole.merge(other.whole)
        for name, theirs in other.slices.items():
            ours = self.sliced(name)
            regroup = [ours.groups.setdefault(value, len(ours.groups)) for value in theirs.groups]
            ours.sums.merge(theirs.sums, np.array(regroup, np.int64))
        if other.histograms is not None:
            self.histograms = self.histograms or Histograms(self.scheme.class_count)
            self.histograms.merge(other.histograms)

    @property
    def memory_needed(self) -> int:
        """To hold and to sort the parts that can grow with the rows: confusions and log-odds."""
        growing = (part for sums in self.all_sums() for part in (sums.cells, sums.ranking) if part)
        return _COPIES_TO_SORT * sum(part.nbytes for part in growing)

    def all_sums(self) -> Iterator[Sums]:
        yield self.whole
        yield from (sliced.sums for sliced in self.slices.values())

    @np.errstate(all="ignore")
    def close_samples(self, *before: int) -> None:
        """Declares that no more rows will come for the samples before this one, or for any.

        Until then, samples of the same number in two summaries merge into one.
        """
        for sums in self.all_sums():
            sums.moments.close(*before)

    @np.errstate(all="ignore")
    def to_arrays(self) -> dict[str, Array]:
        """Plain numeric arrays, as safetensors or a database can hold them."""
        values = {name: list(sliced.groups) for name, sliced in self.slices.items()}
        arrays = {"header": json_array({"layout": _layout(self.scheme), "slices": values})}
        for number, sums in enumerate(self.all_sums()):
            arrays |= prefixed(str(number), sums.to_arrays())
        if self.histograms is not None:
            arrays |= prefixed("histograms", self.histograms.to_arrays())
        return arrays

    @classmethod
    def from_arrays(cls, scheme: Scheme, arrays: Mapping[str, Array]) -> "Summary":
        header, summary = json.loads(arrays["header"].tobytes()), cls(scheme)
        if header["layout"] != _layout(scheme):
            raise InvalidInput("This summary was made with other classes or options.")
        for name, values in header["slices"].items():
            summary.sliced(name).groups = {value: group for group, value in enumerate(values)}
        for number, sums in enumerate(summary.all_sums()):
            sums.load(under(str(number), arrays))
        if histograms := under("histograms", arrays):
            summary.histograms = Histograms(scheme.class_count)
            summary.histograms.load(histograms)
        return summary

    def _forget_log_odds(self) -> None:
        self.scheme = replace(self.scheme, keeps_log_odds=False)
        for sums in self.all_sums():
            sums.ranking = None

    def sliced(self, name: str) -> Sliced:
        if name not in self.slices:
            groups = Groups(np.empty(0, np.int64), 0)
            self.slices[name] = Sliced({}, Sums(self.scheme, Records.none(), groups))
        return self.slices[name]


Grown: TypeAlias = Callable[[Summary], None]
"""Is shown a summary each time that it has grown, and may raise for lack of memory."""


def _layout(scheme: Scheme) -> list[object]:
    """What gives the arrays their meaning."""
    ranked = scheme.class_count == 2 and scheme.keeps_log_odds
    means = [mean.name for mean in means_of(scheme)]
    swept = [list(variant) for variant in scheme.sweep.variants] if scheme.sweep else []
    tempered = ["temperature"] if scheme.options.temperature else []
    return [scheme.class_count, scheme.options.bins, ranked, means, *swept, *tempered]

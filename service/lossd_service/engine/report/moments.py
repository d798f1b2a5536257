"""Means over rows, and the sums behind their intervals.

A mean is Σa / Σb, where a and b are a sample's weighted values and its weight. Samples are taken
as independent, and the rows of one as not.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit  # type: ignore[import-untyped,unused-ignore]

from lossd.tensors import Array
from lossd_service.engine.report.arrays import prefixed, under
from lossd_service.engine.report.tally import Groups, Tally, sum_by_key

QUANTILE = 0.975
Z = float(ndtri(QUANTILE))
LEAST_SQUARES = 1e-280  # of weights: below this, a variance has underflowed
_SAMPLE_KEYS = 1 << 52


class Ratio(NamedTuple):
    """One mean's sums over samples."""

    a: float
    b: float
    aa: float
    ab: float
    bb: float
    samples: float  # that have any weight

    @property
    def mean(self) -> float:
        return self.a / self.b

    def interval(self, proportion: bool) -> tuple[float, float] | None:
        """At 95%, or None where the samples give no measure of spread."""
        if not (LEAST_SQUARES < self.bb < math.inf and math.isfinite(self.aa)):
            return None
        mean, samples = self.mean, self.samples
        if proportion and self.b == self.bb == samples and self.a == self.aa:
            return _wilson(mean, samples)
        if samples < 2:
            return None
        if proportion and not 0 < mean < 1 - 1e-12:  # a variance of 0 would claim certainty
            return _wilson(min(mean, 1), self.b / self.bb * self.b)
        squares = max(self.aa - 2 * mean * self.ab + mean * mean * self.bb, 0)
        error = math.sqrt(squares * samples / (samples - 1)) / self.b
        reach = float(stdtrit(samples - 1, QUANTILE)) * error
        return mean - reach, mean + reach


def _wilson(share: float, size: float) -> tuple[float, float]:
    pull = Z * Z / size
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull * pull / 4) / (1 + pull)
    return min(centre - reach, share), max(centre + reach, share)


class Moments:
    """A `Ratio` for each group and mean.

    Rows come in order, so only their first and last sample can go on in other blocks. Those stay
    open, as plain sums of a and b, until `close` is told that they are whole.
    """

    def __init__(
        self, terms: Sequence[Array | None], samples: Array | None, groups: Groups
    ) -> None:
        """`terms` are a, b, a, b and so on for each row. A b of None is 1."""
        self._open = Tally(_SAMPLE_KEYS, np.empty(0, np.int64), np.empty((len(terms), 0)))
        if samples is not None and len(samples):
            starts = np.diff(samples, prepend=-1) != 0
            numbers, sample_of = starts.cumsum() - 1, samples[starts]
            keys, sums = sum_by_key(groups.keys(numbers, len(sample_of)), terms)
            codes, numbers = np.divmod(keys, len(sample_of))
            cut = (numbers == 0) | (numbers == len(sample_of) - 1)
            open_keys = codes[cut] * _SAMPLE_KEYS + sample_of[numbers[cut]]
            self._open = Tally(_SAMPLE_KEYS, open_keys, sums[:, cut])
            terms, groups = list(sums[:, ~cut]), Groups(codes[~cut], groups.count)
        self._closed = _ratios(terms, groups)

    def merge(self, other: "Moments", regroup: Array | None = None) -> None:
        self._closed.merge(other._closed, regroup)
        self._open.merge(other._open, regroup)

    def close(self, before: int = _SAMPLE_KEYS) -> None:
        """Declares whole the samples before this one."""
        keys, sums = self._open.totals()
        codes, samples = np.divmod(keys, _SAMPLE_KEYS)
        if (whole := samples < before).any():
            groups = Groups(codes[whole], int(codes.max()) + 1)
            self._closed.merge(_ratios(list(sums[:, whole]), groups))
            self._open = Tally(_SAMPLE_KEYS, keys[~whole], sums[:, ~whole])

    def ratios(self, group: int) -> list[Ratio]:
        """With the open samples as they stand."""
        sums = self._closed.group(group)[1].sum(axis=1)
        if (cut := self._open.group(group)[1]).size:
            sums = sums + _ratios(list(cut), Groups()).totals()[1][:, 0]
        return [Ratio(*row) for row in sums.reshape(-1, len(Ratio._fields)).tolist()]

    def to_arrays(self) -> dict[str, Array]:
        closed, cut = self._closed.to_arrays(), self._open.to_arrays()
        return prefixed("closed", closed) | prefixed("open", cut)

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._closed.load(under("closed", arrays))
        self._open.load(under("open", arrays))


def _ratios(terms: Sequence[Array | None], groups: Groups) -> Tally:
    columns: list[Array] = []
    of_weights: dict[int, list[Array]] = {}  # most means share their b
    for a, b in zip(terms[::2], terms[1::2], strict=True):
        assert a is not None
        if id(b) not in of_weights:
            of_weights[id(b)] = (
                [groups.sizes(len(a))] * 3
                if b is None
                else [groups.sums(b), groups.sums(b, b), groups.sums(b > 0)]
            )
        total, (weight, squares, samples) = groups.sums(a), of_weights[id(b)]
        product = total if b is None else groups.sums(a, b)
        columns += [total, weight, groups.sums(a, a), product, squares, samples]
    return Tally.by_group(columns)

"""Exact AUROC and average precision of a binary task, for which every row's log-odds are kept."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from lossd.tensors import Array
from lossd_service.engine.report.records import Records, present
from lossd_service.engine.report.tally import Groups

_ROWS_AT_ONCE = 1 << 13  # so that the stretch to search stays in the cache


class Ranking:
    """Under 2 · group + label, pieces of log-odds; a weighted piece has its weights as row 1."""

    def __init__(self, records: Records, groups: Groups) -> None:
        self._pieces: dict[int, list[Array]] = {}
        self.nbytes = 0
        if not len(records):
            return
        odds = present(records.log_odds)
        values = odds[None] if records.weight is None else np.stack([odds, records.weight])
        self.nbytes = values.nbytes
        keys = groups.keys(records.label, 2).astype(np.uint16)  # which numpy sorts by radix
        values = values.take(keys.argsort(kind="stable"), axis=1)
        for key, (start, stop) in enumerate(pairwise([0, *np.bincount(keys).cumsum().tolist()])):
            if stop > start:
                self._pieces[key] = [values[:, start:stop].copy()]

    def merge(self, other: "Ranking", regroup: Array | None = None) -> None:
        self.nbytes += other.nbytes
        for key, pieces in other._pieces.items():
            here = key if regroup is None else 2 * int(regroup[key // 2]) + key % 2
            self._pieces.setdefault(here, []).extend(pieces)

    def areas(self, group: int) -> tuple[float | None, float | None]:
        """AUROC, which needs both classes, and average precision, which needs the positive one."""
        negatives, positives = (_Sorted(self._joined(2 * group + label)) for label in (0, 1))
        if not positives.weight:
            return None, None
        area = precision = 0.0
        for odds, shares in positives.shares():
            below, up_to = negatives.below(odds, "left"), negatives.below(odds, "right")
            area += float((shares * (below + up_to)).sum()) / 2
            found = positives.weight - positives.below(odds, "left")
            flagged = found + (negatives.weight - below)
            precision += float((shares * found / flagged).sum(where=flagged > 0))
        return min(area / negatives.weight, 1) if negatives.weight else None, min(precision, 1)

    def to_arrays(self) -> dict[str, Array]:
        return {str(key): self._joined(key) for key in self._pieces}

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._pieces = {int(key): [values] for key, values in arrays.items()}
        self.nbytes = sum(values.nbytes for values in arrays.values())

    def _joined(self, key: int) -> Array:
        """One piece, in order of log-odds. The others are freed as they are copied."""
        if not (pieces := self._pieces.get(key)):
            return np.empty((1, 0))
        end = sum(piece.shape[1] for piece in pieces)
        joined = np.empty((max(map(len, pieces)), end))
        joined[1:] = 1
        while pieces:
            piece = pieces.pop()
            joined[: len(piece), end - piece.shape[1] : end] = piece
            end -= piece.shape[1]
        if len(joined) == 1:
            joined.sort()
        else:
            joined = joined.take(joined[0].argsort(), axis=1)
        pieces.append(joined)
        return joined


class _Sorted:
    """One class's rows."""

    def __init__(self, values: Array) -> None:
        self._odds = values[0]
        self._weights = values[1] if len(values) > 1 else None
        self._before = None if self._weights is None else np.append(0, self._weights.cumsum())
        self.weight = float(len(self._odds) if self._before is None else self._before[-1])

    def below(self, odds: Array, side: str) -> Array:
        """The weight under each of the ascending `odds`; on the right side, of its equals too."""
        start, stop = self._odds.searchsorted(odds[0]), self._odds.searchsorted(odds[-1], "right")
        stretch = self._odds[start:stop]
        at: Array = start + stretch.searchsorted(odds, "left" if side == "left" else "right")
        return at if self._before is None else self._before[at]

    def shares(self) -> Iterator[tuple[Array, Array | float]]:
        for start in range(0, len(self._odds), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            weights = 1.0 if self._weights is None else self._weights[part]
            yield self._odds[part], weights / self.weight

"""One pass over two runs: paired as closely as their rows allow."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import numpy as np

from lossd.models.comparison import CompareOptions, Pairing
from lossd.tensors import Array
from lossd_service.engine.compare import pairing
from lossd_service.engine.compare.listing import Listing
from lossd_service.engine.compare.pairing import Map, Piece, Scratch
from lossd_service.engine.compare.rows import KeyedRows, SliceValues, rows_of
from lossd_service.engine.compare.sides import Common
from lossd_service.engine.compare.sums import WHOLE, Digest, PairSums
from lossd_service.engine.report.metrics import means_of
from lossd_service.engine.runs.chunks import is_text


@dataclass(slots=True)
class Gathered:
    pairing: Pairing
    sums: PairSums
    listing: Listing
    values: SliceValues = field(default_factory=SliceValues)
    pairs: int = 0
    why_unpaired: str | None = None
    from_rows: bool = True  # else from the runs' summaries, which hold only the means' sums


class _Unpairable(Exception):
    """The message says why. `listing` has the rows that do not match, where they are known."""

    def __init__(self, why: str, listing: Listing | None = None) -> None:
        super().__init__(why)
        self.listing = listing


class Gathering:
    def __init__(
        self, common: Common, options: CompareOptions, each: Map, scratch: Scratch
    ) -> None:
        self._common, self._sides = common, common.sides
        self._listing = partial(Listing, common, options.limit)
        self._sums = partial(PairSums, common, resample=options.bootstrap)
        self._each, self._scratch = each, scratch

    def gather(self) -> Gathered:
        try:
            return self._paired()
        except _Unpairable as reason:
            why, listing = str(reason), reason.listing or self._listing()
        names = [name for name in self._sides[1].slice_names if name in self._sides[0].slice_names]
        found = Gathered("none", self._sums(names), listing, why_unpaired=why)
        if all(side.chunks for side in self._sides):
            self._add_apart(found, names)
        else:
            self._add_summaries(found, names)
        return found

    def _paired(self) -> Gathered:
        baseline, candidate = self._sides
        for side in self._sides:
            if not side.chunks:
                raise _Unpairable(f"{side.name} keeps no rows")
        by_id = baseline.has_ids and candidate.has_ids
        if not by_id and baseline.count != candidate.count:
            raise _Unpairable(self._without_ids("the runs differ in their number of rows"))
        # A pair takes its slices from the candidate, where it has them.
        theirs = list(candidate.slice_names)
        ours = [name for name in baseline.slice_names if name not in theirs]
        sums = self._sums(theirs + ours)
        found = Gathered("id" if by_id else "order", sums, self._listing())
        rows = self._rows(found.values, (ours, theirs), by_id)
        if by_id:
            most = max(baseline.count, candidate.count)
            pieces = pairing.by_id(*rows, most, self._each, self._scratch)
        else:
            pieces = pairing.by_order(*rows)
        labels = np.zeros((2, len(self._common.names)))
        for digest, listing, both_labels in self._each(partial(self._digest, sums), pieces):
            found.listing.merge(listing)
            if found.listing.relabelled.count and not by_id:
                raise _Unpairable(self._without_ids("the labels do not agree row for row"))
            if digest:
                sums.add(digest)
            for at, of_rows in enumerate(both_labels):
                labels[at] += np.bincount(of_rows, minlength=labels.shape[1])
        found.pairs = int(labels[0].sum()) - found.listing.relabelled.count
        self._check_ids(found, labels)
        return found

    def _digest(
        self, sums: PairSums, make: Callable[[], Piece]
    ) -> tuple[Digest | None, Listing, Sequence[Array]]:
        piece, listing = make(), self._listing()
        for side, rows in enumerate(piece.alone):
            if rows:
                listing.note_alone(side, rows)
        if not piece.pairs[0]:
            return None, listing, ()
        ours, theirs = piece.pairs
        labels = ours.columns["label"], self._common.classes(1, theirs.columns["label"])
        if (differ := labels[0] != labels[1]).any():
            listing.note_relabelled(ours[differ], theirs[differ])
            ours, theirs = ours[~differ], theirs[~differ]
        listing.note_flips(ours, theirs)
        return sums.digest((ours, theirs)) if ours else None, listing, labels

    def _check_ids(self, found: Gathered, labels: Array) -> None:
        """Ids that merely number shuffled rows meet the same label only by chance."""
        listing = found.listing
        differing, shared = listing.relabelled.count, labels[0].sum()
        if not shared:
            raise _Unpairable("the runs have no id in common", listing.without_flips())
        by_chance = shared - (labels[0] * labels[1]).sum() / shared
        if 2 * differing > by_chance:
            raise _Unpairable(
                f"{differing:,} of the {int(shared):,} rows with an id in both runs have different "
                "labels, so the ids do not name the same rows",
                listing.without_flips(),
            )

    def _without_ids(self, why: str) -> str:
        lacking = [side.name for side in self._sides if not side.has_ids]
        return (
            f"{'neither run has' if len(lacking) == 2 else f'{lacking[0]} has no'} ids, and {why}"
        )

    def _rows(
        self, values: SliceValues, slices: Sequence[Sequence[str]], ids: bool
    ) -> tuple[Iterator[KeyedRows], Iterator[KeyedRows]]:
        readers, textual = [], False
        for side, names in zip(self._sides, slices, strict=True):
            assert side.chunks
            chunks = side.chunks(ids=ids, slices=names)
            first = next(chunks)
            textual |= bool(first.ids and is_text(first.ids.values))
            readers.append(chain([first], chunks))
        return rows_of(readers[0], values, textual), rows_of(readers[1], values, textual)

    def _add_apart(self, found: Gathered, slices: Sequence[str]) -> None:
        ours, theirs = self._rows(found.values, (slices, slices), ids=False)
        pieces = chain(((rows, None) for rows in ours), ((None, rows) for rows in theirs))
        for digest in self._each(found.sums.digest, pieces):
            found.sums.add(digest)

    def _add_summaries(self, found: Gathered, slices: Sequence[str]) -> None:
        found.from_rows = False
        for number, side in enumerate(self._sides):
            summary, means = side.summary(slices), [mean.name for mean in means_of(side.scheme)]
            groups = [(WHOLE, 0, summary.whole.moments.ratios(0))]
            for name, sliced in summary.slices.items():
                codes = found.values.codes(name, sliced.groups).tolist()
                ratios = map(sliced.sums.moments.ratios, sliced.groups.values())
                groups += [(("slice", name), *group) for group in zip(codes, ratios, strict=True)]
            for scope, code, of_means in groups:
                for name, ratio in zip(means, of_means, strict=True):
                    if products := found.sums.products[scope].get(name):
                        products.add_ratio(code, number, ratio)
